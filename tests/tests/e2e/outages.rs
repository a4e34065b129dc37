//! Slurm does not need us, and nothing but an order takes a host out.

use crate::support::*;

by_both_routes!(deleting_the_pool_or_the_crds_takes_no_host_out, Site::only_by);

fn deleting_the_pool_or_the_crds_takes_no_host_out(site: &Site) {
    let [n1, n2] = site.join_all([1, 2]);
    let job = site.start_job("n1");
    site.cli("drain n2 --reason 'replace DIMM' --wait");
    let unmoved = || {
        reconcile_now(&n1);
        reconcile_now(&n2);
        assert!(!site.node("n1").unwrap().is("DRAIN"));
        assert_eq!(site.node("n2").unwrap().reason, "admin: replace DIMM [slurm-node-agent]");
        assert_eq!(job.state(), "RUNNING");
    };

    site.kubectl(&format!("delete hostpool {POOL}"));
    site.refuses(&site.host(3), JOIN, &["no HostPool"]);
    unmoved();
    site.kube().sh("slurm-node-agent crds | kubectl delete -f -");
    unmoved();

    // With the CRDs back, so are the members and their drains.
    site.kube().sh("slurm-node-agent crds | kubectl apply --server-side -f -; kubectl wait crd --all --for condition=Established");
    // Git declares one anew, without the drain.
    site.kube().try_sh(format!("kubectl create -f - <<<'{{apiVersion: slurm-node-agent.io/v1alpha1, kind: NodeSetMember, metadata: {{name: n2}}, spec: {{nodeSet: {POOL}}}}}'"));
    site.wait_for_phase("n2", "Drained");
    site.wait_for_phase("n1", "Ready");
    unmoved();
    job.finish();
}

