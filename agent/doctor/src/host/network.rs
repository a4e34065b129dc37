//! Names, both directions between this host and slurmctld, address translation, the paths to other nodes,
//! and slurmdbd.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use futures::future::join_all;
use sna_api::Bundle;
use sna_api::bundle::Endpoint;
use sna_api::request::PeerKind;
use sna_host::network::{self, ClusterAddresses, local_addresses};
use sna_host::paths::{FETCHED_SLURM_CONF, HOSTS};
use sna_host::programs;
use sna_slurm::conf::Conf;
use sna_slurm::paths::{self, NodeSample};
use sna_slurm::{Node, Scontrol};
use tokio::net::TcpStream;

use super::saved::SavedHost;
use crate::{CheckName, Verdict, Verdicts, in_time, verdicts, within};

const SLURMD_PORT: u16 = 6818;
const SLURMDBD_PORT: u16 = 6819;

pub struct NetworkProbe {
    slurmctld: Endpoint,
    /// A connection to slurmctld's address.
    direct: Result<(), String>,
    /// What is wrong with each name in slurm.conf.
    names: Vec<(String, Result<(), ProbeFailure>)>,
    /// A signed message to slurmctld, where one could be sent.
    ping: Option<Result<(), String>>,
    /// A connection from here to slurmd's port, at the address that slurmctld should use.
    own_port: (Endpoint, Result<(), String>),
    pub slurmd_hangs: bool,
    slurmdbd: Verdict,
    paths: Verdict,
}

#[derive(strum::Display)]
enum ProbeFailure {
    #[strum(to_string = "does not resolve on this host")]
    Unresolved,
    #[strum(to_string = "leads to {0}: {1}")]
    Unreachable(IpAddr, String),
}

/// Looks a name up and connects, as Slurm's daemons and commands do.
async fn dial(name: &str, port: u16) -> Result<(), ProbeFailure> {
    let found = within(tokio::net::lookup_host((name, port))).await;
    let address = found.ok().and_then(Iterator::min).ok_or(ProbeFailure::Unresolved)?;
    let connected = within(TcpStream::connect(address)).await;
    connected.map(drop).map_err(|cause| ProbeFailure::Unreachable(address.ip(), cause))
}

async fn connect(to: &Endpoint) -> Result<(), String> {
    within(TcpStream::connect((to.address.as_str(), to.port))).await.map(drop)
}

pub async fn probe(saved: &SavedHost, bundle: &Bundle) -> NetworkProbe {
    // slurmd stays with the last address that answered, which may not be the bundle's.
    let in_use = saved.host.names.as_ref();
    let slurmctld = in_use.map_or(&bundle.slurmctld, |names| &names.slurmctld).clone();
    let own = saved.settings().node.address.or_else(|| in_use.and_then(ClusterAddresses::source));
    let own = Endpoint {
        address: own.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string(),
        port: fetched_conf(saved).and_then(|conf| conf.number("slurmdport")).unwrap_or(SLURMD_PORT),
        names: Vec::new(),
    };
    let names =
        join_all(slurmctld.names.iter().map(async |name| (name.clone(), dial(name, slurmctld.port).await)));
    let (direct, names, listens, slurmdbd) =
        tokio::join!(connect(&slurmctld), names, connect(&own), slurmdbd(saved, bundle));

    let conf = Path::new(FETCHED_SLURM_CONF);
    let open = direct.is_ok() && names.iter().all(|(_, dialled)| dialled.is_ok()) && conf.exists();
    let (mut ping, mut slurmd_hangs) = (None, false);
    let mut paths = Verdict::skipped("the other nodes cannot be listed with `scontrol`");
    let scontrol = programs::scontrol(saved.settings(), Some(conf));
    if let Some(scontrol) = scontrol.filter(|tool| open && tool.program.exists()) {
        let hangs =
            in_time(async { saved.host.login.is_none() && listens.is_ok() && scontrol.slurmd_hangs().await });
        let (answer, hangs, tried) =
            tokio::join!(within(scontrol.ping()), hangs, try_paths(saved, bundle, &scontrol));
        paths = tried.unwrap_or(paths);
        // slurmd signs the ping, so without it the ping says nothing about slurmctld.
        slurmd_hangs = answer.is_err() && hangs != Ok(false);
        let signed = answer.is_ok() || listens.is_ok() && !slurmd_hangs;
        ping = signed.then_some(answer);
    }
    NetworkProbe { slurmctld, direct, names, ping, own_port: (own, listens), slurmd_hangs, slurmdbd, paths }
}

