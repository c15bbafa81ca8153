{{- $isShared := eq .Values.shape "shared" }}
{{- $beforeDrain := $isShared | ternary .Values.drain.delaySeconds .Values.agent.shutdownSeconds }}
apiVersion: apps/v1
kind: StatefulSet
{{ include "warden.metadata" (list . "" "gateway") }}
spec:
  replicas: {{ include "warden.replicas" . }}
  serviceName: {{ .Release.Name }}-admin
  podManagementPolicy: Parallel
  # The router must be using a new replica before the next one leaves.
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "warden.selector" (list . "gateway") | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "warden.selector" (list . "gateway") | fromYaml) .Values.podLabels | toJson }}
      annotations:
        warden/restart-checksum: {{ include "warden.restartChecksum" . | quote }}
        {{- range $name, $value := .Values.podAnnotations }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
    spec:
      {{- include "warden.pod" (list . "gateway") | nindent 6 }}
      serviceAccountName: {{ include "warden.account" . | quote }}
      # With ten seconds in which to end the servers and close the log.
      terminationGracePeriodSeconds: {{ add $beforeDrain .Values.drain.timeoutSeconds 10 }}
      {{- if $isShared }}
      containers:
        - {{ include "warden.gateway" . | indent 10 | trim }}
      {{- else }}
      # These start in order before the agent, and stop in reverse after it: the executor outlives the gateway's drain.
      initContainers:
        {{- if .Values.executor.enabled }}
        - restartPolicy: Always
          {{- include "warden.executor" . | nindent 10 }}
        {{- end }}
        - restartPolicy: Always
          {{- include "warden.gateway" . | nindent 10 }}
      containers:
        - {{ include "warden.agent" . | indent 10 | trim }}
      {{- end }}
      volumes: {{- include "warden.volumes" . | nindent 8 }}
  {{- include "warden.claim" .Values.storage | nindent 2 }}
---
apiVersion: v1
kind: Service
{{ include "warden.metadata" (list . "-admin" "gateway") }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "warden.selector" (list . "gateway") | nindent 4 }}
  ports: [{name: admin, port: 8421}]
{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "warden.account" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
