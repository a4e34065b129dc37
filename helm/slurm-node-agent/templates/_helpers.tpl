{{/* Names do not follow the release, so Helm refuses a second controller in one namespace. */}}

{{/* Takes the component. Argo CD may rewrite app.kubernetes.io/instance, so no selector has it. */}}
{{- define "sna.selector" -}}
app.kubernetes.io/name: slurm-node-agent
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "sna.labels" -}}
{{- $root := first . -}}
{{ include "sna.selector" (last .) }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Takes (list $ component name). */}}
{{- define "sna.metadata" -}}
name: {{ last . | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "sna.labels" (initial .) | nindent 2 }}
{{- end }}

{{- define "sna.image" -}}
{{- with .Values.image -}}
image: {{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* Takes (list $ values): the fields of a pod that say where it runs and how it gets its image. */}}
{{- define "sna.placement" -}}
enableServiceLinks: false
{{- $fields := pick (last .) "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
{{- range $key, $value := set $fields "imagePullSecrets" (first .).Values.imagePullSecrets }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Meets the Pod Security Standard "restricted". */}}
{{- define "sna.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes (list $ component name pool): an account with a join token's rights in that pool. */}}
{{- define "sna.joiningAccount" -}}
{{- $name := index . 2 -}}
{{- $pool := last . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sna.metadata" (initial .) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "sna.metadata" (initial .) | nindent 2 }}
rules:
  - {apiGroups: [slurm-node-agent.io], resources: [joinrequests], verbs: [create, get]}
  - {apiGroups: [slurm-node-agent.io], resources: [hostpools], resourceNames: [{{ quote $pool }}], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sna-pool-{{ $pool }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "sna.metadata" (initial .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* Each prints the names of the pools that have the feature, or nothing. */}}
{{- define "sna.daemonSetPools" -}}
{{- range $name, $pool := .Values.pools }}{{ if ($pool.daemonSet).enabled }}{{ $name }} {{ end }}{{ end }}
{{- end }}

{{- define "sna.poolsThatChangeNodes" -}}
{{- range $name, $pool := .Values.pools }}{{ if pick ($pool.spec | default dict) "lending" "topology" }}{{ $name }} {{ end }}{{ end }}
{{- end }}

{{- define "sna.poolsThatEvict" -}}
{{- range $name, $pool := .Values.pools }}{{ if and ($pool.daemonSet).enabled (ne (toString (($pool.spec).rollout).evictPods) "false") }}{{ $name }} {{ end }}{{ end }}
{{- end }}

{{- define "sna.guardedPools" -}}
{{- range $name, $pool := .Values.pools }}{{ if and ($pool.daemonSet).enabled ($pool.daemonSet).waitForJobs }}{{ $name }} {{ end }}{{ end }}
{{- end }}

{{- define "sna.sidecarPools" -}}
{{- range $name, $pool := .Values.pools }}{{ if ($pool.sidecar).enabled }}{{ $name }} {{ end }}{{ end }}
{{- end }}
