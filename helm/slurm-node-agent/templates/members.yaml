{{- $poolOf := dict }}
{{- range $poolName, $pool := .Values.pools }}
{{- range $name, $member := $pool.members }}
{{- with get $poolOf $name }}
{{- fail (printf "the member %s is declared in both %s and %s: keep one" $name . $poolName) }}
{{- end }}
{{- $_ := set $poolOf $name $poolName }}
{{- if hasKey (($member.spec).drain | default dict) "cordon" }}
{{- fail (printf "spec.drain.cordon of the member %s is the controller's: use another key, such as git" $name) }}
{{- end }}
---
apiVersion: slurm-node-agent.io/v1alpha1
kind: NodeSetMember
metadata:
  {{- include "sna.metadata" (list $ "member" $name) | nindent 2 }}
    {{- with $member.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  # Deleting a member takes its host out of Slurm.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  {{- /* Without `drain`, an upgrade would remove the whole map, and so the drains of others. */}}
  {{- merge (dict "nodeSet" $poolName) ($member.spec | default dict) (dict "drain" dict) | toYaml | nindent 2 }}
{{- end }}
{{- end }}
