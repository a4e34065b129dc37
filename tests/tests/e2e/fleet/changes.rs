//! Valid and invalid edits, restarts, keys and moves.

use sna_tests::wait_for;

use super::{Fleet, NAMES};
use crate::settings::{NEW_KEY_IN_SECRET, NEW_KEY_IN_SLURMCTLD};
use crate::support::*;

pub fn a_feature_spreads_with_no_drain_and_an_invalid_edit_does_not(fleet: &Fleet) {
    fleet.mark_log();
    fleet.set_pool(r#"{"features": ["fast"]}"#);
    fleet.wait_for_pool_reason("ConfigApplied", "Applied");
    let settings = || {
        fleet
            .nodes()
            .into_iter()
            .map(|node| (node.features, node.real_memory, node.weight))
            .collect::<Vec<_>>()
    };
    let before = settings();
    assert_eq!(before.iter().filter(|(features, ..)| features.contains(&"fast".to_owned())).count(), 6);
    let status = &fleet.pool()["status"];
    assert_eq!(
        ["hosts", "readyHosts", "updatedHosts", "drainedHosts", "unhealthyHosts"].map(|key| &status[key]),
        [6, 6, 6, 0, 0]
    );
    assert_eq!(status["cpus"], 6 * fleet.node("n1").unwrap().cpus);

    let refused = fleet.kube().try_sh(format!(
        r#"kubectl patch hostpool {POOL} --type merge -p '{{"spec":{{"features":["a b"]}}}}'"#
    ));
    assert_has(&refused.stderr, &["spec.features[0]"]);
    fleet.set_pool(r#"{"reserved": {"memoryMiB": 900000000}}"#);
    assert_has(&fleet.wait_for_pool_reason("ConfigApplied", "RefusedByHosts"), &["lower reserved.memoryMiB"]);
    fleet.set_pool(r#"{"reserved": null}"#);
    set_extra_conf(fleet, "Weight=heavy");
    fleet.wait_for_pool_reason("ConfigApplied", "InvalidConfig");
    let events = fleet.kubectl("get events --field-selector involvedObject.kind=NodeSet");
    assert_has(&events, &["InvalidForHosts", "extraConf of the NodeSet"]);
    assert_eq!((settings(), fleet.most_closed(&[])), (before, 0));
    set_extra_conf(fleet, "");
}

pub fn set_extra_conf(fleet: &Fleet, text: &str) {
    fleet.kubectl(&format!(r#"patch nodeset {POOL} --type merge -p '{{"spec":{{"extraConf":"{text}"}}}}'"#));
}

/// Scenario 7.
pub fn reserved_memory_rolls(fleet: &Fleet) {
    let before = fleet.node("n1").unwrap();
    fleet.scontrol(&format!("update nodename=n2 availablefeatures={},theirs", before.features.join(",")));
    let job = fleet.start_job("n1");
    fleet.wait_for_member("n6", "to show the drain", |member| {
        member["status"]["slurm"]["reason"] == "bad cable"
    });
    fleet.mark_log();
    fleet.set_pool(r#"{"reserved": {"memoryMiB": 1024, "cores": 1}}"#);
    fleet.wait_for_pool("ConfigApplied", |pool, applied| {
        pool["status"]["updatedHosts"] == 5 && text(&applied["message"]).contains("n1: waiting for jobs")
    });
    assert_eq!(fleet.node("n1").unwrap().real_memory, before.real_memory);
    // This one names the node, so the record must stay until it has run.
    let named = fleet.submit_job("n1");
    job.finish();
    named.wait_until_running();
    fleet.wait_for_message("n1", "ConfigApplied", &format!("job {} names this node", named.id()));
    named.finish();
    fleet.wait_for_pool_reason("ConfigApplied", "Applied");
    assert!(fleet.nodes().iter().all(|node| node.real_memory == before.real_memory - 1024));
    assert_has(&fleet.scontrol("show node n2"), &["CoreSpecCount=1", "theirs"]);
    fleet.assert_within_budget();
}

pub fn slurmd_restarts_roll(fleet: &Fleet) {
    let starts = || {
        fleet
            .hosts
            .iter()
            .map(|host| {
                host.sh("journalctl --sync; journalctl -u slurmd | grep -c 'Started slurmd'").parse().unwrap()
            })
            .collect::<Vec<u32>>()
    };
    let (job, before) = (fleet.start_job("n1"), starts());
    fleet.mark_log();
    assert_has(
        &fleet.cli("restart 'n[1-6]'"),
        &["n1 has restarted slurmd, and takes jobs.", "n6 has restarted slurmd, and is Drained."],
    );
    assert_eq!(starts(), before.iter().map(|count| count + 1).collect::<Vec<_>>());
    fleet.assert_within_budget();
    assert_eq!(job.state(), "RUNNING");
    job.finish();
}

fn wait_for_new_key(fleet: &Fleet) {
    for host in &fleet.hosts {
        wait_for(&format!("{} to have the new key", host.name()), || {
            let output = host.try_sh("cmp /etc/slurm/slurm.key /lab/tmp/new.key && scontrol ping");
            if output.success() { Ok(()) } else { Err(output.to_string()) }
        });
    }
}

pub fn the_key_rotates_as_documented(fleet: &Fleet) {
    fleet.cli("drain --all --requester key --reason 'new slurm.key' --wait");
    fleet.kube().sh(NEW_KEY_IN_SECRET);
    fleet.ctl().sh(NEW_KEY_IN_SLURMCTLD);
    wait_for_new_key(fleet);
    fleet.kubectl("wait hostpool --all --for condition=ConfigApplied --timeout 60s");
    fleet.cli("resume --all --requester key --wait");
}

pub fn hosts_return_after_an_unplanned_rotation(fleet: &Fleet) {
    fleet.kube().sh(NEW_KEY_IN_SECRET);
    fleet.ctl().sh(NEW_KEY_IN_SLURMCTLD);
    wait_for_new_key(fleet);
    NAMES.map(|name| fleet.submit_job(name)).iter().for_each(|job| job.finish());
}

pub fn a_member_moves_to_another_node_set(fleet: &Fleet) {
    let move_to = |pool: &str| {
        fleet.kubectl(&format!(r#"patch nsm n1 --type merge -p '{{"spec":{{"nodeSet":"{pool}"}}}}'"#))
    };
    let job = fleet.start_job("n1");
    fleet.wait_until_seen("n1", "MIXED");
    move_to("slurm-worker-gpu");
    fleet.wait_for_member("n1", "to refuse", |member| {
        condition(member, "ConfigApplied")["reason"] == "MoveRefused"
    });
    assert_eq!(fleet.reservations("n1"), [""; 0]);

    fleet.new_token("gpu");
    fleet.wait_until_booked("n1");
    job.finish();
    let node =
        fleet.wait_for_node("n1", "to be in gpu", |node| node.partitions == ["gpu"] && node.is_available());
    assert!(!node.features.contains(&"cpu".to_owned()), "{node:?}");
    fleet.runs_a_job("n1");
    fleet.wait_for_member("n1", "to have moved", |member| member["spec"]["assigned"]["movingFrom"].is_null());
    assert_has(&fleet.kubectl("get serviceaccount sna-host-n1 --show-labels"), &["pool=slurm-worker-gpu"]);
    fleet.wait_for_pool("ConfigApplied", |pool, _| {
        pool["status"]["hosts"] == 5 && pool["status"]["disruptions"] == serde_json::json!([])
    });
}
