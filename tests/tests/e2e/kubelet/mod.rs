//! The image and the chart under a real kubelet. Starting one takes a while, so the tests are long.

mod chart;
mod container;
mod daemonset;
mod eviction;
mod lending;
mod monitoring;
mod sidecar;

use std::ops::Deref;

use sna_tests::wait_for;

use crate::support::Site;

const DOCS: &str = include_str!("../../../../docs/guides/kubernetes.md");
const CONTROLLER: &str = "app.kubernetes.io/component=controller";
const CRDS: &str = "crd/hostpools.slurm-node-agent.io crd/nodesetmembers.slurm-node-agent.io \
                    crd/joinrequests.slurm-node-agent.io crd/partitions.slurm-node-agent.io \
                    crd/hosthistories.slurm-node-agent.io crd/hostmaintenances.slurm-node-agent.io";
/// What Helm keeps besides the CRDs.
const POLICY: &str = "validatingadmissionpolicy{,binding}/slurm-node-agent{,-hosts} \
     namespace/sna-hosts-slurm {flowschema,prioritylevelconfiguration}/sna-hosts-slurm{,.leases}";

/// A cluster whose one Node is `n1`, and that has nothing of the product yet.
struct Cluster(Site);

impl Deref for Cluster {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

impl Cluster {
    fn new() -> Self {
        let site = Site::new();
        site.kube().sh("systemctl stop sna-controller");
        site.kubectl(&format!("delete --ignore-not-found {CRDS} {POLICY}"));
        site.kubectl("delete secrets,configmaps -l app.kubernetes.io/managed-by=slurm-node-agent");
        site.prepare(1).start_kubelet();
        Self(site)
    }

    /// `action` is `install` or `upgrade`, with any flags.
    #[track_caller]
    fn helm(&self, action: &str, values: &str) {
        self.kube().write("/lab/tmp/values.yaml", values);
        let output = self.kube().try_sh(format!(
            "helm {action} agent /lab/chart --values /lab/tmp/values.yaml --timeout 45s &&
            kubectl rollout status deployment/slurm-node-agent-controller --timeout 30s"
        ));
        assert!(output.success(), "{output}\n{}", self.kubectl("get pods,events"));
    }

    #[track_caller]
    fn uninstall(&self) {
        self.kube().sh("helm uninstall agent --wait --timeout 30s");
        self.wait_until_none("pods -l app.kubernetes.io/name=slurm-node-agent");
    }

    #[track_caller]
    fn wait_until_none(&self, objects: &str) {
        wait_for(&format!("{objects} to go"), || {
            let left = self.kubectl(&format!("get {objects} --ignore-not-found"));
            if left.is_empty() { Ok(()) } else { Err(left) }
        });
    }

    /// Waits until exactly one pod has the labels, and it is ready. Returns its name.
    #[track_caller]
    fn ready_pod(&self, labels: &str) -> String {
        wait_for(&format!("a ready pod with {labels}"), || {
            let listing = self.kubectl(&format!("get pods -l {labels} --no-headers"));
            match listing.split_whitespace().collect::<Vec<_>>()[..] {
                [name, "1/1" | "2/2", "Running", "0", _age] => Ok(name.to_owned()),
                _ => Err(listing),
            }
        })
    }

    #[track_caller]
    fn metrics(&self, labels: &str, port: u16) -> String {
        let address = self.kubectl(&format!("get pods -l {labels} -o 'jsonpath={{..status.podIP}}'"));
        self.kube().sh(format!("curl -fsS http://{address}:{port}/metrics"))
    }

    #[track_caller]
    fn assert_controller_had_its_rights(&self) {
        let log = self.kubectl(&format!("logs {}", self.ready_pod(CONTROLLER)));
        assert!(!log.is_empty() && !log.to_lowercase().contains("forbidden"), "{log}");
    }
}

/// The code block of the docs that holds `part`.
pub fn documented(part: &str) -> &'static str {
    let block = DOCS.split("```").skip(1).step_by(2).find(|block| block.contains(part));
    block.and_then(|block| block.split_once('\n')).expect("the docs have that block").1
}

#[test]
fn the_chart_runs_the_controller_and_its_removal_harms_no_host() {
    let cluster = Cluster::new();
    chart::installs_with_pools_and_members(&cluster);
    chart::serves_a_bare_host(&cluster);
    chart::upgrades_and_uninstalls_under_a_job(&cluster);
    chart::the_documented_removal_leaves_nothing(&cluster);
}

#[test]
fn pods_join_their_node_and_watch_over_a_slinky_worker() {
    let cluster = Cluster::new();
    daemonset::joins_its_node(&cluster);
    lending::follows_standby(&cluster);
    daemonset::follows_a_cordon(&cluster);
    std::thread::scope(|scope| {
        scope.spawn(|| container::runs_a_job_that_its_deletion_waits_for(&cluster));
        sidecar::drains_its_pods_node(&cluster);
        monitoring::passes_promtool(&cluster);
        sidecar::leaves_the_record_to_the_operator(&cluster);
    });
    daemonset::makes_kubectl_drain_wait(&cluster);
    eviction::is_allowed(&cluster);
    daemonset::leaves_the_host_in_slurm(&cluster);
    eviction::comes_before_a_reboot(&cluster);
}
