{{/* What the gateway and the executor both have. It ends inside `volumeMounts`. */}}
{{- define "warden.container" -}}
image: {{ quote .Values.image }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - {name: WARDEN_SCRATCH, value: /var/scratch}
  - {name: WARDEN_PINS, value: /host/bpf}
  {{- range .Values.env }}
  - {{ toJson . }}
  {{- end }}
envFrom: {{ toJson .Values.envFrom }}
volumeMounts:
  - {name: config, mountPath: /etc/warden, readOnly: true}
  {{- if .Values.filesSecret }}
  - {name: secrets, mountPath: /etc/warden/secrets, readOnly: true}
  {{- end }}
  - {name: manifests, mountPath: /var/lib/warden/manifests, readOnly: true}
{{- end }}

{{- define "warden.gateway" -}}
name: gateway
args: [serve, --config, /etc/warden/warden.yaml]
{{ include "warden.container" . }}
  - {name: state, mountPath: /var/lib/warden}
  - {name: keys, mountPath: /var/lib/warden/keys, readOnly: true}
  - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- include "warden.tlsMount" . | indent 2 }}
  {{- if include "warden.hasExecutor" . }}
  - {name: socket, mountPath: /run/warden, readOnly: true}
  # Policies follow the links in a call's paths.
  - {name: workspace, mountPath: /work, readOnly: true}
  {{- else }}
  - {name: workspace, mountPath: /work}
  - {name: scratch, mountPath: /var/scratch}
  {{- end }}
securityContext: {{- include "warden.unprivileged" 10001 | nindent 2 }}
resources: {{ toJson .Values.resources }}
ports:
  - {name: warden-admin, containerPort: 8421}
  {{- if eq .Values.shape "shared" }}
  - {name: mcp, containerPort: 8420}
  {{- end }}
startupProbe: {httpGet: {path: /readyz, port: 8421}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120}
readinessProbe: {httpGet: {path: /readyz, port: 8421}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 2}
# Not /readyz, as a restart would not bring Redis back.
livenessProbe: {httpGet: {path: /healthz, port: 8421}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
{{- end }}

{{- define "warden.executor" -}}
{{- $tools := int .Values.executor.toolUser -}}
name: executor
args: [executor, --config, /etc/warden/warden.yaml, --gateway-uid, "10001", --tool-user, "{{ $tools }}:{{ $tools }}"]
{{ include "warden.container" . }}
  - {name: socket, mountPath: /run/warden}
  - {name: workspace, mountPath: /work}
  - {name: scratch, mountPath: /var/scratch}
  # A runtime mounts the container's own cgroup read-only.
  - {name: cgroups, mountPath: /host/cgroup}
  {{- if .Values.fence.enabled }}
  # Its AppArmor profile forbids writing in /sys/fs/bpf.
  - {name: bpf, mountPath: /host/bpf}
  {{- end }}
  {{- if contains "${vault:" .Values.config }}
  - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- end }}
  {{- if hasKey (fromYaml .Values.config) "registry" }}
  - {name: state, subPath: registry, mountPath: /var/lib/warden/registry, readOnly: true}
  {{- end }}
securityContext:
  runAsUser: 0
  runAsGroup: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [BPF, PERFMON, NET_ADMIN, SETUID, SETGID, SETPCAP, CHOWN, DAC_OVERRIDE, KILL, SYS_PTRACE]
resources: {{ toJson .Values.executor.resources }}
# Nothing else in the pod starts until this passes.
startupProbe:
  exec: {command: [warden, executor, --ready, --config, /etc/warden/warden.yaml]}
  periodSeconds: 1
  timeoutSeconds: 10
  failureThreshold: 120
{{- end }}

{{- define "warden.agent" -}}
{{- $given := .Values.agent.container -}}
{{- $security := include "warden.unprivileged" .Values.agent.user | fromYaml -}}
name: agent
{{ omit $given "name" "env" "volumeMounts" | toYaml }}
securityContext: {{ set $security "readOnlyRootFilesystem" .Values.agent.readOnlyRootFilesystem | toJson }}
env:
  - {name: WARDEN_URL, value: "http://127.0.0.1:8420"}
  {{- range $given.env }}
  - {{ toJson . }}
  {{- end }}
volumeMounts:
  - {name: token, mountPath: /var/run/secrets/warden, readOnly: true}
  - {name: workspace, mountPath: /work}
  - {name: agent-tmp, mountPath: /tmp}
  {{- range $given.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
