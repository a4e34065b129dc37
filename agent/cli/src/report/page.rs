//! The page's markup. maud escapes every value, and the page has no script.

use std::collections::BTreeMap;

use kube::ResourceExt;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sna_api::{NodeSetMember, format_time};
use sna_plan::{Phase, RequestTime, Seconds, one_line};
use sna_slurm::hostlist;

use super::availability::{self, DAYS};
use crate::cluster::{listing, versions};
use crate::faults::history::{HistoryListing, Ranked};

/// With more hosts, each is a square that has its name only as a tooltip.
const MAX_NAMED: usize = 128;
const MAX_ROWS: usize = 20;
const MAX_RANKED: usize = 8;

pub struct FleetPage<'a> {
    pub namespace: &'a str,
    pub members: &'a [NodeSetMember],
    pub history: &'a HistoryListing,
    /// The label that hosts are drawn by.
    pub by: Option<&'a str>,
    pub now: Seconds,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum HostColour {
    Serving,
    Warned,
    Faulty,
    Down,
    Closed,
    Standby,
}

impl HostColour {
    fn of(member: &NodeSetMember) -> Self {
        let mut holds = member.status.iter().flat_map(|status| &status.holds);
        match member.phase() {
            _ if member.is_switched_off() => Self::Standby,
            Phase::Down | Phase::Unknown => Self::Down,
            _ if holds.any(|hold| hold.source == sna_plan::HoldSource::Health) => Self::Faulty,
            Phase::Ready if member.agent().is_some_and(|agent| !agent.warnings.is_empty()) => Self::Warned,
            Phase::Ready => Self::Serving,
            Phase::Standby => Self::Standby,
            _ => Self::Closed,
        }
    }

    fn meaning(self) -> &'static str {
        match self {
            Self::Serving => "take jobs",
            Self::Warned => "take jobs, with a warning",
            Self::Faulty => "faulty",
            Self::Down => "down or silent",
            Self::Closed => "drained or at work",
            Self::Standby => "in standby",
        }
    }
}

fn host_list(names: impl IntoIterator<Item = String>) -> String {
    let names: Vec<String> = names.into_iter().collect();
    let list = one_line(&hostlist::compress(names.iter().map(String::as_str)), 60);
    if names.len() > 1 { format!("{list} ({})", names.len()) } else { list }
}

fn table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>, if_empty: &str) -> Markup {
    html! {
        @if rows.is_empty() { p.note { (if_empty) } } @else {
            table {
                tr { @for name in header { th { (name) } } }
                @for row in rows.iter().take(MAX_ROWS) { tr { @for cell in row { td { (cell) } } } }
            }
            @if rows.len() > MAX_ROWS { p.note { (rows.len() - MAX_ROWS) " more rows are left out." } }
        }
    }
}

