//! Damps passing faults, latches hardware faults, and remembers both across restarts.
//!
//! Times are on any monotonic clock that starts near zero, and are not saved.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::entry::{EVENT, TrackedFault, UnsavedState};
use super::{Baseline, Check, CheckAction, Fault, FaultTiming, Finding, Policy, ProbeVerdict};
use crate::Seconds;
use crate::repair::part::identity;

pub const MAX_PER_CHECK: usize = 32;
const MAX_WORKED: usize = 512;
/// How long a harmless kernel message is shown after its last repeat.
pub const NOTE_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FaultTracker {
    pub boot_id: String,
    pub baseline: Option<Baseline>,
    /// The kernel log holds nothing new up to here.
    pub log: LogPosition,
    /// The log's sequence number at the last resume of this boot.
    pub(super) resumed_at: Option<u64>,
    pub(super) entries: Vec<TrackedFault>,
    /// Error counters that an administrator has resumed over.
    pub(super) forgiven: Vec<TrackedFault>,
    pub(super) sequence: u64,
    /// The sources that have given a verdict, in any boot. It is a fault if one of them cannot run.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) ran: BTreeSet<String>,
    /// What has been seen to work since the baseline was taken, such as a mount that was writable.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) worked: BTreeSet<String>,
    /// The last entry that has been taken from the BMC's event log. `None` until that log has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bmc_log: Option<SelPosition>,
}

/// A cleared log uses its ids again, so it takes the time too. The default is the start of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SelPosition {
    pub id: u16,
    pub time: u32,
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

impl FaultTracker {
    /// Call first. Latches from another boot stay until [`FaultTracker::settle`] sees clean checks.
    pub fn start(&mut self, boot_id: &str) {
        // Stored state may lack this list, but a script's own verdict shows that it ran.
        let is_verdict =
            |entry: &&TrackedFault| entry.fault.check == Check::Script && entry.fault.kind.is_empty();
        self.ran.extend(self.entries.iter().filter(is_verdict).map(|entry| entry.source.clone()));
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

    /// Rises whenever a latching fault appears or occurs again.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Takes a message of the kernel log, or an entry of the BMC's. True if it is news.
    pub fn record(&mut self, mut fault: Fault, policy: &Policy, now: Duration) -> bool {
        fault.serious |= policy.rule(&fault) == Some(CheckAction::Drain);
        fault.timing = if fault.serious { FaultTiming::Latched } else { FaultTiming::Immediate };
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.fault.is(&fault)) {
            entry.seen(now);
            stamp(entry, &mut self.sequence);
            return false;
        }
        self.insert(TrackedFault::new(EVENT, fault, now), policy)
    }

    /// Takes all that the probe `source` sees now. Without `damp`, a new fault counts at once, and ends
    /// as soon as it is mended.
    pub fn observe(
        &mut self,
        source: &str,
        verdict: ProbeVerdict,
        damp: bool,
        policy: &Policy,
        now: Duration,
    ) {
        let damping = policy.damping();
        let listed =
            |faults: &[Fault], entry: &TrackedFault| faults.iter().any(|fault| fault.is(&entry.fault));
        let (mut faults, partial) = match verdict {
            ProbeVerdict::Complete(faults) => (faults, false),
            ProbeVerdict::Partial(faults) => (faults, true),
            ProbeVerdict::CannotRun(fault) => (vec![fault.serious_if(self.ran.contains(source))], true),
        };
        self.forgiven.retain(|old| old.source != source || partial || listed(&faults, old));
        faults.retain(|fault| {
            !self.forgiven.iter().any(|old| old.fault.is(fault) && old.fault.count == fault.count)
        });
        self.entries.retain_mut(|entry| {
            if entry.source != source || listed(&faults, entry) {
                true
            } else if entry.is_latched() {
                entry.unsaved.absent |= !partial;
                true
            } else if entry.unsaved.pending {
                false
            } else if partial {
                entry.unsaved.turning_since = None;
                true
            } else {
                entry.damped && !entry.has_turned(now, damping)
            }
        });
        for fault in faults {
            let damped = damp && fault.timing == FaultTiming::Damped && !damping.is_zero();
            let waits = damped && !fault.definite;
            let Some(entry) = self.entries.iter_mut().find(|entry| entry.fault.is(&fault)) else {
                let mut entry = TrackedFault { damped, ..TrackedFault::new(source, fault, now) };
                (entry.unsaved.pending, entry.unsaved.turning_since) = (waits, waits.then_some(now));
                self.insert(entry, policy);
                continue;
            };
            if !(entry.unsaved.pending && waits) || entry.has_turned(now, damping) {
                (entry.unsaved.pending, entry.unsaved.turning_since) = (false, None);
            }
            if entry.is_latched() {
                if entry.earlier_boot || entry.unsaved.absent || entry.fault.count != fault.count {
                    stamp(entry, &mut self.sequence);
                }
                // A latch from the member has no source, and only its probe can end its being forgiven.
                (entry.source, entry.fault.count) = (source.into(), fault.count);
            } else {
                entry.reword(fault, now);
                stamp(entry, &mut self.sequence);
            }
            entry.seen(now);
        }
    }

