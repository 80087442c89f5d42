{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "driftgate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "driftgate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: webhook}
      {{- with .Values.networkPolicy.apiServer }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - {protocol: TCP, port: metrics}
        - {protocol: TCP, port: sidecar-metrics}
      {{- with .Values.networkPolicy.metrics }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if (.Values.extension).tokenSecret }}
    - ports:
        - {protocol: TCP, port: extension}
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.argocd.namespace }}}
    {{- end }}
{{- end }}
