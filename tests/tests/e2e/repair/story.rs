//! One GPU fails three times. `nvidia-smi` and `dcgmi` are stand-ins, like the GPUs.

use std::time::Duration;

use sna_tests::{Host, wait_for, wait_for_within};

use super::{HOOKS, incidents, wait_for_steps};
use crate::support::faults::install_script;
use crate::support::gpu_host::{INCLUDE, log_xid};
use crate::support::*;

const DCGM_PASSES: &str = r#"{"DCGM Diagnostic": {"test_categories": [
    {"category": "Hardware", "tests": [{"name": "memory", "results": [{"status": "Pass"}]}]}]}}"#;

fn install_host(site: &Site) -> Host {
    let host = site.gpu_host(1);
    install_script(
        &host,
        "/usr/bin/nvidia-smi",
        r#"[ "$1" = --gpu-reset ] || exec echo 'Serial Number : 1322'
        echo "$*" >>/lab/tmp/resets
        [ -e /lab/tmp/resets-work ] || { echo 'In use by another client' >&2; exit 255; }"#,
    );
    install_script(&host, "/usr/bin/dcgmi", &format!("echo '{DCGM_PASSES}'"));
    for hook in ["on-fault", "on-quarantine"] {
        let line =
            format!("echo {hook} $SLURMD_NODENAME $SNA_INCIDENT $SNA_CHECK $SNA_JOBS >>/lab/tmp/tickets");
        install_script(&host, &format!("{HOOKS}/{hook}"), &line);
    }
    host
}

fn bundle(site: &Site) -> String {
    site.kube().sh(
        "cd /tmp; rm -f b.tgz; slurm-node-agent support-bundle n1 -f b.tgz >&2; tar tf b.tgz; tar xOf b.tgz",
    )
}

#[test]
fn a_fault_is_told_repaired_tested_and_remembered() {
    let site = Site::new();
    site.start_accounting();
    site.set_gres_conf(INCLUDE);
    site.kubectl(
        r#"patch hostpool slurm-worker-gpu --type merge \
            -p '{"spec": {"repair": {"resetGpus": true}, "rollout": {"repairReboots": 1}}}'"#,
    );
    site.wait_for_bundle("slurm-worker-gpu", |bundle| bundle["slurmdbd"].is_object());
    let host = install_host(&site);
    host.sh(site.join_command());

    let job =
        site.ctl().sh("sbatch --parsable -p gpu -w n1 --gres gpu:1 --mem 1 -D /tmp -o /lab/tmp/train.out \
        --wrap 'echo training; until [ -e /lab/tmp/end ]; do sleep 0.1; done'");
    let shows = |what: &str, script: &str, part: &str| {
        wait_for(what, || {
            Some(site.ctl().try_sh(script).stdout).filter(|it| it.contains(part)).ok_or(script.into())
        })
    };
    shows("the job to run", "cat /lab/tmp/train.out", "training");
    site.scontrol(&format!("update job {job} AdminComment='cost centre 7'"));
    log_xid(&host, 79);
    let names_it = ["hardware fault on n1", "GPU 0000:12:00.0", "Xid 79", "UUID GPU-"];
    assert_has(&shows("the job's output", "cat /lab/tmp/train.out", "Xid"), &names_it);
    site.wait_for_member("n1", "to wait for the job", |member| {
        member.to_string().contains("will then reset the GPU")
    });
    assert!(!host.try_sh("test -e /lab/tmp/resets").success(), "a GPU was reset under a job");
    site.ctl().sh("touch /lab/tmp/end");
    let record =
        shows("the job's record", &format!("sacct -nPX -j {job} -o State,AdminComment"), "COMPLETED");
    assert_has(&record, &[&names_it[..], &["COMPLETED|cost centre 7; "]].concat());

    host.wait_until_off();
    host.boot();
    site.wait_until_open("n1");
    let repaired = ["ResetGpu: failed: ", "Reboot: done", "Test: dcgm passed"];
    let first = wait_for_steps(&site, "n1", &repaired);
    assert_has(&first.to_string(), &["In use by another client", &format!("\"jobs\":[{job}]")]);
    assert_eq!(host.sh("cat /lab/tmp/resets"), "--gpu-reset -i 0000:12:00.0");
    site.runs_a_job("n1");

    host.sh("touch /lab/tmp/resets-work");
    log_xid(&host, 79);
    wait_for_steps(&site, "n1", &["ResetGpu: done", "Test: dcgm passed"]);
    site.wait_until_open("n1");

    log_xid(&host, 79);
    site.wait_for_reason("n1", "3 hardware faults in 14 days");
    site.scontrol("update nodename=n1 state=resume");
    site.wait_for_reason("n1", "slurm-node-agent repaired n1");
    wait_for_steps(&site, "n1", &["Quarantine: "]);
    let tickets = shows("the tickets", "cat /lab/tmp/tickets", "on-quarantine");
    let expected =
        format!("on-fault n1 1 xid {job}\non-fault n1 2 xid\non-fault n1 3 xid\non-quarantine n1 3 xid");
    assert_eq!(tickets.trim(), expected);

    let shows_it_all = || {
        assert_eq!(incidents(&site, "n1").len(), 3);
        let history = site.cli("history n1");
        assert_has(
            &history,
            &["Xid 79", "GPU reset: failed", "reboot: done", "dcgm passed", "GPU-HOURS LOST"],
        );
        assert_has(&site.cli("history"), &["3 hardware faults in 14 days", "UUID GPU-"]);
        let bundle = bundle(&site);
        assert_has(&bundle, &["inventory.json", "0000:12:00.0", "Xid 79", "ResetGpu", "1322"]);
        assert_has(&bundle, &["\"number\": 3", "3 hardware faults in 14 days"]);
        let secrets = host.sh("base64 -w0 /etc/slurm/slurm.key; echo; grep -rohE 'eyJ[[:alnum:]_.-]+' /var/lib/slurm-node-agent");
        for private in secrets.lines().chain(["name=train", "pid=4321", "another client"]) {
            assert!(!bundle.contains(private), "the bundle holds {private}");
        }
    };
    shows_it_all();
    let member = site.member("n1").to_string();
    assert!(member.len() < 8192, "the member has {} bytes", member.len());

    host.reset();
    let host = install_host(&site);
    wait_for_within(Duration::from_secs(60), "the join after the reinstall", || {
        let output = host.try_sh(site.join_command());
        if output.to_string().contains("repaired n1") { Ok(()) } else { Err(output.to_string()) }
    });
    assert!(!site.node("n1").unwrap().is_available());
    shows_it_all();

    site.cli("repaired n1 --wait");
    wait_for_steps(&site, "n1", &["Quarantine: ", "ByHand: ", "Test: dcgm passed"]);
    site.runs_a_job("n1");
}