#[test]
fn deleting_the_namespace_takes_no_host_out() {
    let site = Site::new();
    let host = site.join(1);
    let job = site.start_job("n1");
    // A controller in that namespace would be stopped before it saw any member's deletion.
    site.kube().sh("systemctl kill --signal STOP sna-controller
        kubectl delete namespace slurm --wait=false
        systemctl stop sna-controller
        kubectl wait namespace slurm --for delete --timeout 60s");
    wait_for_status(&host, "to go on alone", |report| {
        text(&report["kubernetes"]).contains("revoked") && report["phase"] == "Ready"
    });
    job.finish();
    site.wait_until_open("n1");
}

#[test]
fn a_silent_host_is_unknown_and_not_drained() {
    let site = &Site::shared(&labs::FOR_LEAVING);
    let name = site.name(1);
    let host = site.join(1);
    let job = site.start_job(name);
    host.sh("systemctl stop slurm-node-agent");
    let member = site.wait_for_phase(name, "Unknown");
    assert!(
        member["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .all(|condition| condition["status"] == "Unknown")
    );
    site.wait_for_event(name, "AgentSilent");
    job.finish();
    site.wait_until_open(name);

    assert_has(&site.cli(&format!("drain {name} --reason later")), &["silent"]);
    assert_error(
        &site.kube().try_sh(format!("slurm-node-agent drain {name} --reason later --wait --timeout 1s")),
        &["not done after 1s"],
    );
    host.sh("systemctl start slurm-node-agent");
    site.wait_for_phase(name, "Drained");
}

#[test]
fn commands_that_wait_carry_on_after_a_restart_of_the_api_server() {
    let site = Site::new();
    let [_, _] = site.join_all([1, 2]);
    let job = site.start_job("n1");
    let watch = site.kube().spawn("slurm-node-agent members --watch");
    let drains = ["n1 --requester one", "'n[1-2]' --requester both"]
        .map(|whom| site.kube().spawn(format!("slurm-node-agent drain {whom} --reason fan --wait")));
    drains.iter().for_each(|drain| _ = wait_for_progress(drain, &format!("job {}", job.id())));

    site.kube().sh("systemctl kill --signal KILL kube-apiserver; systemctl stop kube-apiserver");
    drains.iter().chain([&watch]).for_each(|command| _ = wait_for_progress(command, "(trying again)"));
    site.restart_api_server();
    job.finish();
    for drain in drains.map(sna_tests::Running::finish) {
        assert!(drain.success() && !drain.stderr.contains("too old"), "{drain}");
        assert_has(&drain.stdout, &["n1 is drained."]);
        assert_has(&drain.stderr, &["Kubernetes: connected again"]);
    }
    sna_tests::wait_for("the watch to show it", || {
        watch.stdout().contains(" n1 Drained").then_some(()).ok_or_else(|| watch.stdout())
    });
}

#[test]
fn with_kubernetes_down_a_host_boots_into_slurm_drains_and_leaves() {
    let site = Site::new();
    let host = site.prepare(1);
    host.write("/etc/slurm-node-agent/config.toml", "host.kernel_log = '/run/kmsg'");
    host.write("/etc/tmpfiles.d/kmsg.conf", "p /run/kmsg");
    let before = snapshot(&host);
    site.join(1);
    let started = site.node("n1").unwrap().slurmd_start_time;
    site.kube().sh("systemctl stop kube-apiserver");
    host.reboot();
    site.wait_for_node("n1", "to return", |node| node.slurmd_start_time > started && node.is_available());

    // A leftover slurm.conf must not send scontrol to another cluster.
    host.write("/etc/slurm/slurm.conf", "ClusterName=old\nSlurmctldHost=10.77.0.13\n");
    host.sh("slurm-node-agent drain --reason fan --wait");
    site.wait_for_reason("n1", "admin@host: fan");
    host.sh("rm /etc/slurm/slurm.conf");
    gpu_host::log_xid(&host, 79);
    site.wait_for_reason("n1", "Xid 79");
    assert_eq!(status(&host)["route"], "scontrol");

    assert_has(&host.sh("slurm-node-agent leave"), &["has left", "slurm-node-agent remove n1"]);
    assert_eq!(site.node("n1"), None);
    assert_restored(&host, &before);
}

#[test]
fn a_record_is_not_deleted_under_a_slurmd_that_would_make_it_again() {
    let site = Site::new();
    let host = site.join(1);
    let old_memory = site.node("n1").unwrap().real_memory;
    // Without Kubernetes the record goes through scontrol, and slurmd's stop is refused here.
    // The name sorts after that of the agent's drop-in, which would undo it.
    let hold_off = "/run/systemd/system/slurmd.service.d/zzz-hold-off.conf";
    host.write(hold_off, "[Unit]\nRefuseManualStop=yes\n");
    host.sh("systemctl daemon-reload");
    site.kube().sh("systemctl stop kube-apiserver");
    host.write("/etc/slurm-node-agent/conf.d/memory.toml", "reserved.memory_mib = 2048");
    host.sh("systemctl restart slurm-node-agent; slurm-node-agent accept-hardware");
    wait_for_status(&host, "to fail at the stop", |report| {
        text(&condition(report, "Ready")["message"]).contains("Now failing")
    });
    assert_eq!(site.node("n1").unwrap().real_memory, old_memory);

    host.sh(format!("rm {hold_off}; systemctl daemon-reload; systemctl restart slurm-node-agent"));
    site.wait_for_node("n1", "to be made anew", |node| node.real_memory < old_memory);
}

/// Scenario 5.
#[test]
fn a_host_that_boots_while_slurmctld_is_away_joins_when_it_is_back() {
    let site = Site::new();
    let host = site.join(1);
    // slurmd gives up at once instead of after systemd's 90 s, so the agent has to try again.
    host.write("/etc/systemd/system/slurmd.service.d/impatient.conf", "[Service]\nTimeoutStartSec=1\n");
    let started = site.node("n1").unwrap().slurmd_start_time;
    site.ctl().sh("systemctl stop slurmctld slurmrestd");
    host.reboot();
    wait_for_status(&host, "to blame the network", |report| {
        text(&condition(report, "Ready")["message"]).contains("because of the network")
    });
    sna_tests::wait_for("a second start", || {
        let starts = host.sh("journalctl SNA_EVENT=SlurmdStarted _BOOT_ID=$(tr -d - </proc/sys/kernel/random/boot_id) -o cat | wc -l");
        if starts.parse::<u32>().unwrap() > 1 { Ok(()) } else { Err(starts) }
    });
    site.ctl().sh("systemctl start slurmctld slurmrestd");
    site.wait_for_node("n1", "to return", |node| node.slurmd_start_time > started && node.is_available());
}

#[test]
fn only_the_agent_starts_slurmd_at_boot() {
    let site = &Site::shared(&labs::FOR_BOOTS_AND_PACKAGES);
    let name = site.name(1);
    let host = site.join(1);
    host.sh("systemctl enable --quiet slurmd; systemctl disable --quiet slurm-node-agent");
    host.reboot();
    host.sh("systemctl is-system-running --wait || true; systemctl start slurmd");
    assert_eq!(slurmd_pid(&host), "0");

    // A drain that was set meanwhile is in force before slurmd can take a job.
    site.cli(&format!("drain {name} --reason meanwhile"));
    host.sh("systemctl start slurm-node-agent");
    site.wait_for_member(name, "to register", |member| {
        condition(member, "Registered")["status"] == "True" && member["status"]["phase"] == "Drained"
    });
    assert_eq!(host.sh("journalctl -u slurm-node-agent -o json | jq -r '.SNA_EVENT // empty' | grep -E 'Draining|SlurmdStarted' | tail -2"), "Draining\nSlurmdStarted");
}

#[test]
fn a_crashed_slurmd_is_started_again_under_its_job() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let name = site.name(1);
    let host = site.join(1);
    let (job, old) = (site.start_job(name), slurmd_pid(&host));
    host.sh(format!("kill -9 {old}"));
    sna_tests::wait_for("a new slurmd", || {
        Some(slurmd_pid(&host)).filter(|pid| *pid != old && pid != "0").ok_or_else(String::new)
    });
    job.finish();
}

#[test]
fn a_hung_slurmrestd_is_passed_over() {
    let site = Site::new();
    let host = site.join(1);
    let job = site.start_job("n1");
    site.ctl().sh("systemctl kill --signal STOP slurmrestd");
    host.sh("slurm-node-agent drain --reason x");
    assert_eq!(status(&host)["route"], "scontrol");
    site.wait_for_reason("n1", "admin@host: x");
    site.ctl().sh("systemctl kill --signal CONT slurmrestd");
    job.finish();
}

#[test]
fn a_hung_slurmd_is_restarted() {
    let site = &Site::shared(&labs::FOR_UNREACHABLE_NODES);
    let name = site.name(1);
    let host = site.join(1);
    let (job, old) = (site.start_job(name), slurmd_pid(&host));
    host.sh("slurm-node-agent drain --reason x");
    site.wait_for_reason(name, "admin@host: x");

    host.sh(format!("kill -STOP {old}"));
    sna_tests::wait_for("a new slurmd", || {
        let pid = slurmd_pid(&host);
        // A release makes slurmctld call the node at once, unless it still counts the job's start as an answer.
        if pid == old && site.node(name).is_some_and(|node| node.is("DRAIN") && !node.is("NOT_RESPONDING")) {
            site.scontrol(&format!("update nodename={name} state=resume"));
        }
        Some(pid).filter(|pid| *pid != old && pid != "0").ok_or_else(String::new)
    });
    site.wait_for_event(name, "SlurmdHung");
    job.finish();
}

#[test]
fn a_drain_on_the_host_is_answered_while_slurmctld_is_away() {
    let site = Site::new();
    let host = site.join(1);
    site.ctl().sh("systemctl stop slurmctld");
    host.sh("slurm-node-agent drain --reason 'fan 3'");
    wait_for_status(&host, "to show the hold beside the outage", |report| {
        let message = text(&condition(report, "Ready")["message"]);
        message.contains("fan 3") && message.contains("Slurm cannot be read")
    });
    site.ctl().sh("systemctl start slurmctld");
    site.wait_for_reason("n1", "fan 3");
}
