use crate::support::*;

by_both_routes!(two_hosts_join_and_share_a_job, Site::only_by);

pub fn two_hosts_join_and_share_a_job(site: &Site) {
    let [n1, _] = site.join_all([1, 2]);
    // `join` returns only when the node can take a job.
    assert!(site.node("n2").unwrap().is_available());
    assert_eq!(site.ctl().sh("srun -N2 hostname | sort"), "n1\nn2");
    assert_eq!(n1.sh("srun -w n2 hostname"), "n2");

    let member = site
        .wait_for_member("n1", "to mirror Slurm", |member| member["status"]["slurm"]["state"][0] == "IDLE");
    assert_eq!(member["status"]["slurm"]["partitions"][0], "cpu");
    assert_eq!(member["status"]["hardware"]["cpus"], site.node("n1").unwrap().cpus);
    for (kind, expected) in [
        ("Ready", "True"),
        ("Registered", "True"),
        ("Healthy", "True"),
        ("ConfigApplied", "True"),
        ("Drained", "False"),
    ] {
        assert_eq!(condition(&member, kind)["status"], expected, "{kind}");
    }
    site.wait_for_pool("Ready", |pool, _| pool["status"]["readyHosts"] == 2);
    assert_has(&site.kubectl("get nsm n1"), &["PHASE", "Ready", POOL]);
    assert_eq!(site.kube().json("slurm-node-agent members -o json")[1]["name"], "n2");
    assert_eq!(site.events("n1", "AgentSilent"), [""; 0]);

    // The record was born drained, and opened by the agent.
    assert_has(&site.wait_for_event("n1", "Resumed"), &["takes jobs"]);
    assert_has(&n1.sh("systemctl show slurm-node-agent -P StatusText"), &["n1 Ready"]);
    assert_has(&n1.sh("journalctl SNA_EVENT=Joined SNA_NODE=n1 -o cat"), &["has joined"]);

    let pid = slurmd_pid(&n1);
    assert_has(&n1.sh(JOIN), &["takes jobs"]);
    assert_eq!(slurmd_pid(&n1), pid);
}

by_both_routes!(a_rebooted_host_returns_by_itself, Site::shared_by);

/// Scenario 14.
pub fn a_rebooted_host_returns_by_itself(site: &Site) {
    let name = site.name(1);
    let host = site.join(1);
    site.reboot_unexpectedly(&host);
    site.wait_until_open(name);
    site.wait_for_phase(name, "Ready");
    site.runs_a_job(name);
}
