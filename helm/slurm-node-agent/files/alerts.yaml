# These alerts use only the controller's metrics, since Prometheus often does not scrape bare hosts.
groups:
  - name: slurm-node-agent
    rules:
      - alert: SlurmNodeAgentControllerAbsent
        expr: absent(slurm_node_agent_controller_build_info{namespace="NAMESPACE"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The controller is down, or Prometheus is not scraping it.
          description: Jobs keep running, but no host can join and no cordon reaches Slurm. Check the Deployment slurm-node-agent-controller.
      - alert: SlurmNodeAgentNoLeader
        expr: max by (namespace, controller) (slurm_node_agent_controller_leader{namespace="NAMESPACE"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the controller leads {{ or $labels.controller "the namespace" }}.
          description: No host can join it, and its pools raise no other alerts. Look for the cause in the controller's log.
      - alert: SlurmNodeAgentControllerFailing
        expr: |
          sum by (namespace) (rate(slurm_node_agent_controller_reconciles_total{namespace="NAMESPACE", result="error"}[5m]))
            / sum by (namespace) (rate(slurm_node_agent_controller_reconciles_total{namespace="NAMESPACE"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than 10% of the controller's reconciles are failing.
          description: Look for the cause in the controller's log.
      - alert: SlurmNodeAgentPoolFull
        expr: |
          min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="RoomForNodes"}) == 0
            and min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="Ready"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Slurm has no room for another host in pool {{ $labels.pool }}.
          description: Slurm has reached its MaxNodeCount. Raise it in Slinky's values.
      - alert: SlurmNodeAgentPoolNotReady
        expr: |
          min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="Ready"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} is not ready, so no host can join it.
          description: |-
            {{ range printf `max by (cause) (slurm_node_agent_controller_pool_trouble{namespace="NAMESPACE", pool=%q, condition="Ready"})` $labels.pool | query }}{{ .Labels.cause }}
            {{ end }}To see the cause and the fix, run `kubectl -n {{ $labels.namespace }} describe hostpool {{ $labels.pool }}`.
      - alert: SlurmNodeAgentRolloutHalted
        expr: |
          min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="RolloutHealthy"}) == 0
            and min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="Ready"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change has broken hosts in pool {{ $labels.pool }}, and its rollout has halted.
          description: |-
            {{ range printf `max by (cause) (slurm_node_agent_controller_pool_trouble{namespace="NAMESPACE", pool=%q, condition="RolloutHealthy"})` $labels.pool | query }}{{ .Labels.cause }}
            {{ end }}To see which hosts, run `kubectl -n {{ $labels.namespace }} describe hostpool {{ $labels.pool }}`.
      - alert: SlurmNodeAgentSlurmVersions
        expr: |
          min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="VersionsSupported"}) == 0
            and min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="Ready"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Hosts in pool {{ $labels.pool }} run a slurmd that slurmctld does not support, or will not support after its next major upgrade.
          description: |-
            {{ range printf `max by (cause) (slurm_node_agent_controller_pool_trouble{namespace="NAMESPACE", pool=%q, condition="VersionsSupported"})` $labels.pool | query }}{{ .Labels.cause }}
            {{ end }}To see which hosts, run `kubectl -n {{ $labels.namespace }} describe hostpool {{ $labels.pool }}`.
      - alert: SlurmNodeAgentHostsUnhealthy
        expr: max by (namespace, pool) (slurm_node_agent_controller_members_unhealthy{namespace="NAMESPACE"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has {{ $value }} host(s) that fail a health check.
          description: |-
            {{ range printf `max by (node, cause) (slurm_node_agent_controller_member_trouble{namespace="NAMESPACE", pool=%q, trouble=%q})` $labels.pool "unhealthy" | query | sortByLabel "node" }}{{ .Labels.node }}: {{ .Labels.cause }}
            {{ end }}To see the hosts and their faults, run `slurm-node-agent -n {{ $labels.namespace }} members`.
      # Jobs can cause the warnings of the other checks.
      - alert: SlurmNodeAgentHostsDegraded
        expr: |
          max by (namespace, pool, check) (slurm_node_agent_controller_members_warned{namespace="NAMESPACE",
            check=~"bmc|storage|disk|pcie|memory|cpu|nic|rdma|nvlink|link"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has {{ $value }} host(s) with a warning from the {{ $labels.check }} check.
          description: |-
            {{ range printf `max by (node, cause) (slurm_node_agent_controller_member_trouble{namespace="NAMESPACE", pool=%q, trouble=%q})` $labels.pool $labels.check | query | sortByLabel "node" }}{{ .Labels.node }}: {{ .Labels.cause }}
            {{ end }}They still take jobs. To see the hosts and the parts, run `slurm-node-agent -n {{ $labels.namespace }} doctor`.
      - alert: SlurmNodeAgentHostsQuarantined
        expr: max by (namespace, pool) (slurm_node_agent_controller_members_quarantined{namespace="NAMESPACE"}) > 0
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has {{ $value }} host(s) in quarantine.
          description: |-
            {{ range printf `max by (node, cause) (slurm_node_agent_controller_member_trouble{namespace="NAMESPACE", pool=%q, trouble=%q})` $labels.pool "quarantined" | query | sortByLabel "node" }}{{ .Labels.node }}: {{ .Labels.cause }}
            {{ end }}They stay out until they are repaired. To see the hosts and the parts, run `slurm-node-agent -n {{ $labels.namespace }} history`.
      - alert: SlurmNodeAgentHostsDiffer
        expr: |
          min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="HostsAlike"}) == 0
            and min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="Ready"}) == 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Hosts in pool {{ $labels.pool }} differ from the others in firmware, drivers, kernel or link width.
          description: |-
            {{ range printf `max by (cause) (slurm_node_agent_controller_pool_trouble{namespace="NAMESPACE", pool=%q, condition="HostsAlike"})` $labels.pool | query }}{{ .Labels.cause }}
            {{ end }}To see which hosts, run `kubectl -n {{ $labels.namespace }} describe hostpool {{ $labels.pool }}`.
      - alert: SlurmNodeAgentHostsSilent
        expr: max by (namespace, pool) (slurm_node_agent_controller_members_silent{namespace="NAMESPACE"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has {{ $value }} host(s) whose agent has stopped reporting.
          description: |-
            {{ range printf `max by (node, cause) (slurm_node_agent_controller_member_trouble{namespace="NAMESPACE", pool=%q, trouble=%q})` $labels.pool "silent" | query | sortByLabel "node" }}{{ .Labels.node }}: {{ .Labels.cause }}
            {{ end }}These hosts may be taking jobs without health checks. Run `slurm-node-agent doctor` on each of them.
      - alert: SlurmNodeAgentHostsMisconfigured
        expr: max by (namespace, pool) (slurm_node_agent_controller_members_misconfigured{namespace="NAMESPACE"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has {{ $value }} host(s) that cannot apply their settings.
          description: |-
            {{ range printf `max by (node, cause) (slurm_node_agent_controller_member_trouble{namespace="NAMESPACE", pool=%q, trouble=%q})` $labels.pool "misconfigured" | query | sortByLabel "node" }}{{ .Labels.node }}: {{ .Labels.cause }}
            {{ end }}Look for the cause in the ConfigApplied condition of each host's NodeSetMember.
      - alert: SlurmNodeAgentHostsDown
        expr: max by (namespace, pool) (slurm_node_agent_controller_members{namespace="NAMESPACE", phase="Down"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has {{ $value }} host(s) that are down.
          description: |-
            {{ range printf `max by (node, cause) (slurm_node_agent_controller_member_trouble{namespace="NAMESPACE", pool=%q, trouble=%q})` $labels.pool "down" | query | sortByLabel "node" }}{{ .Labels.node }}: {{ .Labels.cause }}
            {{ end }}To see Slurm's reason for each host, run `slurm-node-agent -n {{ $labels.namespace }} members`.
      - alert: SlurmNodeAgentJoinsRefused
        expr: |
          sum by (namespace) (increase(slurm_node_agent_controller_joins_total{namespace="NAMESPACE", result="refused"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A host keeps trying to join and is being refused.
          description: Look for the host's name and the cause in the controller's log.