    /// At the limit, a fault takes the place of one that matters less.
    fn insert(&mut self, mut entry: TrackedFault, policy: &Policy) -> bool {
        let (check, verdict) = (entry.fault.check, policy.verdict(&entry.fault));
        if verdict == CheckAction::Ignore {
            return false;
        }
        if self.entries.iter().filter(|old| old.fault.check == check).count() >= MAX_PER_CHECK {
            let rank = |entry: &TrackedFault| {
                let current = entry.drains(policy) && !entry.unsaved.resumed;
                let drains = policy.verdict(&entry.fault) == CheckAction::Drain;
                (drains, current, entry.fault.needs_part(), !entry.earlier_boot, entry.is_latched())
            };
            let same_check = self.entries.iter_mut().enumerate().filter(|(_, old)| old.fault.check == check);
            let Some((index, least)) = same_check.min_by_key(|(_, old)| rank(old)) else { return false };
            if verdict != CheckAction::Drain {
                return false;
            }
            if rank(least) >= rank(&entry) {
                // Another latch stands in for it, so that a resume of what was shown leaves the node closed.
                if entry.is_latched() && entry.source == EVENT {
                    stamp(least, &mut self.sequence);
                }
                return false;
            }
            self.entries.remove(index);
        }
        stamp(&mut entry, &mut self.sequence);
        self.entries.push(entry);
        true
    }

    /// Call once every probe has answered. Ends what has run its course, or is now ignored.
    pub fn settle(&mut self, policy: &Policy, now: Duration) {
        let sick = |entry: &TrackedFault| {
            !entry.earlier_boot && entry.fault.check.is_about_hardware() && entry.drains(policy)
        };
        let clean = !self.entries.iter().any(sick);
        self.entries.retain(|entry| {
            let expired = entry.is_note() && now.saturating_sub(entry.unsaved.last_seen) >= NOTE_LIFETIME;
            let mended = entry.earlier_boot && clean && !entry.fault.needs_part();
            !(expired || mended || policy.verdict(&entry.fault) == CheckAction::Ignore)
        });
    }

    /// An administrator's resume marks what had occurred by sequence `up_to`. Latches still show
    /// until [`FaultTracker::finish_resume`], so that the node never looks healthy before the probes have run.
    pub fn begin_resume(&mut self, up_to: u64) {
        for entry in self.entries.iter_mut().filter(|entry| entry.sequence <= up_to) {
            (entry.unsaved.resumed, entry.damped) = (true, false);
            if entry.fault.count.is_some() && !entry.earlier_boot {
                self.forgiven.retain(|old| !old.fault.is(&entry.fault));
                self.forgiven.push(TrackedFault { unsaved: UnsavedState::default(), ..entry.clone() });
            }
        }
        self.forgiven.drain(..self.forgiven.len().saturating_sub(2 * MAX_PER_CHECK));
    }

    /// Drops the marked latches and notes that were not seen again since [`FaultTracker::begin_resume`].
    pub fn finish_resume(&mut self, log: LogPosition) {
        self.entries.retain(|entry| !(entry.unsaved.resumed && (entry.is_latched() || entry.is_note())));
        self.entries.iter_mut().for_each(|entry| entry.unsaved.resumed = false);
        (self.log, self.resumed_at) = (log, log.sequence);
    }

