//! What an administrator sees of the hosts, with nothing but a kubeconfig.

use sna_tests::wait_for;

use crate::support::faults::log_xid_on;
use crate::support::*;

#[test]
fn members_and_status_say_why_a_host_takes_no_jobs() {
    let site = Site::new();
    let hosts = [1, 2, 3, 4].map(|number| site.join_with_kernel_log(number));
    let watch = site.kube().spawn("slurm-node-agent members --phase drained,draining --watch");
    wait_for_progress(&watch, "None of the 4 members matches");
    let job = site.start_job("n4");
    for (host, code) in hosts.iter().zip([79, 79, 13]) {
        log_xid_on(host, 2, code);
    }
    let lines = |options: &str, starts: &[&str]| {
        wait_for(&format!("members {options}"), || {
            let text = site.cli(&format!("members {options}"));
            let rows: Vec<String> = text.lines().skip(1).map(str::to_owned).collect();
            let is_same =
                rows.len() == starts.len() && rows.iter().zip(starts).all(|(row, it)| row.starts_with(it));
            if is_same { Ok(rows) } else { Err(text) }
        })
    };
    let rows = lines("--check xid", &["n[1-2] ", "n3 "]);
    assert_has(&rows[0], &["Drained", "Xid 79", "`scontrol update nodename=NAME state=resume`)"]);
    assert_has(&rows[1], &["Ready", "warning: ", "Xid 13"]);
    assert_has(&lines("--phase Drained -o wide", &["n1 ", "n2 "])[1], &["nodename=n2 state=resume`)"]);
    assert_has(&site.kube().try_sh("slurm-node-agent members --check xdi").stderr, &["use one of", "xid"]);

    assert_has(&site.cli("members --versions"), &["kernel", "slurmd", "n[1-4]"]);
    site.kubectl("label nsm n1 n3 rack=r7");
    assert_has(
        &site.cli("report --by rack"),
        &["<h3>r7</h3>", "<h3>no rack</h3>", "<b>2</b> faulty", "n[1-2] (2)", "Xid 79"],
    );

    let late = site.kube().try_sh("slurm-node-agent drain 'n[3-4]' --reason fans --wait --timeout 10s");
    assert_error(&late, &["error: n4: not done after 10s"]);
    site.kube().sh("ln -sf /usr/bin/slurm-node-agent /usr/local/bin/kubectl-slurm_node_agent");
    let status = site.kubectl("slurm-node-agent status n4");
    assert_has(
        &status,
        &["Draining", "Since:", "lift with `slurm-node-agent resume n4`", &format!("job {}", job.id())],
    );
    job.finish();
    site.cli("resume n4 --wait");
    wait_for("the watch", || {
        let text = watch.stdout();
        let has_all = [" n1 Drained: ", " n4 Draining: "].iter().all(|part| text.contains(part));
        if has_all { Ok(()) } else { Err(text) }
    });

    site.kube().sh("systemctl stop sna-controller");
    hosts[3].poweroff();
    wait_for("the silence", || {
        Some(site.cli("status n4")).filter(|it| it.contains("its last word")).ok_or_else(String::new)
    });
}
