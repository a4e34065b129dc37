//! A cluster of the last release is upgraded under its jobs. `make released` builds that release.

use serde_json::json;
use sna_tests::{Lab, wait_for};

use crate::support::credentials::*;
use crate::support::faults::*;
use crate::support::*;

fn site_of_the_last_release() -> Site {
    let folder = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("released");
    let binary = folder.join("slurm-node-agent");
    assert!(binary.exists(), "{} is missing: run `make released`", binary.display());
    Site::in_lab(Lab::with_build(&binary, &folder.join("slurm-node-agent.service")))
}

#[test]
fn jobs_holds_and_latches_survive_an_upgrade_from_the_last_release() {
    let site = site_of_the_last_release();
    site.set_slurm_conf(&[QUICK_BACKFILL]);
    let latched = site.join_with_kernel_log(3);
    let [_, held_on_host, _, _] = site.join_all([1, 2, 4, 5]);
    let hosts = [1, 2, 3, 4, 5].map(|number| site.host(number));
    let running = ["n1", "n3", "n4", "n5"].map(|name| site.start_job(name));
    site.cli("drain n1 --reason 'replace DIMM'");
    held_on_host.sh("slurm-node-agent drain --requester fans --reason 'fan 3'");
    log_xid_on(&latched, 2, 79);
    site.scontrol("update nodename=n4 state=drain reason='bad cable'");
    let closed =
        [("n1", "admin: replace DIMM"), ("n2", "fans@host: fan 3"), ("n3", "Xid 79"), ("n4", "bad cable")];
    let queued = closed.map(|(name, reason)| {
        site.wait_for_reason(name, reason);
        site.submit_job(name)
    });
    let slurmds = hosts.each_ref().map(slurmd_pid);
    let log_of_n5 = || {
        site.ctl().sh("journalctl --sync; journalctl -u slurmctld -o cat | grep -E 'update_node|[Rr]eservation' | grep -w n5 || true")
    };
    let before = log_of_n5();
    let assert_as_before = || {
        hosts.iter().for_each(reconcile_now);
        queued.iter().for_each(|job| site.assert_kept_waiting(job));
        for (name, reason) in closed {
            assert_has(&site.node(name).unwrap().reason, &[reason]);
        }
        assert!(running.iter().all(|job| job.state() == "RUNNING"));
        assert_eq!(hosts.each_ref().map(slurmd_pid), slurmds);
        site.runs_a_job("n5");
        assert_eq!(log_of_n5(), before, "the healthy host was closed");
    };

    site.kube().install();
    // An edit proves that the new controller leads, and that the old agents follow it.
    site.set_pool(r#"{"maxUnavailable": 2}"#);
    site.wait_for_phase("n5", "Ready");
    assert_as_before();
    let as_before = keep_credential(&site);
    site.kube().sh(format!("{as_before} get secret sna-pool-{POOL}"));

    for host in &hosts {
        host.install();
        host.sh("systemctl daemon-reload; systemctl restart slurm-node-agent");
        wait_for_status(host, "to have checked", |report| {
            condition(report, "Healthy")["status"].as_str().is_some_and(|status| status != "Unknown")
        });
    }
    wait_for_bindings(&site, &["sna-hosts"]);
    wait_for_revocation(&site, &as_before);
    assert!(hosts.iter().all(|host| claims(&token_of(host))["exp"].is_null()));
    assert_as_before();
    for name in ["n1", "n2", "n3"] {
        site.wait_until_reserved(name);
    }
    for name in ["n4", "n5"] {
        assert_eq!(site.reservations(name), [""; 0]);
    }

    running.iter().for_each(|job| job.finish());
    site.cli("resume n1");
    held_on_host.sh("slurm-node-agent resume --requester fans");
    site.scontrol("update nodename=n3,n4 state=resume");
    queued.iter().for_each(|job| job.finish());
    for host in &hosts {
        site.wait_for_phase(host.name(), "Ready");
        site.wait_until_unreserved(host.name());
    }
}

/// After every change of a ConfigMap, slurmctld is restarted with whatever is there.
#[test]
fn partitions_and_topology_move_out_of_the_patched_set_up_under_their_jobs() {
    const EXTRA: &str = "slurm-config-extra";
    let site = site_of_the_last_release();
    site.join_all([1, 2]);
    let refer_to = |maps: &[&str]| {
        let maps: Vec<_> = maps.iter().map(|name| json!({"name": name})).collect();
        let patch = json!({"spec": {"configFileRefs": maps, "inplaceReconfigure": true}});
        site.kubectl(&format!("patch controller slurm --type merge -p '{patch}'"));
    };
    let wait_for_map = |map: &str, part: &str| {
        wait_for(&format!("{map} to have {part:?}"), || {
            let text =
                site.kubectl(&format!("get configmap {map} --ignore-not-found -o 'jsonpath={{.data}}'"));
            if text.contains(part) { Ok(()) } else { Err(text) }
        });
    };

    // That release's steps, on a release of Slinky with no configFiles.
    site.kubectl(r#"patch configmap slurm-config -p '{"data": {"cgroup.conf": "CgroupPlugin=disabled"}}'"#);
    site.kubectl(&format!("delete configmap {EXTRA}"));
    site.kubectl("label nsm n2 rack=7");
    site.set_pool(r#"{"topology": {}}"#);
    site.set_partition("racked", "{memberSelector: {matchLabels: {rack: '7'}}, state: Up}");
    wait_for_map("sna-topology-slurm", "unplaced");
    refer_to(&["sna-partitions-slurm", "sna-topology-slurm"]);
    site.set_partition("batch", "{nodeSets: [cpu], options: {topology: tree, defMemPerCPU: 9}}");
    wait_for_map("sna-partitions-slurm", "PartitionName=batch");
    site.edit_extra_conf(|conf| format!("{conf}\nInclude sna-partitions.conf"));
    site.wait_for_slurm_conf(|conf| conf.contains("Include"));
    site.mount_files();
    site.scontrol("reconfigure");
    site.wait_for_sinfo("racked", "up n2");
    wait_for("the nodes to have a Topology", || {
        let nodes = site.scontrol("show nodes");
        if nodes.matches("Topology=tree").count() == 2 { Ok(()) } else { Err(nodes) }
    });
    let running = [site.start_job_in("batch", "n1"), site.start_job_in("racked", "n2")];
    let queued = site.submit_job_with("-p batch --hold");
    let restart = || {
        site.wait_for_slurm_conf(|_| true);
        site.mount_files();
        site.ctl().sh("systemctl reset-failed slurmctld; systemctl restart slurmctld; scontrol ping");
        assert!(running.iter().all(|job| job.state() == "RUNNING") && queued.state() == "PENDING");
        site.wait_for_sinfo("batch", "up n[1-2]");
        site.wait_for_sinfo("racked", "up n2");
    };
    let doctor = |parts: &[&str]| {
        let output = site.kube().try_sh("slurm-node-agent doctor");
        assert_eq!(output.code, 1, "{output}");
        assert_has(&output.stdout.split_whitespace().collect::<Vec<_>>().join(" "), parts);
    };

    site.kube().install();
    assert_has(&site.wait_for_partition("batch", "Ready", "Moving"), &["Keep the Include"]);
    doctor(&["slurmrestd will not start again", "change nothing yet"]);
    wait_for_map("sna-partitions-slurm", "KeepPartInfo");
    assert!(!site.wait_for_slurm_conf(|_| true).contains("PartitionName=batch"));
    restart();
    site.wait_for_slurm_conf(|conf| conf.contains("PartitionName=sna-moved"));
    restart();
    wait_for_map("sna-partitions-slurm", "Remove the Include");
    restart();
    site.wait_for_slurm_conf(|conf| !conf.contains("sna-moved"));
    restart();
    for name in ["batch", "racked"] {
        site.wait_for_partition(name, "Ready", "InForce");
    }
    assert_has(&site.scontrol("show partition batch"), &["DefMemPerCPU=9", "Topology=tree", "sna-managed"]);
    doctor(&["remove that Include", "take the patch out"]);

    // The upgrade of Slinky's chart finds its ConfigMap ready to adopt.
    assert_has(
        &site.kubectl(&format!("get configmap {EXTRA} -o yaml")),
        &["topology.yaml", "meta.helm.sh/release-name: slurm", "managed-by: Helm"],
    );
    site.edit_extra_conf(|conf| conf.replace("\nInclude sna-partitions.conf", ""));
    refer_to(&[EXTRA]);
    restart();
    site.restart_slurm();
    wait_for("both slurmds to register with the new slurmctld, and doctor to pass", || {
        let output = site.kube().try_sh("slurm-node-agent doctor");
        if output.success() { Ok(()) } else { Err(output.to_string()) }
    });
    site.scontrol(&format!("release {}", queued.id()));
    running.iter().chain([&queued]).for_each(|job| job.finish());
}
