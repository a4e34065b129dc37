# Sets every value, so that every line of the templates is rendered.
image:
  repository: registry.example.com/slurm-node-agent
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
imagePullSecrets: [{name: registry}]
controller:
  replicas: 2
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: example.com/slurm, operator: DoesNotExist}]}]
  tolerations: [{key: example.com/system, operator: Exists}]
  priorityClassName: system-cluster-critical
  podAnnotations: {example.com/owner: hpc}
  podLabels: {team: hpc}
  env: [{name: SNA_LOG, value: debug}]
pools:
  slurm-worker-cpu:
    sidecar: {enabled: true}
  slurm-worker-gpu:
    spec:
      expect: {gpus: 8}
      reserved: {memoryMiB: 1048576}
      maxUnavailable: 10%
    members:
      gpu01:
        labels: {rack: "7"}
        spec: {features: [rack7], drain: {git: {reason: burn-in}}}
      "0123": {}
    daemonSet:
      enabled: true
      nodeSelector: {example.com/slurm: gpu}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: example.com/spare, operator: DoesNotExist}]}]
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      waitForJobs: true
      fix: true
      migrate: true
      acceptTranslatedAddress: true
      server: https://kubernetes.example.com:6443
      resources: {requests: {memory: 32Mi}}
      priorityClassName: system-node-critical
monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true, annotations: {grafana_folder: Slurm}}
