//! The health policy and the tracker.
#![cfg(test)]

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use sna_plan::health::*;

fn policy(value: Value) -> Policy {
    serde_json::from_value(value).unwrap()
}

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn unmounted() -> Fault {
    Fault::new(Check::Mount, "/home", "is not mounted", "mount it")
}

fn xid(gpu: u8, code: u32) -> Fault {
    let what = format!("logged Xid {code}: uncontained memory error");
    let fault = Fault::new(Check::Xid, &format!("GPU 0000:{gpu:02x}:00.0"), &what, "reset it");
    Fault { code: Some(code), ..fault.serious_if(code >= 48) }
}

fn drains(tracker: &FaultTracker) -> bool {
    tracker.findings(&Policy::default(), "n").iter().any(|finding| finding.drains)
}

fn restarted(tracker: &FaultTracker, boot: &str) -> FaultTracker {
    let mut tracker: FaultTracker = serde_json::from_value(json!(tracker.durable())).unwrap();
    tracker.start(boot);
    tracker
}

#[test]
fn both_spellings_mean_the_same() {
    let host: HostPolicy = toml::from_str(
        r#"resume_after_outage = false
           checks = { disk = "drain", link = "ignore" }
           xids = [{ code = 63, action = "drain" }]
           disks = [{ path = "/tmp", min_free_mib = 1, min_free_percent = 2 }]
           max_clock_skew_seconds = 5
           interval_seconds = 6
           damping_seconds = 7
           script_interval_seconds = 8
           script_timeout_seconds = 9
           gpu_timeout_seconds = 10
           idle_scripts = ["burn"]"#,
    )
    .unwrap();
    let wire = json!({
        "resumeAfterOutage": false, "checks": {"disk": "drain", "link": "ignore"},
        "xids": [{"code": 63, "action": "drain"}], "disks": [{"path": "/tmp", "minFreeMiB": 1, "minFreePercent": 2}],
        "maxClockSkewSeconds": 5, "intervalSeconds": 6, "dampingSeconds": 7, "scriptIntervalSeconds": 8,
        "scriptTimeoutSeconds": 9, "gpuTimeoutSeconds": 10, "idleScripts": ["burn"],
    });
    assert_eq!((json!(host.0), host.0.validate()), (wire.clone(), Ok(())));
    assert_eq!(Policy::default().overlay(&host.0), policy(wire));
    assert_eq!(host.0.overlay(&Policy::default()), host.0);
    assert_eq!(json!(Policy::default()), json!({}));
}

#[test]
fn an_unknown_key_is_refused_only_in_a_hosts_file() {
    assert_eq!(policy(json!({"newer": 1, "checks": {"newer": "drain"}})), Policy::default());
    for (text, key) in [
        ("mount = []", "`mount`"),
        ("checks.xids = 'drain'", "`checks.xids`"),
        ("disks = [{ path = '/', free = 1 }]", "`disks.0.free`"),
    ] {
        let error = toml::from_str::<HostPolicy>(text).unwrap_err().to_string();
        assert!(error.contains(key), "{error}");
    }
}

#[test]
fn a_host_replaces_lists_and_merges_actions() {
    let rule = |code, action| json!({"code": code, "action": action});
    let pool =
        json!({"mounts": ["/a"], "checks": {"disk": "drain"}, "xids": [rule(1, "drain"), rule(2, "drain")]});
    let host = json!({"mounts": [], "checks": {"link": "drain"}, "xids": [rule(2, "report")]});
    assert_eq!(
        json!(policy(pool).overlay(&policy(host))),
        json!({"mounts": [], "checks": {"disk": "drain", "link": "drain"}, "xids": [rule(1, "drain"), rule(2, "report")]})
    );
}

#[test]
fn bad_settings_are_named() {
    for (settings, key) in [
        (json!({"intervalSeconds": 0}), "interval_seconds"),
        (json!({"mounts": ["home"]}), "mounts"),
        (json!({"mounts": vec!["/home"; 33]}), "mounts"),
        (json!({"disks": [{"path": "/", "minFreePercent": 100}]}), "min_free_percent"),
        (json!({"units": ["a; b"]}), "units"),
        (json!({"users": [""]}), "users"),
        (json!({"idleScripts": ["../a"]}), "idle_scripts"),
        (json!({"xids": [{"code": 1, "action": "drain"}, {"code": 1, "action": "report"}]}), "xids"),
    ] {
        assert!(policy(settings).validate().unwrap_err().contains(key), "{key}");
    }
}

