//! What happens in the course of our own work is no failure of it.

use std::time::Duration;

use sna_tests::{poll, wait_for};

use crate::support::faults::*;
use crate::support::*;

/// Stops before the agent does, and holds up the shutdown until it is told to go on.
const PAUSE: &str = "systemd-run --quiet --unit pause -p After=slurm-node-agent.service -p RemainAfterExit=yes \
                     -p 'ExecStop=sh -c \"touch /run/paused; until [ -e /run/go-on ]; do sleep 0.1; done\"' true";

#[test]
fn a_unit_that_stops_for_an_ordered_reboot_does_not_halt_the_rollout() {
    let site = &Site::shared(&labs::WITH_REBOOT_PROGRAM);
    let site = site.in_own_pool();
    let (host, name) = (site.host(1), site.name(1));
    add_sssd(&host);
    host.write(CONFIG, format!("{EAGER}health.units = ['sssd']"));
    site.join(1).sh(PAUSE);
    let watch = site.kube().within(Duration::from_secs(240)).spawn(format!(
        r#"kubectl get hostpool {} --watch -o jsonpath='{{.status.conditions[?(@.type=="RolloutHealthy")]}}{{"\n"}}'"#,
        site.pool()
    ));
    wait_for("the watch", || watch.stdout().contains("True").then_some(()).ok_or_else(|| watch.stderr()));
    let halted = || watch.stdout().contains(r#""status":"False""#);

    let reboot = site.kube().spawn(format!("slurm-node-agent reboot {name}"));
    host.sh("until [ -e /run/paused ]; do sleep 0.1; done; systemctl kill sssd");
    // A sound agent gives no sign that it has seen the unit stop, so this only leaves room for a wrong one.
    let _ = poll(Duration::from_secs(4), || halted().then_some(()).ok_or_else(String::new));
    host.try_sh("touch /run/go-on");
    host.wait_until_off();
    host.boot();
    let output = reboot.finish();
    assert!(!halted(), "{}", watch.stdout());
    assert!(output.success(), "{output}");
    site.runs_a_job(name);
}
