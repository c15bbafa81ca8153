{{/* The keys of warden.yaml that the chart sets. */}}
{{- define "warden.ownConfig" -}}
{{- $address := eq .Values.bindAddress "::" | ternary "[::]" .Values.bindAddress -}}
{{- $isShared := eq .Values.shape "shared" -}}
listen: "{{ $isShared | ternary $address "127.0.0.1" }}:8420"
# The kubelet's probes come to the pod's address.
admin_listen: "{{ $address }}:8421"
state_dir: /var/lib/warden
drain:
  timeout: {{ .Values.drain.timeoutSeconds }}s
  {{- if $isShared }}
  delay: {{ .Values.drain.delaySeconds }}s
  {{- end }}
{{- if include "warden.hasTls" . }}
tls: {cert_file: /var/run/secrets/tls/tls.crt, key_file: /var/run/secrets/tls/tls.key}
{{- else if $isShared }}
listen_allow_plain: true
{{- end }}
{{- if include "warden.hasRedis" . }}
{{- $redis := printf ":${file:/var/lib/warden/keys/redis.key}@%s-redis.%s.svc:6379" .Release.Name .Release.Namespace }}
{{- if .Values.tls.secret }}
store: "rediss://{{ $redis }}"
store_ca_file: /var/run/secrets/tls/ca.crt
{{- else }}
store: "redis://{{ $redis }}"
store_allow_plain: true
{{- end }}
{{- end }}
{{- if include "warden.hasExecutor" . }}
executor:
  socket: /run/warden/executor.sock
  {{- with .Values.manifestKey }}
  manifest_key: {{ quote . }}
  {{- end }}
{{- if .Values.fence.enabled }}
{{- $ports := list }}
{{- range .Values.agent.container.ports }}
  {{- if eq (.protocol | default "TCP") "TCP" }}{{ $ports = append $ports .containerPort }}{{ end }}
{{- end }}
{{- /* Root is the executor. It restarts in a new cgroup, and may need Vault before it replaces the fence. */}}
{{- $own := dict "user" .Values.agent.user "cgroup" "pod" "exempt" (append (.Values.fence.exempt | default list) 0) }}
fence: {{ merge $own (omit .Values.fence "enabled") (dict "listen" $ports) | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{/* The operator's text comes first and unchanged, so errors give its own lines, and `1.10` stays `1.10`. */}}
{{- define "warden.config" -}}
{{- $text := .Values.config -}}
{{- if regexMatch `^\s*\{` $text }}{{ $text = fromYaml $text | toYaml }}{{ end -}}
{{ $text }}

# From the chart
{{ include "warden.ownConfig" . }}
{{ end }}

{{/* Changes when a reload would not do. */}}
{{- define "warden.restartChecksum" -}}
{{- $fixed := pick (fromYaml .Values.config) "store" "store_file" "store_ca_file" "registry" "embedder" "vault" -}}
{{ print (include "warden.ownConfig" .) (toJson $fixed) | sha256sum }}
{{- end }}

{{/* Any text, unchanged. `toJson` leaves bare what YAML refuses or folds, and Helm deletes `<no value>`. */}}
{{- define "warden.text" -}}
{{ quote . | replace "<" `\u003c` }}
{{- end }}

{{/* A ConfigMap's keys cannot hold a slash. */}}
{{- define "warden.fileKey" -}}
{{ regexMatch `^[-._a-zA-Z0-9]+$` . | ternary . (sha256sum .) }}
{{- end }}
