//! How soon each step of a drain follows its cause, on real hosts.

use sna_tests::Lab;

use crate::probes::{logged, number};
use crate::swarm::{self, SWARM};
use crate::{faults, percentile, verdict};

const DRAINS: usize = 200;
const ROUNDS: usize = 15;

pub fn run() -> bool {
    let lab = swarm::lab();
    (1..=4).for_each(|number| drop(lab.host(number).sh("slurm-node-agent join --token-file /lab/tmp/token")));
    lab.host(5).join_by_hand();
    [to_slurm(&lab), after_last_job(&lab), from_scontrol(&lab)] == [true; 3]
}

/// Both end when the journal receives slurmctld's line about the change.
fn to_slurm(lab: &Lab) -> bool {
    let token = lab.ctl().sh("scontrol token username=slurm");
    let kube = lab.kube().within(std::time::Duration::from_secs(600));
    let asked = kube.sh(format!("{token} {SWARM} time-drains {DRAINS} n5 n1 n2 n3 n4"));
    let done = logged(&lab.ctl(), "slurmctld", "reason set to");
    let millis = |kind, column| faults::delays(&asked, &done, kind, column);
    let [bare, written, sent] = [millis("bare", 1), millis("spec", 1), millis("spec", 2)];
    let [p50, p99] = [50, 99].map(|percent| percentile(&written, percent));
    let baseline = percentile(&bare, 50);
    let result = format!(
        "p50 {p50:.1} ms and p99 {p99:.1} ms of {DRAINS}, {:.2} times a bare GET and POST's {baseline:.1} ms; \
         from sending the patch, {:.1} and {:.1} ms",
        p50 / baseline,
        percentile(&sent, 50),
        percentile(&sent, 99)
    );
    let met = p50 <= 2.0 * baseline && p99 < 100.0;
    verdict("spec.drain written to DRAIN in Slurm", &result, "p50 within 2 times, p99 under 100 ms", met)
}

/// The result waits until n1's member holds `text`, and gives that time.
fn watch_member(lab: &Lab, text: &str) -> impl FnOnce() -> f64 + use<> {
    let watch = lab.kube().spawn(format!(
        "exec 3< <(exec curl -sNm 60 --user-agent lab --cacert /lab/ca.crt -H @/lab/admin.header \
            'https://10.77.0.1:6443/apis/slurm-node-agent.io/v1alpha1/namespaces/slurm/nodesetmembers?watch=1&fieldSelector=metadata.name=n1' 2>&1)
        read -r _ <&3; echo watching >&2; grep -qF '{text}' <&3; echo $EPOCHREALTIME; kill $!"
    ));
    sna_tests::wait_for("the watch", || {
        watch.stderr().contains("watching").then_some(()).ok_or_else(String::new)
    });
    || watch.finish().stdout.parse().unwrap()
}

fn report(measure: &str, samples: &[f64], limit_seconds: f64) -> bool {
    let [median, slowest] = [50, 100].map(|percent| percentile(samples, percent));
    let result = format!(
        "{median:.0} ms median, {slowest:.0} ms slowest of {ROUNDS}; Slinky's operator looks every 30 s"
    );
    verdict(measure, &result, &format!("under {limit_seconds} s"), slowest < limit_seconds * 1000.0)
}

fn after_last_job(lab: &Lab) -> bool {
    let (kube, ctl) = (lab.kube(), lab.ctl());
    let round = |round: usize| {
        faults::wait_until_open(lab);
        let end = format!("/lab/tmp/end-{round}");
        ctl.write(
            &format!("{end}.sh"),
            format!("#!/bin/bash\nread -r _ <{end}.fifo; echo $EPOCHREALTIME >{end}\n"),
        );
        ctl.sh(format!("mkfifo {end}.fifo; sbatch -Q -w n1 -D /tmp -o /dev/null {end}.sh"));
        lab.wait_for_node("n1", "to be busy", |node| !node.is("IDLE"));
        kube.sh("slurm-node-agent drain n1 --reason timed; kubectl wait nsm n1 --for 'jsonpath={.status.phase}=Draining'");
        // By then the agent's timer is slow, and only the job's end can be what wakes it.
        let watch = watch_member(lab, r#""phase":"Drained""#);
        // In a reservation, sinfo adds a `$` to the state.
        let last_busy = number(
            &ctl,
            format!(
                "sleep 3; busy=$EPOCHREALTIME; echo >{end}.fifo
                while asked=$EPOCHREALTIME; [[ $(sinfo -hn n1 -p cpu -o %T) != drained* ]]; do busy=$asked; sleep 0.02; done
                echo $busy"
            ),
        );
        let drained = watch();
        kube.sh("slurm-node-agent resume n1");
        ((drained - last_busy) * 1000.0, (drained - number(&ctl, format!("cat {end}"))) * 1000.0)
    };
    let (from_slurm, from_script): (Vec<f64>, Vec<f64>) = (0..ROUNDS).map(round).unzip();
    let [median, slowest] = [50, 100].map(|percent| percentile(&from_script, percent));
    println!(
        "       from the script's last line, with Slurm's own completing: {median:.0} ms median, {slowest:.0} ms slowest"
    );
    report("the last job's end in Slurm to Drained", &from_slurm, 1.0)
}

fn from_scontrol(lab: &Lab) -> bool {
    let round = |round: usize| {
        // Each round starts at another point between two of the controller's reads.
        let (pause, reason) = (2.0 * round as f64 / ROUNDS as f64, format!("by hand {round}."));
        let change = format!(
            "sleep {pause}; echo $EPOCHREALTIME; scontrol update nodename=n1 state=drain reason='{reason}'"
        );
        let watch = watch_member(lab, &reason);
        let changed = number(&lab.ctl(), change);
        (watch() - changed) * 1000.0
    };
    report("an scontrol change to the member's status", &(0..ROUNDS).map(round).collect::<Vec<_>>(), 3.0)
}
