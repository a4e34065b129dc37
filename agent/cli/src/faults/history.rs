//! `history`: the incidents, and the hosts and parts that cost most.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, ensure};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use sna_api::client::call_opt;
use sna_api::{HostHistory, format_time};
use sna_plan::Seconds;
use sna_plan::repair::{History, Incident, IncidentFault};

use crate::args::{HistoryArgs, KubeArgs, OutputFormat, Targets};
use crate::cluster::{self, members};
use crate::output;

/// In the brief text. JSON has all.
const MAX_INCIDENTS: usize = 20;
const MAX_RANKED: usize = 10;

/// The output of `history -o json`.
#[derive(Default, Serialize)]
pub struct HistoryListing {
    pub incidents: Vec<HostIncident>,
    pub hosts: Vec<Ranked>,
    pub parts: Vec<Ranked>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostIncident {
    pub host: String,
    gpu_hours: f64,
    #[serde(flatten)]
    pub incident: Incident,
    #[serde(skip)]
    pub until: Seconds,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ranked {
    pub name: String,
    pub faults: u64,
    pub gpu_hours: f64,
    /// For a part: where it has failed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub hosts: BTreeSet<String>,
    /// For a host: why it is in quarantine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<String>,
}

fn hours(seconds: u64) -> f64 {
    seconds as f64 / 3600.0
}

impl HistoryListing {
    /// Takes each host with its history, and the time until which its open incident has lasted.
    pub fn new(histories: Vec<(String, History, Seconds)>) -> Self {
        let (mut listing, mut parts) = (Self::default(), BTreeMap::<String, Ranked>::new());
        for (host, history, until) in histories {
            let quarantine = history.quarantine.as_ref().map(|it| it.cause.clone());
            let mut ranked = Ranked { name: host.clone(), quarantine, ..Ranked::default() };
            for total in history.totals(until) {
                let part = (!total.part.is_empty()).then(|| {
                    let part = parts.entry(total.part.clone()).or_default();
                    part.name.clone_from(&total.part);
                    part.hosts.insert(host.clone());
                    part
                });
                for sum in [&mut ranked].into_iter().chain(part) {
                    sum.faults += u64::from(total.faults);
                    sum.gpu_hours += hours(total.gpu_seconds);
                }
            }
            listing.hosts.extend((ranked.faults > 0).then_some(ranked));
            listing.incidents.extend(history.incidents.into_iter().map(|incident| HostIncident {
                host: host.clone(),
                gpu_hours: hours(incident.gpu_seconds(until)),
                incident,
                until,
            }));
        }
        listing.parts = parts.into_values().collect();
        listing.incidents.sort_by_key(|it| (it.incident.began, it.incident.number));
        for ranking in [&mut listing.hosts, &mut listing.parts] {
            ranking.sort_by_key(|it| Reverse((it.faults, it.gpu_hours.to_bits())));
        }
        listing
    }
}

pub async fn read(client: &Client) -> anyhow::Result<Vec<HostHistory>> {
    let (api, mut all) = (Api::<HostHistory>::default_namespaced(client.clone()), Vec::new());
    let mut params = ListParams::default().limit(100);
    loop {
        let page = call_opt(api.list(&params)).await?.context(sna_api::manifests::NOT_INSTALLED)?;
        all.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}

pub async fn run(kube: &KubeArgs, args: &HistoryArgs) -> anyhow::Result<()> {
    let names = Targets { names: args.names.clone(), ..Targets::default() }.expanded_names()?;
    let client = cluster::connect(kube).await?;
    let everyone = Targets::default();
    let (mut objects, members) = tokio::try_join!(read(&client), members::choose(&client, &everyone))?;
    let members: BTreeSet<String> = members.iter().map(ResourceExt::name_any).collect();
    objects.retain(|object| names.is_empty() || names.contains(&object.name_any()));
    for name in names.difference(&members) {
        let is_known = objects.iter().any(|object| object.name_any() == *name);
        ensure!(
            is_known,
            "namespace {} has no member {name}: see `slurm-node-agent members`",
            client.default_namespace()
        );
    }
    // A host that was removed in mid-incident costs nothing any more.
    let until = |name: &String| if members.contains(name) { sna_api::now() } else { 0 };
    let histories = objects.into_iter().map(|it| (it.name_any(), until(&it.name_any()), it.spec.history));
    let listing =
        HistoryListing::new(histories.map(|(name, until, history)| (name, history, until)).collect());
    if args.format.output == OutputFormat::Json {
        return output::json(&listing);
    } else if listing.incidents.is_empty() {
        output::line("No incident is on record.");
        return Ok(());
    }
    if names.is_empty() {
        show_briefly(&listing.incidents)
    } else {
        listing.incidents.iter().for_each(show_in_full)
    }
    show_ranking(["HOST", "QUARANTINE"], &listing.hosts);
    show_ranking(["PART", "HOSTS"], &listing.parts);
    Ok(())
}

fn time_out(HostIncident { incident, until, .. }: &HostIncident) -> String {
    let seconds = incident.returned.map_or(*until, |at| at.0).saturating_sub(incident.began.0);
    let rounded = Duration::from_secs(if seconds < 3600 { seconds } else { seconds / 60 * 60 });
    match incident.returned {
        Some(_) => humantime::format_duration(rounded).to_string(),
        None if *until == 0 => "until its removal".to_owned(),
        None => format!("{} so far", humantime::format_duration(rounded)),
    }
}

fn show_briefly(incidents: &[HostIncident]) {
    let older = incidents.len().saturating_sub(MAX_INCIDENTS);
    let row = |listed: &HostIncident| {
        let HostIncident { host, incident, .. } = listed;
        let cause = incident.cause().map(IncidentFault::describe).unwrap_or_default();
        [
            host.clone(),
            format_time(incident.began.0),
            time_out(listed),
            incident.jobs.len().to_string(),
            cause,
        ]
    };
    let header = ["HOST", "BEGAN", "OUT", "JOBS", "FAULT"].map(String::from);
    output::table([header].into_iter().chain(incidents.iter().skip(older).map(row)));
    output::print("\n");
    if older > 0 {
        output::progress(&format!("{older} older incidents are left out. Name a host, or use -o json."));
    }
}

fn show_in_full(listed: &HostIncident) {
    let HostIncident { host, incident, .. } = listed;
    let mut rows = vec![
        ("Incident", format!("{} of {host}", incident.number)),
        ("Began", format_time(incident.began.0)),
    ];
    for fault in &incident.faults {
        rows.extend([
            ("Fault", format!("{}: {}", fault.check, fault.describe())),
            ("Evidence", fault.evidence.clone()),
        ]);
    }
    rows.push(("Jobs", incident.jobs.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")));
    rows.extend(incident.tried.iter().map(|attempt| {
        let outcome = if attempt.outcome.is_empty() { "under way" } else { &attempt.outcome };
        ("Tried", format!("{} {}: {outcome}", format_time(attempt.at.0), attempt.step))
    }));
    let returned = incident.returned.map_or("not yet".to_owned(), |at| format_time(at.0));
    rows.push(("Returned", format!("{returned} (out for {})", time_out(listed))));
    rows.retain(|(_, text)| !text.is_empty());
    output::table(rows.into_iter().map(|(name, text)| [format!("{name}:"), text]));
    output::print("\n");
}

fn show_ranking([what, more]: [&str; 2], ranking: &[Ranked]) {
    let row = |it: &Ranked| {
        let hosts = sna_slurm::hostlist::compress(it.hosts.iter().map(String::as_str));
        [
            it.name.clone(),
            it.faults.to_string(),
            format!("{:.1}", it.gpu_hours),
            it.quarantine.clone().unwrap_or(hosts),
        ]
    };
    let mut costliest: Vec<&Ranked> = ranking.iter().collect();
    costliest.sort_by_key(|it| Reverse(it.gpu_hours.to_bits()));
    costliest.truncate(MAX_RANKED);
    // One long outage can cost more than many short ones, so the worst by either measure are shown.
    let is_worst = |(rank, it): &(usize, &Ranked)| {
        *rank < MAX_RANKED || costliest.iter().any(|worst| worst.name == it.name)
    };
    let rows = ranking.iter().enumerate().filter(is_worst).map(|(_, it)| row(it));
    if !ranking.is_empty() {
        output::table([[what, "FAULTS", "GPU-HOURS LOST", more].map(String::from)].into_iter().chain(rows));
        output::print("\n");
    }
}
