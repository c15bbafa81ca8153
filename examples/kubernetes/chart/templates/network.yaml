{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $pods := dict }}
{{- range list "gateway" "router" "redis" }}
  {{- $_ := set $pods . (dict "matchLabels" (include "warden.selector" (list $ .) | fromYaml) | toJson) }}
{{- end }}
{{- $dns := "{ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]}" }}
{{- /* A rule with no peers would admit everyone, so an empty list leaves its rule out. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "warden.metadata" (list . "-gateway" "gateway") }}
spec:
  podSelector: {{ $pods.gateway }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    {{- if eq .Values.shape "shared" }}
    - {from: [{podSelector: {{ $pods.router }}}], ports: [{port: 8420}]}
    {{- else if $policy.clients }}
    {{- range .Values.agent.container.ports }}
    - {from: {{ toJson $policy.clients }}, ports: [{port: {{ .containerPort }}, protocol: {{ .protocol | default "TCP" }}}]}
    {{- end }}
    {{- end }}
    {{- with $policy.monitors }}
    - {from: {{ toJson . }}, ports: [{port: 8421}]}
    {{- end }}
  {{- if $policy.egress }}
  egress:
    - {{ $dns }}
    {{- if include "warden.hasRedis" . }}
    - {to: [{podSelector: {{ $pods.redis }}}], ports: [{port: 6379}]}
    {{- end }}
    {{- range $policy.egress }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- if eq .Values.shape "shared" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "warden.metadata" (list . "-router" "router") }}
spec:
  podSelector: {{ $pods.router }}
  policyTypes: [Ingress, Egress]
  {{- with $policy.clients }}
  ingress: [{from: {{ toJson . }}, ports: [{port: 8420}]}]
  {{- end }}
  egress:
    - {{ $dns }}
    - {to: [{podSelector: {{ $pods.gateway }}}], ports: [{port: 8420}]}
{{- end }}
{{- if include "warden.hasRedis" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "warden.metadata" (list . "-redis" "redis") }}
spec:
  podSelector: {{ $pods.redis }}
  policyTypes: [Ingress, Egress]
  ingress: [{from: [{podSelector: {{ $pods.gateway }}}], ports: [{port: 6379}]}]
{{- end }}
{{- end }}
