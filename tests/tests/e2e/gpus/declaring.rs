//! Which GPUs a host declares, under which type, and with what details.

use serde_json::json;

use crate::support::faults::CONFIG;
use crate::support::gpu_host::*;
use crate::support::*;

const GRES_LOCAL: &str = "/etc/slurm/gres.local";

fn set_gpus(site: &Site, gpus: serde_json::Value) {
    site.kubectl(&format!(
        "patch hostpool slurm-worker-gpu --type merge -p '{}'",
        json!({"spec": {"gpus": gpus}})
    ));
}

/// The variables that a job with these GRES gets.
fn environment(site: &Site, name: &str, gres: &str) -> String {
    site.ctl().sh(format!("srun -p gpu -w {name} --mem 1 --gres={gres} env"))
}

fn wait_for_gres(site: &Site, name: &str, parts: &[&str]) {
    site.wait_for_node(name, &format!("to have {parts:?}"), |node| {
        parts.iter().all(|part| node.gres.contains(part)) && node.is_available()
    });
}

#[test]
fn the_type_and_the_shards_follow_the_clusters_gres_conf() {
    let site = Site::new();
    site.set_slurm_conf(&[("GresTypes", "gpu,shard")]);
    site.set_gres_conf(
        "NodeName=n1 Name=gpu Type=h100 File=/dev/nvidia[0-2]\nNodeName=n1 Name=shard Count=12\n\
         NodeName=n[2-3] AutoDetect=nvidia\nNodeName=n2 Name=gpu Type=a100",
    );
    set_gpus(&site, json!({"types": ["sxm4"]}));
    site.wait_for_bundle("slurm-worker-gpu", |bundle| bundle["gpus"]["types"][0] == "sxm4");
    for (number, kind, count) in [(1, "h100", 3), (2, "a100", 4), (3, "sxm4", 4)] {
        let host = site.gpu_host(number);
        host.sh(JOIN);
        wait_for_gres(&site, host.name(), &[&format!("gpu:{kind}:{count}")]);
        assert_has(&environment(&site, host.name(), &format!("gpu:{kind}:1")), &["CUDA_VISIBLE_DEVICES=0"]);
    }
    assert_has(&environment(&site, "n1", "shard:2"), &["SLURM_SHARDS_ON_NODE=2"]);
    site.refuses(&site.gpu_host(4), JOIN, &["lacks a line for this node in gres.conf"]);
}

#[test]
fn a_new_type_shards_and_mps_wait_for_the_running_job() {
    let site = Site::new();
    site.set_slurm_conf(&[("GresTypes", "gpu,shard,mps")]);
    site.set_gres_conf(INCLUDE);
    let host = site.gpu_host(1);
    host.sh(JOIN);
    let (job, lines) = (site.submit_job_with("-p gpu --gres=gpu:1"), host.sh(format!("cat {GRES_LOCAL}")));
    job.wait_until_running();
    site.wait_until_seen("n1", "MIXED");

    set_gpus(&site, json!({"types": ["a100"], "shardsPerGpu": 2}));
    site.wait_until_booked("n1");
    reconcile_now(&host);
    assert_eq!(host.sh(format!("cat {GRES_LOCAL}")), lines);
    site.scontrol("reconfigure");
    job.finish();
    wait_for_gres(&site, "n1", &["gpu:a100:4", "shard:", ":8"]);
    assert_has(&environment(&site, "n1", "gpu:a100:1"), &["CUDA_VISIBLE_DEVICES=0"]);
    assert_has(&environment(&site, "n1", "shard:2"), &["SLURM_SHARDS_ON_NODE=2"]);

    set_gpus(&site, json!({"shardsPerGpu": null, "mpsPerGpu": 100}));
    wait_for_gres(&site, "n1", &["mps:", ":400"]);
    assert_has(&environment(&site, "n1", "mps:50"), &["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50"]);
}

