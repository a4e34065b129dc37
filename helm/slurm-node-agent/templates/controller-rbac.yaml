{{- $name := "slurm-node-agent-controller" }}
{{- $clusterName := printf "%s:%s" $name .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sna.metadata" (list $ "controller" $name) | nindent 2 }}
---
# It may neither escalate nor bind, so it holds each right that it gives to a host.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sna.metadata" (list $ "controller" $name) | nindent 2 }}
rules:
  - apiGroups: [slinky.slurm.net]
    resources: [controllers, nodesets, restapis, accountings]
    verbs: [list, watch]
  # A Partition reaches slurm.conf as a NodeSet with no pods. controller-policy.yaml allows no other.
  - apiGroups: [slinky.slurm.net]
    resources: [nodesets]
    verbs: [create, patch, delete]
  - apiGroups: [slurm-node-agent.io]
    resources: [hostpools, hostmaintenances]
    verbs: [get, list, watch]
  - apiGroups: [slurm-node-agent.io]
    resources: [nodesetmembers, hosthistories]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [slurm-node-agent.io]
    resources: [joinrequests]
    verbs: [list, watch, delete]
  - apiGroups: [slurm-node-agent.io]
    resources: [partitions]
    verbs: [list, watch, patch]
  - apiGroups: [slurm-node-agent.io]
    resources: [hostpools/status, hostmaintenances/status, joinrequests/status, partitions/status]
    verbs: [patch]
  - apiGroups: [slurm-node-agent.io]
    resources: [nodesetmembers/status]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps, secrets, serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [update]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [services/proxy]
    verbs: [get, create, delete]
  # An annotation makes the kubelet refresh slurmctld's files. controller-policy.yaml allows no other change.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch, delete]
  {{- with include "sna.guardedPools" $ }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  - apiGroups: [""]
    resources: [podtemplates]
    resourceNames:
      {{- range splitList " " (trim .) }}
      - sna-drain-guard-{{ . }}
      {{- end }}
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "sna.metadata" (list $ "controller" $name) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "sna.labels" (list $ "controller") | nindent 4 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [nodesetmembers.slurm-node-agent.io, partitions.slurm-node-agent.io]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace | quote }}, sna-hosts-{{ .Release.Namespace }}]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [slurm-node-agent]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [slurm-node-agent-hosts]
    verbs: [get, list, watch]
  {{- if include "sna.daemonSetPools" $ }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch{{ if or (include "sna.poolsThatChangeNodes" $) (include "sna.poolsThatEvict" $) }}, patch{{ end }}]
  {{- end }}
  {{- if include "sna.poolsThatEvict" $ }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels:
    {{- include "sna.labels" (list $ "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
