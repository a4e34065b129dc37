//! Whether the node's name is still this machine's.
//!
//! Slurm lets any slurmd register under any name, and ends the jobs that it then misses. So a machine
//! that was replaced while it was off, or that runs on a copy of another's disk, must stay out.

use std::time::Duration;

use super::{Action, AttributeUpdate, KubeContact, NodeLookup, Pass, Presence, SlurmNode, Supervisor};
use crate::{Event, one_line};

const MARK_SUFFIX: &str = ".slurm-node-agent";
const MARK_RETRY: Duration = Duration::from_secs(300);

/// The record's InstanceId, by which machines tell whose it is while Kubernetes is away.
pub fn machine_mark(machine: &str) -> String {
    format!("{machine}{MARK_SUFFIX}")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Identity {
    /// Nothing is written to Slurm, and slurmd is not started.
    #[default]
    Unknown,
    Ours,
    Taken,
}

fn marked_machine(record: &SlurmNode) -> Option<&str> {
    record.attributes.instance_id.strip_suffix(MARK_SUFFIX)
}

impl Pass<'_> {
    pub(super) fn is_displaced(&self) -> bool {
        self.session.identity == Identity::Taken
    }

    fn disk_has_moved(&self) -> bool {
        !self.saved.is_from(&self.seen.machine.id)
    }

    /// Whether the member's status and Lease are this machine's to write.
    pub(super) fn speaks_for_member(&self) -> bool {
        match self.session.identity {
            Identity::Unknown => !self.disk_has_moved() && !self.saved.displaced,
            identity => identity == Identity::Ours,
        }
    }

    /// A slurmd that runs was let in, so a fault need not wait for a reading.
    pub(super) fn presume_identity(&mut self) {
        let let_in = self.admitted() && !self.saved.displaced && !self.disk_has_moved();
        if self.session.identity == Identity::Unknown && (let_in || self.is_sidecar()) {
            self.session.identity = Identity::Ours;
        }
    }

    /// Takes in a fresh reading.
    pub(super) fn observe_identity(&mut self) {
        if self.is_sidecar() {
            return;
        }
        let Some(identity) = self.judge_identity() else { return };
        if identity == Identity::Taken && !self.is_displaced() {
            self.events.push(Event::warning("NameTaken", self.displaced_message()));
        }
        self.session.identity = identity;
        self.saved.displaced = identity == Identity::Taken;
        if identity != Identity::Ours {
            return;
        }
        if self.disk_has_moved() {
            let text = "The host's disk is in another machine than before, as after a new motherboard.";
            self.events.push(Event::warning("MachineChanged", text));
            self.saved.claiming = true;
        }
        self.saved.machine.clone_from(&self.seen.machine.id);
        let member = self.seen.kubernetes.member.as_ref();
        let record_agrees = self.record().is_some_and(|record| {
            marked_machine(record).is_none_or(|mark| mark == self.saved.machine)
                || self.session.mark_failed_at.is_some()
        });
        if self.registered()
            && record_agrees
            && member.is_some_and(|member| member.machine == self.saved.machine)
        {
            self.saved.claiming = false;
        }
    }

    /// `None` if this reading does not tell.
    fn judge_identity(&mut self) -> Option<Identity> {
        let (machine, kubernetes) = (&self.seen.machine, &self.seen.kubernetes);
        let is_known = |id: &str| id == machine.id || id == self.saved.machine;
        let verdict = |ours: bool| Some(if ours { Identity::Ours } else { Identity::Taken });
        let rejected = kubernetes.contact == KubeContact::Rejected;
        let in_member = kubernetes.member.as_ref().filter(|_| kubernetes.contact == KubeContact::Current);
        let in_member = in_member.map(|member| member.machine.as_str());
        let by_member = in_member.map(|id| id.is_empty() || is_known(id));
        // The machine may have been replaced since, which would have revoked its credential.
        let is_confirmed = in_member.is_some() || self.session.identity == Identity::Ours && !rejected;
        let is_claiming = self.saved.claiming && !self.disk_has_moved() && is_confirmed;
        if self.saved.claiming && !self.admitted() && self.awaits_kubernetes() {
            return None;
        }
        let record = match &self.seen.slurm.node {
            NodeLookup::Found(record) => record,
            _ if is_claiming => return verdict(true),
            NodeLookup::Missing => return verdict(by_member.unwrap_or(!self.saved.displaced)),
            NodeLookup::Unknown if self.disk_has_moved() => return None,
            // The member cannot tell such a host from its copy. A container may have no way to read Slurm yet.
            NodeLookup::Unknown if !machine.from_firmware && self.seen.supervisor == Supervisor::Systemd => {
                return by_member.filter(|ours| !ours).and_then(verdict);
            }
            NodeLookup::Unknown => return verdict(by_member?),
        };
        let is_here = self.has_address(record) != Some(false);
        let mark = marked_machine(record);
        let slurmd = self.seen.host.slurmd;
        if is_here && self.registered() || is_claiming && (!self.saved.joined || is_here || !record.busy) {
            return verdict(true);
        }
        let named = mark == Some(&machine.id) || mark.is_none() && in_member == Some(&machine.id);
        // A successor may not have marked the record yet.
        let is_undisputed = by_member.unwrap_or(!rejected && !record.busy);
        // A slurmd of ours may be what answers, behind NAT.
        let may_be_ours = self.session.identity == Identity::Ours && self.admitted() && !slurmd.is_stopped();
        let is_certain = is_here || may_be_ours || named && machine.from_firmware && is_undisputed;
        if !is_certain {
            if !self.session.read.query.other_slurmd {
                self.ask(|query| query.other_slurmd = true);
                return None;
            }
            // A machine that is cut off for now has jobs that Slurm still waits for.
            if self.seen.slurm.other_slurmd != Presence::Absent || record.busy && self.disk_has_moved() {
                return verdict(false);
            }
        }
        match (mark, by_member) {
            (Some(mark), _) if !is_known(mark) && !is_here => verdict(false),
            (_, Some(ours)) => verdict(ours),
            // After a new motherboard, the record has the old one's mark until slurmd has registered.
            (Some(mark), None) => verdict(is_known(mark) || self.saved.claiming && is_here && !rejected),
            (None, None) => verdict(is_here || may_be_ours || !rejected),
        }
    }

    /// An InstanceId of the site's own stays.
    pub(super) fn mark_record(&mut self, record: &SlurmNode) -> Option<Action> {
        let id = &self.seen.machine.id;
        let is_free =
            record.attributes.instance_id.is_empty() || marked_machine(record).is_some_and(|mark| mark != id);
        let may_try = self.session.mark_failed_at.is_none_or(|at| self.since(at) >= MARK_RETRY);
        // It takes `scontrol`, which has no configuration before slurmd's first start.
        let is_due = is_free && may_try && self.registered() && !id.is_empty() && !self.is_sidecar();
        (is_due && !std::mem::replace(&mut self.session.round.sent_mark, true)).then(|| {
            let update =
                AttributeUpdate { instance_id: Some(machine_mark(id)), ..AttributeUpdate::default() };
            Action::UpdateRecord(Box::new(update))
        })
    }

    pub(super) fn displaced_message(&self) -> String {
        let node = &self.seen.node;
        let address = self.record().map(|record| format!(" at {}", one_line(&record.attributes.address, 64)));
        format!(
            "The name {node} belongs to another machine{}, so this one stays out of Slurm. Run `slurm-node-agent \
             leave` here, which undoes only this host's files, and join under a name of its own",
            address.unwrap_or_default()
        )
    }
}
