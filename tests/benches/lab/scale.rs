//! The controller and the API server under hundreds and thousands of agents.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sna_tests::{Host, Lab, wait_for_within};

use crate::probes::{CONTROLLER, Metrics, cpu_seconds, logged, memory, now, number};
use crate::profile::Profile;
use crate::swarm::{self, SWARM};
use crate::{not_run, verdict};

const IDLE: Duration = Duration::from_secs(60);
/// Beyond this size, the hosts only join and idle.
const MOST_TO_SHAKE: usize = 5000;
const SAMPLE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(600);
const LIMIT_KIB: f64 = 150e6 / 1024.0;
/// Of the API server's histogram of authorization times. Each bucket ends at twice the one before.
const FIRST_BUCKET: f64 = 0.001;
const BUCKETS: i32 = 15;

struct Cost {
    hosts: f64,
    peak_kib: f64,
    idle_cores: f64,
    join_seconds: f64,
    authorization_seconds: f64,
    met: bool,
}

pub fn run() -> bool {
    let sizes = std::env::var("SNA_SWARM").unwrap_or_else(|_| "500 5000 10000".to_owned());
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
    let is_linear = costs.array_windows().filter(|pair| !linear(pair)).count() == 0;
    is_linear & is_constant(&costs[0], &costs[1]) & costs.iter().all(|cost| cost.met)
}

fn is_constant(small: &Cost, large: &Cost) -> bool {
    let compare = |measure: &str, limit: f64, millis: fn(&Cost) -> f64| {
        let (few, many) = (millis(small), millis(large));
        let result = format!("{many:.3} ms against {few:.3} ms, {:.2} times", many / few);
        let measure = format!("{measure}, {} hosts against {}", large.hosts, small.hosts);
        verdict(&measure, &result, &format!("at most {limit} times"), many <= limit * few)
    };
    compare("authorization of a request", 1.5, |cost| 1000.0 * cost.authorization_seconds)
        & compare("the join of a host", 1.2, |cost| 1000.0 * cost.join_seconds / cost.hosts)
}

fn measure(hosts: usize) -> Cost {
    let lab = swarm::lab();
    let kube = lab.kube().within(PATIENCE);
    lab.set_slurm_conf(&[("MaxNodeCount", &(hosts + 10).to_string())]);
    let (profile, started) = (Profile::begin(&lab), Instant::now());
    swarm::start(&lab, &lab.host(1), hosts, None);
    let join_seconds = started.elapsed().as_secs_f64();
    println!("       {hosts} hosts joined in {join_seconds:.0} s");
    profile.print(&lab, "the join", hosts);

    sleep(IDLE / 2);
    let IdleCost { cores: idle_cores, requests: idle_rate, authorization_seconds } = idle(&lab, hosts);
    let mut met = is_steady(&lab, hosts);
    if hosts <= MOST_TO_SHAKE {
        met &= burst(&lab, &kube, hosts) & outage(&lab, &kube, hosts, idle_rate);
    }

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
    swarm::wipe(&lab);
    Cost { hosts: hosts as f64, peak_kib, idle_cores, join_seconds, authorization_seconds, met }
}

fn requests(metrics: &Metrics) -> f64 {
    metrics.sum(&["authorization_attempts_total"])
}

fn called_silent(kube: &Host) -> usize {
    logged(kube, CONTROLLER, "has not renewed its Lease").len()
}

fn is_steady(lab: &Lab, hosts: usize) -> bool {
    let connections = number(&lab.host(1), "ss -Htn state established dport = :6443 | wc -l") as usize;
    let (ready, silent) = (swarm::in_phase(&lab.kube(), "Ready"), called_silent(&lab.kube()));
    let result = format!("{ready} are ready on {connections} connections, and {silent} were called silent");
    let met = ready == hosts && connections == hosts && silent == 0;
    verdict(&format!("{hosts} idle hosts"), &result, "all, on one each, and none", met)
}

struct IdleCost {
    /// The controller's.
    cores: f64,
    /// To the API server, a second.
    requests: f64,
    /// For one request.
    authorization_seconds: f64,
}

fn authorizations_over(api: &Metrics, seconds: f64) -> f64 {
    let within = api.sum(&["authorization_duration_seconds_bucket", &format!("le=\"{seconds}\"")]);
    api.sum(&["authorization_duration_seconds_count"]) - within
}

/// Counts each that missed the first bucket at the lower end of its own.
fn least_time_of_slow_authorizations(api: &Metrics) -> f64 {
    let bounds = (1..BUCKETS).map(|bucket| FIRST_BUCKET * 2_f64.powi(bucket));
    let beyond: f64 = bounds.map(|bound| authorizations_over(api, bound) * bound / 2.0).sum();
    authorizations_over(api, FIRST_BUCKET) * FIRST_BUCKET + beyond
}