#[test]
fn the_schemas_are_described_and_bounded() {
    fn walk(schema: &Value, path: &str) {
        let is = |kind: &str| schema["type"] == kind || schema["type"][0] == kind;
        assert!(schema["oneOf"].is_null() && schema["anyOf"].is_null(), "{path}");
        assert!(!schema["type"].is_null(), "{path}");
        assert!(!is("array") || schema["maxItems"].is_u64(), "{path}");
        assert!(!is("string") || schema["maxLength"].is_u64() || schema["enum"].is_array(), "{path}");
        assert!(schema["additionalProperties"].is_null() || schema["maxProperties"].is_u64(), "{path}");
        if is("array") {
            walk(&schema["items"], path);
        }
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            assert!(field["description"].is_string(), "{path}.{name}");
            walk(field, &format!("{path}.{name}"));
        }
    }
    let settings =
        schemars::generate::SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut generator = settings.into_generator();
    walk(generator.root_schema_for::<Policy>().as_value(), "health");
    walk(generator.root_schema_for::<Expect>().as_value(), "expect");
    walk(generator.root_schema_for::<HealthBackup>().as_value(), "portable");
}

#[test]
fn the_saved_format_stays_readable() {
    let tracker: FaultTracker = serde_json::from_value(json!({
        "bootId": "a", "newer": 1, "log": {"sequence": 7},
        "entries": [
            {"fault": {"check": "xid", "code": 79, "message": "m", "serious": true, "nature": "latching"}},
            {"fault": {"check": "newer", "serious": true, "nature": "newer"}},
        ],
    }))
    .unwrap();
    let findings = tracker.findings(&Policy::default(), "n");
    assert!(findings.len() == 2 && findings.iter().all(|finding| finding.drains && finding.latched));
    assert_eq!(serde_json::from_str::<FaultTracker>("{}").unwrap(), FaultTracker::default());
}

#[test]
fn a_counter_that_was_forgiven_after_a_reinstall_drains_when_it_rises_again() {
    let (mut tracker, errors) = (FaultTracker::default(), &[xid(1, 48).counted(1)][..]);
    let see = |tracker: &mut FaultTracker, faults: &[Fault]| {
        tracker.observe("nvml", ProbeVerdict::Complete(faults.to_vec()), false, &Policy::default(), at(0));
        drains(tracker)
    };
    assert!(see(&mut tracker, errors));
    let mut tracker = FaultTracker::from(tracker.backup());
    assert!(see(&mut tracker, errors));
    let shown = tracker.sequence();
    resume(&mut tracker, shown);
    assert_eq!([errors, &[], errors].map(|faults| see(&mut tracker, faults)), [false, false, true]);
}

#[test]
fn a_resume_keeps_the_latch_until_it_ends_and_what_happens_meanwhile() {
    let (mut tracker, policy) = (FaultTracker::default(), Policy::default());
    tracker.record(xid(1, 79), &policy, at(0));
    tracker.record(xid(2, 79), &policy, at(0));
    tracker.begin_resume(tracker.sequence());
    assert_eq!(tracker.findings(&policy, "n").len(), 2);
    tracker.record(xid(2, 79), &policy, at(1));
    tracker.finish_resume(LogPosition::default());
    let left: Vec<_> = tracker.findings(&policy, "n").into_iter().map(|finding| finding.device).collect();
    assert_eq!(left, ["GPU 0000:02:00.0"]);
}

#[test]
fn a_harmless_xid_expires_and_a_serious_one_does_not() {
    let (mut tracker, policy) = (FaultTracker::default(), Policy::default());
    tracker.record(xid(1, 13), &policy, at(0));
    tracker.record(xid(1, 79), &policy, at(0));
    tracker.settle(&policy, NOTE_LIFETIME);
    assert!(tracker.findings(&policy, "n").len() == 1 && drains(&tracker));
}

