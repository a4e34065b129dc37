//! What the step remembers, and the part of it that is saved.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::attributes::KeptAttributes;
use super::maintenance::Maintenance;
use super::ownership::DrainOwnership;
use super::transient::TransientState;
use super::{KeyChoice, Leave, LiveAttributes, ResourceBasis, Resources};
use crate::burn_in::TestLedger;
use crate::health::Finding;
use crate::repair::History;

#[derive(Clone, Debug, Default)]
pub struct StepState {
    pub saved: PersistedState,
    pub(super) transient: TransientState,
}

impl StepState {
    /// For an agent that starts. `findings` are those that it had saved, which are no news.
    pub fn new(mut saved: PersistedState, findings: Vec<Finding>) -> Self {
        saved.rebuild |= std::mem::take(&mut saved.old_slurmd_runs);
        Self { saved, transient: TransientState { findings, ..TransientState::default() } }
    }
}

/// The step's part of `state.json`. Fields are only ever added, with defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PersistedState {
    /// Slurm has confirmed the record once. Until then a failure undoes the join.
    pub joined: bool,
    /// The machine that this disk last served on.
    pub machine: String,
    /// The machines that it served on before, while the member or the record may still name one of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) former_machines: Vec<String>,
    /// The controller has given this machine the name, which the member and the record may not show yet.
    pub claiming: bool,
    /// Another machine had the name at the last look, so the member is no longer this one's.
    pub displaced: bool,
    pub leave: Option<Leave>,
    /// The node is out of Slurm, and only the host's files remain to be undone.
    pub out_of_slurm: bool,
    /// Holds set on the host, by requester.
    pub holds: BTreeMap<String, String>,
    /// A resume whose checks have not ended, by the last fault that it clears.
    pub(super) recheck: Option<u64>,
    /// What the record is, or will be, created with.
    pub resources: Option<Resources>,
    /// What was last set in the record.
    #[serde(rename = "tuning")]
    pub(super) attributes: Option<LiveAttributes>,
    /// The record is to be made anew, from the present hardware and settings.
    pub(super) rebuild: bool,
    /// Format 1's way to say `rebuild` once the record was deleted under a running slurmd.
    old_slurmd_runs: bool,
    /// The hardware that the record was made for.
    pub(super) basis: Option<ResourceBasis>,
    /// What others had set in a record that we deleted, until the new one has it.
    #[serde(flatten)]
    pub(super) kept: KeptAttributes,
    /// The reservations that named the record which we deleted, until they name the new one.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) bookings: BTreeSet<String>,
    /// Which key slurmd runs with while the host has two.
    pub(super) key: KeyChoice,
    #[serde(rename = "agenda")]
    pub maintenance: Maintenance,
    #[serde(rename = "memory")]
    pub(super) ownership: DrainOwnership,
    #[serde(skip_serializing_if = "History::is_empty")]
    pub history: History,
    pub tests: TestLedger,
    /// The boot that the history and the tests were last followed in.
    pub(super) boot_id: String,
    /// The host wants, or has, one of the pool's places for repairs.
    pub(super) wants_repair: bool,
}

impl PersistedState {
    /// False for a disk that last served on another machine: its board was swapped, or it is a copy.
    pub fn is_from(&self, machine: &str) -> bool {
        self.machine.is_empty() || self.machine == machine
    }

    /// The last agent could not save, so it may have closed the node for a hold that only Kubernetes knows.
    pub fn mark_outdated(&mut self) {
        self.ownership.unaccounted = true;
    }

    /// The controller has given this machine the name.
    pub fn claim_name(&mut self, machine: String) {
        (self.machine, self.claiming, self.displaced) = (machine, true, false);
        self.former_machines.clear();
    }
}
