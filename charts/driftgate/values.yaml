# The name of every object that the chart makes. A cluster has one driftgate, so the release's name plays no part.
# With another name, the CLI needs a config file that sets registration.name to it.
name: driftgate

image:
  # No image is published. docs/install.md shows how to build and push one.
  repository: driftgate
  # By default, the chart's appVersion.
  tag: ""
  # If set, it is used instead of the tag.
  digest: ""
  # When the kubelet pulls it.
  pullPolicy: IfNotPresent
  # For a private registry, as `imagePullSecrets`.
  pullSecrets: []

# More than one needs ledger.postgres. With that, the webhook and the sidecar each have this many pods.
replicas: 1

# driftgate's own settings, as docs/configuration.md lists them, such as `{guard: deny, removals: observe}`.
# A change of modes, scopes, writers, redaction or retention restarts no pod.
config: {}

argocd:
  # Where Argo CD runs.
  namespace: argocd
  # Other namespaces that hold Applications. driftgate may patch Applications only in these and in Argo CD's own.
  # With a glob such as `team-*` it gets that right in every namespace, since RBAC has no globs.
  applicationNamespaces: []
  # Argo CD's API, which makes `driftgate explain` exact.
  url: ""
  # A Secret with the key `token`, for that API.
  tokenSecret: ""
  # A Secret with the key `ca.crt`, if a private authority signed that API's certificate.
  caSecret: ""

# Set both when Argo CD runs in another cluster. See docs/hub-and-spokes.md.
spoke:
  # The name or server URL by which Argo CD knows this cluster.
  cluster: ""
  # A Secret with the key `kubeconfig`, which can read the hub's Applications.
  kubeconfigSecret: ""

hub:
  # On the hub: a name for each spoke. Each gets a ServiceAccount, driftgate-spoke-NAME, that can only read.
  spokes: []

ledger:
  # The volume for SQLite. It is not made when postgres.urlSecret is set.
  volume:
    # Without it, the ledger lasts only as long as the pod.
    persistent: true
    # Leave room above config.ledger.maxSize, which is 4Gi by default.
    size: 5Gi
    # By default, the cluster's own default.
    storageClass: ""
    # A claim to use instead of making one.
    existingClaim: ""
  postgres:
    # A Secret that holds postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full
    urlSecret: ""
    # The key in that Secret.
    urlKey: url
    # A Secret with the key `ca.crt`, if a private authority signed the server's certificate.
    caSecret: ""

# By default driftgate issues and rotates its own certificate. See certs/README.md.
tls:
  # A Secret of your own, with tls.crt, tls.key and ca.crt.
  secret: ""
  certManager:
    # Has cert-manager issue the certificate.
    enabled: false
    # By default the chart makes a CA and an Issuer for it.
    issuerRef: {}
  # A ConfigMap with the key `ca.crt`. Only callers whose certificate it signed may then reach the webhook.
  clientCaConfigMap: ""

api:
  # A Secret with the key `token`, which the page, the API and the CLI must then present. hostNetwork needs one.
  tokenSecret: ""

# The tab in Argo CD's UI. See docs/argocd-ui.md.
extension:
  # A Secret with the key `token`, which argocd-server must present. Setting it turns the extension on.
  tokenSecret: ""

# The sinks themselves go in config.notify. See docs/notifications.md.
notify:
  # A Secret with their URLs and keys. Each key is a file in /etc/driftgate/notify.
  secret: ""

rbac:
  # Reading an object back tells a stored write from a failed one. It is `get` only, never `list` or `watch`.
  settle:
    enabled: true
    # "*" includes Secrets, and subresources such as nodes/proxy. A list of groups leaves both out: see docs/security.md.
    apiGroups: ["*"]
  # Refresh, rescue and unlock patch Applications, which is the right to deploy.
  patchApplications: true
  # Events on Applications.
  events: true

ports:
  # The one port besides 443 that a private GKE control plane can reach without a firewall rule.
  webhook: 10250
  # On loopback.
  api: 8080
  # For argocd-server, if the extension is on.
  extension: 8081
  # The webhook container's metrics and probes.
  webhookMetrics: 9090
  # The sidecar's.
  sidecarMetrics: 9091

# For the webhook and the metrics. In an IPv6 cluster, use "[::]".
listenAddress: 0.0.0.0

# For a control plane that cannot reach the pod network. It needs api.tokenSecret.
hostNetwork: false

networkPolicy:
  # Closes every port but the webhook's and the metrics'. The extension's stays open to Argo CD's namespace.
  enabled: true
  # Who may call the webhook, as NetworkPolicy peers: `[{ipBlock: {cidr: 172.16.0.0/28}}]`.
  # While this is empty, any pod may, and so can forge history.
  apiServer: []
  # Who may read the metrics. While this is empty, any pod may.
  metrics: []

monitoring:
  # A ServiceMonitor, for the Prometheus Operator.
  serviceMonitor: false
  # A PrometheusRule, likewise.
  alerts: false
  # A ConfigMap that Grafana's dashboard sidecar finds.
  dashboard: false
  # For those three, so that their operators select them.
  labels: {}

# Of each container.
resources:
  webhook:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  sidecar:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

# For runAsUser, runAsGroup and fsGroup. With null, the platform chooses, as OpenShift insists.
userId: 65532

# As in a pod.
priorityClassName: ""
# As in a pod.
nodeSelector: {}
# As in a pod.
tolerations: []
# As in a pod.
affinity: {}
# Added to the pod.
podAnnotations: {}
# Added to the pod.
podLabels: {}
# Added to the ServiceAccount.
serviceAccountAnnotations: {}
# For both containers.
env: []
