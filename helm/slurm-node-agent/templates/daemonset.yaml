{{- range $pool, $values := .Values.pools }}
{{- if ($values.daemonSet).enabled }}
{{- with $values.daemonSet }}
{{- if not (or .nodeSelector .affinity) }}
{{- fail (printf "pools.%s.daemonSet needs a nodeSelector or an affinity; kubernetes.io/os=linux selects every node" $pool) }}
{{- end }}
{{- $name := printf "sna-node-%s" $pool }}
{{- $selector := set (include "sna.selector" "node" | fromYaml) "slurm-node-agent.io/pool" $pool }}
{{- $cordon := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule" }}
{{- $serves := dict "key" "slurm-node-agent.io/serves" "operator" "Exists" }}
---
{{ include "sna.joiningAccount" (list $ "node" $name $pool) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "sna.metadata" (list $ "node" $name) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # The agent runs under the host's systemd, so replacing its pod disturbs nothing.
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        {{- toYaml $selector | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: true
      hostPID: true
      {{- include "sna.placement" (list $ (set (deepCopy .) "tolerations" (concat (.tolerations | default list) (list $cordon $serves)))) | nindent 6 }}
      containers:
        - name: agent
          {{- include "sna.image" $ | nindent 10 }}
          args:
            - daemonset
            - --nodeset={{ $pool }}
            - --listen=:9817
            {{- if .fix }}
            - --fix
            {{- end }}
            {{- if .migrate }}
            - --migrate
            {{- end }}
            {{- if .acceptTranslatedAddress }}
            - --accept-translated-address
            {{- end }}
            {{- with .server }}
            - {{ printf "--server=%s" . | quote }}
            {{- end }}
          ports:
            - {name: agent-metrics, containerPort: 9817}
          # No liveness probe: a migration may wait days for jobs, and a restart mends nothing on the host.
          readinessProbe:
            httpGet: {path: /readyz, port: agent-metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            {{- .resources | default (dict "requests" (dict "cpu" "5m" "memory" "16Mi")) | toYaml | nindent 12 }}
          securityContext: {privileged: true, runAsUser: 0, runAsGroup: 0}
{{- end }}
{{- end }}
{{- end }}
