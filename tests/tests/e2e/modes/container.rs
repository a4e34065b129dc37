//! A container here is a PID and mount namespace on a lab host, with no systemd in it.

use sna_tests::{Host, Running, wait_for};

use crate::support::*;

/// As in Docker, /run outlives a restart.
fn start(host: &Host) -> Running {
    host.spawn(
        "mkdir -p /var/container/run
        exec unshare --pid --fork --mount-proc --kill-child sh -c \
            'mount --bind /var/container/run /run; exec slurm-node-agent run --token-file /lab/tmp/token'",
    )
}

const FIRST_PROCESS: &str = "$(pgrep -xo slurm-node-agen)";

#[track_caller]
fn inside(host: &Host, script: &str) -> String {
    host.sh(format!("nsenter -t {FIRST_PROCESS} -p -m bash -ec '{script}'"))
}

#[track_caller]
fn wait_inside(host: &Host, what: &str, script: &str) {
    wait_for(what, || {
        let output = host.try_sh(format!("nsenter -t {FIRST_PROCESS} -p -m bash -ec '{script}'"));
        if output.success() { Ok(()) } else { Err(output.to_string()) }
    });
}

#[test]
fn a_container_runs_a_job_that_outlives_its_agent_its_slurmd_and_the_order_to_stop() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let name = site.name(1);
    let host = site.prepare(1);
    host.sh("usermod -u 64030 slurm; echo 'join.fix = true' >/etc/slurm-node-agent/config.toml");
    let before = snapshot(&host);
    let mut container = start(&host);
    assert_eq!(site.wait_for_phase(name, "Ready")["status"]["agent"]["mode"], "child");
    assert_eq!(inside(&host, "cat /proc/1/comm"), "slurm-node-agen");
    let (job, slurmd) = (site.start_job(name), inside(&host, "pgrep -x slurmd"));

    let agent = inside(&host, "pgrep -xn slurm-node-agen");
    inside(&host, &format!("kill -9 {agent}"));
    wait_inside(&host, "a new agent", "slurm-node-agent status | grep Ready");
    assert_eq!(inside(&host, "pgrep -x slurmd"), slurmd);
    inside(&host, &format!("kill -9 {slurmd}"));
    wait_inside(&host, "a new slurmd", &format!("pgrep -x slurmd | grep -vx {slurmd}"));
    wait_for_progress(&container, "Started slurmd");

    inside(&host, "setsid --fork true");
    wait_inside(&host, "orphans to be reaped", "! ps -eo stat= | grep Z");
    wait_inside(&host, "slurmd to answer", "scontrol show slurmd");
    host.sh(format!("kill -HUP {FIRST_PROCESS}"));
    wait_for_progress(&container, "Caught SIGHUP");

    host.sh(format!("kill -TERM {FIRST_PROCESS}"));
    site.wait_for_reason(name, "shutting down");
    host.sh(format!("kill -TERM {FIRST_PROCESS}"));
    assert!(container.is_running());
    job.finish();
    let output = container.finish();
    assert!(output.success(), "{output}");

    // A new container has the image's user again.
    host.sh("usermod -u 64030 slurm");
    let container = start(&host);
    site.wait_until_open(name);
    assert_has(&inside(&host, "slurm-node-agent leave"), &[&format!("{name} has left")]);
    assert!(container.finish().success());
    site.assert_gone(name);
    assert_restored(&host, &before);
}