fn idle(lab: &Lab, hosts: usize) -> IdleCost {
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
            api.sum(&["authorization_duration_seconds_sum"]),
            authorizations_over(&api, FIRST_BUCKET),
            least_time_of_slow_authorizations(&api),
            api.sum(&["go_gc_duration_seconds_count"]),
        ]
    };
    let (profile, before) = (Profile::begin(lab), read());
    sleep(IDLE);
    let after = read();
    profile.print(lab, "at rest", hosts);
    let [_, controller, kubernetes, slurm, requests, reads, reading, authorizing, slow, waiting, collections] =
        std::array::from_fn(|index| (after[index] - before[index]) / (after[0] - before[0]));
    println!(
        "       {hosts} idle hosts: {requests:.0} requests a second; cores: {controller:.3} for the controller, \
         {kubernetes:.2} for Kubernetes, {slurm:.2} for Slurm; Slurm is read every {:.1} s, in {:.2} s; \
         the controller has {:.0} MB; authorizing a request takes {:.3} ms",
        1.0 / reads,
        reading / reads,
        memory(&kube, CONTROLLER, "VmRSS") * 1024.0 / 1e6,
        1000.0 * authorizing / requests,
    );
    let seconds = after[0] - before[0];
    println!(
        "       {hosts} idle hosts: {:.0} of {:.0} authorizations took over 1 ms, and at least {:.0}% of the time of all; \
         the API server collected garbage {:.0} times",
        slow * seconds,
        requests * seconds,
        100.0 * waiting / authorizing,
        collections * seconds,
    );
    assert!(authorizing > 0.0, "the API server's metrics show no time for authorization");
    IdleCost { cores: controller, requests, authorization_seconds: authorizing / requests }
}

fn burst(lab: &Lab, kube: &Host, hosts: usize) -> bool {
    let count = hosts.min(1000);
    let profile = Profile::begin(lab);
    let baseline = number(kube, format!("{SWARM} bare-writes {count} s1"));
    profile.print(lab, "the bare writes and their set-up", count);
    let (profile, began) = (Profile::begin(lab), now());
    kube.sh(format!("slurm-node-agent drain 's[1-{count}]' --reason burst --wait >/dev/null 2>&1"));
    let took = now() - began;
    profile.print(lab, "the drain", count);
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
fn outage(lab: &Lab, kube: &Host, hosts: usize, idle_rate: f64) -> bool {
    let silent_before = called_silent(kube);
    let lease = number(kube, "kubectl get lease sna-host-s1 -o jsonpath={.spec.leaseDurationSeconds}");
    let (heartbeat, outage) = (lease / 3.0, Duration::from_secs_f64(lease + 5.0));
    // The lab's administrator is exempt from the API server's limits, and this user is not.
    kube.sh(
        "kubectl create rolebinding person --user person --clusterrole view; systemctl stop kube-apiserver",
    );
    let ask = "kubectl --as person --request-timeout 10s get services";
    let (mut unanswered, mut slowest) = (0, 0.0_f64);
    sleep(outage);
    let profile = Profile::begin(lab);
    kube.sh("systemctl start kube-apiserver");
    let began = now();
    let sample =
        || wait_for_within(PATIENCE, "metrics", || Metrics::of_api_server(kube).ok_or_else(String::new));
    let (mut last, mut peak, mut back_after) = ((began, requests(&sample())), 0.0_f64, None);
    // Until every host that could be called silent would have been.
    while back_after.is_none() || now() < began + lease + 20.0 {
        assert!(now() < began + PATIENCE.as_secs_f64(), "the hosts never came back");
        sleep(SAMPLE);
        let asked = now();
        unanswered += usize::from(!kube.try_sh(ask).success());
        slowest = slowest.max(now() - asked);
        let (metrics, time) = (sample(), now());
        peak = peak.max((requests(&metrics) - last.1) / (time - last.0));
        last = (time, requests(&metrics));
        // The API server counts a list of one name as a GET.
        let lists =
            metrics.sum(&["apiserver_request_total", "code=\"200\"", "\"nodesetmembers\"", "\"GET\""]);
        back_after = back_after.or((lists >= hosts as f64).then_some(time - began));
    }
    profile.print(lab, "the return", hosts);
    let silent = called_silent(kube) - silent_before;
    let result = format!(
        "all watch again after {:.0} s, at {peak:.0} requests a second at most, {:.1} times the idle rate; {silent} were called silent; \
         kubectl failed {unanswered} times, and took {slowest:.1} s at most",
        back_after.unwrap(),
        peak / idle_rate
    );
    let calm =
        silent == 0 && peak <= 10.0 * idle_rate && unanswered == 0 && back_after.unwrap() <= 2.0 * heartbeat;
    verdict(
        &format!("{hosts} hosts after {outage:?} without the API server"),
        &result,
        &format!("two heartbeats of {heartbeat} s, under 10 times, none, and never"),
        calm,
    )
}