#[test]
fn gpus_that_are_left_out_reach_no_job_and_drain_no_node() {
    let site = Site::new();
    site.set_gres_conf("AutoDetect=nvidia");
    let unbind = |minor: u32| {
        format!(
            "rm -r /sys/bus/pci/{{devices/0000:1{minor}:00.0/driver,drivers/nvidia/0000:1{minor}:00.0}} /proc/driver/nvidia/gpus/0000:1{minor}:00.0"
        )
    };
    let without = |minor: usize| {
        let mut state = nvml_gpus();
        state["gpus"].as_array_mut().unwrap().remove(minor);
        state
    };

    // slurmd 26.05 would add the three that work, and the fourth would be a fault.
    let none = site.gpu_host(1);
    none.sh(unbind(3));
    none.write(CONFIG, "node.offer_gpus = false");
    none.sh(JOIN);
    assert!(!site.wait_until_open("n1").gres.contains(GRES_TYPE));
    assert!(!site.ctl().try_sh("sbatch --test-only -p gpu -w n1 --gres=gpu:1 --wrap true").success());

    let host = site.gpu_host(2);
    host.sh("cd /sys/bus/pci/devices; mkdir 0000:03:00.0; cd 0000:03:00.0
        echo 0x030000 >class; echo 0x10de >vendor; echo 0x128b >device; echo 0 >boot_vga");
    site.refuses(
        &host,
        &format!("{JOIN} --dry-run"),
        &["no driver", r#"node.exclude_gpus = ["0000:03:00.0"]"#],
    );
    host.sh("echo 1 >/sys/bus/pci/devices/0000:03:00.0/boot_vga");
    host.write(CONFIG, "node.exclude_gpus = ['0000:11:00.0']");
    site.refuses(&host, JOIN, &["jobs would still get the GPU 0000:11:00.0", "unbind"]);
    host.write(CONFIG, "node.exclude_gpus = ['0000:13:00.0']");
    host.sh(JOIN);
    wait_for_gres(&site, "n2", &[":3"]);

    // The third GPU fails, and is left out too.
    host.write(CONFIG, "node.exclude_gpus = ['0000:13:00.0', '0000:12:00.0']");
    site.wait_for_reason("n2", "accept-hardware");
    host.sh(unbind(2));
    set_nvml(&host, &without(2));
    log_xid(&host, 79);
    host.sh("slurm-node-agent accept-hardware --wait");
    wait_for_gres(&site, "n2", &[":2"]);
    assert_has(&environment(&site, "n2", "gpu:2"), &["CUDA_VISIBLE_DEVICES=0,1"]);
    assert_eq!(status(&host)["findings"], json!([]));
}

#[test]
fn a_host_with_sub_numa_clustering_registers_under_autodetect() {
    let site = Site::new();
    site.set_gres_conf("AutoDetect=nvidia");
    let host = site.gpu_host(1);
    cluster_sub_numa(&host);
    host.sh(JOIN);
    wait_for_gres(&site, "n1", &[":4(S:0-3)"]);
    assert_has(&site.scontrol("show node n1"), &["Sockets=4", "CoresPerSocket=2", "CPUTot=8"]);
    assert_has(&environment(&site, "n1", "gpu:2"), &["CUDA_VISIBLE_DEVICES="]);
}

#[test]
fn our_lines_have_flags_cores_and_links_but_an_older_record_keeps_its_own() {
    let site = Site::new();
    site.set_gres_conf(INCLUDE);
    let host = site.gpu_host(1);
    cluster_sub_numa(&host);
    let mut state = nvml_gpus();
    for (minor, peer) in [(2, "0000:13:00.0"), (3, "0000:12:00.0")] {
        state["gpus"][minor]["nvlinks"] = json!([true, true]);
        state["gpus"][minor]["nvlinkPeers"] = json!([peer, peer]);
    }
    set_nvml(&host, &state);
    host.sh(JOIN);
    let detailed = host.sh(format!("cat {GRES_LOCAL}"));
    let lines = [
        "nvidia0 Flags=nvidia_gpu_env Cores=0-3 Links=-1,0,0,0",
        "nvidia3 Flags=nvidia_gpu_env Cores=4-7 Links=0,0,2,-1",
    ];
    assert_has(&detailed, &lines);
    wait_for_gres(&site, "n1", &[":4(S:0-1)"]);
    let given = environment(&site, "n1", "gpu:1");
    assert!(given.contains("CUDA_VISIBLE_DEVICES") && !given.contains("ROCR_VISIBLE_DEVICES"), "{given}");

    // As the last release left it.
    host.sh(format!(
        "systemctl stop slurm-node-agent; sed -i 's/ Flags.*//' {GRES_LOCAL}; systemctl restart slurmd
        sed -zi 's/,\\s*\"gpuDetails\": *true//' {STATE}/state.json; ! grep gpuDetails {STATE}/state.json"
    ));
    let job = site.submit_job_with("-p gpu --gres=gpu:1");
    job.wait_until_running();
    let slurmd = slurmd_pid(&host);
    host.sh("systemctl start slurm-node-agent");
    wait_for_status(&host, "to be ready", |report| {
        report["phase"] == "Ready" && condition(report, "ConfigApplied")["status"] == "True"
    });
    assert!(!host.sh(format!("cat {GRES_LOCAL}")).contains("Flags") && slurmd_pid(&host) == slurmd);
    job.finish();
    host.sh("slurm-node-agent accept-hardware --wait");
    assert_eq!(host.sh(format!("cat {GRES_LOCAL}")), detailed);
}
