//! A cluster with slurmdbd, in which every job needs an association.

use sna_tests::wait_for;

use crate::core::{drain, join, leave};
use crate::login::{doctor_finds, join_login_host};
use crate::support::sharing::SharedLab;
use crate::support::*;

/// The last worker is a login host.
static WITH_ACCOUNTING: SharedLab = SharedLab::new(|| {
    let site = with_accounting();
    join_login_host(&site, 12);
    site
});

fn with_accounting() -> Site {
    let site = Site::new();
    site.start_accounting();
    site.wait_for_bundle(POOL, |bundle| bundle["slurmdbd"]["address"] == "10.77.0.2");
    site
}

macro_rules! core_scenarios {
    ($($module:ident::$test:ident),*) => {$(
        #[test]
        fn $test() {
            $module::$test(&Site::shared(&WITH_ACCOUNTING));
        }
    )*};
}

core_scenarios!(
    join::a_rebooted_host_returns_by_itself,
    drain::the_job_finishes_and_only_then_is_the_member_drained,
    drain::an_administrators_drain_survives_ours,
    drain::killing_the_agent_mid_drain_loses_nothing,
    leave::leaving_waits_for_jobs_and_restores_the_host,
    leave::leaving_waits_for_a_reservation,
    leave::deleting_the_member_takes_the_host_out
);

#[test]
fn two_hosts_share_a_job_and_a_user_is_held_to_an_association() {
    const AS_ADA: &str = "cd /; setpriv --reuid ada --regid ada --init-groups";
    let site = with_accounting();
    join::two_hosts_join_and_share_a_job(&site);
    let (login, n1) = (join_login_host(&site, 3), site.host(1));
    for host in [&login, &n1, &site.host(2), &site.ctl()] {
        host.sh("useradd -m -u 2000 ada");
    }
    assert_has(&login.try_sh(format!("{AS_ADA} srun true")).stderr, &["Invalid account"]);
    assert_has(&doctor_finds(&login, "--job --user ada n1", "failed").join("\n"), &["Invalid account"]);

    login.sh("sacctmgr -i add account physics; sacctmgr -i add user ada account=physics");
    wait_for("ada's association to reach slurmctld", || {
        let output = login.try_sh(format!("{AS_ADA} srun -J first -N2 true"));
        if output.success() { Ok(()) } else { Err(output.to_string()) }
    });
    assert_has(
        &doctor_finds(&login, "--job --user ada n1", "ok").join("\n"),
        &["job: a batch", "srun: the host"],
    );
    for host in [&login, &n1] {
        wait_for("sacct to show the job", || {
            let jobs = host.sh("sacct -anPX --name first -o user,account,state");
            if jobs.contains("ada|physics|COMPLETED") { Ok(()) } else { Err(jobs) }
        });
        assert_has(&doctor_finds(host, "", "ok").join("\n"), &["slurm-accounting takes connections"]);
    }

    // Our reservation is for a user, whom Slurm looks up among the associations.
    site.cli("drain n1 --reason fan --wait");
    site.wait_until_reserved("n1");
    site.cli("resume n1 --wait");
    site.runs_a_job("n1");
}

#[test]
fn a_partitions_qos_limits_its_jobs_and_slurmctld_outlives_that_qos() {
    let site = with_accounting();
    let login = join_login_host(&site, 2);
    site.join(1);
    site.run_slinky();
    site.set_partition("short", "{nodeSets: [cpu], options: {qos: brief}}");
    assert_has(&site.wait_for_partition("short", "ConfigValid", "UnknownQos"), &["brief"]);

    login.sh("sacctmgr -i add qos brief MaxWall=90 Flags=DenyOnLimit");
    site.wait_for_partition("short", "Ready", "InForce");
    site.wait_for_sinfo("short", "up n1");
    assert_has(&login.sh("scontrol show partition short"), &["QoS=brief"]);
    assert_has(&login.try_sh("sbatch -p short -t 91 --wrap true").stderr, &["QOSMaxWallDurationPerJobLimit"]);
    let job = site.start_job_in("short", "n1");
    site.restart_slurm();
    job.finish();

    // slurmctld does not start with a partition whose QOS is gone.
    wait_for("the QOS to be deleted", || {
        let output = login.try_sh("sacctmgr -i delete qos brief");
        if output.success() { Ok(()) } else { Err(output.to_string()) }
    });
    wait_for("slurm.conf to lose the QOS", || {
        let conf = site.ctl().sh("grep ^PartitionName=short /etc/slurm/slurm.conf");
        if conf.contains("brief") { Err(conf) } else { Ok(()) }
    });
    site.wait_for_sinfo("short", "up n1");
    site.start_job_in("short", "n1").finish();
}
