//! promtool's verdict on what the pods export, and on when the alerts fire.

use super::{CONTROLLER, Cluster, daemonset, sidecar};

const ALERT_TESTS: &str = include_str!("../../../../helm/tests/alerts.yaml");

pub fn passes_promtool(cluster: &Cluster) {
    let kube = cluster.kube();
    for (pod, port) in [(CONTROLLER, 9818), (daemonset::POD, 9817), (sidecar::POD, 9817)] {
        let metrics = cluster.metrics(pod, port);
        kube.write("/lab/tmp/metrics", format!("{metrics}\n"));
        kube.sh("promtool check metrics </lab/tmp/metrics");
        assert!(metrics.contains("\nslurm_node_agent_"), "{pod} exports nothing");
    }

    let rules = kube.sh("helm template /lab/chart --set monitoring.prometheusRule.enabled=true \
        --show-only templates/alerts.yaml | sed '1,/^spec:/d' | tee /lab/tmp/rules.yaml");
    kube.write("/lab/tmp/alerts.yaml", ALERT_TESTS);
    kube.sh("promtool test rules /lab/tmp/alerts.yaml");
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(ALERT_TESTS.contains(&format!("- alertname: {alert}\n")), "{alert} has no test");
    }
}
