//! The checks before a join, and backing out of one.

use sna_tests::Host;

use crate::support::*;

/// Makes slurmctld see the host's connections come from another address.
fn translate(site: &Site, host: &Host) {
    site.ctl().sh(format!(
        "nft 'table ip lab {{ chain in {{ type nat hook input priority 100; ip saddr {} tcp dport 6817 snat to 10.77.0.99; }}; }}'
        ip neighbour replace 10.77.0.99 dev eth0 lladdr 02:00:00:00:00:99",
        host.ip()
    ));
}

#[test]
fn a_dry_run_lists_every_change_and_makes_none() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    let name = site.name(1);
    let host = site.host(1);
    let before = snapshot(&host);
    let plan = host.sh(format!("{JOIN} --dry-run"));
    assert_eq!(snapshot(&host), before);
    assert!(site.member(name).is_null());

    host.sh(JOIN);
    let changed = snapshot(&host).into_iter().filter(|line| !before.contains(line) && line.contains(" f "));
    for path in changed.map(|line| format!("/{}", line.split(' ').next().unwrap())) {
        assert!(
            plan.contains(&path) || path.starts_with("/var/lib/slurm-node-agent/"),
            "{path} is not in: {plan}"
        );
    }
    assert_has(
        &plan,
        &[
            "/var/lib/slurm-node-agent/",
            "slurm-controller.slurm\" to /etc/hosts",
            "enable",
            &format!("NodeSetMember {name}"),
        ],
    );
}

#[test]
fn slurmd_must_be_present_and_of_a_usable_version() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    let host = site.host(1);
    for (version, fault) in [("99.05.0", "newer than slurmctld"), ("22.05.8", "older than 23.11")] {
        host.sh(format!("printf '#!/bin/sh\\necho slurm {version}\\n' >/usr/local/sbin/slurmd; chmod +x /usr/local/sbin/slurmd"));
        site.refuses(&host, JOIN, &[fault, "install slurmd 2"]);
    }
    host.sh("rm /usr/local/sbin/slurmd /usr/sbin/slurmd");
    site.refuses(&host, JOIN, &["slurmd is not installed"]);
}

#[test]
fn the_wrong_slurm_uid_is_refused_then_fixed_then_restored() {
    let site = &Site::shared(&labs::FOR_UNREACHABLE_NODES);
    let name = site.name(1);
    let host = site.host(1);
    host.sh("usermod -u 64030 slurm");
    site.refuses(&host, JOIN, &["uid 64030", "401", "--fix"]);
    host.sh("systemd-run --quiet --unit busy --service-type exec --uid slurm sleep 600");
    site.refuses(&host, &format!("{JOIN} --fix"), &["runs as that user"]);
    host.sh("systemctl stop busy");

    let before = snapshot(&host);
    host.sh(format!("{JOIN} --fix"));
    assert_eq!(host.sh("id -u slurm"), "401");
    site.runs_a_job(name);
    host.sh("slurm-node-agent leave");
    assert_restored(&host, &before);
}

#[test]
fn a_wrong_clock_is_refused() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    // Hosts share the kernel's clock, so only `join` is given another.
    let join = format!(
        "LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketime.so.1) FAKETIME=+5m DONT_FAKE_MONOTONIC=1 {JOIN}"
    );
    let host = site.host(1);
    site.refuses(&host, &join, &["ahead of the cluster's", "synchronise"]);
}

/// Scenario 4.
#[test]
fn slurmctld_must_be_reachable_by_address_and_by_name() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    let host = site.host(1);
    host.sh("nft 'table ip lab { chain out { type filter hook output priority 0; tcp dport 6817 reject with tcp reset; }; }'");
    site.refuses(&host, JOIN, &["slurmctld cannot be reached at 10.77.0.2:6817", "spec.slurmctld.address"]);
    host.sh("nft flush ruleset; echo 10.77.0.1 slurm-controller.slurm >>/etc/hosts");
    site.refuses(&host, JOIN, &["slurm-controller.slurm, which resolves here to 10.77.0.1"]);

    // A name that the site resolves itself is left to the site.
    host.sh("sed -i 's/^10.77.0.1 slurm/10.77.0.2 slurm/' /etc/hosts");
    host.sh(JOIN);
    let block = host.sh("sed -n '/^# BEGIN slurm-node-agent/,/^# END/p' /etc/hosts");
    assert!(block.contains("slurm-controller-0.") && !block.contains(" slurm-controller.slurm"), "{block}");
}

