{{- /* Redis has none: with one pod, a budget would either allow everything or block every node's drain. */}}
{{- range eq .Values.shape "shared" | ternary (list "gateway" "router") (list "gateway") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "warden.metadata" (list $ (print "-" .) .) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "warden.selector" (list $ .) | nindent 6 }}
{{- end }}
