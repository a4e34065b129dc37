//! The samples, as a later release or an ill host might have written them.

use kube::core::{DeserializeGuard, ObjectList, WatchEvent};
use serde_json::{Value, json};
use sna_plan::ConditionType::Ready;
use sna_plan::Phase;

use super::{BUNDLE, MEMBER, REQUEST};
use crate::lease::Lease;
use crate::{Bundle, JoinRequest, NodeSetMember};

fn with(sample: &str, pointer: &str, value: Value) -> String {
    let mut sample: Value = serde_json::from_str(sample).unwrap();
    *sample.pointer_mut(pointer).unwrap() = value;
    sample.to_string()
}

fn nested(depth: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

#[test]
fn a_bundles_new_fields_are_passed_over() {
    let mut newer: Value = serde_json::from_str(BUNDLE).unwrap();
    let parts = ["", "/slurmctld", "/rest/proxy", "/node", "/expect", "/health", "/health/checks"];
    for part in
        parts.into_iter().chain(["/health/xids/0", "/health/disks/0", "/rollout", "/rollout/rebootWindows/0"])
    {
        newer.pointer_mut(part).unwrap()["addedLater"] = json!({"list": [1]});
    }
    assert_eq!(Bundle::parse(&newer.to_string()).unwrap(), Bundle::parse(BUNDLE).unwrap());
}

#[test]
fn a_bundle_with_a_new_word_or_format_asks_for_an_upgrade() {
    for (pointer, value, cause) in [
        ("/gres", json!("dra"), "`dra`"),
        ("/rest", json!({"socket": {"path": "/a"}}), "`socket`"),
        ("/health/checks/gpu", json!("reboot"), "`reboot`"),
        ("/health/xids/0/action", json!("reset"), "`reset`"),
        ("/rollout/rebootWindows/0/days/0", json!("Holiday"), "`Holiday`"),
        ("", json!({"format": 2, "slurmctld": []}), "format 2"),
    ] {
        let error = Bundle::parse(&with(BUNDLE, pointer, value)).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("upgrade slurm-node-agent"), "{error}");
    }
}

#[test]
fn an_unreadable_status_costs_only_its_own_member() {
    let good: NodeSetMember = serde_json::from_str(MEMBER).unwrap();
    let mut cases = vec![
        ("/status/conditions/0/lastTransitionTime", json!("9999-12-31T23:59:59Z")),
        ("/status/holds/1", json!({"name": "lacks a source"})),
        ("/status/hardware/cpus", json!(4_000_000_000.5)),
        ("/status/agent/health/baseline/gpus/0/nvlinks", json!(-1)),
        ("/status/agent/health/latched/0/check", json!("DEEP")),
    ];
    for pointer in ["/status/phase", "/status/agent/work/wants/0", "/status/network/neighbours/0/port"] {
        cases.extend(
            [json!(1), json!([[1], 2]), json!({"a": {"b": []}, "c": 1})].map(|value| (pointer, value)),
        );
    }
    for (pointer, value) in cases {
        let bad = with(MEMBER, pointer, value).replace("\"DEEP\"", &nested(1000));
        let list = format!(r#"{{"metadata":{{}},"items":[{bad},{MEMBER}]}}"#);
        let listed = serde_json::from_str::<ObjectList<NodeSetMember>>(&list).unwrap().items;
        let event = serde_json::from_str(&format!(r#"{{"type":"MODIFIED","object":{bad}}}"#)).unwrap();
        let WatchEvent::<NodeSetMember>::Modified(bad) = event else { panic!() };
        assert_eq!(json!(listed), json!([&bad, &good]), "{pointer}");
        assert_eq!((bad.phase(), bad.mirror(), &bad.spec), (Phase::Unknown, good.mirror(), &good.spec));
        assert!(bad.has_unreadable_status() && !good.has_unreadable_status());
        let part = pointer.split('/').nth(2).unwrap();
        assert!(bad.condition(Ready).unwrap().message.starts_with(&format!("status.{part} cannot be read")));

        let mut next = [crate::conditions::new(Ready, None, "AgentSilent", "")];
        crate::conditions::carry_over(&mut next, &bad.status.unwrap().conditions, None);
        assert!(next[0].last_transition_time.0.as_second() > 0);
    }
}

/// Why `lenient` does not use it.
#[test]
fn kubes_own_guard_fails_a_list_for_one_deep_value() {
    let list = |check: &str| {
        let member = with(MEMBER, "/status/agent/health/latched/0/check", json!("DEEP"));
        let list = format!(r#"{{"metadata":{{}},"items":[{}]}}"#, member.replace("\"DEEP\"", check));
        serde_json::from_str::<ObjectList<DeserializeGuard<NodeSetMember>>>(&list).is_ok()
    };
    assert!(list(&nested(10)) && !list(&nested(128)));
}

#[test]
fn a_silent_host_with_an_unreadable_status_reads_as_it_was_marked() {
    let silent =
        with(MEMBER, "/status/conditions/0", json!(crate::conditions::new(Ready, None, "AgentSilent", "")));
    let member: NodeSetMember = serde_json::from_str(&with(&silent, "/status/hardware", json!(1))).unwrap();
    assert!(member.is_silent() && member.agent().is_some());
}

#[test]
fn managed_fields_cannot_make_a_request_or_a_lease_unreadable() {
    let entry = format!(r#"{{"time":"9999-12-31T23:59:59Z","fieldsV1":{}}}"#, nested(1000));
    let metadata = format!(r#""metadata": {{"managedFields":[{entry}],"#);
    let request = REQUEST.replace(r#""metadata": {"#, &metadata);
    assert!(serde_json::from_str::<crate::request::RequestDefinition>(&request).is_err());
    assert_eq!(serde_json::from_str::<JoinRequest>(&request).unwrap().spec.node, "gpu01");
    let lease = format!(r#"{{{metadata}"name":"a"}},"spec":{{"renewTime":"9999-12-31T23:59:59.000000Z"}}}}"#);
    assert!(serde_json::from_str::<Lease>(&lease).unwrap().spec.renew_time.is_some());
}
