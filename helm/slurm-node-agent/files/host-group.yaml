# The hosts' namespace and their share of the API server. The chart installs these, or else the controller does.
# Either puts the name of the hosts' namespace in place of HOSTS.
apiVersion: v1
kind: Namespace
metadata:
  name: HOSTS
  # Deleting it revokes every host.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: HOSTS
  annotations:
    helm.sh/resource-policy: keep
spec:
  type: Limited
  limited:
    # A fifth of what all other ServiceAccounts have together, and nothing borrowed from them.
    nominalConcurrencyShares: 20
    borrowingLimitPercent: 0
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 32, handSize: 4, queueLengthLimit: 25}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: HOSTS
  annotations:
    helm.sh/resource-policy: keep
spec:
  priorityLevelConfiguration: {name: HOSTS}
  # Ahead of Kubernetes' own schema for ServiceAccounts, which has 9000.
  matchingPrecedence: 8500
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: Group, group: {name: "system:serviceaccounts:HOSTS"}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
---
# Heartbeats must not wait behind the writes of a mass drain, or every other host would take that for an outage.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: HOSTS.leases
  annotations:
    helm.sh/resource-policy: keep
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    borrowingLimitPercent: 0
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 10}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: HOSTS.leases
  annotations:
    helm.sh/resource-policy: keep
spec:
  priorityLevelConfiguration: {name: HOSTS.leases}
  matchingPrecedence: 8400
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: Group, group: {name: "system:serviceaccounts:HOSTS"}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, patch], namespaces: ["*"]}
