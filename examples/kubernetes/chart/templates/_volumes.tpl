{{- define "warden.volumes" -}}
{{- $hasFolders := false }}
{{- range keys .Values.files }}{{ $hasFolders = or $hasFolders (ne . (include "warden.fileKey" .)) }}{{ end -}}
- name: config
  configMap:
    name: {{ .Release.Name }}-config
    {{- /* Left out where it can be, as a change to it restarts the pods. */}}
    {{- if $hasFolders }}
    items:
      - {key: warden.yaml, path: warden.yaml}
      {{- range keys .Values.files | sortAlpha }}
      - {key: {{ include "warden.fileKey" . | quote }}, path: {{ quote . }}}
      {{- end }}
    {{- end }}
- {name: manifests, configMap: {name: {{ .Release.Name }}-manifests}}
- {name: keys, secret: {secretName: {{ quote .Values.keysSecret }}, defaultMode: 0440}}
{{- with .Values.filesSecret }}
- {name: secrets, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
{{- end }}
{{- include "warden.tlsVolume" . }}
# What Kubernetes would otherwise mount in every container, the agent's too.
- name: account
  projected:
    defaultMode: 0440
    sources:
      - serviceAccountToken: {path: token, expirationSeconds: 3600}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
- {name: scratch, emptyDir: {}}
- {{ .Values.workspace | default (dict "emptyDir" dict) | merge (dict "name" "workspace") | toJson }}
{{- if include "warden.hasExecutor" . }}
- {name: socket, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
- {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
{{- if .Values.fence.enabled }}
- {name: bpf, hostPath: {path: /sys/fs/bpf/warden, type: DirectoryOrCreate}}
{{- end }}
{{- end }}
{{- if eq .Values.shape "sidecar" }}
- {name: agent-tmp, emptyDir: {}}
- name: token
  projected:
    sources:
      - serviceAccountToken: {path: token, audience: {{ quote .Values.agent.tokenAudience }}, expirationSeconds: 3600}
{{- range .Values.agent.volumes }}
- {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
