{{/* Once the controller is gone, drops the members' finalizers, on which later deletions would hang. */}}
{{- $name := "slurm-node-agent-uninstall" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sna.metadata" (list $ "uninstall" $name) | nindent 2 }}
  {{- include "sna.hook" (list "post-delete" -1) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sna.metadata" (list $ "uninstall" $name) | nindent 2 }}
  {{- include "sna.hook" (list "post-delete" -1) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
  - {apiGroups: [slurm-node-agent.io], resources: [nodesetmembers, partitions], verbs: [get, list, patch]}
  - {apiGroups: [slinky.slurm.net], resources: [nodesets], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "sna.metadata" (list $ "uninstall" $name) | nindent 2 }}
  {{- include "sna.hook" (list "post-delete" -1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
{{ include "sna.hookJob" (list $ "uninstall" $name "post-delete" 120 (list "release-members")) }}
