{{- /*
A pod is unready while any of its containers is down, and trouble in the sidecar must not take the webhook out of the
Service. So on PostgreSQL the sidecar has pods of its own. A SQLite file needs both in one pod: see service.yaml.
*/ -}}
{{- if .Values.ledger.postgres.urlSecret }}
{{- include "driftgate.deployment" (list . (list "webhook")) }}
---
{{ include "driftgate.deployment" (list . (list "sidecar")) }}
{{- else }}
{{- include "driftgate.deployment" (list . (list "webhook" "sidecar")) }}
{{- end }}
