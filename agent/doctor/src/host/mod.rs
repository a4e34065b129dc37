//! `doctor` on a host. It looks for itself, so it needs neither the agent nor Kubernetes.

mod agent;
mod cgroup;
mod files;
mod gres;
mod kubernetes;
mod login;
mod network;
mod saved;
mod slurm;
mod slurmd;

use std::path::Path;

use sna_api::member::Mode;
use sna_host::paths::{JOIN_PROBLEM, STATE_DIR};
use sna_host::state::{NotJoined, StateStore};
use sna_host::{hardware, programs};

use self::saved::SavedHost;
use crate::CheckName::{
    Address, Bundle, Cgroup, FromSlurmctld, Gres, Key, Names, Node, SlurmConf, Slurmd, Slurmdbd, Slurmrestd,
    State, ToSlurmctld, Uid, Versions,
};
use crate::{CheckName, CheckResult, Verdict, Verdicts, gather, on_thread, verdicts, within};

/// In a Slinky pod these are the operator's and the image's.
const NOT_THE_SIDECARS: [CheckName; 11] =
    [Key, Uid, Versions, Cgroup, Names, ToSlurmctld, Slurmd, Address, Gres, Slurmdbd, SlurmConf];

/// Whether this machine has joined, or its agent is trying to.
pub fn is_host() -> bool {
    has_joined() || Path::new(JOIN_PROBLEM).exists()
}

/// Only root can see inside the folder, so for others its presence counts.
fn has_joined() -> bool {
    let absent = |name| matches!(Path::new(STATE_DIR).join(name).try_exists(), Ok(false));
    !(absent("state.json") && absent("kubeconfig"))
}

/// The name that this host has joined under, where the caller may read it.
pub fn own_name() -> Option<String> {
    Some(StateStore::system().state().ok()??.node.to_string())
}

/// Returns the node's name, if that is known, and the checks.
pub async fn examine() -> anyhow::Result<(Option<String>, Vec<CheckResult>)> {
    if !has_joined() {
        let advice = format!("{NotJoined}, or give doctor a kubeconfig to check a cluster");
        let verdict = match sna_host::files::read_text(JOIN_PROBLEM, 8192) {
            Ok(Some(cause)) => Verdict::failed(
                format!("the agent has not managed to join yet: {cause}"),
                "fix that, and the agent tries again",
            ),
            _ => Verdict::from_advice(&advice),
        };
        return Ok((None, gather([(State, None, verdict)])));
    }
    sna_host::control::require_root()?;
    let mut results = Verdicts::default();
    let saved = SavedHost::read(&mut results);
    let client = match &saved.credentials {
        Ok(credentials) => credentials.connect().await.map_err(|error| error.to_string()),
        Err(error) => Err(format!("{error:#}")),
    };
    if saved.host.login.is_some() {
        login::examine(&mut results, &saved, &client).await;
        let checks = gather(results.0.into_iter().map(|(name, verdict)| (name, None, verdict)));
        return Ok((saved.node.map(|node| node.to_string()), checks));
    }
    // A sidecar has no slurmd of its own to look at.
    let pool_config = saved.pool_config.as_ref().ok().filter(|_| saved.host.mode != Mode::External);
    let local = async {
        let (pool_config, root) = (pool_config?, saved.settings().root().to_owned());
        let (network, uid, installed, inventory, process) = tokio::join!(
            network::probe(&saved, &pool_config.bundle),
            files::uid(&pool_config.bundle),
            within(programs::slurmd_version(saved.settings())),
            on_thread(move || hardware::discover(&root, true)),
            slurmd::process(saved.host.mode),
        );
        Some((pool_config, network, uid, installed, inventory, process))
    };
    let (report, cluster, view, local) = tokio::join!(
        agent::ask(),
        kubernetes::probe(&saved, &client),
        slurm::read(&saved, client.as_ref().ok()),
        local
    );

    agent::evaluate(&mut results, &saved, &report);
    cluster.evaluate(&mut results, &saved);
    if let Some((pool_config, network, uid, installed, inventory, process)) = local {
        results.set(Key, files::key(&saved, pool_config, cluster.slurm_key()));
        results.set(Uid, uid);
        results.set(SlurmConf, files::slurm_conf(&saved, &pool_config.bundle));
        results.set(Cgroup, cgroup::check(&saved));
        results.set(Versions, slurmd::versions(&installed, &pool_config.bundle, view.node()));
        results.set(Gres, gres::check(&saved, &pool_config.bundle, &inventory, view.node()));
        network.evaluate(&mut results);
        let running = slurmd::evaluate(&results, &saved, &process, &network, &view);
        results.set(Slurmd, slurmd::with_sites_unit(running, &saved, &pool_config.bundle).await);
        results.set(Address, network::address(&results, &saved, view.node()));
        results.set(FromSlurmctld, network.calls_back(&results, view.node()));
    } else {
        let why = match saved.host.mode {
            Mode::External => Verdict::skipped("Slinky's operator runs this slurmd"),
            Mode::Systemd | Mode::Child => Verdict::needs(Bundle),
        };
        NOT_THE_SIDECARS.into_iter().for_each(|name| results.set(name, why.clone()));
        let answered = view.node().map(|node| verdicts::from_slurmctld(&node.record()));
        results.set(FromSlurmctld, answered.unwrap_or_else(verdicts::unseen));
    }
    results.set(Slurmrestd, view.route(&results, &saved));
    let holds = report.as_ref().map_or(&[][..], |report| &report.holds);
    let node = view.node().map(|node| verdicts::node(&node.mirror(), holds));
    results.set(Node, node.unwrap_or_else(verdicts::unseen));
    let checks = gather(results.0.into_iter().map(|(name, verdict)| (name, None, verdict)));
    Ok((saved.node.map(|node| node.to_string()), checks))
}
