//! Whose drain the node is under. Slurm has one flag and one reason for everybody, so this takes memory.

use serde::{Deserialize, Serialize};

use super::{Power, SlurmNode};
use crate::{BIRTH_REASON, Seconds, is_own_reason};

/// A host resumed this often within an hour stays down until a person looks at it.
pub const MAX_RECOVERIES: usize = 3;
const RECOVERY_WINDOW: Seconds = 3600;
/// slurmctld saves its state within 5 s of a change. A crash before that takes the change back.
pub(super) const SAVED_AFTER: Seconds = 10;
/// The kernel goes on sending an abandoned request for about 100 s.
pub(super) const MAY_STILL_LAND: Seconds = 120;

const JUST_REGISTERED: Seconds = 10;
/// How the reasons that slurmctld gives for INVALID_REG begin.
const COMPLAINTS: [&str; 5] = ["Low ", "gres/", "CoreSpec", "Failed to ", "Invalid "];
/// Stands in for a foreign reason that is empty, or is our own left in place.
const UNEXPLAINED: &str = "closed by another party, without a reason";
/// Slurm's own drains keep whatever reason they find, so theirs is lost.
const DRAINED_BY_SLURM: &str = "Epilog error, or another of Slurm's own drains: see slurmctld's log";

/// Who closed the node to jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DrainOwner {
    Nobody,
    Agent,
    /// Slurm, for silence or a reboot that it did not expect.
    Outage,
    /// Slurm, until the host that it is rebooting or powering registers.
    Reboot,
    /// Slurm, for an invalid registration.
    Registration,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OwnershipChange {
    /// Someone lifted our drain, which means "fixed" for the faults up to this sequence.
    Resumed { shown: u64 },
    /// The host went down too often to be resumed again.
    GaveUp,
}

/// What a look at the record needs to know besides.
pub(super) struct OwnershipContext {
    pub wall: Seconds,
    pub registered: bool,
    /// slurmd is on its way to a registration that would lift a bare DOWN.
    pub down_is_at_risk: bool,
    /// A write of ours may land yet, so a change is not known to be anyone else's.
    pub write_is_out: bool,
    pub api_unreachable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct DrainOwnership {
    pub foreign: Option<ForeignDrain>,
    /// The reason of our last drain, while it stands.
    written: Option<String>,
    /// The checks' sequence up to which that drain has shown the faults.
    shown: u64,
    /// The time of our reason that Slurm has kept on the open node.
    leftover: Option<Seconds>,
    /// When the node was last closed or opened, by Slurm's clock, until slurmctld must have saved that.
    pub unsaved_since: Option<Seconds>,
    /// The reason seen with INVALID_REG, which outlasts the flag.
    complaint: Option<String>,
    /// The node's FAIL had our reason when it last had any.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    fail_is_ours: bool,
    /// A DOWN under our reason is Slurm's doing and not a person's.
    pub outage: bool,
    /// When we sent each release that got no answer. It may land even after the agent has restarted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unanswered_releases: Vec<Seconds>,
    recoveries: Vec<Seconds>,
    pub gave_up: bool,
    had_record: bool,
    /// We have asked for our reservation, and not deleted it since.
    pub reserved: bool,
    /// Our drain or reservation was never saved, so the hold behind it may be one that only Kubernetes knows.
    pub unaccounted: bool,
    #[serde(skip)]
    pub in_memory: InMemoryOwnership,
}

/// Not saved, and so no reason to save.
#[derive(Clone, Debug, Default, Eq)]
pub(super) struct InMemoryOwnership {
    has_looked: bool,
    /// The record last showed our FAIL, and we have sent no DRAIN since.
    stood_as_fail: bool,
    /// The foreign reason that our last write put back, unless that write is known to have replaced nothing.
    pub restored: Option<String>,
    /// The reason that Slurm last accepted, and how it then showed it.
    acknowledged: Option<(String, Option<String>)>,
}

impl PartialEq for InMemoryOwnership {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ForeignDrain {
    pub reason: String,
    /// DOWN without DRAIN, which a registration can lift.
    pub down_only: bool,
    /// Slurm may have dropped it, so its absence is not an administrator's resume.
    pub at_risk: bool,
    /// It is a DOWN that was set over our FAIL. Slurm may lift the DOWN, which would leave only that FAIL.
    #[serde(default)]
    pub is_over_our_fail: bool,
}

impl DrainOwnership {
    pub fn owner(&self, record: &SlurmNode) -> DrainOwner {
        let reason = record.reason.as_str();
        let is_slurms_down = record.power == Power::Rebooting || reason.ends_with("reboot issued");
        let is_known_foreign = self.foreign.as_ref().is_some_and(|seen| seen.reason == reason);
        let was_complaint = self.complaint.as_ref().is_some_and(|complaint| record.has_reason(complaint));
        let is_complaint = record.invalid_registration && COMPLAINTS.iter().any(|it| reason.starts_with(it));
        if !record.closed() {
            DrainOwner::Nobody
        } else if record.down && record.power.is_changing() && is_slurms_down {
            DrainOwner::Reboot
        } else if self.is_slurms_drain(record) {
            DrainOwner::Foreign
        } else if is_own_reason(reason) || self.has_lost_our_reason(record) {
            let by_slurm =
                self.outage || reason.ends_with(" : Not responding") || self.came_with_registration(record);
            // `scontrol reboot nextstate=DOWN` appends this to whatever reason there was.
            let asked_for = reason.ends_with(" : reboot complete");
            if record.down && (asked_for || !by_slurm) { DrainOwner::Foreign } else { DrainOwner::Agent }
        } else if record.fail || !record.reason_by_slurm || is_known_foreign {
            DrainOwner::Foreign
        } else if record.shows_outage() {
            DrainOwner::Outage
        } else if was_complaint || is_complaint {
            DrainOwner::Registration
        } else {
            DrainOwner::Foreign
        }
    }