#[test]
fn the_portable_part_of_a_sick_eight_gpu_host_is_small() {
    let mut tracker = FaultTracker::default();
    tracker.start("0b0c6a3e-58b7-4c55-9d0e-6f1d2a3b4c5d");
    let gpu = |n| BaselineGpu {
        pci: format!("0000:{n:02x}:00.0"),
        nvlinks: Some(18),
        mig: Some("2x1g.10gb,1x2g.20gb,1x3g.40gb".into()),
        partitioning: None,
    };
    let link = |n: usize| {
        let id = ["10de:2330", "15b3:1021", "144d:a80a"][n % 3].into();
        sna_plan::health::BaselineLink { pci: format!("0000:{n:02x}:00.0"), id, width: 16, speed: 32_000 }
    };
    tracker.baseline = Some(Baseline {
        cores: 192,
        memory_mib: 2_063_000,
        gpus: (0..8).map(gpu).collect(),
        rdma: (0..12).map(|n| (format!("mlx5_{n}/1"), 400)).collect(),
        links: (0..12).map(|n| format!("enp{n}s0f0np0")).collect(),
        ports: vec![Default::default(); 12],
        pcie: (0..28).map(link).collect(),
        peermem: true,
    });
    (0..200).for_each(|n| _ = tracker.record(xid(n, 95), &Policy::default(), at(0)));
    let size = json!(tracker.backup()).to_string().len();
    assert!(size < 2048, "{size}");
    let back = FaultTracker::from(tracker.backup());
    assert!(drains(&back) && back.backup() == tracker.backup());
}

fn resume(tracker: &mut FaultTracker, up_to: u64) {
    tracker.begin_resume(up_to);
    tracker.finish_resume(LogPosition::default());
}

/// Whether the node drains after a probe has seen `faults` at `second`.
fn sees(tracker: &mut FaultTracker, faults: &[&Fault], second: u64) -> bool {
    let faults = faults.iter().copied().cloned().collect();
    tracker.observe("probe", ProbeVerdict::Complete(faults), true, &Policy::default(), at(second));
    drains(tracker)
}

#[test]
fn a_definite_fault_counts_at_once_and_ends_through_damping() {
    let (mut tracker, lost) = (FaultTracker::default(), unmounted().definite());
    assert!(!sees(&mut tracker, &[&unmounted()], 0));
    assert!(sees(&mut tracker, &[&lost], 1));
    assert_eq!([2, 31, 32].map(|second| sees(&mut tracker, &[], second)), [true, true, false]);
}

#[test]
fn a_resume_spares_a_counter_that_has_moved_and_a_latch_that_came_back() {
    let (once, twice, lost) = (xid(1, 48).counted(1), xid(1, 48).counted(2), xid(1, 79).latched());
    for (first, then) in [(&once, [&[&once][..], &[&twice]]), (&lost, [&[][..], &[&lost]])] {
        let mut tracker = FaultTracker::default();
        sees(&mut tracker, &[first], 0);
        let shown = tracker.sequence();
        sees(&mut tracker, &[first], 1);
        assert_eq!(tracker.sequence(), shown);
        then.iter().for_each(|faults| _ = sees(&mut tracker, faults, 2));
        resume(&mut tracker, shown);
        assert!(drains(&tracker) && restarted(&tracker, "next").sequence() > shown);
    }
}

#[test]
fn a_resume_leaves_the_node_closed_for_a_fault_that_found_no_room() {
    let mut tracker = FaultTracker::default();
    (0..32).for_each(|gpu| _ = tracker.record(xid(gpu, 79), &Policy::default(), at(0)));
    let shown = tracker.sequence();
    tracker.record(xid(99, 48), &Policy::default(), at(0));
    resume(&mut tracker, shown);
    assert!(drains(&tracker));
}

