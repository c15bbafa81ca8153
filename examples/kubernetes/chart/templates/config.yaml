apiVersion: v1
kind: ConfigMap
{{ include "warden.metadata" (list . "-config" "gateway") }}
data:
  warden.yaml: {{ include "warden.config" . | include "warden.text" }}
  {{- range $path, $text := .Values.files }}
  {{ include "warden.fileKey" $path | quote }}: {{ include "warden.text" $text }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "warden.metadata" (list . "-manifests" "gateway") }}
data:
  {{- range $server, $text := .Values.manifests }}
  {{ print $server ".json" | quote }}: {{ include "warden.text" $text }}
  {{- end }}
