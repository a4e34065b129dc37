//! How fast an edit, a call back from standby and a failover reach six hosts.

use std::time::Instant;

use sna_tests::{Lab, wait_for};

use crate::{percentile, verdict};

const ROUNDS: usize = 9;
const POOL: &str = "hostpool slurm-worker-cpu";

/// Milliseconds from before `kubectl` starts until `until` succeeds on the Slurm side.
fn after_edit(lab: &Lab, kubectl: &str, until: &str) -> f64 {
    let waiter = lab.ctl().spawn(format!("until {until}; do sleep 0.02; done"));
    let started = Instant::now();
    lab.kube().sh(format!("kubectl {kubectl}"));
    assert!(waiter.finish().success());
    started.elapsed().as_secs_f64() * 1000.0
}

fn report(measure: &str, samples: &[f64], limit_seconds: u32) -> bool {
    let [median, slowest] = [50, 100].map(|percent| percentile(samples, percent));
    let result = format!("{median:.0} ms median, {slowest:.0} ms slowest of {}", samples.len());
    verdict(
        measure,
        &result,
        &format!("within {limit_seconds} s"),
        slowest <= f64::from(limit_seconds) * 1000.0,
    )
}

pub fn run() -> bool {
    let lab = Lab::fresh();
    let (kube, ctl) = (lab.kube(), lab.ctl());
    kube.sh("slurm-node-agent token create --nodeset cpu >/lab/tmp/token");
    (1..=6).for_each(|number| drop(lab.host(number).sh("slurm-node-agent join --token-file /lab/tmp/token")));
    ctl.sh("systemd-run --quiet -p RuntimeMaxSec=400 sh -c 'while sleep 1; do sbatch -Q --mem 1 -D /tmp -o /dev/null --wrap \"sleep 2\"; done'");
    let patch = |spec: &str| format!("patch {POOL} --type merge -p '{{\"spec\": {spec}}}'");
    let wait_for_pool = |field: &str, value: &str| {
        kube.sh(format!("kubectl wait {POOL} --for 'jsonpath={{.status.{field}}}={value}' --timeout 60s"))
    };

    let feature = |round| {
        let until = format!("(($(sinfo -hN -p cpu -o %f | grep -c round{round}) == 6))");
        after_edit(&lab, &patch(&format!(r#"{{"features": ["round{round}"]}}"#)), &until)
    };
    let features: Vec<f64> = (0..ROUNDS).map(feature).collect();

    let call_back = |round| {
        kube.sh(format!("kubectl scale {POOL} --replicas 2"));
        wait_for_pool("standbyHosts", "4");
        let node = ctl.sh("sinfo -hN -p cpu -t drain -o %N | head -1");
        ctl.sh(format!(
            "sbatch -Q -w {node} --mem 1 -D /tmp -o /dev/null --wrap 'touch /lab/tmp/back-{round}'"
        ));
        let took =
            after_edit(&lab, &format!("scale {POOL} --replicas 6"), &format!("[ -e /lab/tmp/back-{round} ]"));
        wait_for_pool("readyHosts", "6");
        took
    };
    let calls: Vec<f64> = (0..ROUNDS).map(call_back).collect();

    let failovers: Vec<f64> = (0..3).map(|round| failover(&lab, round)).collect();
    [
        report("a pool's feature to all 6 nodes in Slurm", &features, 2),
        report("scaling up to a job on a host from standby", &calls, 3),
        report("kill -9 of the leader to the next grant", &failovers, 20),
    ] == [true; 3]
}

/// Kills the leader during a rolling restart.
fn failover(lab: &Lab, round: u16) -> f64 {
    let kube = lab.kube();
    let port = |round: u16| 9818 + round;
    let unit =
        |round: u16| if round == 0 { "sna-controller".to_owned() } else { format!("sna-controller-{round}") };
    kube.sh(format!(
        "systemd-run --quiet --unit {} -E KUBECONFIG=/lab/admin.kubeconfig slurm-node-agent controller --listen 127.0.0.1:{}",
        unit(round + 1),
        port(round + 1)
    ));
    // The newcomer may be handed the cluster once it has settled.
    kube.sh("sleep 15");
    let leader = wait_for("a leader", || {
        let leads = |round: &u16| {
            kube.try_sh(format!(
                r#"curl -s 127.0.0.1:{}/metrics | grep 'leader{{controller="slurm"}} 1'"#,
                port(*round)
            ))
            .success()
        };
        (0..=round + 1).find(leads).ok_or_else(String::new)
    });
    let grants = || kube.sh(format!("kubectl get {POOL} -o 'jsonpath={{.status.disruptions[*].id}}'"));
    let restart = kube.spawn("slurm-node-agent restart 'n[1-6]'");
    wait_for("a grant", || Some(grants()).filter(|ids| !ids.is_empty()).ok_or_else(String::new));
    let started = Instant::now();
    kube.sh(format!("systemctl kill --signal KILL {}", unit(leader)));
    let before = grants();
    wait_for("the next grant", || {
        Some(grants()).filter(|ids| !ids.is_empty() && *ids != before).ok_or_else(String::new)
    });
    let took = started.elapsed();
    assert!(restart.finish().success());
    took.as_secs_f64() * 1000.0
}