    /// `scontrol cancel_reboot` takes the reason away along with the DRAIN that ASAP had added to our FAIL.
    fn has_lost_our_reason(&self, record: &SlurmNode) -> bool {
        self.fail_is_ours && record.fail && !record.drain && record.reason.is_empty()
    }

    /// Our FAIL does not make Slurm expect a reboot, so it sets the node DOWN as slurmd registers.
    fn came_with_registration(&self, record: &SlurmNode) -> bool {
        let is_new = |at: Seconds| at >= record.reason_at && record.read_at.abs_diff(at) <= JUST_REGISTERED;
        record.fail && self.foreign.is_none() && record.slurmd_started.is_some_and(is_new)
    }

    /// Slurm has added DRAIN to our FAIL, or has drained an open node that still had our old reason.
    pub fn is_slurms_drain(&self, record: &SlurmNode) -> bool {
        let unannounced =
            record.fail || self.in_memory.stood_as_fail || self.leftover == Some(record.reason_at);
        record.drain && record.power == Power::On && is_own_reason(&record.reason) && unannounced
    }

    /// The record contradicts a change that a crash of slurmctld could have taken back.
    pub fn may_be_rolled_back(&self, record: &SlurmNode) -> bool {
        let lifted = self.written.is_some() && !record.closed();
        self.unsaved_since.is_some() && (lifted || !record.fail && self.is_slurms_drain(record))
    }

    /// Takes the record as it is, with no meaning in how it differs from before.
    pub fn forget_change(&mut self) {
        (self.written, self.leftover, self.in_memory.stood_as_fail) = (None, None, false);
    }

    /// Whether the record shows `reason`, allowing for how Slurm appends to text and encodes it.
    pub fn shows(&self, record: &SlurmNode, reason: &str) -> bool {
        let sent = self.in_memory.acknowledged.as_ref().is_some_and(|(sent, _)| sent == reason);
        record.has_reason(reason) || sent && !record.has_reason(BIRTH_REASON)
    }

    pub fn mark_shown(&mut self, sequence: u64) {
        self.shown = self.shown.max(sequence);
    }

    /// Returns whether there was a record before.
    pub fn observe_missing(&mut self) -> bool {
        self.mark_foreign_at_risk();
        self.forget_change();
        (self.in_memory.acknowledged, self.complaint, self.unsaved_since) = (None, None, None);
        std::mem::take(&mut self.had_record)
    }