/// The slurm.conf that slurmd or sackd has fetched.
fn fetched_conf(saved: &SavedHost) -> Option<Conf> {
    let by_sackd = || Some(Conf::parse(&sna_host::files::read_text(FETCHED_SLURM_CONF, 16 << 20).ok()??));
    if saved.host.login.is_some() { by_sackd() } else { saved.fetched("slurm.conf") }
}

/// Connects to a few nodes of each NodeSet.
async fn try_paths(saved: &SavedHost, bundle: &Bundle, scontrol: &Scontrol) -> Option<Verdict> {
    let mut nodes = within(scontrol.nodes()).await.ok()?;
    let is_own = |node: &mut Node| saved.node.as_ref().is_some_and(|own| own.as_str() == node.name);
    let partitions = nodes.extract_if(.., is_own).next().map(|own| own.partitions).unwrap_or_default();
    let survey = NodeSample::of(&nodes, &bundle.set_names).survey(fetched_conf(saved).as_ref(), &partitions);
    let unreached = network::unreached(&survey.groups).await;
    let faults = match saved.host.login {
        Some(_) => paths::login_faults(&unreached),
        None => paths::node_faults(survey.relaying, &unreached),
    };
    Some(match faults.first() {
        Some(fault) if fault.harms_jobs => Verdict::failed(&fault.message, &fault.fix),
        Some(fault) => Verdict::warning(&fault.message, &fault.fix),
        None if unreached.iter().any(|group| group.kind == PeerKind::WorkerPods) => Verdict::warning(
            "the host cannot reach pods, so `srun` to it hangs in any pod that lacks hostNetwork",
            paths::SUBMIT_ELSEWHERE,
        ),
        None if survey.groups.is_empty() => Verdict::skipped("Slurm has no other node that responds"),
        None if unreached.is_empty() => Verdict::ok("the host reaches nodes of every NodeSet"),
        None => Verdict::ok("the host reaches the nodes that it has to"),
    })
}

impl NetworkProbe {
    pub fn evaluate(&self, results: &mut Verdicts) {
        results.set(CheckName::Names, self.names());
        results.set(CheckName::ToSlurmctld, self.to_slurmctld(results));
        results.set(CheckName::Paths, self.paths.clone());
        results.set(CheckName::Slurmdbd, self.slurmdbd.clone());
    }

    fn names(&self) -> Verdict {
        let misses = self.names.iter().filter_map(|(name, dialled)| Some((name, dialled.as_ref().err()?)));
        // While slurmctld's address is closed, so is every name for it.
        let mut own_faults =
            misses.filter(|(_, miss)| self.direct.is_ok() || matches!(miss, ProbeFailure::Unresolved));
        match own_faults.next() {
            Some((name, miss)) => Verdict::failed(
                format!("slurm.conf calls slurmctld {name}, which {miss}"),
                format!(
                    "remove any wrong entry for it from {HOSTS} or DNS and restart the agent, which maps it to {}",
                    self.slurmctld.address
                ),
            ),
            None => Verdict::ok("slurm.conf's names for slurmctld resolve"),
        }
    }

