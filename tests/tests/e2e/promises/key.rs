//! A new slurm.key is never tried on jobs.

use sna_tests::wait_for;

use crate::settings::{NEW_KEY_IN_SECRET, NEW_KEY_IN_SLURMCTLD};
use crate::support::*;

#[test]
fn slurmd_keeps_the_previous_key_for_as_long_as_slurmctld_takes_it() {
    let site = Site::new();
    let host = site.join(1);
    let (job, slurmd) = (site.start_job("n1"), slurmd_pid(&host));
    let assert_undisturbed = || {
        assert_eq!(slurmd_pid(&host), slurmd, "slurmd was restarted");
        host.sh("cmp /etc/slurm/slurm.key /lab/slurm.key");
        site.runs_a_job("n1");
    };
    let wait_for_the_verdict = || {
        wait_for("the agent to stay with the previous key", || {
            assert_undisturbed();
            let said = text(&condition(&status(&host), "ConfigApplied")["message"]);
            if said.contains("runs with the previous one") { Ok(()) } else { Err(said) }
        });
        reconcile_now(&host);
        assert_undisturbed();
        site.wait_for_message("n1", "ConfigApplied", "runs with the previous one");
    };
    site.kube().sh(NEW_KEY_IN_SECRET);
    wait_for_the_verdict();
    host.sh("systemctl restart slurm-node-agent");
    wait_for_the_verdict();

    site.ctl().sh(NEW_KEY_IN_SLURMCTLD);
    site.wait_for_event("n1", "KeyChanged");
    host.sh("cmp /etc/slurm/slurm.key /lab/tmp/new.key");
    job.finish();
    site.runs_a_job("n1");
}
