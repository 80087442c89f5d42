{{/* It takes a list: the root, and the containers' roles. */}}
{{- define "driftgate.deployment" -}}
{{- $ := index . 0 }}{{ $roles := index . 1 }}{{ $v := $.Values -}}
{{- $sqlite := not $v.ledger.postgres.urlSecret -}}
{{- $metadata := include "driftgate.metadata" $ | fromYaml -}}
{{- /* The webhook's selector has no component, since a selector cannot be changed. Each Deployment owns its own pods. */ -}}
{{- $selector := include "driftgate.selector" $ | fromYaml -}}
{{- $component := dict "app.kubernetes.io/component" (first $roles) -}}
{{- if not (has "webhook" $roles) }}
  {{- $_ := set $metadata "name" (printf "%s-sidecar" $v.name) }}
  {{- $selector = merge $selector $component }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ $v.replicas }}
  strategy:
    {{- if $sqlite }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    {{- /* A surge pod may find no node whose ports are free. */}}
    rollingUpdate: {{ ternary "{maxSurge: 0, maxUnavailable: 1}" "{maxSurge: 1, maxUnavailable: 0}" $v.hostNetwork }}
    {{- end }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels := merge (dict) $selector $metadata.labels $v.podLabels $component }}
        {{- toYaml $labels | nindent 8 }}
      annotations:
        {{- $own := dict "checksum/config" (include "driftgate.restartConfig" $ | sha256sum) }}
        {{- $_ := set $own "kubectl.kubernetes.io/default-container" (first $roles) }}
        {{- merge $own $v.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $v.name }}
      {{- /* The Service's variables would begin with DRIFTGATE_, as the settings do. */}}
      enableServiceLinks: false
      {{- if $v.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- with $v.userId }}
        runAsUser: {{ int . }}
        runAsGroup: {{ int . }}
        fsGroup: {{ int . }}
        {{- end }}
      containers:
        {{- if has "webhook" $roles }}
        - {{ include "driftgate.container" (list $ "webhook" $v.ports.webhookMetrics) | indent 10 | trim }}
          args:
            - webhook
            - --listen={{ $v.listenAddress }}:{{ $v.ports.webhook }}
            - --metrics-listen={{ $v.listenAddress }}:{{ $v.ports.webhookMetrics }}
          ports:
            - {name: webhook, containerPort: {{ $v.ports.webhook }}}
            - {name: metrics, containerPort: {{ $v.ports.webhookMetrics }}}
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $v.ports.webhookMetrics }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
        {{- end }}
        {{- if has "sidecar" $roles }}
        - {{ include "driftgate.container" (list $ "sidecar" $v.ports.sidecarMetrics) | indent 10 | trim }}
          args:
            - sidecar
            - --http-listen=127.0.0.1:{{ $v.ports.api }}
            - --metrics-listen={{ $v.listenAddress }}:{{ $v.ports.sidecarMetrics }}
          ports:
            - {name: api, containerPort: {{ $v.ports.api }}}
            {{- if ($v.extension).tokenSecret }}
            - {name: extension, containerPort: {{ $v.ports.extension | default 8081 }}}
            {{- end }}
            - {name: sidecar-metrics, containerPort: {{ $v.ports.sidecarMetrics }}}
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $v.ports.sidecarMetrics }}}
            periodSeconds: 2
            timeoutSeconds: 2
        {{- end }}
      volumes:
        {{- range $folder, $it := include "driftgate.folders" $ | fromYaml }}
        {{- if or $sqlite (has (first $roles) $it.in) }}
        - {{ merge (dict "name" $folder) $it.volume | toJson }}
        {{- end }}
        {{- end }}
        {{- if $sqlite }}
        - name: ledger
          {{- if $v.ledger.volume.persistent }}
          persistentVolumeClaim: {claimName: {{ $v.ledger.volume.existingClaim | default $v.name | quote }}}
          {{- else }}
          emptyDir: {sizeLimit: {{ $v.ledger.volume.size }}}
          {{- end }}
        {{- end }}
      {{- if gt (int $v.replicas) 1 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- pick $labels "app.kubernetes.io/name" "app.kubernetes.io/component" | toYaml | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- with $v.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $v $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- end }}
