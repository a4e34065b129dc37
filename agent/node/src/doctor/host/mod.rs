//! `doctor` on a host. It looks for itself, so it needs neither the agent nor Kubernetes.

mod agent;
mod cgroup;
mod files;
mod gres;
mod kubernetes;
mod network;
mod slurm;
mod slurmd;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sna_api::client::Credentials;
use sna_api::member::Mode;
use sna_api::names::{HOST_PREFIX, NodeName};
use sna_api::token::TokenClaims;
use sna_slurm::conf::Conf;

use super::{Check, Name, Verdict, gather, verdicts};
use crate::config::Settings;
use crate::host::steps;
use crate::paths::{CONFIG_DIR, JOIN_PROBLEM, STATE_DIR};
use crate::state::{HostState, NotJoined, PoolConfig, Store};

/// In a Slinky pod these are the operator's and the image's.
const NOT_THE_SIDECARS: [Name; 11] = [
    Name::Key,
    Name::Uid,
    Name::Versions,
    Name::Cgroup,
    Name::Names,
    Name::ToSlurmctld,
    Name::Slurmd,
    Name::Address,
    Name::Gres,
    Name::Slurmdbd,
    Name::SlurmConf,
];

/// What the host has saved, as far as it can be read.
struct Saved {
    node: Option<NodeName>,
    host: HostState,
    login: anyhow::Result<Credentials>,
    supply: Result<PoolConfig, String>,
}

/// The verdicts so far.
#[derive(Default)]
struct Sheet(BTreeMap<Name, Verdict>);

impl Sheet {
    fn set(&mut self, name: Name, verdict: Verdict) {
        self.0.insert(name, verdict);
    }

    /// The first of these that has failed.
    fn broken(&self, among: &[Name]) -> Option<Name> {
        among.iter().copied().find(|name| self.0.get(name).is_some_and(Verdict::is_failed))
    }
}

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
    Some(Store::system().state().ok()??.node.to_string())
}

/// Returns the node's name, if that is known, and the checks.
pub async fn examine() -> anyhow::Result<(Option<String>, Vec<Check>)> {
    if !has_joined() {
        let advice = format!("{NotJoined}, or give doctor a kubeconfig to check a cluster");
        let verdict = match crate::files::read_text(Path::new(JOIN_PROBLEM), 8192) {
            Ok(Some(cause)) => Verdict::failed(
                format!("the agent has not managed to join yet: {cause}"),
                "mend that, and the agent tries again",
            ),
            _ => Verdict::from_advice(&advice),
        };
        return Ok((None, gather([(Name::State, None, verdict)])));
    }
    crate::control::require_root()?;
    let mut sheet = Sheet::default();
    let saved = Saved::read(&mut sheet);
    let client = match &saved.login {
        Ok(login) => login.connect().await.map_err(|error| error.to_string()),
        Err(error) => Err(format!("{error:#}")),
    };
    // A sidecar has no slurmd of its own to look at.
    let supply = saved.supply.as_ref().ok().filter(|_| saved.host.mode != Mode::External);
    let local = async {
        let supply = supply?;
        let (network, uid, installed, inventory, process) = tokio::join!(
            network::probe(&saved, &supply.bundle),
            files::uid(&supply.bundle),
            slurmd::installed_version(&saved),
            gres::discover(&saved),
            slurmd::process(saved.host.mode),
        );
        Some((supply, network, uid, installed, inventory, process))
    };
    let (report, cluster, view, local) = tokio::join!(
        agent::ask(),
        kubernetes::probe(&saved, &client),
        slurm::read(&saved, client.as_ref().ok()),
        local
    );

    agent::judge(&mut sheet, &saved, &report);
    cluster.judge(&mut sheet, &saved);
    if let Some((supply, network, uid, installed, inventory, process)) = local {
        sheet.set(Name::Key, files::key(&saved, supply, cluster.slurm_key()));
        sheet.set(Name::Uid, uid);
        sheet.set(Name::SlurmConf, files::slurm_conf(&saved, &supply.bundle));
        sheet.set(Name::Cgroup, cgroup::check(&saved));
        sheet.set(Name::Versions, slurmd::versions(&installed, &supply.bundle, view.node()));
        sheet.set(Name::Gres, gres::check(&saved, &supply.bundle, &inventory, view.node()));
        network.judge(&mut sheet);
        sheet.set(Name::Slurmd, slurmd::judge(&sheet, &saved, &process, &network, &view));
        sheet.set(Name::Address, network::address(&sheet, &saved, view.node()));
        sheet.set(Name::FromSlurmctld, network.calls_back(&sheet, view.node()));
    } else {
        let why = match saved.host.mode {
            Mode::External => Verdict::skipped("Slinky's operator runs this slurmd"),
            Mode::Systemd | Mode::Child => Verdict::needs(Name::Bundle),
        };
        NOT_THE_SIDECARS.into_iter().for_each(|name| sheet.set(name, why.clone()));
        let answered = view.node().map(|node| verdicts::from_slurmctld(&node.record()));
        sheet.set(Name::FromSlurmctld, answered.unwrap_or_else(slurm::unseen));
    }
    sheet.set(Name::Slurmrestd, view.route(&sheet, &saved));
    let holds = report.as_ref().map_or(&[][..], |report| &report.holds);
    sheet.set(
        Name::Node,
        view.node().map_or_else(slurm::unseen, |node| verdicts::node(&node.mirror(), holds)),
    );
    let checks = gather(sheet.0.into_iter().map(|(name, verdict)| (name, None, verdict)));
    Ok((saved.node.map(|node| node.to_string()), checks))
}

