//! Edits and outages that reach every host.

use super::changes::set_extra_conf;
use super::{Fleet, NAMES};
use crate::support::*;

fn closed(fleet: &Fleet) -> Vec<String> {
    fleet.nodes().into_iter().filter(|node| node.is("DRAIN")).map(|node| node.name).collect()
}

fn wait_until_all_serve(fleet: &Fleet) {
    fleet.wait_for_pool("ConfigApplied", |pool, _| {
        pool["status"]["readyHosts"] == 6 && pool["status"]["disruptions"] == serde_json::json!([])
    });
    assert_eq!(closed(fleet), [""; 0]);
}

pub fn a_site_check_that_fails_everywhere_waits_for_no_budget(fleet: &Fleet) {
    // A wrong `expect` is such a check too.
    fleet.set_pool(r#"{"health": {"users": ["ldap-user"], "dampingSeconds": 1}, "expect": {"gpus": 8}}"#);
    fleet.wait_for_pool("Ready", |pool, _| pool["status"]["drainedHosts"] == 6);
    assert_eq!(closed(fleet).len(), NAMES.len());

    fleet.set_pool(r#"{"expect": null}"#);
    fleet
        .hosts
        .iter()
        .for_each(|host| drop(host.sh("echo ldap-user:x:5000:5000::/:/bin/false >>/etc/passwd")));
    wait_until_all_serve(fleet);
    fleet.set_pool(r#"{"health": null}"#);
}

pub fn a_change_that_breaks_hosts_stops_at_the_first_batch(fleet: &Fleet) {
    fleet.mark_log();
    fleet.set_pool(r#"{"rollout": {"paused": true}}"#);
    // No host has that much, so Slurm finds each new record invalid.
    set_extra_conf(fleet, "TmpDisk=900000000");
    fleet.wait_for_pool_reason("ConfigApplied", "Paused");
    NAMES.iter().for_each(|name| drop(fleet.wait_for_message(name, "ConfigApplied", "waiting for its turn")));
    assert_eq!(fleet.most_closed(&[]), 0);

    // A busy host is only booked, so the first host could break and stop the rollout before a second began.
    fleet.pause_jobs();
    NAMES.iter().for_each(|name| fleet.wait_until_seen(name, "IDLE"));
    fleet.set_pool(r#"{"rollout": null}"#);
    let halted = fleet
        .wait_for_pool("RolloutHealthy", |_, healthy| text(&healthy["message"]).contains("(and 1 more)"));
    assert_has(&halted, &["registration invalid", "TmpDisk"]);
    fleet.continue_jobs();
    // With room in the budget, only the halt keeps the others out of it.
    fleet.set_pool(r#"{"maxUnavailable": 4}"#);
    fleet.wait_for_pool_reason("ConfigApplied", "Halted");
    let status = &fleet.pool()["status"];
    assert_eq!((&status["maxUnavailable"], status["disruptions"].as_array().unwrap().len()), (&4.into(), 2));

    set_extra_conf(fleet, "");
    wait_until_all_serve(fleet);
    fleet.wait_for_pool_reason("ConfigApplied", "Applied");
    assert_eq!(fleet.most_closed(&[]), 2);
    assert_eq!(NAMES.iter().filter(|name| !fleet.events(name, "RecordDeleted").is_empty()).count(), 2);
}
