use sna_tests::{Host, wait_for};

use crate::support::*;

/// What a boot image holds.
fn provision(site: &Site) -> Host {
    let host = site.prepare(1);
    host.write("/etc/slurm-node-agent/config.toml", "[join]\ntoken_file = '/etc/slurm-node-agent/token'\n");
    host.sh("systemctl enable --quiet slurm-node-agent");
    host
}

#[track_caller]
fn wait_for_complaint(host: &Host, part: &str) {
    wait_for(&format!("the agent to say {part:?}"), || {
        let said = host.try_sh("slurm-node-agent status").stderr;
        if said.contains(part) { Ok(()) } else { Err(said) }
    });
}

#[test]
fn a_token_file_is_enough_at_every_boot_of_a_diskless_host() {
    let site = &Site::shared(&labs::FOR_BOOTS_AND_PACKAGES);
    let site = &site.with_own_token("cpu --declared-only --ttl 300d");
    let (name, token) = (site.name(1), site.token_file());
    let copy_token = format!("cp {token} /etc/slurm-node-agent/token");
    let host = provision(site);
    let inspected = host.json(format!("slurm-node-agent token inspect {token} -o json"));
    assert_eq!((&inspected["nodeSet"], &inspected["expired"]), (&POOL.into(), &false.into()));
    host.sh("systemctl start slurm-node-agent");
    wait_for_complaint(&host, "/etc/slurm-node-agent/token does not exist");
    assert_eq!(host.sh("curl -so /dev/null -w '%{http_code}' 127.0.0.1:9817/readyz"), "503");
    host.sh(&copy_token);
    wait_for_complaint(&host, "only for declared members");
    site.declare(name, "{nodeSet: slurm-worker-cpu}");
    site.wait_for_phase(name, "Ready");
    host.sh("slurm-node-agent drain --reason 'kept off the host'");
    site.wait_for_message(name, "Ready", "kept off the host");

    let before = site.node(name).unwrap().slurmd_start_time;
    host.reset();
    provision(site).sh(&copy_token);
    host.reboot();
    site.wait_for_node(name, "to return", |node| node.slurmd_start_time > before);
    assert_has(&host.sh("slurm-node-agent status"), &["kept off the host"]);
    host.sh("slurm-node-agent resume --wait");
    site.runs_a_job(name);

    assert_has(&host.sh("slurm-node-agent leave"), &["was disabled"]);
    assert_eq!(host.try_sh("systemctl is-enabled slurm-node-agent").stdout, "disabled");
}

#[test]
fn join_takes_over_from_an_agent_whose_token_is_bad() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    let host = provision(site);
    host.sh("head -c 100 /lab/tmp/token >/etc/slurm-node-agent/token; systemctl start slurm-node-agent");
    wait_for_complaint(&host, "cut off");
    assert_has(&host.sh(JOIN), &["takes jobs"]);
}
