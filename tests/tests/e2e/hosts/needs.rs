//! What the cluster's configuration calls for on a host.

use sna_tests::wait_for;

use crate::support::faults::*;
use crate::support::*;

/// Changes what Slinky has published, and not what slurmctld runs with.
fn publish(site: &Site, file: &str, text: &str) {
    let patch = serde_json::json!({"data": {file: text}});
    site.kubectl(&format!("patch configmap slurm-config -p '{patch}'"));
}

#[test]
fn a_slow_health_check_program_is_waited_for() {
    let site = Site::new();
    site.set_slurm_conf(&[("HealthCheckProgram", "/usr/local/sbin/nhc"), ("HealthCheckInterval", "3600")]);
    let host = site.host(1);
    install_script(
        &host,
        "/usr/local/sbin/nhc",
        "echo $PPID >>/run/nhc; test -e /run/done || sleep 25; touch /run/done",
    );
    let output = host.try_sh(JOIN);
    assert!(output.success() && !output.stderr.contains("Check the key"), "{output}");
    assert_has(&output.stderr, &["after HealthCheckProgram"]);
    assert_eq!(host.sh("journalctl -u slurmd | grep -c 'Started slurmd'"), "1");
    site.runs_a_job("n1");
}

/// The lab's slurmctld is as old as its slurmd, so the key is only published. Each release is given one that
/// the next releases have.
#[test]
fn a_key_that_slurmd_does_not_know_stops_the_join_and_closes_a_member() {
    let site = Site::new();
    let (member, newcomer) = (site.join(1), site.host(2));
    let is_old = member.sh("slurmd -V").contains("24.11");
    let (key, known) =
        if is_old { ("MetricsType", "TLSType") } else { ("SlurmstepdParameters", "MetricsType") };
    let conf = site.ctl().sh("cat /etc/slurm/slurm.conf");
    newcomer.write("/run/new.conf", format!("{conf}\n{key}=x\n"));
    assert_has(&newcomer.try_sh("slurmd -D -f /run/new.conf").stderr, &["unrecognized key", key, "fatal"]);

    let (job, slurmd) = (site.start_job("n1"), slurmd_pid(&member));
    publish(&site, "slurm.conf", &format!("{conf}\n{known}=x\n{key}=x\nPartitionName=p Later=1\n"));
    let unknown = format!("does not know Later, {key} in");
    site.wait_for_reason("n1", &unknown);
    site.refuses(&newcomer, JOIN, &[&unknown, "install the cluster's release"]);
    newcomer.write(CONFIG, "slurm.scontrol = '/nonexistent'");
    site.refuses(&newcomer, JOIN, &[&unknown]);

    // This slurmd would not come back.
    site.kubectl(r#"patch nsm n1 --type merge -p '{"spec":{"restartAt":"2020-01-01T00:00:00Z"}}'"#);
    site.wait_for_message("n1", "ConfigApplied", "the restart is refused");
    job.finish();
    assert_eq!(slurmd_pid(&member), slurmd);
    publish(&site, "slurm.conf", &conf);
    site.wait_until_open("n1");
}

#[test]
fn a_host_that_lacks_a_script_or_a_plugin_takes_no_job() {
    let site = Site::new();
    site.set_slurm_conf(&[QUICK_BACKFILL]);
    let (member, newcomer) = (site.join(1), site.host(2));
    let is_old = member.sh("slurmd -V").contains("24.11");
    let namespace = if is_old {
        ("JobContainerType", "job_container/tmpfs")
    } else {
        ("NamespaceType", "namespace/tmpfs")
    };
    let conf = site.ctl().sh("cat /etc/slurm/slurm.conf");

    newcomer.sh("rm /usr/lib/*/slurm-wlm/{mpi_pmi2,*_tmpfs}.so; touch /etc/epilog");
    let more = format!(
        "MpiDefault=pmi2\n{}={}\nProlog=/etc/prolog.d/*\nEpilog=/etc/epilog",
        namespace.0, namespace.1
    );
    publish(&site, "plugstack.conf", "include /usr/share/pyxis/*\nrequired site.so a=b\noptional other.so\n");
    publish(&site, "slurm.conf", &format!("{conf}\n{more}\n"));
    site.wait_for_bundle(POOL, |bundle| bundle["needs"].to_string().contains("mpi/pmi2"));
    let parts = [
        "6 checks have failed",
        "the plugin mpi/pmi2",
        namespace.1,
        "/etc/prolog.d/*",
        "an executable /etc/epilog",
        "/usr/share/pyxis/*",
        "the SPANK plugin site.so",
    ];
    site.refuses(&newcomer, JOIN, &parts);
    site.wait_for_reason("n1", "this host lacks");
    publish(&site, "plugstack.conf", "");
    publish(&site, "slurm.conf", &conf);
    site.wait_until_open("n1");

    // What only slurmctld sends is all that a host learns of an external cluster.
    site.ctl().sh("printf 'Prolog=/etc/prolog\\nSlurmdLogFile=/var/log/site/%%n.log\\n' >>/etc/slurm/slurm.conf; scontrol reconfigure");
    site.wait_for_reason("n1", "lacks /etc/prolog");
    let doctor = member.try_sh("slurm-node-agent doctor");
    assert!(!doctor.success() && doctor.stdout.contains("lacks /etc/prolog"), "{doctor}");
    let job = site.submit_job("n1");
    site.assert_kept_waiting(&job);
    assert_error(&site.host(3).try_sh(JOIN), &["lacks /etc/prolog", "undone"]);
    install_script(&member, "/etc/prolog", "true");
    site.scontrol("update nodename=n1 state=resume");
    job.wait_until_running();
    job.finish();
    site.scontrol("reconfigure");
    wait_for("slurmd's log", || {
        member.try_sh("test -s /var/log/site/n1.log").success().then_some(()).ok_or_else(String::new)
    });
}