    /// Forgets the faults of probes that no longer run.
    pub fn retain_sources(&mut self, exists: impl Fn(&str) -> bool) {
        self.entries.retain(|entry| entry.source == EVENT || entry.is_latched() || exists(&entry.source));
        self.ran.retain(|source| exists(source));
    }

    pub fn set_has_run(&mut self, source: &str, has_run: bool) {
        if !has_run {
            self.ran.remove(source);
        } else if !self.ran.contains(source) {
            self.ran.insert(source.into());
        }
    }

    /// Whether any source that `matches` has given a verdict.
    pub fn has_run(&self, matches: impl Fn(&str) -> bool) -> bool {
        self.ran.iter().any(|source| matches(source))
    }

    pub fn set_has_worked(&mut self, what: String) {
        if self.worked.len() < MAX_WORKED {
            self.worked.insert(what);
        }
    }

    pub fn has_worked(&self, what: &str) -> bool {
        self.worked.contains(what)
    }

    /// The hardware as it is next seen is taken as intended, and the faults that this ends do so at once.
    pub fn drop_baseline(&mut self) {
        self.baseline = None;
        self.worked.clear();
        self.end_damping();
    }

    /// The faults that stand end as soon as they are seen mended.
    pub fn end_damping(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.damped = false);
    }

    /// Gives each fault its time, and its part once a boot. A device that has failed may no longer tell its name.
    pub fn annotate(&mut self, now: Seconds, part_of: impl Fn(&Fault) -> Option<String>) {
        for TrackedFault { fault, unsaved, .. } in &mut self.entries {
            fault.since.get_or_insert(now);
            let is_better = |part: &String| fault.part.is_empty() || identity(part).is_some();
            let found = (fault.part.is_empty() || unsaved.part_is_in_doubt).then(|| part_of(fault)).flatten();
            if let Some(part) = found.filter(is_better) {
                (fault.part, unsaved.part_is_in_doubt) = (crate::one_line(&part, 160), false);
            }
        }
    }

    /// A fault of `source` is on its way in or out.
    pub fn is_turning(&self, source: &str) -> bool {
        self.entries.iter().any(|entry| entry.source == source && entry.unsaved.turning_since.is_some())
    }

    /// `source` drains the node for a fault that can end by itself.
    pub fn awaits_recovery(&self, source: &str, policy: &Policy) -> bool {
        self.entries.iter().any(|entry| entry.source == source && !entry.is_latched() && entry.drains(policy))
    }

    /// What is worth saving. It does not change while a fault is being damped.
    pub fn durable(&self) -> FaultTracker {
        let mut tracker = self.clone();
        tracker.entries.retain(|entry| !entry.unsaved.pending);
        tracker.entries.iter_mut().for_each(|entry| entry.unsaved = UnsavedState::default());
        tracker
    }

    /// Equal but for the sequences, which is all that a repeat changes.
    pub fn same_faults(&self, other: &Self) -> bool {
        let unnumbered = |tracker: &Self| {
            let mut tracker = Self { sequence: 0, ..tracker.durable() };
            tracker.entries.iter_mut().for_each(|entry| entry.sequence = 0);
            tracker
        };
        unnumbered(self) == unnumbered(other)
    }

    /// Those that drain come first, each group by check and then oldest first.
    pub fn findings(&self, policy: &Policy, node: &str) -> Vec<Finding> {
        let shown = |entry: &&TrackedFault| {
            !entry.unsaved.pending && policy.verdict(&entry.fault) != CheckAction::Ignore
        };
        let finding = |entry: &TrackedFault| entry.finding(policy, node);
        let mut findings: Vec<_> = self.entries.iter().filter(shown).map(finding).collect();
        findings.sort_by_key(|finding| (!finding.drains, finding.check));
        findings
    }
}

/// Numbers an occurrence, if it is a latch's.
fn stamp(entry: &mut TrackedFault, sequence: &mut u64) {
    if entry.is_latched() {
        *sequence = sequence.saturating_add(1);
        entry.sequence = *sequence;
    }
}
