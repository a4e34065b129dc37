//! Damps passing faults, latches hardware faults, and remembers both across restarts.
//!
//! Times are on any monotonic clock that starts near zero, and are not saved.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Action, Baseline, Check, Fault, Finding, Nature, Policy};

pub const MAX_PER_CHECK: usize = 32;
/// How long a harmless kernel message is shown after its last repeat.
pub const NOTE_LIFETIME: Duration = Duration::from_secs(3600);
/// The source of everything from the kernel log.
const EVENT: &str = "";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FaultTracker {
    pub boot_id: String,
    pub baseline: Option<Baseline>,
    /// The kernel log holds nothing new up to here.
    pub log: LogPosition,
    /// The log's sequence number at the last resume of this boot.
    pub(super) resumed_at: Option<u64>,
    pub(super) entries: Vec<Entry>,
    /// Error counters that an administrator has resumed over.
    pub(super) forgiven: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogPosition {
    /// Of `/dev/kmsg` records, in this boot.
    pub sequence: Option<u64>,
    /// In a plain file, which outlives a boot.
    pub file: Option<FilePosition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FilePosition {
    pub offset: u64,
    /// A hash of the file's start, which tells a new file from the old one.
    pub head: u32,
}

/// Whether a fault that a probe does not list is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Complete,
    /// The probe could not look at everything.
    Partial,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Entry {
    pub source: String,
    pub fault: Fault,
    /// It came through damping, so it leaves through damping.
    pub damped: bool,
    pub earlier_boot: bool,
    #[serde(skip)]
    pub passing: Passing,
}

/// The part of an entry that a restart may forget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Passing {
    /// Not a finding yet.
    pending: bool,
    /// Since when the probe has disagreed with what is shown.
    turning_since: Option<Duration>,
    last_seen: Duration,
    resumed: bool,
}

impl Entry {
    pub fn is_latched(&self) -> bool {
        self.fault.nature == Nature::Latching
    }

    fn is_note(&self) -> bool {
        self.source == EVENT && !self.is_latched()
    }

    fn drains(&self, policy: &Policy) -> bool {
        !self.passing.pending && policy.verdict(&self.fault) == Action::Drain
    }

    fn has_turned(&mut self, now: Duration, damping: Duration) -> bool {
        now.saturating_sub(*self.passing.turning_since.get_or_insert(now)) >= damping
    }

    fn seen(&mut self, now: Duration) {
        (self.earlier_boot, self.passing.resumed, self.passing.last_seen) = (false, false, now);
    }
}

impl FaultTracker {
    /// Call first. Latches from another boot stay until [`FaultTracker::settle`] sees clean checks.
    pub fn start(&mut self, boot_id: &str) {
        if self.boot_id == boot_id {
            return;
        }
        self.boot_id = boot_id.to_owned();
        (self.log.sequence, self.resumed_at) = (None, None);
        self.forgiven.clear();
        self.entries.retain(|entry| !entry.is_note());
        for entry in &mut self.entries {
            (entry.earlier_boot, entry.damped) = (entry.is_latched(), false);
        }
    }

    /// Takes a message of the kernel log. True if it is news.
    pub fn record(&mut self, mut fault: Fault, policy: &Policy, now: Duration) -> bool {
        fault.serious |= policy.rule(&fault) == Some(Action::Drain);
        fault.nature = if fault.serious { Nature::Latching } else { Nature::Plain };
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.fault.is(&fault)) {
            entry.seen(now);
            return false;
        }
        let passing = Passing { last_seen: now, ..Passing::default() };
        self.insert(Entry { source: EVENT.into(), fault, passing, ..Entry::default() }, policy)
    }

    /// Takes all that the probe `source` sees now. Without `damp`, a new fault counts at once.
    pub fn observe(
        &mut self,
        source: &str,
        mut faults: Vec<Fault>,
        coverage: Coverage,
        damp: bool,
        policy: &Policy,
        now: Duration,
    ) {
        let damping = policy.damping();
        let listed = |faults: &[Fault], entry: &Entry| faults.iter().any(|fault| fault.is(&entry.fault));
        let partial = coverage == Coverage::Partial;
        self.forgiven.retain(|old| old.source != source || partial || listed(&faults, old));
        faults.retain(|fault| {
            !self.forgiven.iter().any(|old| old.fault.is(fault) && old.fault.count == fault.count)
        });
        self.entries.retain_mut(|entry| {
            if entry.source != source || entry.is_latched() || listed(&faults, entry) {
                true
            } else if entry.passing.pending {
                false
            } else if partial && !entry.passing.resumed {
                entry.passing.turning_since = None;
                true
            } else {
                entry.damped && !entry.passing.resumed && !entry.has_turned(now, damping)
            }
        });
        for fault in faults {
            let damped = damp && fault.nature == Nature::Passing && !damping.is_zero();
            let Some(entry) = self.entries.iter_mut().find(|entry| entry.fault.is(&fault)) else {
                let passing =
                    Passing { pending: damped, turning_since: damped.then_some(now), ..Passing::default() };
                let entry = Entry { source: source.into(), fault, damped, earlier_boot: false, passing };
                self.insert(entry, policy);
                continue;
            };
            entry.seen(now);
            if !(entry.passing.pending && damped) || entry.has_turned(now, damping) {
                (entry.passing.pending, entry.passing.turning_since) = (false, None);
            }
            // A script's output may hold a live figure, and a latch must not be undone.
            if entry.is_latched() {
                // A latch from the member has no source, and only its probe can end its being forgiven.
                (entry.source, entry.fault.count) = (source.into(), fault.count);
            } else if fault.check != Check::Script {
                entry.fault = fault;
            }
        }
    }

    /// At the limit, a fault that may drain takes the place of one that does not.
    fn insert(&mut self, entry: Entry, policy: &Policy) -> bool {
        let (check, verdict) = (entry.fault.check, policy.verdict(&entry.fault));
        if verdict == Action::Ignore {
            return false;
        }
        if self.entries.iter().filter(|old| old.fault.check == check).count() >= MAX_PER_CHECK {
            let yields = |old: &Entry| {
                let outranked = policy.verdict(&old.fault) != Action::Drain
                    || (entry.drains(policy)
                        && (old.passing.pending || old.passing.resumed || old.earlier_boot));
                old.fault.check == check && verdict == Action::Drain && outranked
            };
            let Some(index) = self.entries.iter().position(yields) else { return false };
            self.entries.remove(index);
        }
        self.entries.push(entry);
        true
    }

    /// Call once every probe has answered. Ends what has run its course, or is now ignored.
    pub fn settle(&mut self, policy: &Policy, now: Duration) {
        let sick = |entry: &Entry| {
            !entry.earlier_boot && entry.fault.check.is_about_hardware() && entry.drains(policy)
        };
        let clean = !self.entries.iter().any(sick);
        self.entries.retain(|entry| {
            let expired = entry.is_note() && now.saturating_sub(entry.passing.last_seen) >= NOTE_LIFETIME;
            !(expired || (entry.earlier_boot && clean) || policy.verdict(&entry.fault) == Action::Ignore)
        });
    }

    /// Forgets the faults of probes that no longer run.
    pub fn retain_sources(&mut self, exists: impl Fn(&str) -> bool) {
        self.entries.retain(|entry| entry.source == EVENT || entry.is_latched() || exists(&entry.source));
    }

    /// Lets `source`'s faults end without damping when it next answers.
    pub fn undamp(&mut self, source: &str) {
        self.entries.iter_mut().filter(|entry| entry.source == source).for_each(|entry| entry.damped = false);
    }

    /// An administrator said "fixed". Latches still show until [`FaultTracker::finish_resume`], so that the
    /// node never looks healthy before the probes have run again.
    pub fn begin_resume(&mut self) {
        for entry in &mut self.entries {
            entry.passing.resumed = true;
            if entry.fault.count.is_some() && !entry.earlier_boot {
                self.forgiven.retain(|old| !old.fault.is(&entry.fault));
                self.forgiven.push(Entry { passing: Passing::default(), ..entry.clone() });
            }
        }
        self.forgiven.drain(..self.forgiven.len().saturating_sub(2 * MAX_PER_CHECK));
    }

    /// Drops the latches and notes that were not seen again since [`FaultTracker::begin_resume`].
    pub fn finish_resume(&mut self, log: LogPosition) {
        self.entries.retain(|entry| !(entry.passing.resumed && (entry.is_latched() || entry.is_note())));
        self.entries.iter_mut().for_each(|entry| entry.passing.resumed = false);
        (self.log, self.resumed_at) = (log, log.sequence);
    }

    /// A fault of `source` is on its way in or out.
    pub fn is_turning(&self, source: &str) -> bool {
        self.entries.iter().any(|entry| entry.source == source && entry.passing.turning_since.is_some())
    }

    /// `source` drains the node for a fault that can end by itself.
    pub fn awaits_recovery(&self, source: &str, policy: &Policy) -> bool {
        self.entries.iter().any(|entry| entry.source == source && !entry.is_latched() && entry.drains(policy))
    }

    /// What is worth saving. It does not change while a fault repeats or is being damped.
    pub fn durable(&self) -> FaultTracker {
        let mut tracker = self.clone();
        tracker.entries.retain(|entry| !entry.passing.pending);
        tracker.entries.iter_mut().for_each(|entry| entry.passing = Passing::default());
        tracker
    }

    /// Those that drain come first, each group by check and then oldest first.
    pub fn findings(&self, policy: &Policy, node: &str) -> Vec<Finding> {
        let shown = |entry: &&Entry| !entry.passing.pending && policy.verdict(&entry.fault) != Action::Ignore;
        let finding = |entry: &Entry| {
            let Fault { check, device, message, mut next_step, only_expected, repairable, .. } =
                entry.fault.clone();
            let budgeted = only_expected || !check.is_about_hardware() && check != Check::Other;
            let (drains, latched) = (entry.drains(policy), entry.is_latched());
            if latched && drains {
                next_step += &format!(", then reboot or run `scontrol update nodename={node} state=resume`");
            } else if latched {
                next_step += ", then reboot or run `slurm-node-agent resume` on the host";
            }
            Finding { check, device, message, next_step, drains, latched, budgeted, repairable }
        };
        let mut findings: Vec<_> = self.entries.iter().filter(shown).map(finding).collect();
        findings.sort_by_key(|finding| (!finding.drains, finding.check));
        findings
    }
}
