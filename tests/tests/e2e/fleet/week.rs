//! A week's work with nothing but a kubeconfig. Hosts break through files in the folder that the lab shares.

use std::time::Duration;

use serde_json::{Value, json};
use sna_tests::{wait_for, wait_for_within};

use super::{Fleet, hook_runs, set_hook, slow_heartbeat};
use crate::support::faults::{CHECKS, install_script};
use crate::support::gpu_host::{INCLUDE, nvml_gpus};
use crate::support::*;

const UPDATE: &str = r#"image=$(cat /lab/tmp/image) || { echo 'E: the mirror is unreachable'; exit 1; }
rm /etc/os-release; echo "PRETTY_NAME=\"$image\"" >/etc/os-release"#;

/// The fleet has no handle to any worker.
fn join() -> Fleet {
    let site = Site::new();
    site.set_slurm_conf(&[QUICK_BACKFILL, ("MinJobAge", "3600")]);
    site.set_pool(r#"{"maxUnavailable": 1, "weight": 7}"#);
    for number in 1..=3 {
        let host = site.prepare(number);
        slow_heartbeat(&host);
        let log = format!("/lab/tmp/kmsg-n{number}");
        host.write(&log, "");
        host.write("/etc/slurm-node-agent/config.toml", format!("host.kernel_log = '{log}'"));
        set_hook(&host, "before-reboot", UPDATE);
        install_script(
            &host,
            &format!("{CHECKS}/fans"),
            "date +%s >>/lab/tmp/fans-$SLURMD_NODENAME; ! cat /lab/tmp/fault-$SLURMD_NODENAME 2>/dev/null || exit 2",
        );
        host.sh(JOIN);
    }
    site.host(3).sh("slurm-node-agent drain --requester technician --reason 'rack work'");
    site.set_gres_conf(INCLUDE);
    let (host, mut three) = (site.gpu_host(4), nvml_gpus());
    slow_heartbeat(&host);
    three["gpus"].as_array_mut().unwrap().pop();
    host.write("/etc/pull-gpu", format!(
        "until [ -e /lab/tmp/pull-gpu ]; do sleep 0.2; done; echo '{three}' >/etc/new; mv /etc/new /etc/nvml-stand-in.json
        rm -r /sys/bus/pci/{{devices,drivers/nvidia}}/0000:13:00.0 /proc/driver/nvidia/gpus/0000:13:00.0"
    ));
    host.sh(format!("systemd-run --quiet -p RuntimeMaxSec=600 bash /etc/pull-gpu; {JOIN}"));
    Fleet { site, hosts: Vec::new() }
}

#[test]
fn a_weeks_work_needs_no_command_on_a_worker() {
    let fleet = join();
    fleet.start_jobs();
    lift_a_hold_and_clear_a_fault(&fleet);
    run_the_checks_and_read_the_settings(&fleet);
    accept_new_hardware(&fleet);
    roll_a_version(&fleet);
    hold_a_window(&fleet);
    fleet.assert_no_job_lost();
}

fn lift_a_hold_and_clear_a_fault(fleet: &Fleet) {
    assert_has(&fleet.cli("status n3"), &["rack work", "resume n3 --requester technician --on-host"]);
    let resume = "slurm-node-agent resume n3 --on-host --requester technician --wait -o json";
    assert_eq!(
        [(); 2].map(|()| fleet.kube().json(resume)["changedHosts"].clone()),
        [json!(["n3"]), json!([])]
    );

    fleet.kube().sh("echo 'NVRM: Xid (PCI:0000:12:00): 79, pid=1, stand-in' >>/lab/tmp/kmsg-n2");
    fleet.wait_for_reason("n2", "Xid 79");
    assert_has(&fleet.cli("resume n2 --on-host --wait"), &["n2 takes jobs"]);
    assert_has(&fleet.cli("logs n2"), &["Xid 79"]);
}

fn run_the_checks_and_read_the_settings(fleet: &Fleet) {
    let kube = fleet.kube();
    kube.write("/lab/tmp/fault-n1", "fan 3 has stopped\nrpm: 0\n");
    let output = kube.try_sh("slurm-node-agent check 'n[1-2]'");
    assert_eq!(output.code, 1, "{output}");
    assert_has(&output.stdout, &["n1:\nFAULT", "n2:\nNo check found a fault."]);
    for asked in [(); 3].map(|()| kube.spawn("slurm-node-agent logs n1 --script fans")) {
        assert_eq!(asked.finish().stdout.trim_end(), "fan 3 has stopped\nrpm: 0");
    }
    kube.sh("rm /lab/tmp/fault-n1; slurm-node-agent check n1 || true; slurm-node-agent resume n1 --on-host --wait");

    let settings = kube.json("slurm-node-agent settings n1 -o json");
    for (name, value, source) in [
        ("node.weight", json!(7), "pool slurm-worker-cpu"),
        ("kubernetes.heartbeat_seconds", json!(10), "/etc/slurm-node-agent/conf.d/01-fleet.toml"),
        ("host.root", json!("/"), "default"),
        ("reserved.cores", json!(0), "default"),
    ] {
        let row = json!({"name": name, "value": value, "source": source});
        assert!(settings.as_array().unwrap().contains(&row), "no {row} in {settings}");
    }
    assert_error(
        &kube.try_sh("slurm-node-agent logs n1 --script ../../etc/shadow"),
        &["n1", "without its folder"],
    );
}

fn accept_new_hardware(fleet: &Fleet) {
    fleet.kube().sh("touch /lab/tmp/pull-gpu");
    fleet.wait_for_reason("n4", "GPUs is 3 instead of 4");
    assert_has(&fleet.cli("accept-hardware n4 --wait"), &["n4 takes jobs"]);
    assert_has(&fleet.node("n4").unwrap().gres, &[":3"]);
}

fn roll_a_version(fleet: &Fleet) {
    fleet.set_pool(r#"{"rollout": {"versions": {"os": "Lab 2*"}}}"#);
    let failed = fleet.kube().try_sh("slurm-node-agent reboot n1");
    assert_error(&failed, &["n1 has failed", "before-reboot failed", "--hook before-reboot"]);
    assert_has(&fleet.cli("status n1"), &["before-reboot failed"]);
    assert_has(&fleet.cli("logs n1 --hook before-reboot"), &["E: the mirror is unreachable"]);

    fleet.kube().write("/lab/tmp/image", "Lab 1.9");
    fleet.cli("reboot n1 --no-wait");
    fleet.boot_hosts_until("the wrong version", || {
        fleet.cli("status n1").contains("rebooted, and has OS Lab 1.9")
    });
    assert_has(&fleet.wait_for_pool_reason("RolloutHealthy", "Halted"), &["n1"]);
    assert!(!fleet.node("n1").unwrap().is_available());

    fleet.kube().write("/lab/tmp/image", "Lab 2.0");
    fleet.cli("reboot 'n[1-3]' --no-wait");
    fleet.boot_hosts_until("the rollout", || fleet.pool()["status"]["updatedHosts"] == 3);
    let versions = fleet.cli("members --versions");
    assert!(
        versions.lines().any(|row| row.split_whitespace().eq(["OS", "Lab", "2.0", "3", "n[1-3]"])),
        "{versions}"
    );
}

fn hold_a_window(fleet: &Fleet) {
    let (kube, ctl) = (fleet.kube(), fleet.ctl());
    ["n1", "n2"].into_iter().for_each(|name| drop(fleet.wait_until_open(name)));
    let overlapping = fleet.start_job("n2");
    let create = "slurm-node-agent maintenance create firmware 'n[1-2]' --start 'tuesday 08:00' --duration 4h --reboot";
    assert_eq!([(); 2].map(|()| kube.json(format!("{create} -o json"))["changed"].clone()), [true, false]);
    wait_for("the lists", || {
        let shown =
            [fleet.cli("members"), fleet.pool()["status"]["maintenance"].to_string(), fleet.cli("report")];
        shown
            .iter()
            .all(|text| text.contains("maintenance firmware from"))
            .then_some(())
            .ok_or(shown.join("\n"))
    });

    let start: u64 = kube.sh("date +%s").parse::<u64>().unwrap() + 85;
    let moved =
        fleet.cli(&format!("maintenance move firmware --start $(date -ud @{start} +%FT%TZ) --duration 1m"));
    assert_has(&moved, &["Slurm starts no job", &format!("job {} (root, ends by", overlapping.id())]);
    let long = fleet.submit_job("n1");
    ctl.sh("sbatch -Q -W -J stream -w n1 --mem 1 -t 1 -D /tmp -o /dev/null --wrap true");
    overlapping.finish();
    let hooks = hook_runs(fleet, "before-reboot").len();
    let status = || kube.json("slurm-node-agent maintenance list -o json")[0]["status"].clone();
    wait_for_within(Duration::from_secs(100), "the window", || {
        Some(status()).filter(|status| status["phase"] == "Active").ok_or_else(String::new)
    });
    fleet.boot_hosts_until("the reboots", || !text(&status()["message"]).contains("Still to reboot"));
    assert_eq!(hook_runs(fleet, "before-reboot").len(), hooks + 2);
    fleet.boot_hosts_until("the end", || status()["phase"] == "Finished");
    long.wait_until_running();
    let opened: u64 = ctl.sh(format!("SLURM_TIME_FORMAT=%s squeue -hj {} -o %S", long.id())).parse().unwrap();
    long.finish();
    let checks = kube.sh("cat /lab/tmp/fans-n1");
    let is_final = |at: &str| (start + 60..=opened).contains(&at.parse().unwrap());
    assert!(checks.lines().any(is_final), "no check between {start} + 60 and {opened}: {checks}");

    let jobs = ctl.sh("SLURM_TIME_FORMAT=%s squeue -h -t completed -w 'n[1-2]' -o '[%S, %e, %i]'");
    for job in jobs.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        assert!(
            job[1].as_u64() <= Some(start) || job[0].as_u64() >= Some(start + 60),
            "{job} ran into {start}"
        );
    }
    assert_has(&fleet.cli("maintenance cancel firmware"), &["is cancelled"]);
    assert!(!fleet.scontrol("show reservation").contains("firmware"));
}
