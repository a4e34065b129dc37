//! Twenty nodes on an overlay network: hosts have no route to pods, and what leaves a pod is translated.

use std::time::{Duration, Instant};

use sna_tests::{Host, wait_for_within};

use crate::login::{doctor_finds, join_login_host};
use crate::support::*;

/// Slurm splits a sorted list of twenty into four pairs and twelve single nodes, so n7 relays to pod-0.
const HOSTS: [usize; 7] = [1, 2, 3, 4, 5, 6, 7];
const PODS: usize = 13;
const WIDE_TREE: (&str, &str) = ("TreeWidth", "65533");
/// slurmctld then pings every 10 s the nodes that it has not heard from.
const SHORT_TIMEOUT: (&str, &str) = ("SlurmdTimeout", "30");
/// Pings often go to only some nodes. A site's health check goes to all at once.
const HEALTH_CHECK: [(&str, &str); 2] = [("HealthCheckProgram", "/bin/true"), ("HealthCheckInterval", "25")];
const SLURMCTLD_LOG: &str = "/var/log/slurm/slurmctld.log";

/// Returns the worker that stands for the Kubernetes Node.
fn start_overlay(site: &Site, settings: &[(&str, &str)]) -> Host {
    site.set_slurm_conf(&[&[SHORT_TIMEOUT][..], &HEALTH_CHECK, settings].concat());
    let node = site.host(8);
    site.start_overlay(&node, PODS);
    node
}

/// With the default heartbeat, which is lighter on a machine that runs other labs too.
fn join_hosts(site: &Site) {
    let joins = HOSTS.map(|number| site.host(number).spawn(JOIN));
    for output in joins.map(|join| join.finish()) {
        assert!(output.success(), "{output}");
        assert_has(&output.stderr, &["warning: the host cannot reach the login pods", "hangs"]);
    }
}

fn silent_nodes(site: &Site) -> String {
    site.ctl().sh("sinfo -hN --dead -o %N")
}

#[test]
fn join_and_doctor_find_the_paths_that_an_overlay_breaks() {
    let site = Site::new();
    let (node, n1, kube) =
        (start_overlay(&site, &[("PartitionName", "all Nodes=ALL")]), site.host(1), site.kube());
    site.refuses(
        &n1,
        JOIN,
        &["worker pods of the NodeSet gpu", "not responding", "TreeWidth", "partition all"],
    );
    site.ctl().sh("sed -i 's/^PartitionName=all.*//' /etc/slurm/slurm.conf");
    site.set_slurm_conf(&[WIDE_TREE]);
    join_hosts(&site);

    let finds = |host: &Host, status: &str, part: &str| {
        wait_for_within(Duration::from_secs(90), &format!("doctor to say {part:?}"), || {
            let found = doctor_finds(host, "", status).join("\n");
            if found.contains(part) { Ok(()) } else { Err(found) }
        });
    };
    assert_eq!([doctor_finds(&n1, "", "failed"), doctor_finds(&kube, "", "failed")].concat(), [""; 0]);
    finds(&n1, "warning", "paths: the host cannot reach pods, so `srun` to it hangs");
    finds(&kube, "warning", "paths: the host cannot reach the login pods (such as 10.244.0.10:6818)");
    let from_pod =
        |pod: &str| node.try_sh(format!("in-pod {pod} slurm-node-agent doctor --job --user root n1"));
    assert_has(&from_pod("login-0").stdout, &["srun hangs", "hostNetwork"]);
    let on_host_network = from_pod("login-1");
    assert!(on_host_network.success(), "{on_host_network}");
    site.kubectl("delete pod login-0");
    finds(&kube, "ok", "paths: the host has no route to pods, and nothing in the cluster needs one");

    // What `join` has refused to let happen.
    site.set_slurm_conf(&[("TreeWidth", "")]);
    finds(&kube, "failed", "Slurm can relay its messages to them through the host");
    finds(&n1, "failed", "Slurm can relay its messages to them through the host");
    wait_for_within(Duration::from_secs(120), "a healthy pod to be not responding", || {
        Some(silent_nodes(&site)).filter(|nodes| nodes.contains("pod-")).ok_or_else(String::new)
    });
}

#[test]
fn twenty_nodes_run_jobs_for_ten_minutes() {
    const ROUND: Duration = Duration::from_secs(40);
    let site = Site::new();
    let (node, ctl) = (start_overlay(&site, &[WIDE_TREE, ("DebugFlags", "Route")]), site.ctl());
    join_hosts(&site);
    let login = join_login_host(&site, 9);
    assert_eq!(site.nodes().iter().filter(|node| node.is_available()).count(), 20);
    let logged = ctl.sh(format!("wc -l <{SLURMCTLD_LOG}"));

    let count_hosts = |command: &str| format!("{command} --mem 1 hostname | sort -u | wc -l");
    let batch = |partition: &str, nodes: usize| {
        let script = format!("test $({}) = {nodes}", count_hosts("srun"));
        format!(
            "sbatch --wait --no-requeue --mem 1 -D /tmp -o /dev/null -p {partition} -N {nodes} --wrap '{script}'"
        )
    };
    let (started, mut rounds) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(600) {
        let on_hosts = count_hosts("srun -p cpu -N 7");
        let on_pods = count_hosts(&format!("srun -p gpu -N {PODS}"));
        assert_eq!(login.sh(&on_hosts), "7");
        assert_eq!(node.sh(format!("in-pod login-1 {on_hosts}")), "7");
        assert_eq!(node.sh(format!("in-pod login-1 {on_pods}")), PODS.to_string());
        let from_pod = node.spawn(format!("in-pod login-0 {}", batch("cpu", 7)));
        login.sh(batch("gpu", PODS));
        let from_pod = from_pod.finish();
        assert!(from_pod.success(), "{from_pod}");
        rounds += 1;
        // slurmctld pings only the nodes that have been quiet.
        let quiet_until = Instant::now() + ROUND;
        while Instant::now() < quiet_until {
            assert_eq!(silent_nodes(&site), "");
            std::thread::sleep(Duration::from_secs(2));
        }
    }

    let log = ctl.sh(format!("sed 1,{logged}d {SLURMCTLD_LOG}"));
    let silences: Vec<_> =
        log.lines().filter(|line| line.to_lowercase().contains("not responding")).collect();
    assert_eq!(silences, [""; 0]);
    let to_all = log.lines().filter(|line| line.contains("hl=n[1-7],pod-[0-12] ")).count();
    eprintln!("{rounds} rounds of five jobs, and {to_all} messages from slurmctld to all twenty nodes");
    assert!(rounds >= 8 && to_all >= 10, "{rounds} rounds, {to_all} messages");
    assert_eq!(site.nodes().iter().filter(|node| node.is_available()).count(), 20);
}
