//! What can be told about each member from Kubernetes and Slurm.

use std::collections::{BTreeMap, HashMap};

use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_api::client::KubeError;
use sna_api::conditions::{is_false, is_true};
use sna_api::member::{Mode, PENDING, RecordPresence, SlurmMirror};
use sna_plan::ConditionType::{ConfigApplied, Healthy, Ready, Registered};
use sna_plan::{Hold, HoldSource};

use super::identities::Identities;
use super::leases::Leases;
use super::pools::PoolResults;
use crate::CheckName::{
    Address, Agent, Clock, Credential, FromSlurmctld, Gres, Health, Node, Settings, Slurmrestd, ToSlurmctld,
    Uid, Versions,
};
use crate::verdicts::{ADDRESS_HOLD, GRES_HOLD, USER_HOLD, unreadable};
use crate::{CheckName, CheckStatus, Verdict, verdicts};

const ON_HOST: &str = "run `slurm-node-agent doctor` on the host";

pub struct MemberChecks<'a> {
    pools: &'a BTreeMap<String, PoolResults>,
    leases: Result<Leases, KubeError>,
    identities: Result<Identities, KubeError>,
    /// How many members Slurm has at each address.
    addresses: HashMap<String, usize>,
}

impl<'a> MemberChecks<'a> {
    pub fn new(
        members: &[NodeSetMember],
        pools: &'a BTreeMap<String, PoolResults>,
        leases: Result<Leases, KubeError>,
        identities: Result<Identities, KubeError>,
    ) -> Self {
        let mut fleet = Self { pools, leases, identities, addresses: HashMap::new() };
        for member in members {
            let address = fleet.slurm(member).address;
            *fleet.addresses.entry(address).or_default() += 1;
        }
        fleet
    }

    /// Slurm's view, read from here or else by a live controller.
    fn slurm(&self, member: &NodeSetMember) -> SlurmMirror {
        let missing = || SlurmMirror { record: RecordPresence::Missing, ..SlurmMirror::default() };
        match self.pools.get(member.pool()) {
            Some(PoolResults { nodes: Some(nodes), .. }) => {
                nodes.get(&member.name_any()).map_or_else(missing, sna_slurm::Node::mirror)
            }
            Some(PoolResults { mirrored: true, .. }) => member.mirror().cloned().unwrap_or_default(),
            _ => SlurmMirror::default(),
        }
    }

    pub fn evaluate(&self, member: &NodeSetMember) -> Vec<(CheckName, Verdict)> {
        if !member.has_host() {
            let message = "the member is declared, but no host has joined under its name";
            return vec![(Agent, Verdict::warning(message, "run `join` on the host"))];
        }
        if member.is_switched_off() {
            return vec![(Agent, Verdict::ok("the controller has switched the host off for standby"))];
        }
        let node = member.name_any();
        let credential = self.identities.as_ref().map_or_else(unreadable, |all| all.evaluate(&node));
        let beat = self.leases.as_ref().map(|leases| leases.of_host(&node));
        let agent = match beat {
            Err(error) => unreadable(error),
            Ok(Some(_)) => Verdict::ok("renews its Lease"),
            Ok(None) if credential.is_failed() => Verdict::needs(Credential),
            Ok(None) => Verdict::failed(
                "the agent does not renew its Lease",
                format!("check that the host is up, and {ON_HOST}"),
            ),
        };
        let skew = beat.ok().flatten().and_then(|beat| beat.skew);
        // A silent agent's status is only its last word.
        let reported = (agent.status == CheckStatus::Ok).then_some(member);
        let unheard = || Verdict::needs(Agent);
        let mut all = vec![
            (Credential, credential),
            (Agent, agent),
            (Clock, skew.map_or_else(unheard, verdicts::clock)),
            (Settings, reported.map_or_else(unheard, settings)),
        ];
        if member.is_login() {
            all.push((ToSlurmctld, reported.map_or_else(unheard, submits)));
            return all;
        }
        all.push((Health, reported.map_or_else(unheard, health)));
        let mut from_slurm = self.by_slurm(member, reported);
        if member.agent().is_some_and(|agent| agent.mode == Mode::External) {
            from_slurm.retain(|(name, _)| matches!(name, FromSlurmctld | Node));
        } else {
            all.push((Uid, reported.map_or_else(unheard, uid)));
        }
        all.extend(from_slurm);
        all
    }

