//! Two replicas of the controller on `kube`, and which of them leads what.

use sna_tests::wait_for;

use super::Site;

/// The lab's Slinky Controller.
pub const CLUSTER: &str = "slurm";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replica {
    /// The one that every fresh lab runs.
    First,
    Second,
}

impl Replica {
    pub fn unit(self) -> &'static str {
        if self == Self::First { "sna-controller" } else { "sna-controller-2" }
    }

    pub fn other(self) -> Self {
        if self == Self::First { Self::Second } else { Self::First }
    }

    fn address(self) -> &'static str {
        if self == Self::First { "127.0.0.1:9818" } else { "127.0.0.1:9819" }
    }

    /// Returns once it is ready.
    #[track_caller]
    pub fn start(self, site: &Site) {
        let (unit, address) = (self.unit(), self.address());
        site.kube().sh(format!(
            "systemctl stop {unit} 2>/dev/null || true; systemctl reset-failed {unit} 2>/dev/null || true
            systemd-run --quiet --collect --unit {unit} -E KUBECONFIG=/lab/admin.kubeconfig \
                slurm-node-agent controller --listen {address}"
        ));
        wait_for(&format!("{unit} to be ready"), || {
            let output = site.kube().try_sh(format!("curl -fsS {address}/readyz"));
            if output.success() { Ok(()) } else { Err(output.to_string()) }
        });
    }

    /// `KILL`, `STOP` or `CONT`.
    #[track_caller]
    pub fn signal(self, site: &Site, signal: &str) {
        site.kube().sh(format!("systemctl kill --kill-whom main --signal {signal} {}", self.unit()));
    }

    /// `series` is without the prefix. `None` if the replica does not answer, or does not have it.
    pub fn metric(self, site: &Site, series: &str) -> Option<u64> {
        let text = site.kube().try_sh(format!("curl -s --max-time 2 {}/metrics", self.address())).stdout;
        let start = format!("slurm_node_agent_controller_{series} ");
        text.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    pub fn leads(self, site: &Site, cluster: &str) -> bool {
        self.metric(site, &format!(r#"leader{{controller="{cluster}"}}"#)) == Some(1)
    }
}

/// Waits until exactly one replica leads the cluster. A newcomer may be handed it some seconds later.
#[track_caller]
pub fn leader_of(site: &Site, cluster: &str) -> Replica {
    wait_for(&format!("one leader of {cluster}"), || {
        match [Replica::First, Replica::Second].map(|replica| replica.leads(site, cluster)) {
            [true, false] => Ok(Replica::First),
            [false, true] => Ok(Replica::Second),
            both => Err(format!("{both:?}")),
        }
    })
}

/// The holder of the cluster's Lease; empty for none.
#[track_caller]
pub fn holder_of(site: &Site, cluster: &str) -> String {
    site.kubectl(&format!("get lease sna-leader-{cluster} -o 'jsonpath={{.spec.holderIdentity}}'"))
}
