{{- $replicas := dig "replicas" 1 .Values.controller | int }}
{{- $peers := dict "matchLabels" (include "sna.selector" "controller" | fromYaml) }}
{{- $apart := dict "weight" 100 "podAffinityTerm" (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $peers) }}
{{- $affinity := deepCopy (.Values.controller.affinity | default dict) }}
{{- if not (hasKey $affinity "podAntiAffinity") }}
{{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list $apart)) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sna.metadata" (list $ "controller" "slurm-node-agent-controller") | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    type: RollingUpdate
    # Of several, one may go first: under a required anti-affinity there may be no Node for one more.
    rollingUpdate: {maxSurge: 1, maxUnavailable: {{ gt $replicas 1 | ternary 1 0 }}}
  selector:
    matchLabels:
      {{- include "sna.selector" "controller" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "sna.selector" "controller" | fromYaml) (.Values.controller.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.controller.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: slurm-node-agent-controller
      {{- include "sna.placement" (list $ (set (deepCopy .Values.controller) "affinity" $affinity)) | nindent 6 }}
      containers:
        - name: controller
          {{- include "sna.image" $ | nindent 10 }}
          args: [controller, --listen, ":9818"]
          {{- with .Values.controller.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9818}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          {{- with .Values.controller.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "sna.unprivileged" . | nindent 10 }}
