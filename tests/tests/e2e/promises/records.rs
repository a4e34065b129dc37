//! The node's record follows the host, and keeps what others wrote in it.

use sna_tests::wait_for;

use crate::support::faults::*;
use crate::support::*;

#[test]
fn a_new_record_keeps_the_comment_the_extra_and_a_hand_set_weight() {
    let site = &Site::shared(&labs::FOR_CLOSING);
    let (host, name) = (site.join(1), site.name(1));
    let memory = site.node(name).unwrap().real_memory;
    site.scontrol(&format!("update nodename={name} comment='ticket 4711' extra='rack 7' weight=77"));
    host.write(CONFIG, "reserved.memory_mib = 2048");
    site.wait_for_node(name, "to be made anew", |node| node.real_memory < memory && node.is_available());
    site.wait_until_unreserved(name);
    reconcile_now(&host);
    let record = site.scontrol(&format!("show node {name}"));
    assert_has(&record, &["Comment=ticket 4711", "Extra=rack 7", "Weight=77 "]);
}

#[test]
fn a_job_survives_a_change_of_the_hosts_address() {
    let site = &Site::shared(&labs::WITH_REBOOT_PROGRAM);
    let (host, name) = (site.join(1), site.name(1));
    let (job, slurmd) = (site.start_job(name), slurmd_pid(&host));
    let (old, new) = (host.ip(), host.ip().replace("10.77.0.", "10.77.0.1"));
    host.sh(format!("ip address del {old}/24 dev eth0; ip address add {new}/24 dev eth0"));
    let assert_no_talk_of_nat = || {
        let said = host.sh("journalctl -u slurm-node-agent -o cat; slurm-node-agent status || true");
        assert!(!said.contains("NAT"), "{said}");
    };
    wait_for("a new slurmd at the new address", || {
        assert_no_talk_of_nat();
        let (node, pid) = (site.node(name).unwrap(), slurmd_pid(&host));
        if node.address == new && pid != slurmd && pid != "0" { Ok(()) } else { Err(format!("{node:?}")) }
    });
    job.finish();
    site.runs_a_job(name);
    assert_no_talk_of_nat();
}
