//! Who used the cores during a part of a benchmark, and what the API server was asked.

use std::collections::BTreeMap;

use sna_tests::Lab;

use crate::probes::{CONTROLLER, Metrics, cpu_seconds, now};
use crate::speed::SpeedProbe;

/// Rarer requests are only counted in the total.
const LEAST_FOR_A_HOST: f64 = 0.05;

pub struct Profile {
    time: f64,
    cpu: [(&'static str, f64); 7],
    requests: BTreeMap<String, f64>,
    speed: SpeedProbe,
}

fn label<'a>(series: &'a str, name: &str) -> &'a str {
    let value = series.split_once(&format!(",{name}=\"")).and_then(|(_, rest)| rest.split_once('"'));
    value.map_or("", |(value, _)| value)
}

impl Profile {
    pub fn begin(lab: &Lab) -> Self {
        let (kube, ctl, machine) = (lab.kube(), lab.ctl(), lab.host(1));
        let cpu = [
            ("the API server", &kube, "kube-apiserver"),
            ("etcd", &kube, "etcd"),
            ("kube-controller-manager", &kube, "kube-controller-manager"),
            ("slurmctld", &ctl, "slurmctld"),
            ("slurmrestd", &ctl, "slurmrestd"),
            ("the controller", &kube, CONTROLLER),
            ("all agents", &machine, "swarm"),
        ];
        let is_up =
            |host: &sna_tests::Host, unit| host.try_sh(format!("systemctl is-active {unit}")).success();
        let cpu = cpu
            .map(|(name, host, unit)| (name, if is_up(host, unit) { cpu_seconds(host, unit) } else { 0.0 }));
        let mut requests = BTreeMap::new();
        for (series, count) in Metrics::of_api_server(&kube).iter().flat_map(Metrics::samples) {
            if series.starts_with("apiserver_request_total") {
                let [verb, resource, part] =
                    ["verb", "resource", "subresource"].map(|name| label(series, name));
                let kind = format!("{verb} {resource}/{part}");
                let refused = if series.contains("code=\"429\"") { " (429)" } else { "" };
                *requests.entry(format!("{}{refused}", kind.trim_end_matches('/'))).or_default() += count;
            }
        }
        Self { time: now(), cpu, requests, speed: SpeedProbe::start() }
    }

    pub fn print(self, lab: &Lab, what: &str, hosts: usize) {
        let (seconds, after) = (now() - self.time, Self::begin(lab));
        let used = self
            .cpu
            .iter()
            .zip(after.cpu)
            .map(|((name, before), (_, cpu))| format!("{name} {:.1}", cpu - before));
        println!("       {what}, CPU seconds in {seconds:.0} s: {}", used.collect::<Vec<_>>().join(", "));
        println!("       {what}, a fixed loop took {:.2} ms", self.speed.millis());
        let each = |(kind, count): (String, f64)| {
            let count = (count - self.requests.get(&kind).unwrap_or(&0.0)) / hosts as f64;
            (kind, count)
        };
        let mut requests: Vec<_> = after.requests.into_iter().map(each).collect();
        requests.sort_by(|first, second| second.1.total_cmp(&first.1));
        let total: f64 = requests.iter().map(|(_, count)| count).sum();
        let common = requests.iter().filter(|(_, count)| *count >= LEAST_FOR_A_HOST);
        let listed: Vec<_> = common.map(|(kind, count)| format!("{count:.2} {kind}")).collect();
        println!("       {what}, {total:.1} requests for each host: {}", listed.join(", "));
    }
}
