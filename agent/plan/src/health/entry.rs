//! One fault in the tracker, and what is remembered about it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Check, CheckAction, Fault, FaultTiming, Finding, Policy};

/// The source of everything from the kernel log.
pub(super) const EVENT: &str = "";
/// How often a script's message may change in its figures alone.
const FIGURE_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TrackedFault {
    pub source: String,
    pub fault: Fault,
    /// It leaves through damping.
    pub damped: bool,
    pub earlier_boot: bool,
    /// The tracker's sequence when this latch last occurred.
    pub sequence: u64,
    #[serde(skip)]
    pub unsaved: UnsavedState,
}

/// The part of an entry that a restart may forget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct UnsavedState {
    /// Not a finding yet.
    pub pending: bool,
    /// Since when the probe has disagreed with what is shown.
    pub turning_since: Option<Duration>,
    pub last_seen: Duration,
    pub worded_at: Duration,
    /// A latch that its probe no longer sees. To see it again is a new occurrence.
    pub absent: bool,
    pub resumed: bool,
    /// It has come again after a boot, and so perhaps from a new part.
    pub part_is_in_doubt: bool,
}

impl TrackedFault {
    pub fn new(source: &str, fault: Fault, now: Duration) -> Self {
        let unsaved = UnsavedState { last_seen: now, worded_at: now, ..UnsavedState::default() };
        Self { source: source.into(), fault, unsaved, ..Self::default() }
    }

    pub fn is_latched(&self) -> bool {
        self.fault.timing == FaultTiming::Latched
    }

    pub fn is_note(&self) -> bool {
        self.source == EVENT && !self.is_latched()
    }

    pub fn drains(&self, policy: &Policy) -> bool {
        !self.unsaved.pending && policy.verdict(&self.fault) == CheckAction::Drain
    }

    pub fn has_turned(&mut self, now: Duration, damping: Duration) -> bool {
        now.saturating_sub(*self.unsaved.turning_since.get_or_insert(now)) >= damping
    }

    pub fn seen(&mut self, now: Duration) {
        self.unsaved.part_is_in_doubt |= self.earlier_boot;
        (self.earlier_boot, self.unsaved.resumed, self.unsaved.absent) = (false, false, false);
        self.unsaved.last_seen = now;
    }

    /// A script's output may hold a live figure, which must not make a report of every run.
    pub fn reword(&mut self, fault: Fault, now: Duration) {
        // These tell of its beginning, so that a live reading makes no new report.
        let Fault { part, since, evidence, .. } = self.fault.clone();
        let is_same = fault.message == self.fault.message || fault.check == Check::Script;
        let (since, evidence) = if is_same { (since, evidence) } else { (None, fault.evidence) };
        let fault = Fault { part, since, evidence, ..fault };
        fn words(fault: &Fault) -> impl Iterator<Item = char> {
            fault.message.chars().filter(|c| !c.is_ascii_digit() && !" .,-".contains(*c))
        }
        // Long messages are cut to one length, so a figure that gains a digit pushes a letter off the end.
        let is_cut_alike = fault.message.chars().count() == self.fault.message.chars().count()
            && words(&fault).zip(words(&self.fault)).all(|(new, old)| new == old);
        let only_figures =
            fault.check == Check::Script && (is_cut_alike || words(&fault).eq(words(&self.fault)));
        let recent = now.saturating_sub(self.unsaved.worded_at) < FIGURE_INTERVAL;
        if fault != self.fault && (self.unsaved.resumed || !(only_figures && recent)) {
            (self.fault, self.unsaved.worded_at) = (fault, now);
        }
    }

    pub fn finding(&self, policy: &Policy, node: &str) -> Finding {
        let Fault { check, device, part, message, mut next_step, evidence, .. } = self.fault.clone();
        let Fault { only_expected, repairable, .. } = self.fault;
        let since = self.fault.since.map(crate::format_time).unwrap_or_default();
        let (drains, latched) = (self.drains(policy), self.is_latched());
        if !latched && self.unsaved.turning_since.is_some() {
            next_step =
                "this is now fixed, and clears once it has stayed fixed for dampingSeconds".to_owned();
        } else if latched {
            next_step += if self.fault.needs_part() { ", then run " } else { ", then reboot or run " };
            if drains {
                next_step += &format!("`scontrol update nodename={node} state=resume`");
            } else {
                next_step += &format!("`slurm-node-agent resume {node} --on-host`");
            }
        }
        Finding {
            check,
            device,
            part,
            message,
            next_step,
            since,
            evidence,
            drains,
            latched,
            only_expected,
            needs_part: self.fault.needs_part(),
            repairable,
        }
    }
}
