//! Standby.

use super::{Fleet, hook_runs, set_hook};
use crate::support::*;

pub fn from_six_to_two_and_back(fleet: &Fleet) {
    for host in &fleet.hosts {
        set_hook(host, "enter-standby", "! pgrep -x slurmstepd --list-full | grep batch");
        set_hook(host, "leave-standby", "");
    }
    let busy = ["n4", "n5", "n6"];
    let jobs = busy.map(|name| fleet.submit_job(name));
    jobs.iter().for_each(|job| job.wait_until_running());
    fleet.pause_jobs();
    for name in ["n1", "n2", "n3"].into_iter().chain(busy) {
        fleet.wait_until_seen(name, if busy.contains(&name) { "MIXED" } else { "IDLE" });
    }
    let scale = |replicas: u32| fleet.kubectl(&format!("scale hostpool {POOL} --replicas {replicas}"));
    let wait_for_standby =
        |count: u32| fleet.wait_for_pool("ConfigApplied", |pool, _| pool["status"]["standbyHosts"] == count);
    scale(2);
    wait_for_standby(3);
    fleet.continue_jobs();
    fleet.wait_for_phase("n6", "Draining");
    assert_eq!(hook_runs(fleet, "enter-standby"), ["n1", "n2", "n3"]);
    jobs.iter().for_each(|job| job.finish());
    wait_for_standby(4);
    let seen = fleet.kube().json(format!("kubectl get hostpool {POOL} --subresource scale -o json"));
    assert_eq!(
        seen["status"],
        serde_json::json!({"replicas": 2, "selector": format!("slurm-node-agent.io/pool={POOL}")})
    );
    assert_eq!(fleet.node("n6").unwrap().reason, "standby [slurm-node-agent]");

    // Kubernetes' own autoscaler, which needs no metric to reach its minimum.
    let job = fleet.submit_job("n6");
    fleet.kubectl(&format!("autoscale hostpool {POOL} --min 6 --max 6"));
    job.wait_until_running();
    fleet.wait_for_pool("ConfigApplied", |pool, _| {
        pool["status"]["readyHosts"] == 6 && pool["status"]["replicas"] == 6
    });
    fleet.kubectl("delete hpa --all");
    job.finish();
    assert_eq!(
        ["enter-standby", "leave-standby"].map(|hook| hook_runs(fleet, hook)),
        [["n1", "n2", "n3", "n6"]; 2]
    );
}
