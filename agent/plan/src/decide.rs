//! The rules: from facts and memory to the next action.

use crate::{
    BIRTH_REASON, Facts, Leave, Memory, NodeLookup, Owner, Seconds, SlurmNode, Slurmd, drain_reason,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Drain {
        reason: String,
    },
    /// Drain under another party's reason, which Slurm has dropped or is about to.
    KeepForeign {
        reason: String,
    },
    Undrain,
    Resume,
    StartSlurmd,
    RestartSlurmd,
    StopSlurmd,
    /// Kills jobs. Only a forced leave asks for it.
    SetDown {
        reason: String,
    },
    DeleteRecord,
    /// The node is out of Slurm: undo the host's files.
    FinishLeaving,
}

impl Action {
    /// Whether the [`Memory`] must be on disk first. Only closing an open node cannot wait for that.
    pub fn needs_saved_memory(&self, facts: &Facts) -> bool {
        // Draining a closed node replaces the reason, which may be all that says who closed it.
        !matches!(self, Self::Drain { .. }) || facts.reading.record().is_some_and(SlurmNode::closed)
    }
}

/// The next action, if any. Drains come first and releases last.
pub fn decide(memory: &mut Memory, facts: &Facts, now: Seconds) -> Option<Action> {
    let action = if facts.external { as_sidecar(memory, facts) } else { as_owner(memory, facts, now) }?;
    memory.intend(&action, facts, now);
    Some(action)
}

/// A DOWN is the operator's to lift, and so is a drain of theirs that Slurm has lost.
fn as_sidecar(memory: &Memory, facts: &Facts) -> Option<Action> {
    let record = facts.reading.record().filter(|record| !record.invalid_registration)?;
    match memory.owner(record) {
        Owner::Foreign | Owner::Outage | Owner::Registration => None,
        owner if !facts.holds().is_empty() => state_holds(memory, facts, record, owner),
        _ => (record.drain && facts.checks_passed() && !memory.unaccounted).then_some(Action::Undrain),
    }
}

fn as_owner(memory: &Memory, facts: &Facts, now: Seconds) -> Option<Action> {
    let record = facts.reading.record();
    facts
        .leave
        .and_then(|how| leave(memory, facts, how))
        .or_else(|| record.and_then(|record| drain(memory, facts, record)))
        .or_else(|| rebuild(facts))
        .or_else(|| run_slurmd(memory, facts, now))
        .or_else(|| record.and_then(|record| release(memory, facts, record)))
}

fn leave(memory: &Memory, facts: &Facts, how: Leave) -> Option<Action> {
    let record = match (&facts.reading, how) {
        (NodeLookup::Found(record), _) => record,
        (NodeLookup::Missing, _) | (NodeLookup::Unknown, Leave::Force) => {
            return once_stopped(facts, Action::FinishLeaving);
        }
        (NodeLookup::Unknown, Leave::BackOut { .. }) if !facts.local_steps => {
            return once_stopped(facts, Action::FinishLeaving);
        }
        // `scontrol` stopped with slurmd, and starting that to ask again would create a new record.
        (NodeLookup::Unknown, _) if memory.stopped_without_record => {
            return once_stopped(facts, Action::FinishLeaving);
        }
        (NodeLookup::Unknown, _) => return None,
    };
    let removable = match how {
        // The drain comes first, since a registration can lift a bare DOWN and let new jobs in.
        Leave::Force if record.busy && !record.down && record.closed() => {
            return Some(Action::SetDown { reason: drain_reason(&facts.holds()) });
        }
        Leave::Force => record.drained(),
        Leave::BackOut { keep_record: true } => facts.drained(),
        Leave::Graceful | Leave::BackOut { .. } => facts.drained() && facts.unclaimed,
    };
    if !removable {
        None
    } else if how == (Leave::BackOut { keep_record: true }) {
        once_stopped(facts, Action::FinishLeaving)
    } else {
        delete_record(facts)
    }
}

fn rebuild(facts: &Facts) -> Option<Action> {
    if facts.rebuild && facts.leave.is_none() && facts.drained() && facts.unclaimed {
        delete_record(facts)
    } else {
        None
    }
}

