//! `doctor --job`, from a machine that has only Slurm's commands.

use super::*;

const JOB: &str = "slurm-node-agent doctor --job --user ada";

#[track_caller]
fn assert_no_job_is_left(site: &Site) {
    assert!(!site.ctl().sh("squeue --noheader --format %j").contains("sna-doctor"));
}

#[test]
fn what_breaks_a_users_job_is_told_apart() {
    let site = Site::new();
    let (login, [n1, n2, n3]) = (site.ctl(), site.join_all([1, 2, 3]));
    Report::of(&login, JOB).failing(&[("user", "on this machine")]);
    login.sh("useradd -m -u 2000 ada");
    n1.sh("useradd -m -u 2000 ada");
    n2.sh("useradd -u 2001 ada; install -d /home/ada");
    let as_ada = format!("setpriv --reuid ada --regid ada --init-groups {JOB} n1");
    let report = Report::of(&login, &as_ada).failing(&[]).passing("node prolog job user home srun cleanup");
    assert_eq!(report.output.code, 0);
    assert_error(&login.try_sh(format!("setpriv --reuid 65534 {JOB}")), &["only root and ada"]);
    assert_error(&login.try_sh(format!("{JOB} n7")), &["no node n7"]);
    Report::of(&login, &format!("{JOB} n1 --partition none")).failing(&[("job", "partition")]);
    Report::of(&site.kube(), "slurm-node-agent doctor --job --user root")
        .failing(&[("to-slurmctld", "login pod")]);

    // n1 can call only slurmctld's port, n2's port is closed to all but slurmctld, and n3 has no ada.
    n1.sh("usermod -g users ada");
    block(&n1, "output", "ip daddr 10.77.0.2 tcp dport != 6817 tcp flags == syn");
    block(&login, "output", "meta skuid 0 ip daddr 10.77.0.12 tcp dport 6818");
    Report::of(&login, &format!("{JOB} 'n[1-3]'"))
        .failing(&[
            ("srun", "connection back"),
            ("srun", "cannot reach slurmd"),
            ("user", "another on the host"),
            ("user", "no user ada"),
            ("home", r#""subjects":["n3"]"#),
        ])
        .and("warning", &[("user", "gid")])
        .passing("job prolog");
    unblock(&n1);
    unblock(&login);
    site.wait_until_open("n1");
    assert_no_job_is_left(&site);

    // n1 is drained, n2 is full, and n3's prolog fails.
    n1.sh("ln -s /bin/true /etc/prolog");
    n2.sh("ln -s /bin/true /etc/prolog");
    n3.sh("ln -s /bin/false /etc/prolog");
    site.set_slurm_conf(&[("Prolog", "/etc/prolog")]);
    for node in [&n1, &n2, &n3] {
        node.sh("until grep -q ^Prolog= /run/slurm/conf/slurm.conf; do sleep 0.05; done");
        site.wait_until_open(node.name());
    }
    site.cli("drain n1 --reason fan --wait");
    login.sh("sbatch -w n2 --exclusive -o /dev/null --wrap 'sleep 600'");
    site.wait_for_node("n2", "to be full", |node| node.is("ALLOCATED"));
    let report =
        Report::of(&login, &format!("{JOB} n1,n2")).and("warning", &[("node", "fan"), ("node", "busy")]);
    assert_eq!(report.output.code, 3);
    Report::of(&login, &format!("{JOB} n3")).failing(&[("prolog", "has drained the node")]);
    assert_no_job_is_left(&site);

    // Ctrl-C while the job waits in a partition that is down.
    site.cli("resume n1 --wait");
    site.scontrol("update partition=cpu state=down");
    let doctor = login.spawn(format!("echo $$ >/run/doctor.pid; exec {JOB} n1 -o json"));
    login.sh("until squeue --noheader --format %j | grep -q sna-doctor; do sleep 0.05; done; kill -INT $(cat /run/doctor.pid)");
    let report = Report::from(doctor.finish()).and("skipped", &[("job", "interrupted")]).passing("cleanup");
    assert_eq!(report.output.code, 3);
    assert_no_job_is_left(&site);
}
