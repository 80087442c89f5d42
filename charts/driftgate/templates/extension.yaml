{{- /* argocd-server mounts this, and serves the script to each browser. */ -}}
{{- if (.Values.extension).tokenSecret }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name }}-extension
  namespace: {{ .Values.argocd.namespace }}
  labels:
    {{- include "driftgate.labels" . | nindent 4 }}
data:
  extension-driftgate.js: |
    {{- .Files.Get "files/extension.js" | nindent 4 }}
{{- end }}
