//! Tests the paths from this host to the cluster's other nodes and to its pods.

use anyhow::ensure;
use sna_api::request::{JoinAnswer, PeerGroup, PeerKind};
use sna_host::network;
use sna_slurm::paths::{self, PathFault};

#[derive(Clone, Default)]
pub struct PathResults {
    pub warnings: Vec<String>,
    /// `None` if there was no pod to try.
    pub reaches_pods: Option<bool>,
}

/// Fails if this host, as a node, would cost jobs.
pub async fn check(answer: &JoinAnswer, is_login: bool) -> anyhow::Result<PathResults> {
    let Some(survey) = &answer.paths else {
        let warning = "the paths to other nodes were not tested, because the controller named none: run \
                       `slurm-node-agent doctor` once the host has joined";
        return Ok(PathResults { warnings: vec![warning.to_owned()], reaches_pods: None });
    };
    let unreached = network::unreached(&survey.groups).await;
    let faults = if is_login {
        paths::login_faults(&unreached)
    } else {
        paths::node_faults(survey.relaying, &unreached)
    };
    let text = |fault: &PathFault| format!("{}: {}", fault.message, fault.fix);
    let mut harmful: Vec<&PathFault> = Vec::new();
    for fault in faults.iter().filter(|fault| fault.harms_jobs) {
        if harmful.iter().all(|known| known.fix != fault.fix) {
            harmful.push(fault);
        }
    }
    // Keeping out a host that Slurm already has would mend nothing.
    ensure!(
        harmful.is_empty() || answer.record_existed,
        harmful.into_iter().map(text).collect::<Vec<_>>().join(". Also, ")
    );
    let has_pods = |groups: &[PeerGroup]| groups.iter().any(|group| group.kind != PeerKind::Hosts);
    Ok(PathResults {
        warnings: faults.iter().map(text).collect(),
        reaches_pods: has_pods(&survey.groups).then(|| !has_pods(&unreached)),
    })
}
