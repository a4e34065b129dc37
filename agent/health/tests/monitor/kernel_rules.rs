//! A site's own rules for the kernel log.

use serde_json::json;

use crate::host::*;

#[tokio::test]
async fn a_site_adds_rules_and_changes_those_that_are_built_in() {
    let host = Host::new();
    let monitor = host.start_showing(&[]).await;
    let rules = json!([
        {"name": "hba", "match": "mpt3sas_{device}: fault_state(*)", "action": "drain", "message": "has crashed"},
        {"name": "lockup", "action": "drain"},
        {"name": "dpc", "action": "report"},
        {"name": "host-oom", "action": "ignore"},
        {"name": "nfs-timeout", "match": "nfs: server home not responding", "action": "report"},
    ]);
    monitor.set_policy(policy(json!({"kernelRules": rules, "ignoreDevices": ["sdb"]})), host.expect.clone());
    resume(&monitor).await;
    host.log(
        "Out of memory: Killed process 7 (a)\nnfs: server backup not responding, timed out\n\
         critical medium error, dev sdb, sector 8\nwatchdog: BUG: soft lockup - CPU#1 stuck for 23s! [a:7]\n\
         pcieport 0000:00:02.0: DPC: containment event, status:0x1f01\nmpt3sas_cm0: fault_state(0x2666)!\n",
    );
    let dpc = "report pcie: PCIe port 0000:00:02.0 has cut off its device after an error";
    until_shows(
        &monitor,
        &["latch kernel: a CPU was stuck in the kernel", "latch kernel: cm0 has crashed", dpc],
    )
    .await;
    assert_eq!(report(&monitor).findings[1].evidence, "mpt3sas_cm0: fault_state(0x2666)!");
}

#[test]
fn a_rule_that_cannot_work_is_refused_with_its_cause() {
    for (rule, cause) in [
        (json!({"name": "lock-up", "action": "drain"}), "no built-in rule is named"),
        (json!({"name": "a", "match": "^mpt3sas.*", "action": "drain"}), "regular expression"),
        (json!({"name": "a", "match": "**", "action": "drain"}), "nearly every message"),
        (json!({"name": "a b", "match": "mpt3sas", "action": "drain"}), "needs a name"),
    ] {
        let policy = policy(json!({"kernelRules": [rule]}));
        let error = policy.validate().and(policy.validate_rule_names()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
