//! The lab itself, without the product.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sna_tests::{Lab, SlurmNode, wait_for};

#[test]
fn a_host_joined_by_hand_runs_a_job_and_slurm_sees_it_reboot() {
    let lab = Lab::bare();
    let host = lab.host(1);
    host.join_by_hand();
    assert_eq!(lab.ctl().sh("srun hostname"), "n1");
    let job = lab.start_job("n1");
    assert_eq!(job.state(), "RUNNING");
    job.finish();
    let before = lab.wait_for_node("n1", "to be idle", SlurmNode::is_available);
    assert_eq!(before.address, host.ip());

    let files = ["/proc/sys/kernel/random/boot_id", "/etc/machine-id", "/sys/class/dmi/id/product_uuid"];
    let identity = || files.map(|file| host.sh(format!("cat {file}")));
    let first = identity();
    let kept = || identity().iter().zip(&first).map(|(now, then)| now == then).collect::<Vec<_>>();
    lab.reboot_unexpectedly(&host);
    let after = lab.wait_for_node("n1", "to be down", |node| node.is("DOWN"));
    assert_eq!(after.reason, "Node unexpectedly rebooted");
    assert!(after.boot_time > before.boot_time);
    assert_eq!(kept(), [false, true, true]);
    host.reset();
    assert_eq!(kept(), [false, false, true]);
}

#[test]
fn a_test_leaves_nothing_for_the_next() {
    let lab = Lab::bare();
    lab.host(1).join_by_hand();
    lab.start_job("n1");
    lab.set_slurm_conf(&[("ReturnToService", "2")]);
    lab.ctl().sh("scontrol show config | grep 'ReturnToService *= 2'");
    lab.kube().sh("kubectl get configmap slurm-config -o yaml | grep ReturnToService=2");
    lab.kube().sh("kubectl delete nodeset slurm-worker-gpu; kubectl create secret generic stray");
    lab.host(2).write("/etc/it's/here", "x");
    lab.host(3).poweroff();
    lab.kube().sh("nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; };
                        add rule ip cut in ip saddr 10.77.0.12 drop'");
    let dial = "timeout 1 bash -c ': </dev/tcp/10.77.0.1/6443'";
    assert!(!lab.host(2).try_sh(dial).success());

    lab.reset_to_bare();
    assert_eq!(lab.nodes(), []);
    assert_eq!(lab.ctl().sh("squeue --noheader --states all"), "");
    lab.ctl().sh("scontrol show config | grep 'ReturnToService *= 0'");
    let objects = lab.kube().sh("kubectl get nodesets,secrets,configmaps -o yaml");
    assert!(objects.contains("slurm-worker-gpu"));
    assert!(!objects.contains("name: stray") && !objects.contains("ReturnToService"));
    lab.host(2).sh(format!("test ! -e \"/etc/it's\"; {dial}"));
    lab.host(3).sh("true");
}

#[test]
fn a_dropped_command_is_killed() {
    let lab = Lab::bare();
    let host = lab.host(1);
    let sleeping = |wanted: bool| match host.try_sh("pgrep -x sleep") {
        output if output.success() == wanted => Ok(()),
        output => Err(output.to_string()),
    };
    let mut command = host.within(Duration::from_secs(600)).spawn("sleep infinity; true");
    wait_for("the command to start", || sleeping(true));
    assert!(command.is_running());
    drop(command);
    wait_for("the command to end", || sleeping(false));
}

#[test]
fn a_command_gives_all_its_output_and_does_not_wait_for_what_it_left_behind() {
    let lab = Lab::bare();
    let output = lab.host(1).try_sh("setsid --fork sleep 600; seq 100000; echo last >&2; exit 7");
    assert_eq!((output.code, output.stdout.lines().count(), output.stderr.as_str()), (7, 100_000, "last"));
}

/// systemd does this to every process as it shuts a host down.
#[test]
fn a_command_that_is_stopped_and_continued_ends() {
    let lab = Lab::bare();
    let host = lab.host(1).within(Duration::from_secs(60));
    // The process that the lab started is the parent of this script's shell.
    let command = host.spawn("echo $PPID >/run/stopped; kill -STOP $PPID");
    wait_for("the command to stop", || {
        let state = host.try_sh("ps -o state= -p $(</run/stopped)");
        if state.stdout == "T" { Ok(()) } else { Err(state.to_string()) }
    });
    host.sh("kill -CONT $(</run/stopped)");
    assert!(command.finish().success());
}

/// `make` runs this one program, so a test anywhere else would never run.
#[test]
fn every_file_of_tests_is_part_of_this_program() {
    fn entries(folder: &Path) -> Vec<PathBuf> {
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }
    fn assert_declared(folder: &Path, root: &str) {
        let declarations = std::fs::read_to_string(folder.join(root)).unwrap();
        for path in entries(folder).iter().filter(|path| !path.ends_with(root)) {
            if path.is_dir() {
                assert_declared(path, "mod.rs");
            } else if path.extension().is_none_or(|extension| extension != "rs") {
                continue;
            }
            let line = format!("mod {};", path.file_stem().unwrap().display());
            assert!(declarations.contains(&line), "{} lacks `{line}`", folder.join(root).display());
        }
    }
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    assert_eq!(entries(&tests), [tests.join("e2e")], "lab tests belong in tests/tests/e2e");
    assert_declared(&tests.join("e2e"), "main.rs");
}