impl FleetPage<'_> {
    pub fn html(&self) -> String {
        let mut counts = BTreeMap::<HostColour, usize>::new();
        self.members.iter().for_each(|member| *counts.entry(HostColour::of(member)).or_default() += 1);
        let gpus: u64 =
            self.members.iter().filter_map(NodeSetMember::hardware).map(|it| u64::from(it.gpus)).sum();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "Slurm hosts in " (self.namespace) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    h1 { "Slurm hosts in " (self.namespace) }
                    p.note { (self.members.len()) " hosts with " (gpus) " GPUs, at " (format_time(self.now)) }
                    p.legend { @for (colour, count) in counts {
                        span { i class=(colour) {} b { (count) } " " (colour.meaning()) }
                    } }
                    (self.map())
                    h2 { "Hosts that need a look" }
                    (self.troubles())
                    h2 { "Time free of faults, in the last " (DAYS) " days" }
                    (self.chart())
                    div.halves {
                        section { h2 { "Worst hosts" } (ranking("Host", &self.history.hosts)) }
                        section { h2 { "Worst parts" } (ranking("Part", &self.history.parts)) }
                    }
                    h2 { "Versions that differ" }
                    (self.drift())
                    h2 { "Planned work" }
                    (self.planned_work())
                }
            }
        };
        page.into_string() + "\n"
    }

    fn place(&self, member: &NodeSetMember) -> String {
        let switch = || member.spec.assigned.as_ref()?.place.as_ref()?.tiers.first();
        match self.by {
            Some(label) => member.labels().get(label).cloned().unwrap_or_else(|| format!("no {label}")),
            None => switch().unwrap_or(member.pool()).clone(),
        }
    }

    fn map(&self) -> Markup {
        let mut places = BTreeMap::<_, Vec<&NodeSetMember>>::new();
        for member in self.members {
            let place = self.place(member);
            places.entry((place.len(), place)).or_default().push(member);
        }
        places.values_mut().for_each(|hosts| hosts.sort_by_key(|host| host.name_any().len()));
        let is_named = self.members.len() <= MAX_NAMED;
        html! {
            div.map.named[is_named] { @for ((_, place), hosts) in places {
                section.wide[hosts.len() > 64] {
                    h3 { (place) }
                    @for host in hosts {
                        i class=(HostColour::of(host)) title={ (host.name_any()) ": " (host.phase()) } {
                            @if is_named { (host.name_any()) }
                        }
                    }
                }
            } }
        }
    }

    fn troubles(&self) -> Markup {
        let mut groups = listing::groups(self.members, false);
        let urgency = |alike: &[&NodeSetMember]| match alike.first().map(|host| HostColour::of(host)) {
            Some(HostColour::Faulty | HostColour::Down) => Some(0),
            Some(HostColour::Warned | HostColour::Closed) => Some(1),
            _ => None,
        };
        groups.retain(|(alike, _)| urgency(alike).is_some());
        groups.sort_by_key(|(alike, _)| (urgency(alike), std::cmp::Reverse(alike.len())));
        let row = |(alike, reason): (Vec<&NodeSetMember>, String)| {
            let since = alike.iter().filter_map(|host| listing::since(host)).min().map(listing::age);
            let phase = alike.first().map(|host| host.phase().to_string());
            [
                host_list(alike.iter().map(|it| it.name_any())),
                phase.unwrap_or_default(),
                since.unwrap_or_default(),
                reason,
            ]
        };
        table(["Hosts", "Phase", "Since", "Reason"], groups.into_iter().map(row).collect(), "None.")
    }

    fn chart(&self) -> Markup {
        let days = availability::by_day(self.members, &self.history.incidents, self.now);
        let worst = days.iter().filter_map(|(_, share)| *share).fold(100.0, f64::min);
        let floor = (worst.floor() - 1.0).max(0.0);
        let date = |at: Seconds| format_time(at).chars().take(10).collect::<String>();
        html! {
            div.chart {
                div.axis { span { "100%" } span { (floor) "%" } }
                @for (start, share) in &days {
                    @let height = share.map_or(0.0, |share| 100.0 * (share - floor) / (100.0 - floor));
                    @let said = share.map_or("no hosts".to_owned(), |share| format!("{share:.2}%"));
                    div.day style={ "height:" (format!("{height:.0}")) "%" } title={ (date(*start)) ": " (said) } {}
                }
            }
            p.note {
                "Each bar is a day, from " (days.first().map(|day| date(day.0)).unwrap_or_default()) " until today. The worst had "
                (format!("{worst:.2}")) "%. Only incidents count as lost time, and not drains or planned work."
            }
        }
    }

    fn drift(&self) -> Markup {
        let spreads = versions::spreads(self.members).into_iter().filter(|it| it.versions.len() > 1);
        let rows = spreads.flat_map(|it| {
            it.versions
                .into_iter()
                .map(move |(version, hosts)| [it.what.to_owned(), version, host_list(hosts)])
        });
        table(["What", "Version", "Hosts"], rows.collect(), "None.")
    }

    fn planned_work(&self) -> Markup {
        let mut plans = BTreeMap::<String, Vec<String>>::new();
        for member in self.members {
            let later = |what: &str, at: Option<&RequestTime>| {
                Some(RequestTime::seconds(at))
                    .filter(|at| *at > self.now)
                    .map(|at| format!("{what} at {}", format_time(at)))
            };
            let now = Some(listing::activity(member)).filter(|message| !message.is_empty());
            let maintenance = member.spec.maintenance().map(ToString::to_string);
            let (reboot, restart) = (member.spec.reboot_at.as_ref(), member.spec.restart_at.as_ref());
            for plan in [now, maintenance, later("reboot", reboot), later("restart of slurmd", restart)]
                .into_iter()
                .flatten()
            {
                plans.entry(plan).or_default().push(member.name_any());
            }
        }
        table(
            ["Hosts", "Work"],
            plans.into_iter().map(|(plan, hosts)| [host_list(hosts), plan]).collect(),
            "None.",
        )
    }
}

fn ranking(what: &str, ranked: &[Ranked]) -> Markup {
    let row = |it: &Ranked| {
        let name = match (&it.quarantine, it.hosts.is_empty()) {
            (Some(_), _) => format!("{} (quarantined)", it.name),
            (None, false) => format!("{} in {}", it.name, host_list(it.hosts.iter().cloned())),
            (None, true) => it.name.clone(),
        };
        [name, it.faults.to_string(), format!("{:.1}", it.gpu_hours)]
    };
    table(
        [what, "Faults", "GPU-hours lost"],
        ranked.iter().take(MAX_RANKED).map(row).collect(),
        "No fault is on record.",
    )
}
