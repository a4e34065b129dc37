//! Edits and outages that reach every host.

use sna_tests::wait_for;

use super::changes::set_extra_conf;
use super::{Fleet, NAMES};
use crate::support::replicas::Replica;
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

pub fn a_site_check_that_fails_everywhere_drains_only_the_budget(fleet: &Fleet) {
    let alerting = format!(r#"pool_condition{{condition="ChecksEnforced",pool="{POOL}"}}"#);
    fleet.mark_log();
    // A wrong `expect` is such a check too.
    fleet.set_pool(r#"{"health": {"users": ["ldap-user"]}, "expect": {"gpus": 8}}"#);
    fleet.wait_for_pool("ChecksEnforced", |pool, enforced| {
        pool["status"]["drainedHosts"] == 2 && text(&enforced["message"]).contains("(and 3 more)")
    });
    wait_for("the alert's series", || {
        Replica::First.metric(fleet, &alerting).filter(|value| *value == 0).ok_or_else(String::new)
    });
    assert_has(
        &fleet.kubectl("get events --field-selector involvedObject.kind=HostPool"),
        &["SiteChecksOverBudget"],
    );
    assert_eq!(fleet.most_closed(&[]), 2);

    let open = fleet.hosts.iter().find(|host| !closed(fleet).contains(&host.name().to_owned())).unwrap();
    open.write("/run/kmsg", "NVRM: Xid (PCI:0000:12:00): 79, pid=1, stand-in\n");
    open.write("/etc/slurm-node-agent/config.toml", "host.kernel_log = '/run/kmsg'");
    fleet.wait_for_reason(open.name(), "Xid 79");
    assert_eq!(closed(fleet).len(), 3, "a hardware fault waits for no budget");
    open.sh("slurm-node-agent resume");

    fleet.set_pool(r#"{"expect": null}"#);
    fleet
        .hosts
        .iter()
        .for_each(|host| drop(host.sh("echo ldap-user:x:5000:5000::/:/bin/false >>/etc/passwd")));
    wait_until_all_serve(fleet);
    fleet.wait_for_pool_reason("ChecksEnforced", "WithinBudget");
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

    fleet.set_pool(r#"{"rollout": null}"#);
    let halted = fleet
        .wait_for_pool("RolloutHealthy", |_, healthy| text(&healthy["message"]).contains("(and 1 more)"));
    assert_has(&halted, &["registration invalid", "TmpDisk"]);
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