    pub fn observe(&mut self, record: &SlurmNode, context: &OwnershipContext) -> Option<OwnershipChange> {
        self.had_record = true;
        self.unsaved_since = self.unsaved_since.filter(|since| record.read_at.abs_diff(*since) < SAVED_AFTER);
        self.unanswered_releases.retain(|at| context.wall.abs_diff(*at) < MAY_STILL_LAND);
        let owner = self.owner(record);
        self.fail_is_ours = record.fail && owner == DrainOwner::Agent;
        self.in_memory.stood_as_fail = self.fail_is_ours && !record.drain && !context.write_is_out
            || self.in_memory.stood_as_fail && self.is_slurms_drain(record);
        self.complaint = (owner == DrainOwner::Registration).then(|| record.reason.clone());
        self.outage = match owner {
            DrainOwner::Foreign if record.down => false,
            _ if record.down => true,
            _ => self.outage && !context.registered,
        };
        match owner {
            DrainOwner::Foreign
                if self.has_replaced_foreign(&record.reason) || self.covers_foreign(record) => {}
            DrainOwner::Foreign => self.remember_foreign(record, context),
            // We never write over a foreign reason on purpose, so it was lost.
            DrainOwner::Agent | DrainOwner::Registration => self.mark_foreign_at_risk(),
            // Their DRAIN may outlive the reboot.
            DrainOwner::Reboot if record.drain => {}
            DrainOwner::Nobody | DrainOwner::Outage | DrainOwner::Reboot => {
                self.foreign = self.foreign.take().filter(|seen| seen.at_risk)
            }
        }
        let was_ours = self.track_own_drain(record, owner, context);
        if owner == DrainOwner::Nobody {
            if std::mem::take(&mut self.gave_up) {
                self.recoveries.clear();
            }
            let may_be_ours = context.write_is_out || !self.unanswered_releases.is_empty();
            return (was_ours && !may_be_ours).then_some(OwnershipChange::Resumed { shown: self.shown });
        }
        self.recoveries.retain(|at| context.wall.abs_diff(*at) < RECOVERY_WINDOW);
        let gives_up = self.outage && record.down && owner != DrainOwner::Reboot;
        if gives_up && self.recoveries.len() >= MAX_RECOVERIES && !self.gave_up {
            self.gave_up = true;
            return Some(OwnershipChange::GaveUp);
        }
        None
    }

    /// Returns whether our drain stood until now.
    fn track_own_drain(&mut self, record: &SlurmNode, owner: DrainOwner, context: &OwnershipContext) -> bool {
        let first_look = !std::mem::replace(&mut self.in_memory.has_looked, true);
        let stands = owner == DrainOwner::Agent && (record.drain || record.fail);
        self.in_memory.acknowledged.take_if(|(_, shown)| {
            !stands || *shown.get_or_insert_with(|| record.reason.clone()) != record.reason
        });
        if stands && !record.reason.starts_with(BIRTH_REASON) {
            self.unaccounted |=
                first_look && !self.written.as_ref().is_some_and(|saved| record.has_reason(saved));
            if self.written.is_none() {
                // The reply to our drain was lost, so it may be a moment old.
                (self.written, self.unsaved_since) = (Some(record.reason.clone()), Some(record.read_at));
            }
        }
        self.unaccounted &= context.api_unreachable;
        // The reboot may lift the drain, and has not looked at the hardware.
        if record.power != Power::On {
            self.written = None;
        }
        let was_ours =
            owner != DrainOwner::Agent && !self.covers_foreign(record) && self.written.take().is_some();
        if owner == DrainOwner::Nobody && !context.write_is_out {
            let leftover = (record.reason_at > 0).then_some(record.reason_at);
            if std::mem::replace(&mut self.leftover, leftover) != leftover && leftover.is_some() {
                self.unsaved_since = Some(record.read_at);
            }
        }
        was_ours
    }