/// Scenario 1.
#[test]
fn a_translated_address_backs_the_join_out_unless_accepted() {
    let site = Site::new();
    let host = site.host(1);
    translate(&site, &host);
    site.refuses(&host, JOIN, &["10.77.0.99", "source NAT", "--accept-translated-address", "undone"]);
    site.assert_gone("n1");

    // A member that was declared beforehand outlives the attempt.
    site.declare("n1", "{nodeSet: slurm-worker-cpu, features: [rack7]}");
    site.refuses(&host, JOIN, &["10.77.0.99"]);
    assert_eq!(site.wait_for_message("n1", "Ready", "No host has joined")["spec"]["features"][0], "rack7");

    host.sh(format!("{JOIN} --accept-translated-address"));
    site.runs_a_job("n1");
    let started = site.node("n1").unwrap().slurmd_start_time;
    site.scontrol("reconfigure");
    site.wait_for_node("n1", "to be corrected again", |node| {
        node.slurmd_start_time > started && node.address == host.ip()
    });
}

/// Scenario 2.
#[test]
fn with_several_interfaces_the_address_is_the_routes_or_the_configured_one() {
    let site = &Site::shared(&labs::FOR_UNREACHABLE_NODES);
    let name = site.name(3);
    let add = "for i in $ORDER; do ip link add lab$i up type veth peer peer$i; ip address add 10.$i.0.5/24 dev lab$i; done";
    for (number, order) in [(1, "1 2"), (2, "2 1")] {
        let host = site.host(number);
        host.sh(format!("ORDER='{order}'; {add}"));
        translate(site, &host);
        host.sh(format!("{JOIN} --accept-translated-address"));
        site.wait_for_node(host.name(), "to have its routed address", |node| node.address == host.ip());
    }
    let host = site.host(3);
    host.sh("ip address add 10.77.0.113/24 dev eth0");
    host.write("/etc/slurm-node-agent/config.toml", "node.address = '10.77.0.113'");
    host.sh(JOIN);
    site.wait_for_node(name, "to have its configured address", |node| node.address == "10.77.0.113");
    site.runs_a_job(name);
}

