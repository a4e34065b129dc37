# RBAC cannot limit a create or protect one field, so this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slurm-node-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [slurm-node-agent.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [joinrequests, nodesetmembers/status]
      - apiGroups: [slurm-node-agent.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [nodesetmembers]
      - apiGroups: [events.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [events]
  matchConditions:
    - name: agents-join-tokens-and-risks-to-drains
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:sna-(host|join|node|sidecar)-') ||
        request.resource.resource == 'nodesetmembers' && request.?subResource.orValue('') == '' &&
        (object.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('') !=
        oldObject.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('') ||
        'slurm-node-agent.io/leave' in oldObject.metadata.?finalizers.orValue([]) &&
        !('slurm-node-agent.io/leave' in object.metadata.?finalizers.orValue([])) ||
        request.?options.?fieldManager.orValue('') == 'kubectl-replace' ||
        dyn(oldObject.metadata).?managedFields.orValue([]).exists(owner, owner.?manager.orValue('') == 'before-first-apply'))
  variables:
    - name: account
      expression: request.userInfo.username.split(':')[3]
    - name: host
      expression: "variables.account.startsWith('sna-host-') ? variables.account.substring(9) : '-'"
    - name: resource
      expression: request.resource.resource
    - name: applied
      expression: oldObject.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('')
  validations:
    - expression: variables.resource != 'joinrequests' || object.spec.?requester.orValue('') == request.userInfo.username
      message: a join request must name the account that makes it
      reason: Forbidden
    - expression: >-
        variables.resource != 'joinrequests' || !variables.account.startsWith('sna-node-') ||
        object.spec.?kubernetesNode.orValue('') ==
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('-')
      message: a DaemonSet's pod may ask only for the Node that it runs on
      reason: Forbidden
    - expression: >-
        variables.resource != 'joinrequests' || !variables.account.startsWith('sna-sidecar-') ||
        object.spec.?pod.orValue('') ==
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'][?0].orValue('-')
      message: a sidecar may ask only for its own pod
      reason: Forbidden
    - expression: >-
        variables.resource != 'nodesetmembers' ||
        object.?status.?slurm == oldObject.?status.?slurm && object.?status.?bmc == oldObject.?status.?bmc
      message: only the controller may write status.slurm and status.bmc
      reason: Forbidden
    - expression: >-
        variables.resource != 'events' ||
        object.?regarding.?kind.orValue('') == 'NodeSetMember' && object.?regarding.?name.orValue('') == variables.host
      message: a host may record Events only about its own member
      reason: Forbidden
    # `kubectl replace` need not have read the member, and a write that drops our finalizer and a drain together has not.
    - expression: >-
        variables.resource != 'nodesetmembers' ||
        request.?options.?fieldManager.orValue('') != 'kubectl-replace' &&
        (!('slurm-node-agent.io/leave' in oldObject.metadata.?finalizers.orValue([])) ||
        'slurm-node-agent.io/leave' in object.metadata.?finalizers.orValue([])) ||
        oldObject.spec.?drain.orValue({}).all(key, key in object.spec.?drain.orValue({}))
      message: "replacing the member would lift its drains: use `kubectl apply`, or resume the host first"
      reason: Forbidden
    # Whoever takes over this owner removes all that their file lacks. The controller gives it another name.
    - expression: >-
        variables.resource != 'nodesetmembers' || !has(dyn(object.metadata).managedFields) ||
        !dyn(oldObject.metadata).?managedFields.orValue([]).exists(owner, owner.?manager.orValue('') == 'before-first-apply') ||
        dyn(object.metadata).managedFields.exists(owner,
          owner.?manager.orValue('') in ['before-first-apply', 'slurm-node-agent-before-apply'])
      message: "this would take over what others have written, such as their drains: apply again while the controller runs"
      reason: Forbidden
    # Client-side apply removes the whole map when a file stops naming it or leaves it null, with everyone else's keys.
    - expression: >-
        variables.resource != 'nodesetmembers' ||
        variables.applied ==
        object.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('') ||
        oldObject.spec.?drain.orValue({}).all(key,
          key in object.spec.?drain.orValue({}) || variables.applied.contains('"' + key + '":{'))
      message: "this would also lift a drain that someone else has set: keep `drain: {}` in the file's spec"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: slurm-node-agent
spec:
  policyName: slurm-node-agent
  validationActions: [Deny]
---
# All hosts share one Role, and this keeps each to its own objects. That Role goes when this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slurm-node-agent-hosts
spec:
  failurePolicy: Fail
  matchConstraints:
    # The Leases of kubelets and of the control plane need not pay for it.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-node-lease, kube-system]}
    resourceRules:
      - apiGroups: [slurm-node-agent.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nodesetmembers/status, hosthistories]
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [leases]
      - apiGroups: [events.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [events]
  matchConditions:
    - name: hosts
      expression: request.userInfo.username.startsWith('system:serviceaccount:sna-hosts-')
  validations:
    - expression: >-
        request.userInfo.username.endsWith(
          request.resource.resource == 'leases' ? ':' + request.name :
          request.resource.resource == 'events' ? ':sna-host-' + object.?regarding.?name.orValue('') :
          ':sna-host-' + object.metadata.?name.orValue('')) &&
        (request.resource.resource != 'leases' || request.name.startsWith('sna-host-'))
      message: a host may write only its own objects
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: slurm-node-agent-hosts
spec:
  policyName: slurm-node-agent-hosts
  validationActions: [Deny]
