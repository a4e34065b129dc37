//! What must be remembered between readings, above all whose drain the node is under.

use serde::{Deserialize, Serialize};

use crate::{Action, BIRTH_REASON, Facts, NodeLookup, REASON_PREFIX, Seconds, SlurmNode, Slurmd};

/// A host resumed this often within an hour stays down until a person looks at it.
pub const MAX_RECOVERIES: usize = 3;
const RECOVERY_WINDOW: Seconds = 3600;
/// slurmd has to stay registered this long before its restart backoff is forgotten.
const STABLE_AFTER: Seconds = 30;

const OUTAGE_REASONS: [&str; 2] = ["Not responding", "Node unexpectedly rebooted"];
/// How the reasons that slurmctld gives for INVALID_REG begin.
const COMPLAINTS: [&str; 5] = ["Low ", "gres/", "CoreSpec", "Failed to ", "Invalid "];
/// Stands in for a foreign reason that is empty, or is our own left in place.
const UNEXPLAINED: &str = "closed by another party, without a reason";

/// Who closed the node to jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    Agent,
    /// Slurm, for silence or a reboot.
    Outage,
    /// Slurm, for an invalid registration.
    Registration,
    Foreign,
}

/// Something that a person or the caller should hear about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Someone lifted our drain in Slurm, which means "fixed".
    ResumedInSlurm,
    RecordLost,
    /// The host went down too often to be resumed again.
    GaveUp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Memory {
    pub(crate) foreign: Option<Foreign>,
    /// The reason of our last drain, while it stands.
    written: Option<String>,
    /// The reason seen with INVALID_REG, which outlasts the flag.
    complaint: Option<String>,
    /// A DOWN under our reason is Slurm's doing and not a person's.
    outage: bool,
    recoveries: Vec<Seconds>,
    pub(crate) gave_up: bool,
    had_record: bool,
    /// Our drain was never saved, so the hold behind it may be one that only Kubernetes knows.
    pub(crate) unaccounted: bool,
    /// A record has been read since the agent started.
    #[serde(skip)]
    has_looked: bool,
    /// The reason that Slurm last accepted. Not saved, since a later drain may have gone unrecorded.
    #[serde(skip)]
    pub(crate) acknowledged: Option<String>,
    /// slurmd was stopped while there was no record, so there is still none.
    #[serde(skip)]
    pub(crate) stopped_without_record: bool,
    #[serde(skip)]
    pub(crate) starts: u32,
    #[serde(skip)]
    pub(crate) last_start: Seconds,
    #[serde(skip)]
    pub(crate) last_release: Seconds,
    #[serde(skip)]
    pub(crate) unregistered_since: Option<Seconds>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Foreign {
    pub reason: String,
    /// DOWN without DRAIN, which a registration can lift.
    pub down_only: bool,
    /// Slurm may have dropped it, so its absence is not an administrator's resume.
    pub at_risk: bool,
}

impl Memory {
    pub fn owner(&self, record: &SlurmNode) -> Owner {
        let reason = record.reason.as_str();
        if !record.closed() {
            Owner::Nobody
        } else if record.fail {
            Owner::Foreign
        } else if reason.starts_with(REASON_PREFIX) {
            let by_slurm = self.outage || reason.ends_with(" : Not responding");
            // `scontrol reboot nextstate=DOWN` appends this to whatever reason there was.
            let asked_for = reason.ends_with(" : reboot complete");
            if record.down && (asked_for || !by_slurm) { Owner::Foreign } else { Owner::Agent }
        } else if !record.reason_by_slurm || self.foreign.as_ref().is_some_and(|seen| seen.reason == reason) {
            Owner::Foreign
        } else if record.down && !record.drain && OUTAGE_REASONS.contains(&reason) {
            Owner::Outage
        } else if self.complaint.as_ref().is_some_and(|complaint| record.has_reason(complaint))
            || record.invalid_registration && COMPLAINTS.iter().any(|start| reason.starts_with(start))
        {
            Owner::Registration
        } else {
            Owner::Foreign
        }
    }

    /// Whether the agent has stopped resuming a host that keeps going down.
    pub fn gave_up(&self) -> bool {
        self.gave_up
    }

    /// Takes in a fresh reading. Call it before every [`crate::decide`].
    pub fn observe(&mut self, facts: &Facts, now: Seconds) -> Option<Notice> {
        if facts.registered && now.abs_diff(self.last_start) >= STABLE_AFTER {
            self.starts = 0;
        }
        let waiting =
            facts.slurmd == Slurmd::Running && !facts.registered && facts.reading != NodeLookup::Unknown;
        self.unregistered_since = waiting.then(|| self.unregistered_since.unwrap_or(now));
        self.stopped_without_record &= facts.reading.record().is_none();
        match &facts.reading {
            NodeLookup::Unknown => None,
            NodeLookup::Missing => {
                self.endanger_foreign();
                self.written = None;
                self.acknowledged = None;
                self.complaint = None;
                (std::mem::take(&mut self.had_record) && facts.leave.is_none() && !facts.rebuild)
                    .then_some(Notice::RecordLost)
            }
            NodeLookup::Found(record) => {
                self.had_record = true;
                self.observe_record(record, facts, now)
            }
        }
    }

    fn observe_record(&mut self, record: &SlurmNode, facts: &Facts, now: Seconds) -> Option<Notice> {
        let owner = self.owner(record);
        self.complaint = (owner == Owner::Registration).then(|| record.reason.clone());
        self.outage = match owner {
            Owner::Foreign if record.down => false,
            _ if record.down => true,
            _ => self.outage && !facts.registered,
        };
        match owner {
            Owner::Foreign => self.remember_foreign(record, facts),
            // We never write over a foreign reason, so Slurm has replaced it.
            Owner::Agent | Owner::Registration => self.endanger_foreign(),
            Owner::Nobody | Owner::Outage => self.foreign = self.foreign.take().filter(|seen| seen.at_risk),
        }
        let first_look = !std::mem::replace(&mut self.has_looked, true);
        if owner != Owner::Agent {
            self.acknowledged = None;
        } else if record.drain && !record.reason.starts_with(BIRTH_REASON) {
            self.unaccounted |=
                first_look && !self.written.as_ref().is_some_and(|saved| record.has_reason(saved));
            // The reply to our drain may have been lost.
            self.written.get_or_insert_with(|| record.reason.clone());
        }
        self.unaccounted &= facts.cut_off && owner != Owner::Nobody;
        let was_ours = owner != Owner::Agent && self.written.take().is_some();
        if owner == Owner::Nobody {
            if std::mem::take(&mut self.gave_up) {
                self.recoveries.clear();
            }
            return was_ours.then_some(Notice::ResumedInSlurm);
        }
        self.recoveries.retain(|at| now.abs_diff(*at) < RECOVERY_WINDOW);
        if self.outage && record.down && self.recoveries.len() >= MAX_RECOVERIES && !self.gave_up {
            self.gave_up = true;
            return Some(Notice::GaveUp);
        }
        None
    }

    fn remember_foreign(&mut self, record: &SlurmNode, facts: &Facts) {
        let down_only = record.down && !record.drain && !record.fail;
        let unexplained = record.reason.is_empty() || record.reason.starts_with(REASON_PREFIX);
        let registering = facts.slurmd != Slurmd::Stopped && !facts.registered;
        self.foreign = Some(Foreign {
            reason: if unexplained { UNEXPLAINED.to_owned() } else { record.reason.clone() },
            down_only,
            at_risk: down_only && registering && facts.policy.registration_lifts_down,
        });
    }

    fn endanger_foreign(&mut self) {
        if let Some(foreign) = &mut self.foreign {
            foreign.at_risk = true;
        }
    }

    /// Notes what has to be on disk before `action` is tried, since the agent may die in it.
    pub(crate) fn intend(&mut self, action: &Action, facts: &Facts, now: Seconds) {
        match action {
            Action::StartSlurmd | Action::RestartSlurmd => {
                self.starts = self.starts.saturating_add(1);
                self.last_start = now;
                self.unregistered_since = None;
                self.stopped_without_record = false;
                if let Some(foreign) = &mut self.foreign {
                    foreign.at_risk |= foreign.down_only && facts.policy.registration_lifts_down;
                }
                // A reboot under jobs sets the node DOWN and leaves our reason as it was.
                self.outage |= !facts.admitted_this_boot;
            }
            Action::Drain { .. } => self.acknowledged = None,
            Action::Undrain | Action::Resume => {
                self.written = None;
                self.last_release = now;
            }
            _ => {}
        }
    }

    /// Notes that Slurm accepted `action`.
    pub fn performed(&mut self, action: &Action, now: Seconds) {
        match action {
            Action::Drain { reason } => {
                self.written = Some(reason.clone());
                self.acknowledged = Some(reason.clone());
            }
            Action::StopSlurmd => self.stopped_without_record = !self.had_record,
            Action::KeepForeign { reason } => {
                self.foreign = Some(Foreign { reason: reason.clone(), down_only: false, at_risk: false });
            }
            Action::Resume => self.recoveries.push(now),
            _ => {}
        }
    }
}