/// Scenario 6.
#[test]
fn a_rejected_key_is_told_from_a_network_failure() {
    let site = Site::new();
    let host = site.host(1);
    site.kube().sh(r#"kubectl patch secret slurm-auth-slurm -p '{"stringData":{"slurm.key":"not-the-key-that-slurmctld-has-0123456789"}}'"#);
    sna_tests::wait_for("the new key", || {
        let key = site.kubectl(&format!(r"get secret sna-pool-{POOL} -o 'jsonpath={{.data.slurm\.key}}' | base64 -d | grep -c not-the || true"));
        if key == "1" { Ok(()) } else { Err(key) }
    });
    let parts = [
        "slurmctld can be reached",
        "/etc/slurm/slurm.key",
        "owner uid 401, mode 0600",
        "slurm-wlm 2",
        "undone",
    ];
    site.refuses(&host, &format!("{JOIN} --timeout 8s"), &parts);
    assert!(!host.sh("journalctl").contains("not-the-key"));
}

#[test]
fn a_closed_port_on_the_host_backs_the_join_out() {
    let site = &Site::shared(&labs::FOR_UNREACHABLE_NODES);
    let name = site.name(1);
    let host = site.host(1);
    host.sh("nft 'table ip lab { chain in { type filter hook input priority 0; tcp dport 6818 reject with tcp reset; }; }'");
    site.refuses(
        &host,
        &format!("{JOIN} --timeout 15s"),
        &[&format!("slurmctld to reach slurmd at {}", host.ip()), "6818", "undone"],
    );
    site.assert_gone(name);
}

#[test]
fn an_interrupted_join_is_undone_and_a_killed_one_can_be_run_again() {
    let site = &Site::shared(&labs::FOR_UNREACHABLE_NODES);
    let name = site.name(1);
    let host = site.host(1);
    let before = snapshot(&host);
    // slurmd waits at its start, which holds the join open.
    host.write(
        "/run/systemd/system/slurmd.service.d/hold.conf",
        "[Service]\nExecStartPre=sh -c 'until test -e /run/go; do sleep 0.1; done'\n",
    );
    for signal in ["TERM", "KILL"] {
        let join = host.spawn(format!("echo $$ >/run/join.pid; exec {JOIN}"));
        wait_for_progress(&join, "Waiting for slurmd");
        host.sh(format!("kill -{signal} $(cat /run/join.pid)"));
        let output = join.finish();
        if signal == "TERM" {
            assert_error(&output, &["interrupted", "undone"]);
            assert_restored(&host, &before);
            site.assert_gone(name);
        }
    }
    host.sh("touch /run/go");
    assert_has(&host.sh(JOIN), &["takes jobs"]);
}

#[test]
fn a_host_of_another_cluster_is_refused_or_migrated_and_put_back() {
    let site = &Site::shared(&labs::FOR_UNREACHABLE_NODES);
    let name = site.name(1);
    let host = site.host(1);
    host.write(
        "/etc/slurm/slurm.conf",
        format!("ClusterName=old\nSlurmctldHost={name}\nSlurmUser=root\nAuthType=auth/slurm\nCredType=cred/slurm\n\
         StateSaveLocation=/var/spool/old\nProctrackType=proctrack/linuxproc\nSchedulerParameters=batch_sched_delay=0\n\
         NodeName=Old_1 NodeHostname={name}\nPartitionName=old Nodes=ALL Default=YES\n"),
    );
    host.sh("echo CgroupPlugin=disabled >/etc/slurm/cgroup.conf; mkdir /var/spool/old
        (umask 077; head -c 1024 /dev/urandom >/etc/slurm/slurm.key)
        systemd-run --quiet --unit old-slurmctld slurmctld -D
        systemctl enable --quiet --now slurmd");
    let job = host.sh("sbatch --parsable -o /dev/null --wrap 'touch /tmp/started; until test -e /tmp/go; do sleep 0.1; done; touch /tmp/finished'");
    sna_tests::wait_for("the old cluster's job", || {
        host.try_sh("test -e /tmp/started").success().then_some(()).ok_or_else(String::new)
    });
    site.refuses(&host, JOIN, &["another Slurm cluster (old)", "--migrate"]);

    let mut before = snapshot(&host);
    let mut join = host.spawn(format!("{JOIN} --migrate"));
    wait_for_progress(&join, &format!("Waiting for job {job}"));
    assert_has(&host.sh("sinfo -R"), &["slurm-node-agent"]);
    assert!(join.is_running());
    host.sh("touch /tmp/go");
    let output = join.finish();
    assert!(output.success(), "{output}");
    host.sh("test -e /tmp/finished; systemctl stop old-slurmctld");
    assert_eq!(site.ctl().sh(format!("srun -w {name} hostname")), name);

    assert_has(
        &host.sh("slurm-node-agent leave"),
        &["earlier Slurm configuration is back", "nodename=Old_1"],
    );
    // All is as it was, but that slurmd is stopped.
    *before.last_mut().unwrap() = "0".to_owned();
    assert_restored(&host, &before);
}

#[test]
fn a_host_joined_by_hand_is_taken_over_without_losing_its_job() {
    let site = &Site::shared(&labs::FOR_UNREACHABLE_NODES);
    let name = site.name(1);
    let host = site.host(1);
    host.join_by_hand();
    let job = site.start_job(name);
    site.refuses(&host, JOIN, &["slurmd already runs", "--migrate"]);

    // A takeover that fails leaves the host in Slurm as it was.
    host.write("/etc/systemd/system/slurmd.service.d/refuse.conf", "[Service]\nExecStartPre=test ! -e /var/lib/slurm-node-agent/state.json -o ! -e /run/slurm-node-agent/slurmd-may-start\n");
    let join = host.spawn(format!("{JOIN} --migrate"));
    wait_for_progress(&join, &format!("job {}", job.id()));
    job.finish();
    assert_error(&join.finish(), &["slurmd fails to start", "undone"]);
    site.wait_for_member(name, "to go", serde_json::Value::is_null);
    site.wait_until_open(name);

    host.sh("rm /etc/systemd/system/slurmd.service.d/refuse.conf");
    assert_has(&host.sh(format!("{JOIN} --migrate")), &["takes jobs"]);
    site.runs_a_job(name);
}

#[test]
fn join_installs_its_own_unit_where_there_is_none() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    let host = site.host(1);
    host.sh("rm /usr/lib/systemd/system/slurm-node-agent.service");
    let before = snapshot(&host);
    host.sh(JOIN);
    assert_eq!(host.sh("systemctl is-enabled slurm-node-agent"), "enabled");
    host.sh("slurm-node-agent leave");
    assert_restored(&host, &before);
}
