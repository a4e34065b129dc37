use crate::support::*;

by_both_routes!(the_job_finishes_and_only_then_is_the_member_drained, Site::shared_by);

pub fn the_job_finishes_and_only_then_is_the_member_drained(site: &Site) {
    let name = site.name(1);
    site.join(1);
    let job = site.start_job(name);
    let mut drain =
        site.kube().spawn(format!("slurm-node-agent drain {name} --reason 'replace DIMM' --wait"));
    wait_for_progress(&drain, &format!("job {} (root, ends by 20", job.id()));
    let member = site.wait_for_phase(name, "Draining");
    assert_eq!(condition(&member, "Drained")["status"], "False");
    assert_eq!(site.node(name).unwrap().reason, "admin: replace DIMM [slurm-node-agent]");
    let next = site.submit_job(name);
    assert!(drain.is_running());

    job.finish();
    assert_eq!(drain.finish().stdout.trim(), format!("{name} is drained."));
    assert_eq!(site.member(name)["status"]["phase"], "Drained");
    assert_eq!(next.state(), "PENDING");

    let resumed = site.kube().try_sh(format!("slurm-node-agent resume {name} --wait"));
    assert!(resumed.success() && !resumed.stderr.contains("The node takes jobs"), "{resumed}");
    assert_eq!(resumed.stdout.trim(), format!("{name} takes jobs."));
    next.finish();
}

by_both_routes!(an_administrators_drain_survives_ours, Site::shared_by);

pub fn an_administrators_drain_survives_ours(site: &Site) {
    let name = site.name(1);
    site.join(1);
    let untouched = || {
        let node = site.node(name).unwrap();
        assert!(node.is("DRAIN") && node.reason == "bad cable", "{node:?}");
    };
    site.scontrol(&format!("update nodename={name} state=drain reason='bad cable'"));
    site.cli(&format!("drain {name} --reason ours --wait"));
    untouched();
    assert_has(&site.resume_while_still_held(name), &["stays drained", "bad cable", "scontrol update"]);
    untouched();

    // Theirs may also come second, and ours is back once they lift it.
    site.cli(&format!("drain {name} --reason ours --wait"));
    site.scontrol(&format!("update nodename={name} state=resume"));
    site.wait_for_reason(name, "admin: ours [slurm-node-agent]");
    site.scontrol(&format!("update nodename={name} state=drain reason='bad cable'"));
    site.cli(&format!("resume {name}"));
    site.wait_for_phase(name, "Drained");
    untouched();
    site.scontrol(&format!("update nodename={name} state=resume"));
    site.wait_for_phase(name, "Ready");
}

by_both_routes!(killing_the_agent_mid_drain_loses_nothing, Site::shared_by);

pub fn killing_the_agent_mid_drain_loses_nothing(site: &Site) {
    let name = site.name(1);
    let host = site.join(1);
    let (job, slurmd) = (site.start_job(name), slurmd_pid(&host));
    site.cli(&format!("drain {name} --reason cluster"));
    host.sh("slurm-node-agent drain --reason local");
    let agent = host.sh("systemctl show slurm-node-agent -P MainPID");
    let waiting = host.spawn("slurm-node-agent drain --reason local --wait");
    wait_for_progress(&waiting, &format!("{name}: "));
    host.sh(format!("kill -9 {agent}"));

    let report = wait_for_status(&host, "to be draining again", |report| report["phase"] == "Draining");
    assert_ne!(host.sh("systemctl show slurm-node-agent -P MainPID"), agent);
    assert_eq!(report["holds"].as_array().unwrap().len(), 2);
    assert_eq!(site.node(name).unwrap().reason, "admin: cluster; admin@host: local [slurm-node-agent]");
    job.finish();
    assert_has(&waiting.finish().stdout, &[&format!("{name} is Drained")]);
    site.wait_for_phase(name, "Drained");

    assert_has(&site.resume_while_still_held(name), &["stays drained", "admin@host: local", "--on-host"]);
    assert_has(&host.sh("slurm-node-agent resume --wait"), &[&format!("{name} is Ready")]);
    assert_eq!(slurmd_pid(&host), slurmd);
}
