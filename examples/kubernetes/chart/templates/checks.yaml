{{- $_ := required "set `image`: Warden's, with your pinned servers in it" .Values.image }}
{{- $config := required "add the values that `warden export values` prints" .Values.config | fromYaml }}
{{- with $config.Error }}{{ fail (print "`config` is not YAML: " .) }}{{ end }}
{{- range keys (include "warden.ownConfig" . | fromYaml) }}
  {{- if hasKey $config . }}{{ fail (printf "the chart sets `%s`: remove it from warden.yaml" .) }}{{ end }}
{{- end }}
{{- if not (regexMatch `^[a-z][-a-z0-9]{0,39}$` .Release.Name) }}
  {{- fail "the release names Services: use up to 40 letters, digits and dashes, and start with a letter" }}
{{- end }}

{{- if eq .Values.shape "shared" }}
  {{- if not (or .Values.tls.secret .Values.tls.allowPlain) }}
    {{- fail "keys would cross the network in the clear: set `tls.secret`, or `tls.allowPlain` if it is trusted" }}
  {{- end }}
  {{- if and (not .Values.tls.secret) (hasKey $config "tls") }}
    {{- fail "the router must know of TLS: set `tls.secret`, and remove `tls` from warden.yaml" }}
  {{- end }}
  {{- if eq .Values.redis.enabled (or (hasKey $config "store") (hasKey $config "store_file")) }}
    {{- fail "replicas need one Redis: either `redis.enabled`, or a `store` in warden.yaml" }}
  {{- end }}
{{- else }}
  {{- $agent := .Values.agent.container }}
  {{- $_ := required "set `agent.container.image`" $agent.image }}
  {{- if and .Values.fence.enabled (not .Values.executor.enabled) }}
    {{- fail "the executor holds the fence: set `fence.enabled` to false too, and the agent can go round Warden" }}
  {{- end }}
  {{- if ne 3 (list 10001 (int .Values.agent.user) (int .Values.executor.toolUser) | uniq | len) }}
    {{- fail "`agent.user`, `executor.toolUser` and the gateway's user, 10001, must all differ" }}
  {{- end }}
  {{- if hasKey $agent "securityContext" }}
    {{- fail "the chart sets the agent's `securityContext`: use `agent.user` and `agent.readOnlyRootFilesystem`" }}
  {{- end }}
  {{- range $agent.ports }}
    {{- if has (int .containerPort) (list 8420 8421) }}
      {{- fail "ports 8420 and 8421 are the gateway's: give the agent another" }}
    {{- end }}
  {{- end }}
  {{- $own := list }}
  {{- range .Values.agent.volumes }}{{ $own = append $own .name }}{{ end }}
  {{- range $agent.volumeMounts }}
    {{- if or (eq .name "state") (not (has .name $own)) }}
      {{- fail (printf "the agent may mount only `agent.volumes`, and `%s` is not one of its own" .name) }}
    {{- end }}
  {{- end }}
{{- end }}