#[test]
fn a_fault_that_needs_a_part_ends_only_with_a_resume() {
    let policy = Policy::default();
    for mut fault in [
        json!({"check": "xid", "code": 64}),
        json!({"check": "gpu", "kind": "remap-failed"}),
        json!({"check": "memory"}),
    ] {
        (fault["serious"], fault["nature"]) = (json!(true), json!("latching"));
        let mut entries: Vec<_> = (0..8).map(|gpu| json!({"fault": xid(gpu, 79).latched()})).collect();
        entries.push(json!({"fault": fault}));
        let stored: FaultTracker =
            serde_json::from_value(json!({"bootId": "a", "entries": entries})).unwrap();
        for mut tracker in [FaultTracker::from(stored.backup()), stored] {
            for boot in ["b", "c"] {
                tracker = restarted(&tracker, boot);
                tracker.settle(&policy, at(0));
            }
            let left = tracker.findings(&policy, "n");
            assert!(left.len() == 1 && left[0].drains && !left[0].next_step.contains("reboot"), "{left:?}");
            resume(&mut tracker, 0);
            assert!(!drains(&tracker));
        }
    }
}

#[test]
fn a_scripts_figures_are_refreshed_rarely_and_its_words_at_once() {
    let mut tracker = FaultTracker::default();
    let mut says = |text, second| {
        sees(&mut tracker, &[&Fault::new(Check::Script, "s", text, "look").definite()], second);
        tracker.findings(&Policy::default(), "n")[0].message.clone()
    };
    assert_eq!(
        [says("at 91 C", 0), says("at 102.5 C", 1), says("at 93 C", 600), says("fan dead", 601)],
        ["s at 91 C", "s at 91 C", "s at 93 C", "s fan dead"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_verdict_turns_only_after_the_damping_time(steps in prop::collection::vec((any::<bool>(), 0..25u64), 0..60)) {
        let (mut tracker, policy) = (FaultTracker::default(), Policy::default());
        let (mut now, mut shown, mut last, mut since) = (0, false, false, 0);
        for (sick, wait) in steps {
            now += wait;
            if sick != last {
                (last, since) = (sick, now);
            }
            let before = tracker.durable();
            tracker.observe("m", ProbeVerdict::Complete(Vec::from_iter(sick.then(unmounted))), true, &policy, at(now));
            let turns = sick != shown && now - since >= 30;
            shown ^= turns;
            prop_assert_eq!(drains(&tracker), shown);
            prop_assert_eq!(tracker.durable() != before, turns);
        }
    }

    #[test]
    fn a_serious_xid_drains_until_a_resume_or_a_reboot(
        steps in prop::collection::vec((0..60u8, 0..12u8, prop_oneof![20 => 0..48u32, 1 => 65..200u32]), 0..200),
    ) {
        let (mut tracker, policy) = (FaultTracker::default(), Policy::default());
        let (mut boot, mut sick) = (0, false);
        tracker.start("0");
        for (now, (step, gpu, code)) in (0..).step_by(60).zip(steps) {
            match step {
                0 => {
                    tracker.begin_resume(tracker.sequence());
                    tracker.finish_resume(LogPosition::default());
                }
                1..=3 => {
                    boot += u32::from(step == 1);
                    tracker = restarted(&tracker, &boot.to_string());
                }
                _ => _ = tracker.record(xid(gpu, code), &policy, at(now)),
            }
            tracker.settle(&policy, at(now));
            sick = step > 1 && (sick || (step > 3 && code >= 48));
            prop_assert_eq!(drains(&tracker), sick);
            prop_assert!(tracker.findings(&policy, "n").len() <= MAX_PER_CHECK);
        }
    }
}

#[test]
fn a_fault_that_comes_again_after_a_boot_names_the_part_that_is_there_now() {
    let (policy, mut tracker) = (Policy::default(), restarted(&FaultTracker::default(), "first"));
    let part_after = |tracker: &mut FaultTracker, present: &str| {
        tracker.record(xid(1, 79), &policy, at(0));
        tracker.annotate(0, |_| Some(present.to_owned()));
        tracker.findings(&policy, "n")[0].part.clone()
    };
    assert_eq!(part_after(&mut tracker, "serial 1"), "serial 1");
    assert_eq!(part_after(&mut tracker, "serial 2"), "serial 1");
    tracker = restarted(&tracker, "second");
    assert_eq!(part_after(&mut tracker, "slot 4"), "serial 1");
    assert_eq!(part_after(&mut tracker, "serial 2"), "serial 2");
}
