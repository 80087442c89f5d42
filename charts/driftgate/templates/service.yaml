apiVersion: v1
kind: Service
metadata:
  {{- include "driftgate.metadata" . | nindent 2 }}
spec:
  {{- /* The one pod is unready while its sidecar is down, and the webhook in it can still answer. */}}
  {{- if not .Values.ledger.postgres.urlSecret }}
  publishNotReadyAddresses: true
  {{- end }}
  {{- /* Each port leads only to the pods that have one of that name. */}}
  selector:
    {{- include "driftgate.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: {{ dig "registration" "port" 443 .Values.config }}, targetPort: webhook}
    - {name: metrics, port: 9090, targetPort: metrics}
    - {name: sidecar-metrics, port: 9091, targetPort: sidecar-metrics}
    {{- if (.Values.extension).tokenSecret }}
    - {name: extension, port: 8081, targetPort: extension}
    {{- end }}
