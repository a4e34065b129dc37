# These rest on the controller's metrics, since bare hosts are often not scraped.
groups:
  - name: slurm-node-agent
    rules:
      - alert: SlurmNodeAgentControllerAbsent
        expr: absent(slurm_node_agent_controller_build_info{namespace="NAMESPACE"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The controller is down or not scraped.
          description: Jobs go on, but no host can join and no cordon reaches Slurm. Look at the Deployment slurm-node-agent-controller.
      - alert: SlurmNodeAgentNoLeader
        expr: max by (namespace, controller) (slurm_node_agent_controller_leader{namespace="NAMESPACE"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the controller leads {{ or $labels.controller "the namespace" }}.
          description: No host can join it, and its pools raise no alerts. The controller's log has the cause.
      - alert: SlurmNodeAgentControllerFailing
        expr: |
          sum by (namespace) (rate(slurm_node_agent_controller_reconciles_total{namespace="NAMESPACE", result="error"}[5m]))
            / sum by (namespace) (rate(slurm_node_agent_controller_reconciles_total{namespace="NAMESPACE"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the controller's work fails.
          description: Its log has the cause.
      - alert: SlurmNodeAgentPoolFull
        expr: |
          min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="RoomForNodes"}) == 0
            and min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="Ready"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Slurm has no room for another host in pool {{ $labels.pool }}.
          description: Raise MaxNodeCount in Slinky's values.
      - alert: SlurmNodeAgentPoolNotReady
        expr: |
          min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="Ready"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} is not ready.
          description: kubectl -n {{ $labels.namespace }} describe hostpool {{ $labels.pool }} gives the fix.
      - alert: SlurmNodeAgentRolloutHalted
        expr: |
          min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="RolloutHealthy"}) == 0
            and min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="Ready"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change has broken hosts in pool {{ $labels.pool }}, and its rollout has halted.
          description: kubectl -n {{ $labels.namespace }} describe hostpool {{ $labels.pool }} names them.
      - alert: SlurmNodeAgentSlurmVersions
        expr: |
          min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="VersionsSupported"}) == 0
            and min by (namespace, pool) (slurm_node_agent_controller_pool_condition{namespace="NAMESPACE", condition="Ready"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Hosts in pool {{ $labels.pool }} are at the edge of slurmctld's version window, or outside it.
          description: kubectl -n {{ $labels.namespace }} describe hostpool {{ $labels.pool }} names them.
      - alert: SlurmNodeAgentHostsUnhealthy
        expr: max by (namespace, pool) (slurm_node_agent_controller_members_unhealthy{namespace="NAMESPACE"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Hosts that fail a health check in pool {{ $labels.pool }}: {{ $value }}."
          description: slurm-node-agent -n {{ $labels.namespace }} members names them.
      - alert: SlurmNodeAgentHostsSilent
        expr: max by (namespace, pool) (slurm_node_agent_controller_members_silent{namespace="NAMESPACE"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Hosts whose agent is silent in pool {{ $labels.pool }}: {{ $value }}."
          description: They may take jobs with no health checks. Run slurm-node-agent doctor on them.
      - alert: SlurmNodeAgentHostsMisconfigured
        expr: max by (namespace, pool) (slurm_node_agent_controller_members_misconfigured{namespace="NAMESPACE"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Hosts that have not applied their configuration in pool {{ $labels.pool }}: {{ $value }}."
          description: The condition ConfigApplied of each member has the cause.
      - alert: SlurmNodeAgentHostsDown
        expr: max by (namespace, pool) (slurm_node_agent_controller_members{namespace="NAMESPACE", phase="Down"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Hosts that are down in pool {{ $labels.pool }}: {{ $value }}."
          description: slurm-node-agent -n {{ $labels.namespace }} members gives Slurm's reasons.
      - alert: SlurmNodeAgentJoinsRefused
        expr: |
          sum by (namespace) (increase(slurm_node_agent_controller_joins_total{namespace="NAMESPACE", result="refused"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A host keeps being refused.
          description: The controller's log has its name and the cause.
