{{- $hosts := printf "sna-hosts-%s" .Release.Namespace }}
{{- $name := "slurm-node-agent-controller" }}
{{- if le (len $hosts) 63 }}
{{ .Files.Get "files/host-group.yaml" | replace "HOSTS" $hosts }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $hosts }}
  labels:
    {{- include "sna.labels" (list $ "controller") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $hosts }}
  labels:
    {{- include "sna.labels" (list $ "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
