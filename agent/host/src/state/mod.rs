//! What a host saves: all that a host needs to run with Kubernetes down.

mod store;

use serde::{Deserialize, Serialize};
use sna_api::NodeSetMember;
use sna_api::history::HistorySpec;
use sna_api::member::{Departure, MemberSpec, Mode};
use sna_api::names::NodeName;
use sna_api::request::JoinAnswer;
use sna_plan::burn_in::TestLedger;
use sna_plan::health::FaultTracker;
use sna_plan::node::PersistedState;
use sna_plan::node::maintenance::Maintenance;
use sna_plan::{HoldSource, Leave};

pub use self::store::StateStore;
use crate::changes::HostChanges;
use crate::machine;
use crate::network::ClusterAddresses;
use crate::settings::Settings;

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("this host has not joined a cluster: run `slurm-node-agent join --token-file FILE`")]
pub struct NotJoined;

/// `state.json`. Fields are only ever added, with defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StateFile {
    format: u32,
    pub node: NodeName,
    pub pool: String,
    #[serde(flatten)]
    pub host: HostState,
    #[serde(flatten)]
    pub plan: PersistedState,
}

/// How the host joined, and the last that it heard from each source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostState {
    pub mode: Mode,
    /// Present on a login host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<LoginHost>,
    pub accept_translated_address: bool,
    pub record_existed: bool,
    /// The member's spec as last seen.
    pub spec: MemberSpec,
    /// The last settings that were valid.
    pub settings: Settings,
    /// How slurmd finds slurmctld. A new address replaces it only once it answers.
    pub names: Option<ClusterAddresses>,
    /// The controller's order to stand by, as last seen.
    pub standby: bool,
    /// The switches that the host has seen, so that a lost neighbour does not move it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<sna_plan::topology::Neighbors>,
    pub health: FaultTracker,
    pub changes: HostChanges,
}

/// How a login host was before it joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LoginHost {
    pub sackd_was_enabled: bool,
    pub sackd_was_running: bool,
}

impl StateFile {
    /// For a machine that the controller has just given the name.
    pub fn new(node: NodeName, pool: String, host: HostState) -> Self {
        let mut plan = PersistedState::default();
        plan.claim_name(machine::fingerprint());
        Self { format: FORMAT, node, pool, host, plan }
    }

    /// A reinstalled or diskless host gets back what it knew.
    pub fn inherit(
        &mut self,
        member: NodeSetMember,
        history: HistorySpec,
        answer: &JoinAnswer,
    ) -> anyhow::Result<()> {
        anyhow::ensure!(
            !member.has_unreadable_status(),
            "the member's status cannot be read, so its holds and latched faults would be lost: upgrade \
             slurm-node-agent here, or `remove` the member and join again"
        );
        let holds = member.status.iter().flat_map(|status| &status.holds);
        let held_here = holds.filter(|hold| hold.source == HoldSource::Host);
        self.plan.holds = held_here.map(|hold| (hold.name.clone(), hold.reason.clone())).collect();
        if let Some(agent) = member.agent().cloned() {
            self.plan.resources = agent.resources.filter(|_| answer.record_existed).map(|it| *it);
            self.host.health = agent.health.map(|backup| (*backup).into()).unwrap_or_default();
        }
        if let Some(work) = member.work() {
            let away_under = member.grant().filter(|_| work.begun || work.away);
            self.plan.maintenance =
                Maintenance::inherited(work.repairs, work.finished.clone(), away_under, sna_api::now());
        }
        // Without a DMI UUID a reinstall looks like another machine, except to a pod.
        let can_tell = self.host.mode == Mode::External || machine::board_uuid().is_some();
        let is_other = |machine: &str| can_tell && machine != self.plan.machine;
        let (is_new, has_new_past) =
            (member.agent().is_none_or(|agent| is_other(&agent.machine)), is_other(&history.machine));
        self.plan.tests =
            TestLedger::inherited((!is_new).then(|| member.tests().cloned().unwrap_or_default()));
        self.plan.history = history.history;
        if has_new_past {
            self.plan.history.forgive();
        } else if is_new {
            self.plan.history.note_rejoin(sna_api::now());
        }
        self.host.standby = member.stands_by();
        self.host.spec = member.spec.lasting();
        self.host.network = member.status.as_ref().and_then(|status| status.network.clone());
        Ok(())
    }

    pub fn departure(&self) -> Departure {
        match self.plan.leave {
            Some(Leave::BackOut { .. }) => Departure::BackedOut,
            _ => Departure::Left,
        }
    }
}
