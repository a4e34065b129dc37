//! Whether the node's name is still this machine's.
//!
//! Slurm lets any slurmd register under any name, and ends the jobs that it then misses. So a machine
//! that was replaced while it was off, or that runs on a copy of another's disk, must stay out.

use std::time::Duration;

use super::NodeReconciler;
use crate::node::ownership::SAVED_AFTER;
use crate::node::transient::NodeIdentity;
use crate::node::{Action, AttributeUpdate, KubeContact, Mode, NodeLookup, Presence, SlurmNode};
use crate::{Event, one_line};

const MARK_SUFFIX: &str = ".slurm-node-agent";
const MAX_FORMER_MACHINES: usize = 8;
const MARK_RETRY: Duration = Duration::from_secs(300);
/// Far longer than a slurmd is away to restart or to re-register.
const VACANCY: Duration = Duration::from_secs(90);

/// The record's InstanceId, by which machines tell whose it is while Kubernetes is away.
pub fn machine_mark(machine: &str) -> String {
    format!("{machine}{MARK_SUFFIX}")
}

fn marked_machine(record: &SlurmNode) -> Option<&str> {
    record.attributes.instance_id.strip_suffix(MARK_SUFFIX)
}

impl NodeReconciler<'_> {
    pub fn name_is_ours(&self) -> bool {
        self.transient.identity == NodeIdentity::Ours
    }

    pub fn name_is_taken(&self) -> bool {
        self.transient.identity == NodeIdentity::Taken
    }

    fn disk_has_moved(&self) -> bool {
        !self.saved.is_from(&self.observed.machine.id)
    }

    /// Whether the member's status and Lease are this machine's to write.
    pub fn may_write_member(&self) -> bool {
        match self.transient.identity {
            NodeIdentity::Unknown => !self.disk_has_moved() && !self.saved.displaced,
            identity => identity == NodeIdentity::Ours,
        }
    }

    /// A slurmd that runs was let in, so a fault need not wait for a reading.
    pub fn presume_identity(&mut self) {
        let let_in = self.admitted() && !self.saved.displaced && !self.disk_has_moved();
        if self.transient.identity == NodeIdentity::Unknown && (let_in || self.is_sidecar()) {
            self.transient.identity = NodeIdentity::Ours;
        }
    }

    /// Takes in a fresh reading.
    pub fn observe_identity(&mut self) {
        if self.is_sidecar() {
            return;
        }
        if matches!(self.observed.slurm.node, NodeLookup::Unknown) {
            self.transient.vacant_since = None;
        }
        let Some(identity) = self.judge_identity() else { return };
        let is_vacant = identity == NodeIdentity::Ours && self.disk_has_moved();
        self.transient.vacant_since =
            self.transient.vacant_since.or(Some(self.now.uptime)).filter(|_| is_vacant);
        if identity == NodeIdentity::Ours && self.may_be_a_copy() {
            return;
        }
        if identity == NodeIdentity::Taken && !self.name_is_taken() {
            self.events.push(Event::warning("NameTaken", self.name_taken_message()));
        }
        self.transient.identity = identity;
        self.saved.displaced = identity == NodeIdentity::Taken;
        if identity != NodeIdentity::Ours {
            return;
        }
        if self.disk_has_moved() {
            let text = "The machine's ID has changed, as it does with a new motherboard. The host keeps its \
             node name.";
            self.events.push(Event::warning("MachineChanged", text));
            self.saved.claiming = true;
            self.saved.former_machines.insert(0, self.saved.machine.clone());
            self.saved.former_machines.truncate(MAX_FORMER_MACHINES);
        }
        let id = &self.observed.machine.id;
        self.saved.machine.clone_from(id);
        self.transient.vacant_since = None;
        let is_recorded = self.registered() && self.member().is_some_and(|member| member.machine == *id);
        let record_agrees = self.record().and_then(marked_machine).is_none_or(|mark| mark == id);
        // A crash of slurmctld can bring the old mark back.
        if is_recorded && record_agrees && self.since(self.transient.active_at).as_secs() >= SAVED_AFTER {
            self.saved.former_machines.clear();
        }
        self.saved.claiming &= !(is_recorded && (record_agrees || self.transient.mark_failed_at.is_some()));
    }

    /// The original's slurmd may be stopped for a moment, as it is to re-register.
    pub fn may_be_a_copy(&self) -> bool {
        let may_be_alive = self.awaits_kubernetes()
            || self.hears_kubernetes() && self.member().is_some_and(|member| member.has_other_agent);
        let is_gone = self.record().is_some_and(|it| it.not_responding || self.has_address(it) == Some(true));
        let may_return = !is_gone && self.transient.vacant_since.is_some_and(|at| self.since(at) < VACANCY);
        self.disk_has_moved() && self.observed.machine.from_firmware && (may_be_alive || may_return)
    }

    /// `None` if this reading does not tell.
    fn judge_identity(&mut self) -> Option<NodeIdentity> {
        let (machine, kubernetes) = (&self.observed.machine, &self.observed.kubernetes);
        let (last, former) = (&self.saved.machine, &self.saved.former_machines);
        let is_known = |id: &str| id == machine.id || id == last || former.iter().any(|it| it == id);
        let verdict = |ours: bool| Some(if ours { NodeIdentity::Ours } else { NodeIdentity::Taken });
        let rejected = kubernetes.contact == KubeContact::Rejected;
        let in_member = self.member().filter(|_| self.hears_kubernetes()).map(|it| it.machine.as_str());
        let by_member = in_member.map(|id| id.is_empty() || is_known(id));
        // The machine may have been replaced since, which would have revoked its credential.
        let is_confirmed = in_member.is_some() || self.name_is_ours() && !rejected;
        let is_claiming = self.saved.claiming && !self.disk_has_moved() && is_confirmed;
        if self.saved.claiming && !self.admitted() && self.awaits_kubernetes() {
            return None;
        }
        // A container has no slurm.conf for `scontrol` until its slurmd has started.
        let can_read_slurm = self.observed.mode == Mode::Systemd || self.observed.config.cluster.has_rest_api;
        let record = match &self.observed.slurm.node {
            NodeLookup::Found(record) => record,
            _ if is_claiming => return verdict(true),
            NodeLookup::Missing => return verdict(by_member.unwrap_or(!self.saved.displaced)),
            NodeLookup::Unknown if self.disk_has_moved() || self.name_is_taken() => return None,
            // The member cannot tell such a host from its copy, so it waits for Slurm.
            NodeLookup::Unknown if !machine.from_firmware && can_read_slurm => {
                return by_member.filter(|ours| !ours).and_then(verdict);
            }
            NodeLookup::Unknown => return verdict(by_member?),
        };
        let is_here = self.has_address(record).unwrap_or(!self.observed.network.addresses.is_empty());
        let mark = marked_machine(record);
        let slurmd = self.observed.host.slurmd;
        if is_here && self.registered() || is_claiming && (!self.saved.joined || is_here || !record.busy) {
            return verdict(true);
        }
        let named = mark == Some(&machine.id) || mark.is_none() && in_member == Some(&machine.id);
        // A successor may not have marked the record yet.
        let is_undisputed = by_member.unwrap_or(!rejected && !record.busy);
        // A slurmd of ours may be what answers, behind NAT.
        let may_be_ours = self.name_is_ours() && self.admitted() && !slurmd.is_stopped();
        let is_certain = is_here || may_be_ours || named && machine.from_firmware && is_undisputed;
        if !is_certain {
            if !self.transient.read.query.other_slurmd {
                self.ask(|query| query.other_slurmd = true);
                return None;
            }
            // A machine that is cut off for now has jobs that Slurm still waits for.
            if self.observed.slurm.other_slurmd != Presence::Absent || record.busy && self.disk_has_moved() {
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
    pub fn mark_record(&mut self, record: &SlurmNode) -> Option<Action> {
        let id = &self.observed.machine.id;
        let is_free =
            record.attributes.instance_id.is_empty() || marked_machine(record).is_some_and(|mark| mark != id);
        let may_try = self.transient.mark_failed_at.is_none_or(|at| self.since(at) >= MARK_RETRY);
        // It takes `scontrol`, which has no configuration before slurmd's first start.
        let is_due = is_free && may_try && self.registered() && !id.is_empty() && !self.is_sidecar();
        (is_due && !std::mem::replace(&mut self.transient.round.sent_mark, true)).then(|| {
            let update = AttributeUpdate { instance_id: Some(machine_mark(id)), ..Default::default() };
            Action::UpdateRecord(Box::new(update))
        })
    }

    pub fn name_taken_message(&self) -> String {
        let node = &self.observed.node;
        let address = self.record().map(|record| format!(" at {}", one_line(&record.attributes.address, 64)));
        format!(
            "The name {node} belongs to another machine{}, so this one stays out of Slurm. Run \
             `slurm-node-agent leave` here, which undoes only this host's files, and then join again \
             under another name",
            address.unwrap_or_default()
        )
    }
}
