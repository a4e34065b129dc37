//! The chart's alerts and the dashboard's queries, in a real Prometheus that scrapes the lab.

use serde_json::{Value, json};
use sna_tests::{Host, wait_for};

use crate::packages::in_repository;
use crate::support::faults::{install_script, log_xid_on};
use crate::support::*;

const DASHBOARD: &str = include_str!("../../../helm/slurm-node-agent/files/dashboard.json");

fn ask(kube: &Host, path: &str) -> Value {
    kube.json(format!(
        "curl -fsS --retry 30 --retry-all-errors --retry-delay 1 -G 127.0.0.1:9090/api/v1/{path}"
    ))["data"]
        .clone()
}

#[test]
fn alerts_name_the_hosts_and_every_panel_has_data() {
    let site = Site::new();
    let kube = site.kube();
    kube.install_admin_tools();
    // How long an alert waits is tested with promtool, where no time has to pass.
    let rules =
        in_repository("sed 's/NAMESPACE/slurm/g; /^ *for: /d' helm/slurm-node-agent/files/alerts.yaml")
            .unwrap();
    kube.write("/run/rules.yaml", &rules);
    let targets = json!({"targets": ["127.0.0.1:9818", "10.77.0.11:9817", "10.77.0.13:9817"], "labels": {"namespace": "slurm"}});
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["/run/rules.yaml"],
        "scrape_configs": [{"job_name": "lab", "static_configs": [targets]}],
    });
    kube.write("/run/prometheus.yaml", config.to_string());
    kube.sh("systemd-run --quiet -p RuntimeMaxSec=300 prometheus --config.file /run/prometheus.yaml \
        --storage.tsdb.path /run/tsdb --web.listen-address 127.0.0.1:9090");

    site.set_pool(r#"{"health": {"disks": [{"path": "/scratch"}], "checks": {"disk": "report"}, "intervalSeconds": 1}}"#);
    let hosts = [1, 2, 3].map(|number| {
        site.host(number).write("/etc/slurm-node-agent/config.toml", "http.listen = ':9817'");
        site.host(number).sh("mkdir /scratch; mount -t tmpfs -o size=1m tmpfs /scratch");
        site.join_with_kernel_log(number)
    });
    install_script(&hosts[2], "/etc/slurm-node-agent/hooks.d/before-reboot", "exit 1");
    site.cli("reboot n3 --no-wait");
    site.wait_for_pool("RolloutHealthy", |_, healthy| healthy["status"] == "False");
    hosts[2].sh("head -c 1M /dev/zero >/scratch/full");
    log_xid_on(&hosts[0], 2, 79);
    hosts[1].poweroff();

    for (alert, parts) in [
        ("HostsUnhealthy", ["n1: ", "Xid 79"]),
        ("HostsSilent", ["n2: ", "Lease"]),
        ("HostsDegraded", ["n3: ", "/scratch"]),
        ("RolloutHalted", ["n3: ", "before-reboot failed"]),
    ] {
        wait_for(alert, || {
            let alerts = ask(&kube, "alerts");
            let is_it = |found: &Value| {
                found["labels"]["alertname"] == format!("SlurmNodeAgent{alert}")
                    && parts.iter().all(|part| text(&found["annotations"]["description"]).contains(part))
            };
            alerts["alerts"].as_array().unwrap().iter().any(is_it).then_some(()).ok_or(alerts.to_string())
        });
    }
    let evaluated = ask(&kube, "rules")["groups"][0]["rules"].as_array().unwrap().clone();
    assert_eq!(evaluated.len(), rules.matches("- alert: ").count());
    assert!(evaluated.iter().all(|rule| rule["health"] == "ok"), "{evaluated:?}");
    let scraped = ask(&kube, "label/__name__/values");
    let words = rules.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    for metric in words.filter(|word| word.starts_with("slurm_node_agent_")) {
        assert!(scraped.as_array().unwrap().contains(&json!(metric)), "nothing exports {metric}");
    }

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap())
    {
        let query = text(&target["expr"]).replace("$__rate_interval", "5m");
        let query = query.replace("$namespace", "slurm").replace("$pool", ".*");
        wait_for(&query, || {
            let found = ask(&kube, &format!("query --data-urlencode 'query={query}'"));
            (found["result"][0]["value"][1].as_str().is_some_and(|value| value != "NaN"))
                .then_some(())
                .ok_or(found.to_string())
        });
    }
}