    fn by_slurm(
        &self,
        member: &NodeSetMember,
        reported: Option<&NodeSetMember>,
    ) -> Vec<(CheckName, Verdict)> {
        let (slurm, pool) = (self.slurm(member), self.pools.get(member.pool()));
        let reading = slurm.reading();
        let Some(record) = reading.record() else {
            let (registered, cause) = match slurm.record {
                RecordPresence::Missing => {
                    (Verdict::failed("Slurm has no record of the node", ON_HOST), ToSlurmctld)
                }
                _ => (Verdict::needs(Slurmrestd), Slurmrestd),
            };
            let rest = [Versions, Address, FromSlurmctld, Gres, Node];
            let rest = rest.map(|name| (name, Verdict::needs(cause)));
            return rest.into_iter().chain([(ToSlurmctld, registered)]).collect();
        };
        let registered = match reported.and_then(|member| member.condition(Registered)) {
            Some(state) if is_false(state) && !record.invalid_registration => {
                Verdict::failed(&state.message, ON_HOST)
            }
            _ if slurm.version.is_empty() => Verdict::failed("slurmd has not registered", ON_HOST),
            Some(state) if is_true(state) => Verdict::ok("slurmd has registered"),
            _ => Verdict::skipped(
                "slurmd has registered, but without the agent it is not known whether slurmd still runs",
            ),
        };
        let sharing = self.addresses.get(&slurm.address).copied().unwrap_or_default();
        let address = match reported.map(|member| fault(member, ADDRESS_HOLD)) {
            Some(Some(_)) => {
                verdicts::translated(format!("Slurm recorded {}, which is not the host's", slurm.address))
            }
            _ if sharing > 1 && !slurm.address.is_empty() => {
                verdicts::translated(format!("Slurm recorded {} for several hosts", slurm.address))
            }
            Some(None) => Verdict::ok("Slurm has the host's own address"),
            None => Verdict::needs(Agent),
        };
        let answered = match verdicts::from_slurmctld(record) {
            silent if silent.is_failed() && address.is_failed() => Verdict::needs(Address),
            silent if silent.is_failed() && registered.is_failed() => Verdict::needs(ToSlurmctld),
            verdict => verdict,
        };
        let declared = member.agent().and_then(|agent| agent.resources.as_deref());
        let declared =
            declared.map(|resources| resources.gpus.values().fold(0, |sum: u32, n| sum.saturating_add(*n)));
        let recorded = pool.and_then(|pool| pool.nodes.as_ref()?.get(&member.name_any()));
        let gres = match (declared.zip(recorded), reported.and_then(|member| fault(member, GRES_HOLD))) {
            (Some((declared, node)), _) => verdicts::gpus(declared, node.gpu_count()),
            (None, Some(hold)) => Verdict::failed(&hold.reason, ON_HOST),
            (None, None) => Verdict::skipped("the host's GPUs and Slurm's cannot be compared from here"),
        };
        let slurmctld = pool.and_then(|pool| pool.bundle.as_ref()?.slurm_version.as_deref());
        vec![
            (Versions, verdicts::versions(&slurm.version, slurmctld)),
            (ToSlurmctld, registered),
            (Address, address),
            (FromSlurmctld, answered),
            (Gres, gres),
            (Node, verdicts::node(&slurm, reported.map_or(&[], holds))),
        ]
    }
}

fn holds(member: &NodeSetMember) -> &[Hold] {
    member.status.as_ref().map_or(&[], |status| &status.holds)
}

fn fault<'a>(member: &'a NodeSetMember, name: &str) -> Option<&'a Hold> {
    holds(member).iter().find(|hold| hold.source == HoldSource::Health && hold.name == name)
}

fn submits(member: &NodeSetMember) -> Verdict {
    match member.condition(Ready) {
        Some(ready) if is_true(ready) => Verdict::ok("slurmctld answers the login host"),
        Some(ready) if is_false(ready) => Verdict::failed(&ready.message, ON_HOST),
        _ => Verdict::skipped("the agent has not asked slurmctld yet"),
    }
}

fn uid(member: &NodeSetMember) -> Verdict {
    match fault(member, USER_HOLD) {
        Some(hold) => {
            Verdict::failed(&hold.reason, "give the user slurm the cluster's uid, then restart slurmd")
        }
        None => Verdict::ok("the user slurm has the cluster's uid"),
    }
}

fn settings(member: &NodeSetMember) -> Verdict {
    if let Some(failure) = member.work().and_then(|work| work.failure.as_ref()) {
        return verdicts::failed_work(failure);
    }
    match member.condition(ConfigApplied) {
        Some(applied) if is_true(applied) => Verdict::ok("in force"),
        Some(applied) if applied.reason == PENDING => Verdict::ok(&applied.message),
        Some(applied) if is_false(applied) => Verdict::warning(&applied.message, ON_HOST),
        _ => Verdict::skipped("the agent has not checked the uid of the user slurm yet"),
    }
}

fn health(member: &NodeSetMember) -> Verdict {
    let status = "run `slurm-node-agent status` on the host for each finding and its next step";
    match (verdicts::health_fault(holds(member)), member.condition(Healthy)) {
        (Some(hold), _) => Verdict::failed(hold.to_string(), status),
        (None, Some(healthy)) if healthy.reason == "Warnings" => Verdict::warning(&healthy.message, status),
        (None, Some(healthy)) if is_true(healthy) => Verdict::ok("the health checks find nothing wrong"),
        (None, Some(healthy)) if is_false(healthy) => {
            Verdict::skipped("the agent reports a fault, which another check in this list describes")
        }
        (None, _) => Verdict::skipped("the first health checks are running"),
    }
}