    fn to_slurmctld(&self, results: &Verdicts) -> Verdict {
        let slurmctld = &self.slurmctld;
        match (&self.direct, &self.ping) {
            (Err(cause), _) => Verdict::failed(
                format!("slurmctld cannot be reached at {slurmctld}: {cause}"),
                "check that it runs and that no firewall is in the way, or set the HostPool's spec.slurmctld.address",
            ),
            (_, Some(Err(_))) => match results.broken(&[CheckName::Key, CheckName::Clock]) {
                Some(cause) => Verdict::needs(cause),
                None => Verdict::failed(
                    format!(
                        "slurmctld takes connections at {slurmctld}, yet does not answer `scontrol ping`"
                    ),
                    "see slurmctld's log: it hangs, or it or slurmd runs with another key or clock and needs a restart",
                ),
            },
            (_, Some(Ok(()))) => Verdict::ok(format!("slurmctld answers at {slurmctld}")),
            (_, None) => Verdict::ok(format!("slurmctld takes connections at {slurmctld}")),
        }
    }

    /// Nothing harmless makes slurmctld call, so this adds a call from here to Slurm's own view.
    pub fn calls_back(&self, results: &Verdicts, node: Option<&Node>) -> Verdict {
        if let Some(cause) = results.broken(&[CheckName::Slurmd, CheckName::Address]) {
            return Verdict::needs(cause);
        }
        if let (own, Err(cause)) = &self.own_port {
            return Verdict::failed(
                format!("slurmd's port cannot be reached at {own}, even from this host: {cause}"),
                format!("open TCP port {} in the host's firewall, and see slurmd's log", own.port),
            );
        }
        let verdict = node.map_or_else(verdicts::unseen, |node| verdicts::from_slurmctld(&node.record()));
        // What spoils our messages to slurmctld spoils its own to us.
        let refused = matches!(self.ping, Some(Err(_))).then_some(CheckName::ToSlurmctld);
        let cause = results.broken(&[CheckName::Key, CheckName::Uid, CheckName::Clock]).or(refused);
        cause.filter(|_| verdict.is_failed()).map_or(verdict, Verdict::needs)
    }
}

pub fn address(results: &Verdicts, saved: &SavedHost, node: Option<&Node>) -> Verdict {
    // Until this slurmd has registered, the address may be that of the machine that it replaces.
    if let Some(cause) = results.broken(&[CheckName::Slurmd]) {
        return Verdict::needs(cause);
    }
    let Some(node) = node else { return verdicts::unseen() };
    let Ok(recorded) = node.address.parse::<IpAddr>().map(|address| address.to_canonical()) else {
        return Verdict::skipped(format!("Slurm calls the node by the name {}", node.address));
    };
    if !local_addresses().contains(&recorded) && saved.settings().node.address != Some(recorded) {
        verdicts::translated(format!("Slurm recorded the address {recorded}, which is not this host's"))
    } else if saved.host.accept_translated_address {
        Verdict::ok(format!(
            "Slurm has the address {recorded}, and the agent corrects it after each registration"
        ))
    } else {
        Verdict::ok(format!("Slurm has this host's address, {recorded}"))
    }
}

async fn slurmdbd(saved: &SavedHost, bundle: &Bundle) -> Verdict {
    // The bundle lacks a slurmdbd for which the controller found no address.
    let named = bundle.slurmdbd.as_ref().map(|to| (to.names.first().unwrap_or(&to.address).clone(), to.port));
    let named = named.or_else(|| {
        let conf = fetched_conf(saved)?;
        let port = conf.number("accountingstorageport").unwrap_or(SLURMDBD_PORT);
        Some((conf.get("accountingstoragehost")?.to_owned(), port))
    });
    let Some((name, port)) = named else { return Verdict::skipped("the cluster has no slurmdbd") };
    match dial(&name, port).await {
        Ok(()) => Verdict::ok(format!("{name} takes connections on port {port}")),
        Err(miss) => Verdict::warning(
            format!("jobs run, but sacct fails here: slurmdbd's name {name} {miss}"),
            format!(
                "check that slurmdbd runs, and give its Service an address whose port {port} hosts can reach"
            ),
        ),
    }
}
