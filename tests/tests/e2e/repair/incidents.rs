//! Who hears of a fault, and what a removal does not erase.

use sna_tests::wait_for;

use super::install_test;
use crate::support::faults::log_xid_on;
use crate::support::*;

#[test]
fn each_task_of_an_array_is_told_by_either_route() {
    let site = Site::new();
    let host = site.join_with_kernel_log(1);
    site.ctl().sh("sbatch -a 1-2 -w n1 --mem 1 -D /tmp -o /lab/tmp/task.%a --wrap 'echo started; sleep 600'");
    let wait_for_both = |what: &str, script: &str| {
        wait_for(what, || {
            Some(site.ctl().try_sh(script).stdout).filter(|it| it.trim() == "2").ok_or(script.into())
        })
    };
    wait_for_both("the tasks", "cat /lab/tmp/task.* | grep -c started");
    log_xid_on(&host, 2, 79);
    wait_for_both("the comments", "scontrol show job | grep -c 'AdminComment=.*Xid 79'");
    wait_for_both("the lines", "grep -l 'hardware fault on n1' /lab/tmp/task.* | wc -l");

    site.ctl().sh("systemctl stop slurmrestd");
    host.sh("slurm-node-agent resume");
    wait_for("the incident to end", || {
        let incident = super::incidents(&site, "n1").pop().unwrap_or_default();
        incident["returned"].as_str().map(drop).ok_or_else(|| incident.to_string())
    });
    log_xid_on(&host, 3, 48);
    wait_for_both("the second comments", "scontrol show job | grep -c 'AdminComment=.*Xid 79.*Xid 48'");
}

#[test]
fn a_removal_erases_neither_a_failed_test_nor_a_fault_that_needs_a_new_part() {
    let site = Site::new();
    let (broken, failing) = (site.join_with_kernel_log(1), site.join(2));
    log_xid_on(&broken, 2, 64);
    install_test(&failing, "sums", "echo wrong; exit 1");
    assert_eq!(failing.try_sh("slurm-node-agent test --tests sums --wait").code, 1);
    for name in ["n1", "n2"] {
        wait_for("the incident", || super::incidents(&site, name).pop().ok_or_else(String::new));
    }
    site.cli("remove 'n[1-2]'");
    for (host, cause) in [(&broken, "calls for a new part"), (&failing, "sums failed")] {
        let output = host.try_sh(site.join_command());
        assert!(output.code == 3 && output.stdout.contains(cause), "{output}");
    }
    install_test(&failing, "sums", "true");
    site.cli("repaired 'n[1-2]' --wait");
}
