//! The controller and the API server under hundreds and thousands of agents.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sna_tests::{Host, Lab, wait_for_within};

use crate::probes::{CONTROLLER, Metrics, cpu_seconds, logged, memory, now, number};
use crate::swarm::{self, SWARM};
use crate::{not_run, verdict};

const IDLE: Duration = Duration::from_secs(60);
const DEFAULT_HEARTBEAT: usize = 30;
/// Longer than a Lease.
const OUTAGE: Duration = Duration::from_secs(95);
const SAMPLE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(600);
const LIMIT_KIB: f64 = 150e6 / 1024.0;

struct Cost {
    hosts: f64,
    peak_kib: f64,
    idle_cores: f64,
    met: bool,
}

pub fn run() -> bool {
    let sizes = std::env::var("SNA_SWARM").unwrap_or_else(|_| "500 5000".to_owned());
    let costs: Vec<Cost> = sizes.split_whitespace().map(|size| measure(size.parse().unwrap())).collect();
    let linear = |[small, large]: &[Cost; 2]| {
        let [hosts, memory, cpu] =
            [large.hosts / small.hosts, large.peak_kib / small.peak_kib, large.idle_cores / small.idle_cores];
        let result = format!(
            "{hosts:.0} times the hosts take {memory:.1} times the memory and {cpu:.1} times the CPU"
        );
        verdict("the controller's growth", &result, "no worse than linear", memory <= hosts && cpu <= hosts)
    };
    if costs.len() < 2 {
        return not_run("the controller's growth", "SNA_SWARM names fewer than two sizes");
    }
    costs.array_windows().filter(|pair| !linear(pair)).count() == 0 && costs.iter().all(|cost| cost.met)
}

fn measure(hosts: usize) -> Cost {
    let lab = swarm::lab();
    let kube = lab.kube().within(PATIENCE);
    lab.set_slurm_conf(&[("MaxNodeCount", &(hosts + 10).to_string())]);
    let started = Instant::now();
    swarm::start(&lab, &lab.host(1), hosts, DEFAULT_HEARTBEAT);
    println!("       {hosts} hosts joined in {:.0?}", started.elapsed());

    sleep(IDLE / 2);
    let (idle_cores, idle_rate) = idle(&lab, hosts);
    let met = burst(&lab, &kube, hosts) & outage(&kube, hosts, idle_rate);

    let (metrics, peak_kib) = (Metrics::of_controller(&kube), memory(&kube, CONTROLLER, "VmHWM"));
    let [all, quick] =
        ["+Inf", "1"].map(|bound| metrics.sum(&[&format!("reconcile_seconds_bucket{{le=\"{bound}\"}}")]));
    assert!(all > 0.0, "the controller's metrics count no reconcile");
    let result = format!(
        "{:.0} MB at its peak; {:.2}% of {all} reconciles within 1 s",
        peak_kib * 1024.0 / 1e6,
        100.0 * quick / all
    );
    let light = peak_kib < LIMIT_KIB && quick >= 0.99 * all;
    let met = met & verdict(&format!("the controller at {hosts}"), &result, "under 150 MB, and 99%", light);
    Cost { hosts: hosts as f64, peak_kib, idle_cores, met }
}

fn requests(metrics: &Metrics) -> f64 {
    metrics.sum(&["authorization_attempts_total"])
}

/// Returns the controller's cores, and the API server's requests a second.
fn idle(lab: &Lab, hosts: usize) -> (f64, f64) {
    let (kube, ctl) = (lab.kube(), lab.ctl());
    let read = || {
        let (api, own) = (Metrics::of_api_server(&kube).unwrap(), Metrics::of_controller(&kube));
        [
            now(),
            cpu_seconds(&kube, CONTROLLER),
            cpu_seconds(&kube, "kube-apiserver") + cpu_seconds(&kube, "etcd"),
            cpu_seconds(&ctl, "slurmctld") + cpu_seconds(&ctl, "slurmrestd"),
            requests(&api),
            own.sum(&["slurm_read_seconds_count"]),
            own.sum(&["slurm_read_seconds_sum"]),
        ]
    };
    let before = read();
    sleep(IDLE);
    let after = read();
    let [_, controller, kubernetes, slurm, requests, reads, reading] =
        std::array::from_fn(|index| (after[index] - before[index]) / (after[0] - before[0]));
    println!(
        "       {hosts} idle hosts: {requests:.0} requests a second; cores: {controller:.3} for the controller, \
         {kubernetes:.2} for Kubernetes, {slurm:.2} for Slurm; Slurm is read every {:.1} s, in {:.2} s; \
         the controller has {:.0} MB",
        1.0 / reads,
        reading / reads,
        memory(&kube, CONTROLLER, "VmRSS") * 1024.0 / 1e6,
    );
    (controller, requests)
}

fn burst(lab: &Lab, kube: &Host, hosts: usize) -> bool {
    let count = hosts.min(1000);
    let baseline = number(kube, format!("{SWARM} bare-writes {count} s1"));
    let began = now();
    kube.sh(format!("slurm-node-agent drain 's[1-{count}]' --reason burst --wait >/dev/null 2>&1"));
    let took = now() - began;
    let drains = logged(&lab.ctl(), "slurmctld", "reason set to: .*burst");
    assert!(drains.len() >= count, "slurmctld logged {} of {count} drains", drains.len());
    let in_slurm = drains.iter().map(|(time, _)| time - began).fold(0.0, f64::max);
    let result = format!(
        "{took:.1} s until `drain --wait` returns, {:.2} times the bare writes' {baseline:.1} s; the last DRAIN after {in_slurm:.1} s",
        took / baseline
    );
    verdict(
        &format!("draining {count} of {hosts} at once"),
        &result,
        "within 2 times",
        took <= 2.0 * baseline,
    )
}

/// A stampede would be requests in a heap, or hosts that are called silent and have to write again.
fn outage(kube: &Host, hosts: usize, idle_rate: f64) -> bool {
    let called_silent = || logged(kube, CONTROLLER, "has not renewed its Lease").len();
    let silent_before = called_silent();
    kube.sh("systemctl stop kube-apiserver");
    sleep(OUTAGE);
    kube.sh("systemctl start kube-apiserver");
    let began = now();
    let sample =
        || wait_for_within(PATIENCE, "metrics", || Metrics::of_api_server(kube).ok_or_else(String::new));
    let (mut last, mut peak, mut back_after) = ((began, requests(&sample())), 0.0_f64, None);
    // Until every host that could be called silent would have been.
    while back_after.is_none() || now() < began + OUTAGE.as_secs_f64() + 15.0 {
        assert!(now() < began + PATIENCE.as_secs_f64(), "the hosts never came back");
        sleep(SAMPLE);
        let (metrics, time) = (sample(), now());
        peak = peak.max((requests(&metrics) - last.1) / (time - last.0));
        last = (time, requests(&metrics));
        // The API server counts a list of one name as a GET.
        let lists =
            metrics.sum(&["apiserver_request_total", "code=\"200\"", "\"nodesetmembers\"", "\"GET\""]);
        back_after = back_after.or((lists >= hosts as f64).then_some(time - began));
    }
    let silent = called_silent() - silent_before;
    let result = format!(
        "all watch again after {:.0} s, at {peak:.0} requests a second at most, {:.1} times the idle rate; {silent} were called silent",
        back_after.unwrap(),
        peak / idle_rate
    );
    let calm = silent == 0 && peak <= 10.0 * idle_rate;
    verdict(
        &format!("{hosts} hosts after {OUTAGE:?} without the API server"),
        &result,
        "under 10 times, and none",
        calm,
    )
}
