{{- if eq .Values.shape "shared" }}
{{- $nginx := tpl (.Files.Get "files/nginx.conf") . }}
apiVersion: v1
kind: Service
{{ include "warden.metadata" (list . "" "router") }}
spec:
  selector: {{- include "warden.selector" (list . "router") | nindent 4 }}
  ports: [{name: mcp, port: 8420}]
{{- range until (include "warden.replicas" . | int) }}
---
# A replica's own address, which outlasts its pod. So the router needs no DNS after its start, and callers stay put.
apiVersion: v1
kind: Service
{{ include "warden.metadata" (list $ (print "-" .) "gateway") }}
spec:
  selector:
    {{- include "warden.selector" (list $ "gateway") | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ $.Release.Name }}-{{ . }}
  ports: [{name: mcp, port: 8420}]
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "warden.metadata" (list . "-router" "router") }}
data:
  nginx.conf: | {{- $nginx | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "warden.metadata" (list . "-router" "router") }}
spec:
  replicas: {{ .Values.router.replicas }}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "warden.selector" (list . "router") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warden.selector" (list . "router") | nindent 8 }}
      annotations:
        warden/restart-checksum: {{ sha256sum $nginx | quote }}
    spec:
      {{- include "warden.pod" (list . "router") | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 5 }}
      containers:
        - name: router
          image: {{ quote .Values.router.image }}
          # The image's stop signal is SIGQUIT, at which nginx finishes its requests.
          command: [nginx, -e, stderr, -c, /etc/router/nginx.conf]
          lifecycle: {preStop: {sleep: {seconds: {{ .Values.drain.delaySeconds }}}}}
          securityContext: {{- include "warden.unprivileged" 10004 | nindent 12 }}
          resources: {{ toJson .Values.router.resources }}
          ports: [{name: mcp, containerPort: 8420}]
          readinessProbe: {tcpSocket: {port: 8420}, periodSeconds: 2}
          livenessProbe: {tcpSocket: {port: 8420}, periodSeconds: 10, failureThreshold: 6}
          volumeMounts:
            - {name: config, mountPath: /etc/router, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- include "warden.tlsMount" . | indent 12 }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-router}}
        - {name: tmp, emptyDir: {}}
        {{- include "warden.tlsVolume" . | indent 8 }}
{{- end }}
