//! Notes which values each input of the step has taken, so that none can stay constant unnoticed.
//!
//! The lists below name every field and variant. A new one does not compile until it is listed, and
//! then fails the test until the random runs vary it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use sna_plan::burn_in::{TestOutcome, TestRequest, TestSettings, TestVerdict};
use sna_plan::fleet::{Grant, Work};
use sna_plan::health::{Baseline, Check, Finding};
use sna_plan::node::maintenance::Requests;
use sna_plan::node::*;
use sna_plan::repair::{PowerCause, PowerOrder, RepairSettings};
use sna_plan::{Hold, RequestTime, UtcTime};

/// The variants that the daemon never passes, by field.
const NEVER_PASSED: &[(&str, &[&str])] = &[
    // Only a failed join on the host backs out.
    ("MemberView.leave", &["BackOut"]),
    // The step works these out itself.
    ("ConfigView.problems", &["StateNotSaved", "FilesNotWritten", "KeyOnTrial", "RefusedBySlurm"]),
    ("ConfigView.problems", &["RecordDiffers", "MoveRefused", "WorkRefused", "Pending"]),
    ("TestOutcome.verdict", &["Slow"]),
    // A host always has its pool's feature.
    ("LiveAttributes.features", &["empty"]),
    // The controller makes no grant for no work.
    ("Grant.work", &["empty"]),
    // These two report their failures in the observation.
    ("ReadSlurm", &["Err"]),
    ("InspectHost", &["Err"]),
];

/// A field, and the position within it if it is a tuple.
type Field = (&'static str, usize);

#[derive(Default)]
struct Values {
    /// Whether each variant has been seen.
    variants: BTreeMap<&'static str, bool>,
    /// The first two that differ.
    plain: BTreeSet<String>,
}

#[derive(Default)]
pub struct Coverage(BTreeMap<Field, Values>);

impl Coverage {
    pub fn note(&mut self, observation: &Observation, now: Now) {
        observation.note(("step", 0), self);
        now.note(("step", 1), self);
    }

    /// Each action must both succeed and fail.
    pub fn note_wake(&mut self, wake: &Wake) {
        wake.note(("Observation.wake", 0), self);
        if let Wake::Finished(finished) = wake {
            let result = finished.result.as_ref().map(drop).map_err(drop);
            result.note(((&finished.action).into(), 0), self);
        }
    }

    fn variant(&mut self, field: Field, all: &[&'static str], seen: &'static str) {
        let variants = &mut self.0.entry(field).or_default().variants;
        if variants.insert(seen, true).is_none() {
            all.iter().for_each(|name| _ = variants.entry(name).or_default());
        }
    }

    /// The fields that had only one value, and the variants that never came.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        for ((field, position), values) in &self.0 {
            let is_exempt = |name| NEVER_PASSED.iter().any(|(of, never)| of == field && never.contains(name));
            let missed = values.variants.iter().filter(|(name, seen)| !**seen && !is_exempt(*name));
            gaps.extend(missed.map(|(name, _)| format!("{field} is never {name}")));
            if values.variants.is_empty() && values.plain.len() < 2 {
                gaps.push(format!("{field} (part {position}) is always {:?}", values.plain));
            }
        }
        gaps
    }
}

trait Input {
    fn note(&self, field: Field, coverage: &mut Coverage);
}

macro_rules! plain {
    ($($name:ty),*) => {$(
        impl Input for $name {
            fn note(&self, field: Field, coverage: &mut Coverage) {
                let values = &mut coverage.0.entry(field).or_default().plain;
                if values.len() < 2 {
                    values.insert(format!("{self:?}"));
                }
            }
        }
    )*};
}

macro_rules! structs {
    ($($name:ident { $($field:ident)* $(; $rest:tt)? })*) => {$(
        impl Input for $name {
            fn note(&self, _: Field, coverage: &mut Coverage) {
                let Self { $($field,)* $($rest)? } = self;
                $($field.note((concat!(stringify!($name), ".", stringify!($field)), 0), coverage);)*
            }
        }
    )*};
}

/// What a variant holds is noted under the same field.
macro_rules! enums {
    ($($name:ident $(<$($type:ident),*>)? { $($variant:ident $(($($part:ident),*))? $({$($named:ident),*})?),* })*) => {$(
        impl$(<$($type: Input),*>)? Input for $name$(<$($type),*>)? {
            fn note(&self, field: Field, coverage: &mut Coverage) {
                let seen = match self {$(
                    Self::$variant $(($($part),*))? $({$($named),*})? => {
                        $($($part.note(field, coverage);)*)?
                        $($($named.note((concat!(stringify!($variant), ".", stringify!($named)), 0), coverage);)*)?
                        stringify!($variant)
                    }
                )*};
                coverage.variant(field, &[$(stringify!($variant)),*], seen);
            }
        }
    )*};
}

plain!((), bool, u32, u64, i64, i128, f64, &str, String, Duration, IpAddr, BTreeMap<String, u32>);
plain!(BTreeMap<String, u64>, BTreeMap<String, String>, BTreeSet<String>, RequestTime, UtcTime);
plain!(Action, Check, CpuLayout, Hold, Work, TestSettings, RepairSettings);

