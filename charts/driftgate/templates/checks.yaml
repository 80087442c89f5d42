{{- /* Combinations that the schema can refuse, but not explain. */ -}}
{{- $v := .Values -}}
{{- if and (gt (int $v.replicas) 1) (not $v.ledger.postgres.urlSecret) -}}
{{- fail "Several replicas cannot share a SQLite ledger. Set ledger.postgres.urlSecret, or replicas=1." -}}
{{- end -}}
{{- if and $v.hostNetwork (not $v.api.tokenSecret) -}}
{{- fail "With hostNetwork, everything on the node can reach the ledger's API. Set api.tokenSecret." -}}
{{- end -}}
{{- if and $v.hostNetwork (eq (int $v.ports.webhook) 10250) -}}
{{- fail "With hostNetwork, port 10250 is the kubelet's. Set ports.webhook to a free one." -}}
{{- end -}}
{{- if and $v.tls.secret $v.tls.certManager.enabled -}}
{{- fail "A certificate has one source. Set tls.secret or tls.certManager.enabled, not both." -}}
{{- end -}}
{{- if ne (empty $v.spoke.cluster) (empty $v.spoke.kubeconfigSecret) -}}
{{- fail "A spoke needs both spoke.cluster and spoke.kubeconfigSecret." -}}
{{- end -}}
{{- $values := dict "namespace" "--namespace" "argocdNamespace" "argocd.namespace" "applicationNamespaces" "argocd.applicationNamespaces" "argocdKubeconfig" "spoke.kubeconfigSecret" "listen" "ports.webhook" "metricsListen" "ports.webhookMetrics" "httpListen" "ports.api" -}}
{{- range $key, $value := $values -}}
{{- if hasKey $v.config $key -}}
{{- fail (printf "The chart sets config.%s itself. Use %s instead." $key $value) -}}
{{- end -}}
{{- end -}}
{{- if dig "ledger" "url" "" $v.config -}}
{{- fail "The chart sets config.ledger.url itself. For PostgreSQL, use ledger.postgres.urlSecret." -}}
{{- end -}}
{{- if and $v.spoke.cluster (or ($v.extension).tokenSecret $v.config.notify) -}}
{{- fail "The hub serves the extension and sends notifications for its spokes. Set extension and config.notify there." -}}
{{- end -}}