impl Saved {
    fn read(sheet: &mut Sheet) -> Self {
        let store = Store::system();
        let login = store.login();
        let supply = store.supply().map_err(|error| format!("{error:#}"));
        let supply = supply.and_then(|supply| supply.ok_or_else(|| "a file of it is missing".to_owned()));
        let (node, host, verdict) = match store.state() {
            Ok(Some(state)) => {
                let verdict = if state.plan.joined {
                    Verdict::ok(format!("joined to {} as {}", state.pool, state.node))
                } else {
                    Verdict::warning(
                        "a join is under way or was cut short",
                        "let it end, or run `join` again",
                    )
                };
                (Some(state.node), state.host, verdict)
            }
            unusable => {
                let lost = || format!("{STATE_DIR}/state.json is missing");
                let verdict = Verdict::failed(
                    unusable.err().map_or_else(lost, |error| error.to_string()),
                    "unless a newer version wrote it, move the file away and run `slurm-node-agent join --migrate \
                     --token-file FILE`, which waits for running jobs",
                );
                // The credential still says who the host is.
                let claims = login.as_ref().map(|login| TokenClaims::of(&login.token)).unwrap_or_default();
                let node = claims.account().strip_prefix(HOST_PREFIX).and_then(|name| name.parse().ok());

                let settings = Settings::load(Path::new(CONFIG_DIR)).unwrap_or_default();
                (node, HostState { mode: settings.mode(), settings, ..HostState::default() }, verdict)
            }
        };
        sheet.set(Name::State, verdict);
        Self { node, host, login, supply }
    }

    fn settings(&self) -> &Settings {
        &self.host.settings
    }

    /// slurmd's copy of a file of the cluster's. Unlike the link in /run, it outlasts slurmd.
    fn fetched_path(&self, name: &str) -> Option<PathBuf> {
        let spool = steps::spool_dir(&self.supply.as_ref().ok()?.bundle, self.node.as_ref()?);
        Some(spool.join("conf-cache").join(name))
    }

    fn fetched(&self, name: &str) -> Option<Conf> {
        Some(Conf::parse(&crate::files::read_text(&self.fetched_path(name)?, 16 << 20).ok()??))
    }

    fn log(&self, unit: &str) -> String {
        match self.host.mode {
            Mode::Systemd => format!("`journalctl -u {unit}`"),
            Mode::Child | Mode::External => "the container's log".to_owned(),
        }
    }
}
