{{- if include "warden.hasRedis" . }}
{{- $tls := .Values.tls.secret }}
apiVersion: v1
kind: Service
{{ include "warden.metadata" (list . "-redis" "redis") }}
spec:
  selector: {{- include "warden.selector" (list . "redis") | nindent 4 }}
  ports: [{name: redis, port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
{{ include "warden.metadata" (list . "-redis" "redis") }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-redis
  selector:
    matchLabels: {{- include "warden.selector" (list . "redis") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warden.selector" (list . "redis") | nindent 8 }}
    spec:
      {{- include "warden.pod" (list . "redis") | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [redis-server]
          # With no replica, only the disk keeps a spent limit spent.
          args: [
            --dir, /data, --save, "", --appendonly, "yes", --appendfsync, always,
            --maxmemory, {{ quote .Values.redis.maxMemory }}, --maxmemory-policy, noeviction,
            {{- if $tls }}
            --port, "0", --tls-port, "6379", --tls-auth-clients, "no",
            --tls-cert-file, /var/run/secrets/tls/tls.crt, --tls-key-file, /var/run/secrets/tls/tls.key,
            {{- end }}
            --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: {{ quote .Values.keysSecret }}, key: redis.key}}
          securityContext: {{- include "warden.unprivileged" 10005 | nindent 12 }}
          resources: {{ toJson .Values.redis.resources }}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe:
            exec: {command: [redis-cli, -e, {{ if $tls }}--tls, --insecure, {{ end }}PING]}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: state, mountPath: /data}
            {{- include "warden.tlsMount" . | indent 12 }}
      {{- with include "warden.tlsVolume" . }}
      volumes: {{- indent 8 . }}
      {{- end }}
  {{- include "warden.claim" .Values.redis.storage | nindent 2 }}
{{- end }}
