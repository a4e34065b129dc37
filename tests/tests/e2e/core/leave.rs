use crate::support::*;

by_both_routes!(leaving_waits_for_jobs_and_restores_the_host, Site::shared_by);

pub fn leaving_waits_for_jobs_and_restores_the_host(site: &Site) {
    let name = site.name(1);
    let host = site.prepare(1);
    host.sh("echo 'an older key' >/etc/slurm/slurm.key; chmod 400 /etc/slurm/slurm.key; printf '10.9.9.9 no-newline' >>/etc/hosts");
    let before = snapshot(&host);
    site.join(1);
    let job = site.start_job(name);
    let mut leave = host.spawn("slurm-node-agent leave");
    wait_for_progress(&leave, &format!("job {}", job.id()));
    site.wait_for_phase(name, "Leaving");
    assert!(leave.is_running());

    job.finish();
    assert_eq!(
        leave.finish().stdout.trim(),
        format!("{name} has left, and the host's files are as they were.")
    );
    site.assert_gone(name);
    assert_restored(&host, &before);

    site.join(1);
    site.runs_a_job(name);
}

by_both_routes!(leaving_waits_for_a_reservation, Site::shared_by);

pub fn leaving_waits_for_a_reservation(site: &Site) {
    let name = site.name(1);
    let host = site.join(1);
    site.scontrol(&format!(
        "create reservation=course starttime=now+2hours duration=60 users=root nodes={name}"
    ));
    let leave = host.spawn("slurm-node-agent leave");
    wait_for_progress(&leave, "reservation course");
    site.wait_for_message(name, "Ready", "reservation course");
    assert_has(&site.scontrol("show reservation course"), &[&format!("Nodes={name}")]);
    assert_eq!(host.sh("systemctl is-active slurmd"), "active");

    site.scontrol("delete reservation=course");
    assert!(leave.finish().success());
    site.assert_gone(name);
}

by_both_routes!(deleting_the_member_takes_the_host_out, Site::shared_by);

pub fn deleting_the_member_takes_the_host_out(site: &Site) {
    let name = site.name(1);
    let host = site.prepare(1);
    let before = snapshot(&host);
    site.join(1);
    let job = site.start_job(name);
    let mut delete = site.kube().spawn(format!("kubectl delete nsm {name}"));
    // With only the slurmrestd of 24.11, the agent has no way to reserve the node.
    site.wait_for_node(name, "to be closed", |node| node.is("MAINTENANCE") || node.is("DRAIN"));
    assert!(delete.is_running());
    job.finish();
    assert!(delete.finish().success());
    site.assert_gone(name);
    assert_restored(&host, &before);
}
