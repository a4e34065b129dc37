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
              summary: The controller is down, or Prometheus is not scraping it.
              description: Jobs keep running, but no host can join and no cordon reaches Slurm. Check the Deployment slurm-node-agent-controller.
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
              summary: More than 10% of the controller's reconciles are failing.
              description: Look for the cause in the controller's log.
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
              description: Slurm has reached its MaxNodeCount. Raise it in Slinky's values.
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
              summary: Pool gpu is not ready, so no host can join it.
              description: To see the cause and the fix, run `kubectl -n slurm describe hostpool gpu`.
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
              summary: Pool gpu has 2 host(s) that fail a health check.
              description: To see the hosts and their faults, run `slurm-node-agent -n slurm members`.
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
              summary: Pool gpu has 2 host(s) whose agent has stopped reporting.
              description: These hosts may be taking jobs without health checks. Run `slurm-node-agent doctor` on each of them.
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
              summary: Pool gpu has 2 host(s) that cannot apply their settings.
              description: Look for the cause in the ConfigApplied condition of each host's NodeSetMember.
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
              summary: Pool gpu has 2 host(s) that are down.
              description: To see Slurm's reason for each host, run `slurm-node-agent -n slurm members`.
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
              summary: A host keeps trying to join and is being refused.
              description: Look for the host's name and the cause in the controller's log.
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
              description: No host can join it, and its pools raise no other alerts. Look for the cause in the controller's log.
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
              description: To see which hosts, run `kubectl -n slurm describe hostpool gpu`.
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
              summary: Hosts in pool gpu run a slurmd that slurmctld does not support, or will not support after its next major upgrade.
              description: To see which hosts, run `kubectl -n slurm describe hostpool gpu`.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_members_warned{namespace="slurm", pool="gpu", check="bmc"}
        values: 0x5 2x60
      - series: slurm_node_agent_controller_members_warned{namespace="slurm", pool="gpu", check="xid"}
        values: 9x60
    alert_rule_test:
      - {alertname: SlurmNodeAgentHostsDegraded, eval_time: 18m}
      - alertname: SlurmNodeAgentHostsDegraded
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm, pool: gpu, check: bmc}
            exp_annotations:
              summary: Pool gpu has 2 host(s) with a warning from the bmc check.
              description: They still take jobs. To see the hosts and the parts, run `slurm-node-agent -n slurm doctor`.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="gpu", condition="HostsAlike"}
        values: 1x5 0x400
      - series: slurm_node_agent_controller_pool_condition{namespace="slurm", pool="gpu", condition="Ready"}
        values: 1x400
    alert_rule_test:
      - {alertname: SlurmNodeAgentHostsDiffer, eval_time: 5h}
      - alertname: SlurmNodeAgentHostsDiffer
        eval_time: 6h20m
        exp_alerts:
          - exp_labels: {severity: info, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: Hosts in pool gpu differ from the others in firmware, drivers, kernel or link width.
              description: To see which hosts, run `kubectl -n slurm describe hostpool gpu`.
  - interval: 1m
    input_series:
      - series: slurm_node_agent_controller_members_quarantined{namespace="slurm", pool="gpu"}
        values: 0x5 2x60
    alert_rule_test:
      - {alertname: SlurmNodeAgentHostsQuarantined, eval_time: 5m}
      - alertname: SlurmNodeAgentHostsQuarantined
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: slurm, pool: gpu}
            exp_annotations:
              summary: Pool gpu has 2 host(s) in quarantine.
              description: They stay out until they are repaired. To see the hosts and the parts, run `slurm-node-agent -n slurm history`.
