{{- $name := printf "slurm-node-agent-controller.%s" .Release.Namespace -}}
# A NodeSet with replicas gets root on Nodes, and RBAC cannot tell one from a NodeSet that has none.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "sna.labels" (list $ "controller") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [slinky.slurm.net], apiVersions: ["*"], resources: [nodesets], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:slurm-node-agent-controller'
  validations:
    - message: the controller may write only its own NodeSets, and those have no pods
      expression: >-
        request.resource.resource != 'nodesets' ||
        (request.name.startsWith('sna-partition-') || request.name.startsWith('sna-set-')) &&
        (object == null || object.spec.replicas == 0 && object.spec.?scalingMode.orValue('') != 'DaemonSet')
    - message: the controller may change only the annotations of slurmctld's pods
      expression: >-
        request.resource.resource != 'pods' ||
        object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'slurmctld' &&
        object.spec == oldObject.spec && object.metadata.labels == oldObject.metadata.?labels.orValue({})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "sna.labels" (list $ "controller") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