fn delete_record(facts: &Facts) -> Option<Action> {
    if facts.read_through_slurmd {
        Some(Action::DeleteRecord)
    } else {
        once_stopped(facts, Action::DeleteRecord)
    }
}

fn once_stopped(facts: &Facts, then: Action) -> Option<Action> {
    match facts.slurmd {
        Slurmd::Stopped => Some(then),
        Slurmd::Running | Slurmd::Changing => Some(Action::StopSlurmd),
        Slurmd::Unknown => None,
    }
}

fn may_resume(memory: &Memory, facts: &Facts) -> bool {
    facts.policy.resume_after_outage && !memory.gave_up
}

fn drain(memory: &Memory, facts: &Facts, record: &SlurmNode) -> Option<Action> {
    let owner = memory.owner(record);
    // Slurm's complaint is the more useful reason, and it would come back at once.
    if owner == Owner::Foreign || record.invalid_registration {
        return None;
    }
    if let Some(foreign) = &memory.foreign {
        return Some(Action::KeepForeign { reason: foreign.reason.clone() });
    }
    if facts.holds().is_empty() || owner == Owner::Outage && !may_resume(memory, facts) {
        return None;
    }
    state_holds(memory, facts, record, owner)
}

/// Drains for the holds, unless the record says so already.
fn state_holds(memory: &Memory, facts: &Facts, record: &SlurmNode, owner: Owner) -> Option<Action> {
    let reason = drain_reason(&facts.holds());
    // Compared with what was sent, since Slurm may append to the text or re-encode it.
    let sent = memory.acknowledged.as_ref() == Some(&reason) && !record.has_reason(BIRTH_REASON);
    // Until the checks have run, the standing reason may know of more holds than we do.
    let in_force = owner == Owner::Agent
        && record.drain
        && (record.has_reason(&reason) || sent || facts.findings.is_none());
    (!in_force).then_some(Action::Drain { reason })
}

fn run_slurmd(memory: &Memory, facts: &Facts, now: Seconds) -> Option<Action> {
    let missing = facts.reading == NodeLookup::Missing;
    if !facts.configured || missing && (facts.disowned || facts.leave.is_some() || facts.shutting_down) {
        return None;
    }
    let record = facts.reading.record();
    // A missing record is created drained.
    let harmless = missing || record.is_some_and(|record| record.drain);
    if !(facts.checks_passed() || harmless || facts.admitted_this_boot) {
        return None;
    }

    let waited = |first: Seconds, most: Seconds| {
        let pause = memory.starts.checked_sub(1).map_or(0, |earlier| (first << earlier.min(10)).min(most));
        now.abs_diff(memory.last_start) >= pause
    };
    let overdue = memory.unregistered_since.is_some_and(|since| now.abs_diff(since) >= 60);
    let action = match facts.slurmd {
        Slurmd::Stopped if waited(1, 60) => Action::StartSlurmd,
        Slurmd::Running | Slurmd::Changing if facts.slurmd_outdated => Action::RestartSlurmd,
        // Only a new slurmd process creates a record.
        Slurmd::Running if (missing || overdue) && waited(5, 300) => Action::RestartSlurmd,
        _ => return None,
    };
    match &memory.foreign {
        Some(foreign) if record.is_some() && foreign.down_only && facts.policy.registration_lifts_down => {
            Some(Action::KeepForeign { reason: foreign.reason.clone() })
        }
        _ => Some(action),
    }
}

fn release(memory: &Memory, facts: &Facts, record: &SlurmNode) -> Option<Action> {
    let fit = facts.holds().is_empty()
        && facts.checks_passed()
        && facts.slurmd == Slurmd::Running
        && facts.registered
        && !(record.not_responding || record.invalid_registration || record.rebooting)
        && !((facts.disowned || facts.cut_off) && record.drain && record.reason.starts_with(BIRTH_REASON))
        && !memory.unaccounted
        && memory.foreign.is_none();
    match memory.owner(record) {
        Owner::Nobody | Owner::Foreign => None,
        _ if !fit => None,
        _ if record.down && may_resume(memory, facts) => Some(Action::Resume),
        _ => record.drain.then_some(Action::Undrain),
    }
}
