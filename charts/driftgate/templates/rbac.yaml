{{- $v := .Values -}}
{{- $registers := not (has (dig "register" true $v.config | toString | lower) (list "false" "no" "off" "0")) -}}
{{- /* RBAC has no globs, so with one the rights on Applications hold in every namespace. */ -}}
{{- $hasGlob := regexMatch "[*?]" (join "" $v.argocd.applicationNamespaces) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "driftgate.metadata" . | nindent 2 }}
  {{- with $v.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
# It owns the webhook configurations, so they go when it does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $v.name }}
  labels:
    {{- include "driftgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $v.name }}]
    {{- /* Some platforms let only those who may delete an object give it an owner. */}}
    verbs: [get, list, watch{{ if $registers }}, create, patch, delete{{ end }}]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $v.name }}]
    verbs: [get]
  {{- if not $v.spoke.cluster }}
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get, list, watch]
  - apiGroups: [argocd-image-updater.argoproj.io]
    resources: [imageupdaters]
    verbs: [list, watch]
  # Rescue asks whether a Namespace is back.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- if $hasGlob }}
  {{- include "driftgate.applicationRules" $v }}
  {{- end }}
  {{- end }}
  # Removals and explain read a custom resource's defaults and required fields.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  {{- with $v.rbac.settle }}
  {{- if and .enabled (has "*" .apiGroups) }}
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get]
  {{- else if .enabled }}
  {{- with without .apiGroups "" }}
  - apiGroups: {{ toJson . }}
    resources: ["*"]
    verbs: [get]
  {{- end }}
  {{- if has "" .apiGroups }}
  - apiGroups: [""]
    resources: [configmaps, limitranges, namespaces, persistentvolumeclaims, persistentvolumes, pods, resourcequotas, serviceaccounts, services]
    verbs: [get]
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $v.name }}
  labels:
    {{- include "driftgate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $v.name }}}
{{ include "driftgate.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "driftgate.metadata" . | nindent 2 }}
rules:
  # Kubernetes cannot limit `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $v.name }}-registration, {{ $v.name }}-sidecar]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $v.name }}-digest-key, {{ $v.name }}-seal-key]
    verbs: [get]
  {{- if not (include "driftgate.tlsSecret" .) }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $v.name }}-tls]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "driftgate.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $v.name }}}
{{ include "driftgate.subjects" . }}
{{- if not $v.spoke.cluster }}
{{- range $namespace := include "driftgate.applicationNamespaces" . | fromJsonArray }}
{{- if or (eq $namespace $v.argocd.namespace) (and (not $hasGlob) (or $v.rbac.patchApplications $v.rbac.events (include "driftgate.hasBrake" $v))) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $v.name }}-applications
  namespace: {{ quote $namespace }}
  labels:
    {{- include "driftgate.labels" $ | nindent 4 }}
rules:
  {{- if eq $namespace $v.argocd.namespace }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [argocd-cm]
    verbs: [list, watch]
  - apiGroups: [argoproj.io]
    resources: [appprojects]
    verbs: [get, list, watch]
  {{- end }}
  {{- include "driftgate.applicationRules" $v }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $v.name }}-applications
  namespace: {{ quote $namespace }}
  labels:
    {{- include "driftgate.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $v.name }}-applications}
{{ include "driftgate.subjects" $ }}
{{- end }}
{{- end }}
{{- end }}
---
# Bind this to whoever may read the ledger with the CLI.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $v.name }}-reader
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "driftgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
