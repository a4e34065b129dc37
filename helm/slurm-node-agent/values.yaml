# Install one release in each namespace that has a Slinky release.

image:
  repository: slurm-node-agent
  # Default: the chart's appVersion.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

crds:
  # Installs and upgrades the CRDs and the admission policy, which the whole cluster shares.
  # Switch it off in all releases but one. Uninstalling keeps them.
  enabled: true

# The Jobs that run at upgrades and at the uninstall are scheduled like the controller.
controller:
  # Replicas share the namespace's Slurm clusters, and take over from each other.
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {kubernetes.io/os: linux}
  # Without a podAntiAffinity here, replicas prefer different Nodes.
  affinity: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  env: []

# Each entry makes a HostPool. Its key is the name of the Slinky NodeSet object.
pools: {}
#  slurm-worker-gpu:
#    spec:                      # kubectl explain hostpool.spec
#      expect: {gpus: 8}
#    members:                   # Removing one here does not remove its host.
#      gpu01:
#        labels: {rack: "7"}
#        spec: {features: [rack7]}
#    daemonSet:                 # Joins the slurmd that is installed on these Kubernetes nodes.
#      enabled: true
#      nodeSelector: {example.com/slurm: gpu}    # This or affinity is required.
#      affinity: {}
#      tolerations: []
#      waitForJobs: false       # Makes kubectl drain wait for the node's Slurm jobs.
#      fix: false               # These three are flags of join.
#      migrate: false
#      acceptTranslatedAddress: false
#      server: ""               # The API server's URL for hosts, if not the one that pods use.
#      resources: {requests: {cpu: 5m, memory: 16Mi}}
#      priorityClassName: ""
#    sidecar:                   # The account for a sidecar in this NodeSet's pods.
#      enabled: true

monitoring:
  # For Prometheus Operator: a ServiceMonitor for the controller, PodMonitors for DaemonSets and sidecars.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