    fn remember_foreign(&mut self, record: &SlurmNode, context: &OwnershipContext) {
        let down_only = record.down && !record.drain && !record.fail;
        let reason = match record.reason.as_str() {
            _ if self.is_slurms_drain(record) => DRAINED_BY_SLURM,
            reason if reason.is_empty() || is_own_reason(reason) => UNEXPLAINED,
            reason => reason,
        };
        let at_risk = down_only && context.down_is_at_risk || context.write_is_out;
        let was_over = self.foreign.as_ref().is_some_and(|foreign| foreign.is_over_our_fail);
        let is_over_our_fail = record.fail && (was_over || record.down && self.written.is_some());
        self.foreign = Some(ForeignDrain { reason: reason.to_owned(), down_only, at_risk, is_over_our_fail });
    }

    /// We put `reason` back so late that it has replaced a newer one.
    pub fn has_replaced_foreign(&self, reason: &str) -> bool {
        let is_newer = |foreign: &ForeignDrain| foreign.at_risk && foreign.reason != reason;
        self.in_memory.restored.as_deref() == Some(reason) && self.foreign.as_ref().is_some_and(is_newer)
    }

    /// Our reason has landed late on another party's DOWN, whose reason the mirror had shown.
    pub fn covers_foreign(&self, record: &SlurmNode) -> bool {
        let is_known = |foreign: &ForeignDrain| foreign.at_risk && foreign.reason != UNEXPLAINED;
        let is_covered = record.down && record.drain && self.written.as_ref() == Some(&record.reason);
        is_covered && self.foreign.as_ref().is_some_and(is_known)
    }

    fn mark_foreign_at_risk(&mut self) {
        self.foreign.iter_mut().for_each(|foreign| foreign.at_risk = true);
    }

    /// A drain that we have put back, or, `at_risk`, one that the mirror showed while our write was out.
    pub fn note_foreign(&mut self, reason: &str, at_risk: bool) {
        if !self.has_replaced_foreign(reason) {
            self.foreign = Some(ForeignDrain { reason: reason.to_owned(), at_risk, ..Default::default() });
        }
    }

    pub fn sending_drain(&mut self) {
        (self.in_memory.acknowledged, self.leftover, self.in_memory.stood_as_fail) = (None, None, false);
    }

    pub fn drained(&mut self, reason: &str, at: Seconds) {
        (self.written, self.unsaved_since) = (Some(reason.to_owned()), Some(at));
        self.in_memory.acknowledged = Some((reason.to_owned(), None));
    }

    pub fn sending_release(&mut self, now: Seconds) {
        self.unanswered_releases.push(now);
        self.written = None;
    }

    /// `record` is as it was before.
    pub fn released(&mut self, record: &SlurmNode, resumed_at: Option<Seconds>) {
        (self.leftover, self.unsaved_since) = (Some(record.reason_at), Some(record.read_at));
        self.recoveries.extend(resumed_at.filter(|_| record.down));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fail_whose_reason_slurm_has_erased_stays_its_owners() {
        let context = OwnershipContext {
            wall: 0,
            registered: true,
            down_is_at_risk: false,
            write_is_out: false,
            api_unreachable: false,
        };
        let owner_after = |reason| {
            let mut ownership = DrainOwnership::default();
            ownership.observe(&SlurmNode::new(&["MIXED", "FAIL"], reason, true), &context);
            ownership.owner(&SlurmNode::new(&["MIXED", "FAIL"], "", true))
        };
        let reasons = ["testing [slurm-node-agent]", "a bad DIMM"];
        assert_eq!(reasons.map(owner_after), [DrainOwner::Agent, DrainOwner::Foreign]);
    }

    #[test]
    fn a_down_that_comes_with_a_registration_under_our_fail_is_nobody_elses() {
        let owner_at = |read_at| {
            DrainOwnership::default().owner(&SlurmNode {
                down: true,
                fail: true,
                reason: "xid: fallen off the bus [slurm-node-agent]".to_owned(),
                reason_at: 100,
                slurmd_started: Some(100),
                read_at,
                ..SlurmNode::default()
            })
        };
        assert_eq!([101, 200].map(owner_at), [DrainOwner::Agent, DrainOwner::Foreign]);
    }
}
