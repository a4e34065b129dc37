//! The site's own slurmd unit, drop-ins and options.

use sna_tests::{Host, wait_for};

use crate::support::*;

const UNIT: &str = "/etc/systemd/system/slurmd.service";
const OPTIONS: &str = "/etc/default/slurmd";

fn slurmd_arguments(host: &Host) -> String {
    host.sh("pgrep -ax slurmd || true")
}

#[test]
fn a_job_outlives_a_reconfigure_and_a_restart_whatever_the_sites_unit_says() {
    let site = Site::new();
    let units = [
        (
            "Type=simple\nExecStart=/usr/sbin/slurmd -D -s $SLURMD_OPTIONS\nWatchdogSec=1",
            "SLURMD_OPTIONS=\"-f /etc/slurm/slurm.conf --extra 'rack 7' -N old\"\nSLURM_CONF=/opt/old/slurm.conf",
        ),
        (
            "Type=forking\nPIDFile=/run/slurmd.pid\nExecStart=/usr/sbin/slurmd $SLURMD_OPTIONS\nKillMode=control-group",
            "SLURMD_OPTIONS=-Dbcv\nSLURM_CONF_SERVER=10.77.0.1:1",
        ),
    ];
    for (number, (service, options)) in (1..).zip(units) {
        site.host(number).write(UNIT, format!("[Service]\nEnvironmentFile=-{OPTIONS}\n{service}\n"));
        site.host(number).write(OPTIONS, options);
    }
    let plan = site.host(1).try_sh(format!("{JOIN} --dry-run"));
    assert_has(&plan.stderr, &["Leaving out -f of SLURMD_OPTIONS in /etc/default/slurmd:1"]);
    let hosts = site.join_all([1, 2, 3]);
    let jobs = hosts.each_ref().map(|host| site.start_job(host.name()));
    assert_has(&slurmd_arguments(&hosts[0]), &["--extra rack 7"]);

    // Configuration management brings the option to a host that has joined.
    let old = slurmd_pid(&hosts[2]);
    hosts[2].write(OPTIONS, "SLURMD_OPTIONS='-f /etc/slurm/slurm.conf -v'");
    wait_for("slurmd to run with the rest of the options", || {
        let arguments = slurmd_arguments(&hosts[2]);
        if arguments.contains("--systemd -v -Z") && slurmd_pid(&hosts[2]) != old {
            Ok(())
        } else {
            Err(arguments)
        }
    });

    let all_register_after = |action: &dyn Fn()| {
        let started = hosts.each_ref().map(|host| site.node(host.name()).unwrap().slurmd_start_time);
        // Slurm shows a start in whole seconds.
        site.ctl()
            .sh(format!("until (($(date +%s) > {})); do sleep 0.1; done", started.iter().max().unwrap()));
        action();
        for (host, started) in hosts.iter().zip(started) {
            site.wait_for_node(host.name(), "to register again", |node| node.slurmd_start_time > started);
        }
    };
    all_register_after(&|| _ = site.scontrol("reconfigure"));
    all_register_after(&|| hosts.iter().for_each(|host| _ = host.sh("systemctl restart slurmd")));
    jobs.iter().for_each(|job| job.finish());

    hosts[0].write(&format!("{UNIT}.d/zzz.conf"), "[Service]\nKillMode=mixed\n");
    assert_has(&hosts[0].try_sh("slurm-node-agent doctor").stdout, &["zzz.conf:2"]);
}

#[test]
fn every_failed_check_is_named_at_once_and_a_failed_slurmd_is_quoted() {
    let site = Site::new();
    let host = site.host(1);
    host.write(
        &format!("{UNIT}.d/10-site.conf"),
        "[Unit]\nConditionPathExists=/etc/slurm/slurm.conf\nAssertPathIsMountPoint=/scratch\nRequires=gone.service\n\
         [Service]\nUser=slurm\nPrivateTmp=yes\nExecStop=scontrol update nodename=%H State=DOWN reason=stop\n",
    );
    host.write(&format!("{UNIT}.d/zzz.conf"), "[Service]\nKillMode=mixed\n");
    host.sh("usermod -u 64030 slurm
        nft 'table ip lab { chain out { type filter hook output priority 0; tcp dport 6817 reject with tcp reset; }; }'");
    let parts = [
        "9 checks have failed",
        "10-site.conf:2 has ConditionPathExists=",
        "10-site.conf:3 has AssertPathIsMountPoint=",
        "10-site.conf:4 has Requires=",
        "10-site.conf:6 has User=",
        "10-site.conf:7 has PrivateTmp=",
        "10-site.conf:8 has ExecStop=",
        "zzz.conf:2 has KillMode=mixed",
        "uid 64030",
        "slurmctld cannot be reached",
    ];
    site.refuses(&host, JOIN, &parts);

    // Once it has a log file, slurmd says little in the journal.
    for (number, log) in [(2, ""), (3, "-L /var/log/site.log")] {
        let host = site.host(number);
        host.write(OPTIONS, format!("SLURMD_OPTIONS='-d /opt/stepd {log}'"));
        let output = host.try_sh(JOIN);
        assert_error(&output, &["slurmd fails to start", "Unable to find slurmstepd file at /opt/stepd"]);
        assert!(!output.stderr.contains("Check the key"), "{output}");
    }
}
