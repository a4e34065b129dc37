//! Everything that one decision is made from.

use crate::{Hold, HoldSource, NodeLookup};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub reading: NodeLookup,
    /// The reading came through the local `scontrol`, which stops working with slurmd.
    pub read_through_slurmd: bool,
    pub slurmd: Slurmd,
    /// slurmd's key and options are in place.
    pub configured: bool,
    /// The record shows the registration of the slurmd process that runs now.
    pub registered: bool,
    /// slurmd runs with a key or controller address that has since changed.
    pub slurmd_outdated: bool,
    /// slurmd has been let into Slurm since this boot.
    pub admitted_this_boot: bool,
    /// Job steps live on the host. Slurm shows a node with only suspended jobs as idle.
    pub local_steps: bool,
    /// Holds from `spec.drain`, the host, and its planned work.
    pub requested: Vec<Hold>,
    /// Draining findings; `None` until the checks have run.
    pub findings: Option<Vec<Hold>>,
    pub leave: Option<Leave>,
    /// The record is to be deleted, so that slurmd creates it anew.
    pub rebuild: bool,
    /// Slurm confirmed that no job or reservation names the node.
    pub unclaimed: bool,
    /// Kubernetes refuses the host's credential, so it may have been removed while away.
    pub disowned: bool,
    /// Kubernetes is away, so a removal cannot be ruled out.
    pub cut_off: bool,
    /// slurmd and the record are Slinky's operator's, and only our own drain is ours.
    pub external: bool,
    /// The host or the agent's container is stopping, and slurmd with it.
    pub shutting_down: bool,
    /// The site's hook has run on the way into standby.
    pub in_standby: bool,
    pub policy: Policy,
}

impl Facts {
    pub fn holds(&self) -> Vec<Hold> {
        let own = [
            (self.rebuild, "reconfiguring"),
            (self.leave.is_some(), "leaving"),
            (self.shutting_down, "shutting down"),
        ];
        let own =
            own.into_iter().filter(|(held, _)| *held).map(|(_, name)| Hold::new(HoldSource::Agent, name, ""));
        self.findings.iter().flatten().chain(&self.requested).cloned().chain(own).collect()
    }

    pub fn checks_passed(&self) -> bool {
        self.findings.as_ref().is_some_and(Vec::is_empty)
    }

    /// Both Slurm and the host show that no job is left, and none can start.
    pub fn drained(&self) -> bool {
        self.reading.record().is_some_and(crate::SlurmNode::drained) && !self.local_steps
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Slurmd {
    #[default]
    Unknown,
    Stopped,
    /// Starting or stopping.
    Changing,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Leave {
    /// Wait for jobs and reservations.
    Graceful,
    /// Kill what runs, and finish even if Slurm cannot be reached.
    Force,
    /// Undo a failed join. A record that was there before it stays.
    BackOut { keep_record: bool },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Resume a node that Slurm set DOWN for silence or a reboot.
    pub resume_after_outage: bool,
    /// `ReturnToService=2`: a registration lifts any DOWN and erases its reason.
    pub registration_lifts_down: bool,
}
