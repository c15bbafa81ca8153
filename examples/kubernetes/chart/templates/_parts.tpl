{{- define "warden.replicas" -}}
{{ .Values.replicas | default (eq .Values.shape "shared" | ternary 2 1) }}
{{- end }}

{{- define "warden.account" -}}
{{ .Values.serviceAccount.name | default .Release.Name }}
{{- end }}

{{/* Each of these three is empty for "no". */}}
{{- define "warden.hasExecutor" -}}
{{ if and (eq .Values.shape "sidecar") .Values.executor.enabled }}yes{{ end }}
{{- end }}

{{- define "warden.hasRedis" -}}
{{ if and (eq .Values.shape "shared") .Values.redis.enabled }}yes{{ end }}
{{- end }}

{{- define "warden.hasTls" -}}
{{ if and (eq .Values.shape "shared") .Values.tls.secret }}yes{{ end }}
{{- end }}

{{/* Takes the chart's context and a component's name. */}}
{{- define "warden.selector" -}}
app.kubernetes.io/name: warden
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the chart's context, what follows the release's name, and a component's name. */}}
{{- define "warden.metadata" -}}
{{- $ := first . -}}
metadata:
  name: {{ print $.Release.Name (index . 1) | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "warden.selector" . | nindent 4 }}
    app.kubernetes.io/managed-by: {{ $.Release.Service }}
    app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
{{- end }}

{{/* What every pod has. Takes the chart's context and a component's name. */}}
{{- define "warden.pod" -}}
{{- $ := first . -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  # Secrets are root's, and readable by this group. Spawned servers with a user of their own are not in it.
  fsGroup: 10000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
nodeSelector: {{ dict "kubernetes.io/os" "linux" | merge (dict) $.Values.nodeSelector | toJson }}
tolerations: {{ toJson $.Values.tolerations }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "warden.selector" . | nindent 8 }}
{{- end }}

{{/* A container's security context. Takes its user. */}}
{{- define "warden.unprivileged" -}}
runAsUser: {{ int . }}
runAsGroup: {{ int . }}
runAsNonRoot: true
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a `storage` value. */}}
{{- define "warden.claim" -}}
volumeClaimTemplates:
  - metadata: {name: state}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: {{ quote .size }}}}
      {{- with .className }}
      storageClassName: {{ quote . }}
      {{- end }}
{{- end }}

{{- define "warden.tlsVolume" -}}
{{- if include "warden.hasTls" . }}
- {name: tls, secret: {secretName: {{ quote .Values.tls.secret }}, defaultMode: 0440}}
{{- end }}
{{- end }}

{{- define "warden.tlsMount" -}}
{{- if include "warden.hasTls" . }}
- {name: tls, mountPath: /var/run/secrets/tls, readOnly: true}
{{- end }}
{{- end }}
