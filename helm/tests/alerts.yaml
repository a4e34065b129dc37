# For promtool test rules, with the rules rendered for namespace slurm. Each alert is quiet, then fires.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_build_info{namespace="slurm"}
        values: 1x5 stale
      - series: slurm_node_agent_controller_build_info{namespace="other"}
        values: 1x60
    alert_rule_test:
      - {alertname: SlurmNodeAgentControllerAbsent, eval_time: 10m}
      - alertname: SlurmNodeAgentControllerAbsent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: slurm}
            exp_annotations:
              summary: The controller is down or not scraped.
              description: Jobs go on, but no host can join and no cordon reaches Slurm. Look at the Deployment slurm-node-agent-controller.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_reconciles_total{namespace="slurm", result="ok"}
        values: 0+100x60
      - series: slurm_node_agent_controller_reconciles_total{namespace="slurm", result="error"}
        values: 0+1x20 70+50x40
    alert_rule_test:
      - {alertname: SlurmNodeAgentControllerFailing, eval_time: 30m}
      - alertname: SlurmNodeAgentControllerFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm}
            exp_annotations:
              summary: Over a tenth of the controller's work fails.
              description: Its log has the cause.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="gpu", condition="RoomForNodes"}
        values: 1x5 0x60
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="gpu", condition="Ready"}
        values: 1x60
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="cpu", condition="RoomForNodes"}
        values: 0x60
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="cpu", condition="Ready"}
        values: 0x60
    alert_rule_test:
      - {alertname: SlurmNodeAgentPoolFull, eval_time: 15m}
      - alertname: SlurmNodeAgentPoolFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: Slurm has no room for another host in pool gpu.
              description: Raise MaxNodeCount in Slinky's values.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="gpu", condition="Ready"}
        values: 1x5 0x60
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="cpu", condition="Ready"}
        values: 1x60
    alert_rule_test:
      - {alertname: SlurmNodeAgentPoolNotReady, eval_time: 15m}
      - alertname: SlurmNodeAgentPoolNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: Pool gpu is not ready.
              description: kubectl -n slurm describe hostpool gpu gives the fix.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_members_unhealthy{namespace="slurm", pool="gpu"}
        values: 0x5 2x60
      - series: slurm_node_agent_controller_members_unhealthy{namespace="other", pool="gpu"}
        values: 1x60
    alert_rule_test:
      - {alertname: SlurmNodeAgentHostsUnhealthy, eval_time: 10m}
      - alertname: SlurmNodeAgentHostsUnhealthy
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: "Hosts that fail a health check in pool gpu: 2."
              description: slurm-node-agent -n slurm members names them.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_members_silent{namespace="slurm", pool="gpu"}
        values: 0x5 2x60
      - series: slurm_node_agent_controller_members_silent{namespace="slurm", pool="cpu"}
        values: 1x10 0x50
    alert_rule_test:
      - {alertname: SlurmNodeAgentHostsSilent, eval_time: 20m}
      - alertname: SlurmNodeAgentHostsSilent
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: "Hosts whose agent is silent in pool gpu: 2."
              description: They may take jobs with no health checks. Run slurm-node-agent doctor on them.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_members_misconfigured{namespace="slurm", pool="gpu"}
        values: 0x5 2x60
    alert_rule_test:
      - {alertname: SlurmNodeAgentHostsMisconfigured, eval_time: 35m}
      - alertname: SlurmNodeAgentHostsMisconfigured
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: "Hosts that have not applied their configuration in pool gpu: 2."
              description: The condition ConfigApplied of each member has the cause.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_members{namespace="slurm", pool="gpu", phase="Down"}
        values: 0x5 2x60
      - series: slurm_node_agent_controller_members{namespace="slurm", pool="cpu", phase="Drained"}
        values: 3x60
    alert_rule_test:
      - {alertname: SlurmNodeAgentHostsDown, eval_time: 20m}
      - alertname: SlurmNodeAgentHostsDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: "Hosts that are down in pool gpu: 2."
              description: slurm-node-agent -n slurm members gives Slurm's reasons.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_joins_total{namespace="slurm", result="refused"}
        values: 0 1x40 2+1x40
      - series: slurm_node_agent_controller_joins_total{namespace="slurm", result="granted"}
        values: 0+1x80
    alert_rule_test:
      - {alertname: SlurmNodeAgentJoinsRefused, eval_time: 35m}
      - alertname: SlurmNodeAgentJoinsRefused
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm}
            exp_annotations:
              summary: A host keeps being refused.
              description: The controller's log has its name and the cause.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_leader{namespace="slurm", controller="a", pod="one"}
        values: 1x5 0x60
      - series: slurm_node_agent_controller_leader{namespace="slurm", controller="a", pod="two"}
        values: 0x5 1x10 0x50
    alert_rule_test:
      - {alertname: SlurmNodeAgentNoLeader, eval_time: 20m}
      - alertname: SlurmNodeAgentNoLeader
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: slurm, controller: a}
            exp_annotations:
              summary: No replica of the controller leads a.
              description: No host can join it, and its pools raise no alerts. The controller's log has the cause.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="gpu", condition="RolloutHealthy"}
        values: 1x5 0x60
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="gpu", condition="Ready"}
        values: 1x65
    alert_rule_test:
      - {alertname: SlurmNodeAgentRolloutHalted, eval_time: 8m}
      - alertname: SlurmNodeAgentRolloutHalted
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: A change has broken hosts in pool gpu, and its rollout has halted.
              description: kubectl -n slurm describe hostpool gpu names them.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="gpu", condition="VersionsSupported"}
        values: 1x5 0x60
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="gpu", condition="Ready"}
        values: 1x65
    alert_rule_test:
      - {alertname: SlurmNodeAgentSlurmVersions, eval_time: 8m}
      - alertname: SlurmNodeAgentSlurmVersions
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: Hosts in pool gpu are at the edge of slurmctld's version window, or outside it.
              description: kubectl -n slurm describe hostpool gpu names them.
