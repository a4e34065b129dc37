//! GPUs and memory as Slurm resources.

mod declaring;

use serde_json::json;

use crate::support::gpu_host::*;
use crate::support::*;

fn gives_two_of_four_gpus(site: &Site) {
    let name = site.name(1);
    let node = site.wait_until_open(name);
    assert!(node.gres.starts_with(&format!("gpu:{GRES_TYPE}:4")), "{node:?}");
    let job =
        format!("srun -p gpu -w {name} --constraint gpu_a100 --gres=gpu:2 printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(site.ctl().sh(job).split(',').count(), 2);
}

/// With scenarios 10 and 18.
#[test]
fn gpus_reach_slurm_through_an_included_file() {
    let site = &Site::shared(&labs::WITH_GRES_CONF);
    let name = site.name(1);
    let host = site.gpu_host(1);
    // A GPU local to part of a socket, which Slurm would reject as an affinity.
    host.sh("echo 0 >/sys/bus/pci/devices/0000:10:00.0/local_cpulist");
    let before = snapshot(&host);
    host.sh(JOIN);
    gives_two_of_four_gpus(site);
    assert!(!host.sh("cat /etc/slurm/gres.local").contains("Cores"));

    // Only NVML knows a GPU's memory.
    assert_eq!(
        host.json("setpriv --reuid 65534 slurm-node-agent discover -o json")["gpus"][3]["memoryMiB"],
        40960
    );
    let member = site.wait_for_phase(name, "Ready");
    assert_eq!(member["status"]["hardware"]["gpuModels"], json!([MODEL]));
    let held = host.sh("cd /proc/$(systemctl show slurm-node-agent -P MainPID); ls -l fd; cat maps");
    assert!(!held.contains("nvidia"), "{held}");

    // A host without GPUs needs the file too, or its slurmd hangs.
    site.with_own_token("cpu").join(2);
    host.sh("slurm-node-agent leave");
    assert_restored(&host, &before);
}

/// With scenario 10.
#[test]
fn gpus_reach_slurm_through_autodetect_and_its_complaint_is_passed_on() {
    let site = Site::new();
    site.set_gres_conf("AutoDetect=nvidia");
    site.gpu_host(1).sh(JOIN);
    gives_two_of_four_gpus(&site);

    let host = site.gpu_host(2);
    host.sh("echo 'HWLOC_SYNTHETIC=\"pack:1 core:4 pu:1\"' >/etc/default/slurmd; echo 0-1 | tee /sys/bus/pci/devices/*/local_cpulist");
    site.refuses(&host, JOIN, &["registration invalid", "gres/gpu", "socket"]);
}

#[test]
fn a_host_never_joins_silently_without_its_gpus() {
    let site = Site::new();
    let host = site.gpu_host(1);
    site.refuses(&host, JOIN, &["lacks a gres.conf", "configFiles", "AutoDetect", "node.offer_gpus"]);
    site.set_slurm_conf(&[("GresTypes", "")]);
    site.wait_for_bundle(POOL, |bundle| bundle["gres"] == "noGresTypes");
    site.refuses(&host, JOIN, &["lacks GresTypes=gpu", "controller.extraConfMap.GresTypes"]);
    host.write("/etc/slurm-node-agent/config.toml", "node.offer_gpus = false");
    host.sh(JOIN);
    assert_eq!(site.node("n1").unwrap().gres, "");
}

/// Scenario 9.
#[test]
fn a_late_device_file_is_waited_for_at_the_join_and_at_boot() {
    let site = &Site::shared(&labs::WITH_GRES_CONF);
    let name = site.name(1);
    let host = site.gpu_host(1);
    host.sh(format!("rm /dev/nvidia2; echo rm /dev/nvidia2 >>{BOOT_SCRIPT}"));
    let join = host.spawn(JOIN);
    wait_for_progress(&join, "Waiting for the GPUs");
    assert_eq!(site.node(name), None);
    host.sh("mknod -m 666 /dev/nvidia2 c 1 3");
    assert!(join.finish().success());

    host.reboot();
    site.wait_for_reason(name, "/dev/nvidia2");
    reconcile_now(&host);
    assert_eq!(slurmd_pid(&host), "0");
    host.sh("mknod -m 666 /dev/nvidia2 c 1 3");
    site.wait_for_phase(name, "Ready");
    gives_two_of_four_gpus(site);
}

#[test]
fn a_lost_gpu_drains_and_rewrites_no_record_until_it_is_accepted() {
    let site = &Site::shared(&labs::WITH_GRES_CONF);
    let name = site.name(1);
    let host = site.gpu_host(1);
    host.sh(JOIN);
    let job = site.start_job(name);
    let mut three = nvml_gpus();
    three["gpus"].as_array_mut().unwrap().pop();
    set_nvml(&host, &three);
    host.sh("rm -r /sys/bus/pci/{devices,drivers/nvidia}/0000:13:00.0 /proc/driver/nvidia/gpus/0000:13:00.0");
    let node = site.wait_for_reason(name, "GPUs is 3 instead of 4");
    assert_has(&node.reason, &["0000:13:00.0", "accept-hardware"]);
    assert_has(&node.gres, &[":4"]);

    let accept = host.spawn("slurm-node-agent accept-hardware --wait");
    wait_for_progress(&accept, &format!("{name}: "));
    job.finish();
    assert_has(&accept.finish().stdout, &[&format!("{name} is Ready")]);
    assert_has(&site.node(name).unwrap().gres, &[":3"]);

    // A GPU that is added needs nobody's word.
    host.sh(format!("sed '/^mount\\|^mkfifo\\|mknod/d; s/in 0 1 2 3/in 3/' {BOOT_SCRIPT} | bash -e"));
    set_nvml(&host, &nvml_gpus());
    site.wait_for_node(name, "to have four again", |node| node.gres.contains(":4") && node.is_available());
}

/// Scenario 11.
#[test]
fn a_mig_change_is_told_from_a_lost_gpu_and_an_invalid_node_is_not_resumed() {
    let site = &Site::shared(&labs::WITH_GRES_CONF);
    let name = site.name(1);
    let host = site.gpu_host(1);
    let with_instances = |count: usize| {
        let mut state = nvml_gpus();
        state["gpus"][0]["mig"] =
            vec![json!({"model": format!("{MODEL} MIG 1g.5gb"), "memoryMiB": 4864}); count].into();
        set_nvml(&host, &state);
    };
    host.sh("mkdir -p /dev/nvidia-caps /proc/driver/nvidia-caps /proc/driver/nvidia/capabilities/gpu0/mig/gi{1..4}/ci0
        for i in 1 2 3 4; do
            printf 'gpu0/gi%s/access %s0\\ngpu0/gi%s/ci0/access %s1\\n' $i $i $i $i >>/proc/driver/nvidia-caps/mig-minors
            mknod /dev/nvidia-caps/nvidia-cap${i}0 c 1 3; mknod /dev/nvidia-caps/nvidia-cap${i}1 c 1 3
        done");
    with_instances(4);
    host.sh(JOIN);
    assert_has(&site.node(name).unwrap().gres, &["_1g.5gb:4"]);

    with_instances(3);
    host.sh("rm -r /proc/driver/nvidia/capabilities/gpu0/mig/gi4");
    let reason = site.wait_for_reason(name, "accept-hardware").reason;
    assert!(reason.contains("MIG") && !reason.contains("number"), "{reason}");

    host.sh("sed -i /nvidia-cap40/d /etc/slurm/gres.local; systemctl restart slurmd");
    site.wait_for_message(name, "Registered", "lower than configured");
    reconcile_now(&host);
    let refused = format!("Invalid node state transition requested for node {name} ");
    assert!(!site.ctl().sh("journalctl -u slurmctld").contains(&refused));
    host.sh("slurm-node-agent accept-hardware --wait");
    assert_has(&site.wait_until_open(name).gres, &["_1g.5gb:3"]);
}

/// Scenario 8.
#[test]
fn a_little_less_memory_is_no_fault_but_a_lost_dimm_is() {
    let site = &Site::shared(&labs::FOR_BOOTS_AND_PACKAGES);
    let name = site.name(1);
    let host = site.prepare(1);
    let total: u64 = host.sh("grep MemTotal /proc/meminfo | tr -dc 0-9").parse().unwrap();
    host.sh("cp /proc/meminfo /run/meminfo; mount --bind /run/meminfo /proc/meminfo");
    let restart_with = |kib: u64| {
        host.sh(format!(
            "echo 'MemTotal: {kib} kB' >/run/meminfo; systemctl restart slurmd slurm-node-agent"
        ));
        wait_for_status(&host, "to see it", |report| {
            report["hardware"]["memoryMiB"] == kib / 1024
                && condition(report, "Registered")["status"] == "True"
        })
    };
    site.join(1);
    let declared = site.node(name).unwrap().real_memory;
    assert!(declared < total / 1024 - 1);

    let report = restart_with(total - 1024);
    assert_eq!(condition(&report, "Healthy")["status"], "True");
    assert_eq!(condition(&report, "ConfigApplied")["status"], "True");
    restart_with(total - total / 16);
    assert_eq!(site.wait_for_reason(name, "check the DIMMs").real_memory, declared);
}
