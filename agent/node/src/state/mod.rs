//! What a host saves: all that a host needs to run with Kubernetes down.

mod store;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sna_api::bundle::PoolSecrets;
use sna_api::member::{Departure, MemberSpec, Mode, Resources};
use sna_api::names::NodeName;
use sna_api::request::Answer;
use sna_api::{Bundle, NodeSetMember};
use sna_plan::agenda::Agenda;
use sna_plan::health::FaultTracker;
use sna_plan::{HoldSource, Leave, Memory};

pub use self::store::Store;
use crate::config::Settings;
use crate::desired::{Basis, Tuning};
use crate::host::changes::Changes;
use crate::host::network::Names;

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("this host has not joined a cluster: run `slurm-node-agent join --token-file FILE`")]
pub struct NotJoined;

/// `state.json`. Fields are only ever added, with defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    format: u32,
    pub node: NodeName,
    pub pool: String,
    #[serde(flatten)]
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    /// Slurm has confirmed the record once. Until then a failure undoes the join.
    pub joined: bool,
    pub mode: Mode,
    pub accept_translated_address: bool,
    pub record_existed: bool,
    pub leave: Option<Leave>,
    /// The node is out of Slurm, and only the host's files remain to be undone.
    pub out_of_slurm: bool,
    /// Holds set on the host, by requester.
    pub holds: BTreeMap<String, String>,
    /// The member's spec as last seen.
    pub spec: MemberSpec,
    /// The last settings that were valid.
    pub settings: Settings,
    /// What the record is, or will be, created with.
    pub resources: Option<Resources>,
    /// How slurmd finds slurmctld. A new address replaces it only once it answers.
    pub names: Option<Names>,
    /// What was last set in the record.
    pub tuning: Option<Tuning>,
    /// The record is to be made anew, from the present hardware and settings.
    pub rebuild: bool,
    /// The record was deleted under a slurmd that still runs with the old one's options.
    pub old_slurmd_runs: bool,
    /// The hardware that the record was made for.
    pub basis: Option<Basis>,
    /// Features that others had set in a record that we deleted, until the new one has them.
    pub kept_features: BTreeSet<String>,
    /// The controller's order to stand by, as last seen.
    pub standby: bool,
    pub agenda: Agenda,
    /// The switches that the host has seen, so that a lost neighbour does not move it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<sna_plan::topology::Sighting>,
    pub memory: Memory,
    pub health: FaultTracker,
    pub changes: Changes,
}

impl Progress {
    /// A reinstalled or diskless host gets back what it knew.
    pub fn inherit(&mut self, member: NodeSetMember, answer: &Answer) -> anyhow::Result<()> {
        anyhow::ensure!(
            !member.has_unreadable_status(),
            "the member's status cannot be read, so its holds and latched faults would be lost: upgrade \
             slurm-node-agent here, or `remove` the member and join again"
        );
        let holds = member.status.iter().flat_map(|status| &status.holds);
        let held_here = holds.filter(|hold| hold.source == HoldSource::Host);
        self.holds = held_here.map(|hold| (hold.name.clone(), hold.reason.clone())).collect();
        if let Some(agent) = member.agent().cloned() {
            self.resources = agent.resources.filter(|_| answer.record_existed);
            self.health = agent.health.map(Into::into).unwrap_or_default();
        }
        if let Some(work) = member.work() {
            let away_under = member.grant().filter(|_| work.begun || work.away);
            self.agenda = Agenda::inherited(work.repairs, work.finished.clone(), away_under, sna_api::now());
        }
        self.standby = member.stands_by();
        self.spec = member.spec.lasting();
        self.network = member.status.as_ref().and_then(|status| status.network.clone());
        Ok(())
    }
}

impl State {
    pub fn new(node: NodeName, pool: String, progress: Progress) -> Self {
        Self { format: FORMAT, node, pool, progress }
    }

    pub fn departure(&self) -> Departure {
        if matches!(self.progress.leave, Some(Leave::BackOut { .. })) {
            Departure::BackedOut
        } else {
            Departure::Left
        }
    }
}

/// A bundle and the secrets that go with it.
#[derive(Clone, PartialEq)]
pub struct PoolConfig {
    pub bundle: Bundle,
    pub secrets: PoolSecrets,
}