structs! {
    Now { wall uptime }
    Observation {
        wake node pool mode machine shutdown slurm steps host network config checks orders kubernetes
        storage jitter
    }
    Finished { action result took }
    Machine { id from_firmware boot_id }
    SlurmView { node error reservation claims bookings slurmctld_started other_slurmd }
    SlurmNode {
        idle busy down drain fail not_responding awaits_registration invalid_registration power maintenance
        reserved_by reason reason_by_slurm reason_at read_at slurmd_started last_busy attributes
    }
    Attributes { features weight topology address comment extra instance_id cpus gpus real_memory_mib }
    HostView { slurmd started_with objection hooks reboot_marker reboot_window slurmd_log installed_tests }
    HookView { hook state written }
    HostAddresses { addresses source pinned }
    ConfigView {
        version lookup_version desired start_inputs write_error lookup_error wrong_user unmet_need
        unreadable_conf wrong_version has_two_keys destination cluster problems
    }
    DesiredRecord {
        resources attributes topology_is_assigned tier_features basis threads ready_gpus physical_memory_mib
    }
    Resources { real_memory_mib reserved_cores tmp_disk_mib gpus shared_gpus cpu_layout gpu_details }
    LiveAttributes { features weight topology }
    ResourceBasis { cores memory_mib reserved_mib }
    ClusterTraits { registration_lifts_down runs_epilog boots_nodes has_rest_api health_check_seconds }
    ChecksView { findings complete sequence baseline has_idle_scripts parts pointless_tests }
    Orders {
        holds standby lent own pool rollout resume_after_outage tests medians test_request repair repaired_at
        standby_powers_off power urgent_reboot next_maintenance
    }
    TestRequest { at names }
    TestOutcome { verdict score message }
    Requests { reboot restart }
    RolloutPolicy { paused repair_reboots min_ready_seconds }
    KubeView { contact member mirror foreign_drain fleet_heartbeat }
    MemberView { generation grant leave deleted moving machine work has_pods may_repair faults_elsewhere waiting_jobs has_other_agent }
    Grant { id work }
    // The step reads no other part of these three.
    PowerOrder { cause boot since; .. }
    Finding { check device part since message next_step drains latched only_expected repairable; .. }
    Baseline { cores memory_mib; .. }
}

enums! {
    Option<T> { None, Some(value) }
    Result<T, E> { Ok(value), Err(error) }
    Wake { Timer, Input, Host, Steps, Finished(finished), Request(id, request) }
    HostCommand {
        Drain { requester, reason }, Resume { requester }, Leave(how), CancelLeave, AcceptHardware, Test { names },
        Repaired, Check
    }
    PowerCause { Hung, Standby, Repair }
    TestVerdict { Passed, Failed, Slow, Skipped, CannotRun }
    Leave { Graceful, Force, BackOut { keep_record } }
    ProbeResult { Done, Key(verdict), SlurmdHangs, Diagnosis(cause), Test(outcome), Jobs(jobs) }
    KeyVerdict { Accepted, Refused, NoAnswer, CannotAsk }
    Mode { Systemd, Child, External }
    Shutdown { Host, Container }
    Jobs { None, Some, Unknown }
    Presence { Present, Absent, Unknown }
    NodeLookup { Unknown, Missing, Found(record) }
    Power { On, RebootRequested, PowerDownRequested, Rebooting, Cycling }
    ReservedBy { Agent, Controller }
    Slurmd { Unknown, Stopped, Failed, Changing, Running { since } }
    Hook { BeforeReboot, EnterStandby, LeaveStandby }
    HookState { Unknown(error), NotBegun, Running, Done, Failed(cause) }
    RebootWindow { Open, Shut, Unknown(error) }
    KubeContact { Connecting, Current, Unreachable, Rejected }
    Storage { Saved, Saving, Failed(error) }
    ConfigProblem {
        InvalidSettings, InvalidBundle, StateNotSaved, FilesNotWritten, KeyOnTrial, RefusedBySlurm,
        RecordDiffers, MoveRefused, WorkRefused, NotListening, NameDiffers, Pending
    }
}

impl<T: Input> Input for Vec<T> {
    fn note(&self, field: Field, coverage: &mut Coverage) {
        coverage.variant(field, &["empty", "filled"], if self.is_empty() { "empty" } else { "filled" });
        self.iter().for_each(|item| item.note(field, coverage));
    }
}

impl<A: Input, B: Input> Input for (A, B) {
    fn note(&self, field: Field, coverage: &mut Coverage) {
        self.0.note(field, coverage);
        self.1.note(field, coverage);
    }
}

impl Input for (bool, bool, u32) {
    fn note(&self, (field, _): Field, coverage: &mut Coverage) {
        self.0.note((field, 0), coverage);
        self.1.note((field, 1), coverage);
        self.2.note((field, 2), coverage);
    }
}

#[test]
fn a_constant_input_is_reported() {
    let (mut coverage, now) = (Coverage::default(), Now { wall: 0, uptime: Duration::ZERO });
    coverage.note(&Observation::default(), now);
    coverage.note(&Observation { node: "n1".into(), ..Observation::default() }, now);
    let gaps = coverage.gaps().join("\n");
    assert!(gaps.contains("Observation.pool (part 0) is always") && !gaps.contains("Observation.node"));
    assert!(gaps.contains("SlurmView.claims is never Some") && !gaps.contains("claims is never None"));
}
