apiVersion: v1
kind: ConfigMap
{{ include "warden.metadata" (list . "-config" "gateway") }}
data:
  warden.yaml: {{ include "warden.config" . | toJson }}
  {{- range $path, $text := .Values.files }}
  {{ include "warden.fileKey" $path | quote }}: {{ toJson $text }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "warden.metadata" (list . "-manifests" "gateway") }}
data:
  {{- range $server, $text := .Values.manifests }}
  "{{ $server }}.json": {{ toJson $text }}
  {{- end }}
