//! Site scripts: no verdict is not a pass, and none runs longer or elsewhere than it should.

use sna_tests::{Host, wait_for};

use crate::support::faults::*;
use crate::support::*;

const SCRIPT: &str = "/etc/slurm-node-agent/checks.d/site";
const SAVE_WITH_CRLF: &str = r"sed -i 's/$/\r/' /etc/slurm-node-agent/checks.d/site";
/// Passes until there is a fault to print.
const FANS: &str = "[ ! -e /run/killed ] || kill -9 $$\n[ -e /run/fault ] || exit 0\ncat /run/fault; exit 2";

fn join_with_script(site: &Site, settings: &str, body: &str) -> Host {
    let host = site.host(1);
    host.write(CONFIG, format!("{EAGER}{settings}"));
    install_script(&host, SCRIPT, body);
    count_script_rounds(&host);
    site.join(1)
}

fn set_fault(host: &Host, fault: &str) {
    host.sh(format!("echo {fault} >/run/fault.new; mv /run/fault.new /run/fault"));
}

#[test]
fn a_restart_of_the_agent_does_not_fail_a_running_script() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    let slow = "[ -e /run/slow ] || exit 0\ntrap 'touch /run/terminated; exit 2' TERM\nrm /run/slow; sleep 30 & wait";
    let host = join_with_script(site, "", slow);
    host.sh(
        "touch /run/slow; until [ ! -e /run/slow ]; do sleep 0.05; done; systemctl restart slurm-node-agent",
    );
    site.runs_a_job(site.name(1));
    assert!(!host.try_sh("test -e /run/terminated").success());
    assert_eq!(site.events(site.name(1), "FaultFound").len(), 0);
}

#[test]
fn a_failing_script_that_is_killed_still_fails() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    still_fails_after(site, "touch /run/killed");
}

#[test]
fn a_failing_script_that_is_made_group_writable_still_fails() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    still_fails_after(site, &format!("chmod g+w {SCRIPT}"));
}

#[test]
fn a_failing_script_that_is_saved_with_crlf_still_fails() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    still_fails_after(site, SAVE_WITH_CRLF);
}

fn still_fails_after(site: &Site, mishap: &str) {
    let (host, name) = (join_with_script(site, "", FANS), site.name(1));
    set_fault(&host, "fan 3 stopped");
    site.wait_for_reason(name, "fan 3 stopped");
    let job = site.submit_job(name);
    host.sh(mishap);
    wait_for_script_rounds(&host);
    reconcile_now(&host);
    site.assert_kept_waiting(&job);
    assert_eq!(condition(&status(&host), "Healthy")["status"], "False");
    site.wait_until_reserved(name);

    install_script(&host, SCRIPT, "exit 0");
    job.finish();
}

#[test]
fn a_passing_script_that_can_no_longer_run_is_a_fault() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    let (host, name) = (join_with_script(site, "", FANS), site.name(1));
    host.sh(SAVE_WITH_CRLF);
    site.wait_for_reason(name, "site");
    site.wait_until_reserved(name);
    install_script(&host, SCRIPT, FANS);
    site.runs_a_job(name);
}

#[test]
fn a_finding_follows_its_script_to_another_fault() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    let (host, name) = (join_with_script(site, "", FANS), site.name(1));
    set_fault(&host, "fan 3 stopped");
    site.wait_for_reason(name, "fan 3 stopped");
    set_fault(&host, "power supply 2 failed");
    wait_for_finding(&host, "power supply 2 failed");
    let node = site.wait_for_reason(name, "power supply 2 failed");
    assert!(!node.reason.contains("fan 3"), "{node:?}");
    site.wait_for_message(name, "Healthy", "power supply 2 failed");
}

#[track_caller]
fn wait_for_processes(host: &Host, command: &str, present: bool) {
    wait_for(&format!("`{command}` to {}", if present { "run" } else { "end" }), || {
        let found = host.sh(format!("pgrep -axf '{command}' || true"));
        if found.is_empty() == present { Err(found) } else { Ok(()) }
    });
}

