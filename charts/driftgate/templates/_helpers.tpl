{{- define "driftgate.selector" -}}
app.kubernetes.io/name: {{ .Values.name }}
{{- end }}

{{/* There is no instance label: under label tracking it is Argo CD's to set. */}}
{{- define "driftgate.labels" -}}
{{ include "driftgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "driftgate.metadata" -}}
name: {{ .Values.name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "driftgate.labels" . | nindent 2 }}
{{- end }}

{{- define "driftgate.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.name }}
    namespace: {{ .Release.Namespace }}
{{- end }}

{{- define "driftgate.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* The Secret that is mounted as the serving certificate. Empty when driftgate issues its own. */}}
{{- define "driftgate.tlsSecret" -}}
{{- if .Values.tls.certManager.enabled }}{{ .Values.name }}-serving{{ else }}{{ .Values.tls.secret }}{{ end -}}
{{- end }}

{{- define "driftgate.applicationNamespaces" -}}
{{- prepend .Values.argocd.applicationNamespaces .Values.argocd.namespace | uniq | toJson -}}
{{- end }}

{{/* Not empty if the brake is on, for the cluster or in a scope. It takes the values. */}}
{{- define "driftgate.hasBrake" -}}
{{- range $settings := append (.config.scopes | default list) .config -}}
{{- $mode := $settings.deletions -}}
{{- if kindIs "map" $mode }}{{ $mode = $mode.mode }}{{ end -}}
{{- if has (toString $mode | trim | lower) (list "on" "true" "yes" "1") }}true{{ end -}}
{{- end -}}
{{- end }}

{{/* The rules for each namespace that holds Applications. It takes the values. */}}
{{- define "driftgate.applicationRules" }}
  {{- if .rbac.patchApplications }}
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [patch]
  {{- end }}
  {{- if include "driftgate.hasBrake" . }}
  # The brake wakes the ApplicationSet controller with an annotation.
  - apiGroups: [argoproj.io]
    resources: [applicationsets]
    verbs: [get, patch]
  {{- end }}
  {{- if .rbac.events }}
  # argocd-server's own Events name the person behind a write from Argo CD's UI.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  {{- end }}
{{- end }}

{{/* The config file: the user's settings, under those that must agree with the chart's objects. */}}
{{- define "driftgate.config" -}}
{{- $v := .Values -}}
{{- $own := dict
  "namespace" .Release.Namespace
  "argocdNamespace" $v.argocd.namespace
  "applicationNamespaces" (include "driftgate.applicationNamespaces" . | fromJsonArray)
  "registration" (dict "name" $v.name "owner" $v.name)
  "settle" (dict "get" $v.rbac.settle.enabled)
-}}
{{- with $v.argocd.url }}{{ $_ := set $own "argocdUrl" . }}{{ end -}}
{{- if $v.argocd.caSecret }}{{ $_ := set $own "argocdCa" "/etc/driftgate/argocd-ca/ca.crt" }}{{ end -}}
{{- with $v.spoke.cluster }}
  {{- $_ := set $own "cluster" . }}
  {{- $_ := set $own "argocdKubeconfig" "/etc/driftgate/hub/kubeconfig" }}
{{- end -}}
{{- if include "driftgate.tlsSecret" . }}
  {{- $_ := set $own "tlsCert" "/etc/driftgate/tls/tls.crt" }}
  {{- $_ := set $own "tlsKey" "/etc/driftgate/tls/tls.key" }}
{{- end -}}
{{- if $v.tls.clientCaConfigMap }}{{ $_ := set $own "clientCa" "/etc/driftgate/client-ca/ca.crt" }}{{ end -}}
{{- if $v.api.tokenSecret }}{{ $_ := set $own "httpTokenFile" "/etc/driftgate/api/token" }}{{ end -}}
{{- if ($v.extension).tokenSecret }}
  {{- $listen := printf "%s:%d" $v.listenAddress ($v.ports.extension | default 8081 | int) }}
  {{- $_ := set $own "extension" (dict "tokenFile" "/etc/driftgate/extension/token" "listen" $listen) }}
{{- end -}}
{{- /* A replica keeps answering until calls go to the others. A lone one had better restart at once. */ -}}
{{- $defaults := ternary dict (dict "shutdownDelay" "5s") (empty $v.ledger.postgres.urlSecret) -}}
{{- mustMergeOverwrite $defaults (deepCopy $v.config) $own | toYaml -}}
{{- end }}

{{/* The settings that only a restart takes. The pods reload the others. */}}
{{- define "driftgate.restartConfig" -}}
{{- $config := include "driftgate.config" . | fromYaml -}}
{{- $refresh := ternary $config.refresh dict (kindIs "map" $config.refresh) -}}
{{- $_ := set $config "refresh" (omit $refresh "mode") -}}
{{- $_ := set $config "ledger" (omit ($config.ledger | default dict) "retention" "maxSize" "seal") -}}
{{- omit $config "guard" "rescue" "overrides" "removals" "explain" "pause" "deletions" "scopes" "writers" "redact" | toYaml -}}
{{- end }}

{{/* What is mounted under /etc/driftgate: for each folder, its volume and the containers that need it. */}}
{{- define "driftgate.folders" -}}
{{- $v := .Values -}}
config: {volume: {configMap: {name: {{ $v.name }}}}, in: [webhook, sidecar]}
{{- with include "driftgate.tlsSecret" . }}
tls: {volume: {secret: {secretName: {{ quote . }}}}, in: [webhook]}
{{- end }}
{{- with $v.tls.clientCaConfigMap }}
client-ca: {volume: {configMap: {name: {{ quote . }}}}, in: [webhook]}
{{- end }}
{{- with $v.spoke.kubeconfigSecret }}
hub: {volume: {secret: {secretName: {{ quote . }}}}, in: [webhook, sidecar]}
{{- end }}
{{- with $v.ledger.postgres.caSecret }}
postgres-ca: {volume: {secret: {secretName: {{ quote . }}}}, in: [webhook, sidecar]}
{{- end }}
{{- with $v.argocd.caSecret }}
argocd-ca: {volume: {secret: {secretName: {{ quote . }}}}, in: [sidecar]}
{{- end }}
{{- with $v.api.tokenSecret }}
api: {volume: {secret: {secretName: {{ quote . }}}}, in: [sidecar]}
{{- end }}
{{- /* The webhook may share the pod, and must start without these two. */}}
{{- with ($v.extension).tokenSecret }}
extension: {volume: {secret: {secretName: {{ quote . }}, optional: true}}, in: [sidecar]}
{{- end }}
{{- with ($v.notify).secret }}
notify: {volume: {secret: {secretName: {{ quote . }}, optional: true}}, in: [sidecar]}
{{- end }}
{{- end }}

{{/* What the two containers have in common. It takes a list: the root, the container's role, its metrics port. */}}
{{- define "driftgate.container" -}}
{{- $ := index . 0 }}{{ $role := index . 1 }}{{ $metrics := index . 2 }}{{ $v := $.Values -}}
name: {{ $role }}
image: {{ include "driftgate.image" $ | quote }}
imagePullPolicy: {{ $v.image.pullPolicy }}
env:
  - name: DRIFTGATE_CONFIG
    value: /etc/driftgate/config/config.yaml
  - name: DRIFTGATE_LEDGER
    {{- with $v.ledger.postgres.urlSecret }}
    valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ quote $v.ledger.postgres.urlKey }}}}
    {{- else }}
    value: sqlite:///var/lib/driftgate/ledger.db
    {{- end }}
  {{- if $v.ledger.postgres.caSecret }}
  - name: PGSSLROOTCERT
    value: /etc/driftgate/postgres-ca/ca.crt
  {{- end }}
  {{- if and $v.argocd.tokenSecret (eq $role "sidecar") }}
  - name: ARGOCD_AUTH_TOKEN
    valueFrom: {secretKeyRef: {name: {{ quote $v.argocd.tokenSecret }}, key: token}}
  {{- end }}
  {{- with $v.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
livenessProbe:
  httpGet: {path: /healthz, port: {{ $metrics }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3
resources:
  {{- get $v.resources $role | toYaml | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  {{- range $folder, $it := include "driftgate.folders" $ | fromYaml }}
  {{- if has $role $it.in }}
  - {name: {{ $folder }}, mountPath: /etc/driftgate/{{ $folder }}, readOnly: true}
  {{- end }}
  {{- end }}
  {{- if not $v.ledger.postgres.urlSecret }}
  - {name: ledger, mountPath: /var/lib/driftgate}
  {{- end }}
{{- end }}