#[test]
fn a_hung_script_takes_all_its_children_with_it() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    // The second child is also orphaned, as a daemon would be.
    let body = "rm /run/hang 2>/dev/null || exit 0\nsetsid sleep 600 &\nsetsid --fork sleep 600\necho >>/run/hung\nwait";
    let host = join_with_script(site, "health.script_timeout_seconds = 5", body);
    host.sh("touch /run/hang");
    wait_for("the script to hang", || {
        (count_lines(&host, "/run/hung") > 0).then_some(()).ok_or_else(String::new)
    });
    site.wait_for_event(host.name(), "FaultFound");
    wait_for_processes(&host, "sleep 600", false);
}

#[test]
fn a_script_does_not_inherit_the_agents_oom_score() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    let host = site.host(1);
    // Where the lab may not lower a score, the unit's has no effect, and a raised one stands in.
    if !host.try_sh("echo -900 >/proc/self/oom_score_adj").success() {
        host.write(
            "/etc/systemd/system/slurm-node-agent.service.d/oom.conf",
            "[Service]\nOOMScoreAdjust=500\n",
        );
    }
    join_with_script(site, "", "cat /proc/self/oom_score_adj >>/run/scores");
    wait_for_script_rounds(&host);
    assert_ne!(host.sh("cat /proc/$(systemctl show slurm-node-agent -P MainPID)/oom_score_adj"), "0");
    assert_eq!(host.sh("tail -1 /run/scores"), "0");
}

fn join_with_idle_script(site: &Site) -> Host {
    let settings = "health.idle_scripts = ['site']\nhealth.script_timeout_seconds = 300";
    join_with_script(site, settings, "echo >>/run/burns\n[ ! -e /run/long ] || exec sleep 290")
}

#[track_caller]
fn finish_and_wait_for_another_burn(site: &Site, host: &Host, job: &sna_tests::Job, burns: usize) {
    // Of a job that the controller never saw, the agent may learn the end only at its next resync.
    site.wait_until_seen(host.name(), "MIXED");
    job.finish();
    wait_for("the script to run on the idle node", || {
        (count_lines(host, "/run/burns") > burns).then_some(()).ok_or_else(String::new)
    });
}

#[test]
fn an_idle_script_stops_for_a_job_and_stays_stopped() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    let host = join_with_idle_script(site);
    host.sh("touch /run/long");
    wait_for_processes(&host, "sleep 290", true);
    let burns = count_lines(&host, "/run/burns");
    let job = site.start_job(host.name());
    wait_for_processes(&host, "sleep 290", false);
    wait_for_script_rounds(&host);
    assert_eq!(count_lines(&host, "/run/burns"), burns, "the script started again beside the job");
    // Being stopped is no fault.
    assert_eq!(condition(&status(&host), "Healthy")["status"], "True");
    finish_and_wait_for_another_burn(site, &host, &job, burns);
}

#[test]
fn an_idle_script_does_not_run_beside_a_suspended_job() {
    let site = &Site::shared(&labs::FOR_SITE_SCRIPTS);
    let (host, name) = (join_with_idle_script(site), site.name(1));
    let job = site.start_job(name);
    reconcile_now(&host);
    wait_for_script_rounds(&host);
    let burns = count_lines(&host, "/run/burns");
    site.scontrol(&format!("suspend {}", job.id()));
    site.wait_for_node(name, "to look idle", |node| node.is("IDLE"));
    reconcile_now(&host);
    wait_for_script_rounds(&host);
    assert_eq!(count_lines(&host, "/run/burns"), burns, "the script ran beside the suspended job");
    site.scontrol(&format!("resume {}", job.id()));
    finish_and_wait_for_another_burn(site, &host, &job, burns);
}
