//! `members`.

use std::collections::{BTreeMap, HashMap};

use futures::StreamExt;
use kube::runtime::watcher;
use kube::{Client, ResourceExt};
use serde::Serialize;
use sna_api::NodeSetMember;
use sna_api::maintenance::MaintenanceOrder;
use sna_api::member::{DrainRequest, MemberStatus};
use sna_api::watch::{SHORT_PAUSES, with_pauses};
use sna_controller::key_request::KeyRequest;
use sna_plan::ConditionType::{Healthy, Ready};
use sna_plan::{HoldSource, Phase, Seconds, is_own_reason};
use sna_slurm::hostlist;

use super::{members, versions};
use crate::args::{KubeArgs, ListFormat, MembersArgs};
use crate::output::{self, Mark};

/// One element of `members -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    node_set: String,
    role: &'static str,
    labels: BTreeMap<String, String>,
    drain: BTreeMap<String, DrainRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    maintenance: Option<MaintenanceOrder>,
    #[serde(flatten)]
    status: MemberStatus,
}

pub fn json(members: Vec<NodeSetMember>) -> anyhow::Result<()> {
    let listed = members.into_iter().map(|member| Listed {
        name: member.name_any(),
        role: if member.is_login() { "login" } else { "compute" },
        labels: member.labels().clone(),
        maintenance: member.spec.maintenance().cloned(),
        status: MemberStatus { phase: Some(member.phase()), ..member.status.unwrap_or_default() },
        node_set: member.spec.node_set,
        drain: member.spec.drain,
    });
    output::json(&listed.collect::<Vec<_>>())
}

/// When the node last began or ceased to take jobs, or its agent fell silent.
pub fn since(member: &NodeSetMember) -> Option<Seconds> {
    u64::try_from(member.condition(Ready)?.last_transition_time.0.as_second()).ok().filter(|at| *at > 0)
}

/// In its largest unit that leaves two digits, such as `90s` or `14d`.
pub fn age(since: Seconds) -> String {
    match sna_api::now().saturating_sub(since) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// What the host is doing, or waits for. The agent does not know what the controller has arranged.
pub fn activity(member: &NodeSetMember) -> String {
    let message = member.work().map_or("", |work| &work.message);
    match (member.pods_left(), member.turn_at().filter(|_| member.grant().is_none())) {
        (Some(pods), _) => format!("{message}: {pods}"),
        (_, Some(at)) => format!(
            "{message}; it goes by {}, and takes only jobs that end before then",
            sna_api::format_time(at)
        ),
        _ => message.to_owned(),
    }
}

fn reason(member: &NodeSetMember) -> String {
    let ahead = member.spec.maintenance().filter(|order| order.began.is_none()).map(ToString::to_string);
    let parts = [Some(present_reason(member)).filter(|text| !text.is_empty()), ahead];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn present_reason(member: &NodeSetMember) -> String {
    let (in_slurm, work) = (member.mirror().map_or("", |mirror| &mirror.reason), member.work());
    let is_unanswered = member.spec.holds().next().is_some() && member.current(Ready).is_none();
    let failure = work.and_then(|work| work.failure.as_ref()).filter(|failure| !in_slurm.contains(*failure));
    let activity = activity(member);
    // Slurm is read later than the agent reports.
    let is_outdated = member.phase() == Phase::Ready && is_own_reason(in_slurm);
    match (member.phase(), member.condition(Ready)) {
        (Phase::Unknown | Phase::Joining | Phase::Testing | Phase::Leaving, Some(ready)) => {
            ready.message.clone()
        }
        (_, Some(ready)) if member.is_silent() || work.is_some_and(|work| work.wants_repair) => {
            ready.message.clone()
        }
        (Phase::Down, Some(ready)) if member.is_login() => ready.message.clone(),
        _ if let Some(failure) = failure => {
            format!("{in_slurm}; {failure}").trim_start_matches("; ").to_owned()
        }
        _ if member.pods_left().is_some() => activity,
        _ if !in_slurm.is_empty() && !is_outdated => in_slurm.to_owned(),
        _ if is_unanswered => "a drain is requested, and the agent has not acted on it yet".to_owned(),
        _ if !activity.is_empty() => activity,
        _ => {
            let warned = member.condition(Healthy).filter(|healthy| healthy.reason == "Warnings");
            warned.map(|healthy| format!("warning: {}", healthy.message)).unwrap_or_default()
        }
    }
}

/// The columns between NAME and SINCE.
fn facts(member: &NodeSetMember) -> [String; 7] {
    let (hardware, mirror) = (member.hardware(), member.mirror().cloned().unwrap_or_default());
    let count = |count: Option<u32>| count.map_or("-".to_owned(), |count| count.to_string());
    let version = |text: &str| if text.is_empty() { "-".to_owned() } else { text.to_owned() };
    [
        member.spec.node_set.clone(),
        member.phase().to_string(),
        if member.is_login() { "login host".to_owned() } else { mirror.describe_state() },
        count(hardware.map(|hardware| hardware.cpus)),
        count(hardware.map(|hardware| hardware.gpus)),
        version(&mirror.version),
        version(member.agent().map_or("", |agent| &agent.installed_slurmd)),
    ]
}

/// Hosts with the same trouble are one group, in the place of the first.
pub fn groups(members: &[NodeSetMember], is_wide: bool) -> Vec<(Vec<&NodeSetMember>, String)> {
    let (mut groups, mut places) = (Vec::<(Vec<_>, String)>::new(), HashMap::new());
    for member in members {
        let (own, name) = (reason(member), member.name_any());
        let is_name = |word: &str| word.trim_end_matches(|c| !is_in_a_name(c)) == name;
        let words = own.split_inclusive(|c| !is_in_a_name(c));
        let shared: String =
            words.map(|word| if is_name(word) { word.replace(&name, "NAME") } else { word.into() }).collect();
        let place = match is_wide || own.is_empty() {
            true => groups.len(),
            false => *places.entry((facts(member), shared.clone())).or_insert(groups.len()),
        };
        match groups.get_mut(place) {
            Some((alike, text)) => {
                alike.push(member);
                *text = shared;
            }
            None => groups.push((vec![member], own)),
        }
    }
    groups
}

fn is_in_a_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-'
}

fn table(members: &[NodeSetMember], is_wide: bool) {
    let header =
        ["NAME", "NODESET", "PHASE", "SLURM", "CPUS", "GPUS", "SLURMD", "INSTALLED", "SINCE", "REASON"];
    let rows = groups(members, is_wide).into_iter().filter_map(|(alike, reason)| {
        let (first, names) =
            (alike.first()?, alike.iter().map(|member| member.name_any()).collect::<Vec<_>>());
        let [a, b, c, d, e, f, g] = facts(first);
        let oldest = alike.iter().filter_map(|member| since(member)).min().map_or("-".to_owned(), age);
        let row = [hostlist::compress(names.iter().map(String::as_str)), a, b, c, d, e, f, g, oldest, reason];
        Some((row, Some(Mark { column: 2, colour: output::phase_colour(first.phase()) })))
    });
    output::marked_table([(header.map(String::from), None)].into_iter().chain(rows));
}

fn is_shown(member: &NodeSetMember, args: &MembersArgs) -> bool {
    let holds = member.status.iter().flat_map(|status| &status.holds);
    let faults = holds.filter(|hold| hold.source == HoldSource::Health).map(|hold| hold.name.as_str());
    let mut checks = faults.chain(member.agent().into_iter().flat_map(|it| &it.warnings).map(|it| it.name()));
    (args.phase.is_empty() || args.phase.contains(&member.phase()))
        && (args.check.is_empty() || checks.any(|check| args.check.iter().any(|wanted| wanted == check)))
}

pub async fn list(kube: &KubeArgs, args: &MembersArgs) -> anyhow::Result<()> {
    anyhow::ensure!(!args.watch || args.output != ListFormat::Json, "--watch prints text: leave out -o json");
    let client = super::connect(kube).await?;
    let mut members = members::choose(&client, &args.targets).await?;
    let all = members.len();
    members.retain(|member| is_shown(member, args));
    if args.output == ListFormat::Json {
        return json(members);
    }
    match (all, members.len()) {
        (0, _) if args.targets.selector.is_some() => output::progress("No member has those labels."),
        (0, _) => output::progress(&format!("No members in namespace {}.", client.default_namespace())),
        (_, 0) => output::progress(&format!("None of the {all} members matches.")),
        _ if args.versions => versions::print(&members),
        _ => table(&members, args.output == ListFormat::Wide),
    }
    // Listing members takes no right to read Secrets, so a refusal is no error.
    if let Ok(Some(change)) = KeyRequest::under_way(&client).await {
        output::progress(&change);
    }
    if members.len() > 1 {
        let count = |phase| members.iter().filter(|member| member.phase() == phase).count();
        let phases = Phase::ALL.into_iter().filter(|phase| count(*phase) > 0);
        let counts: Vec<String> = phases.map(|phase| format!("{} {phase}", count(phase))).collect();
        output::progress(&format!("{} members: {}", members.len(), counts.join(", ")));
    }
    if args.watch { watch(&client, args, &members).await } else { Ok(()) }
}

fn news(member: &NodeSetMember) -> String {
    format!("{}: {}", member.phase(), reason(member)).trim_end_matches([':', ' ']).to_owned()
}

/// A member that no longer passes the filter gets one last line.
async fn watch(client: &Client, args: &MembersArgs, listed: &[NodeSetMember]) -> anyhow::Result<()> {
    let mut shown: BTreeMap<String, String> = listed.iter().map(|it| (it.name_any(), news(it))).collect();
    let config = watcher::Config { label_selector: args.targets.selector.clone(), ..Default::default() };
    let mut events = with_pauses(watcher(members::api(client), config), SHORT_PAUSES).boxed();
    let (names, mut errors, mut unseen) =
        (args.targets.expanded_names()?, output::StatusLines::default(), BTreeMap::new());
    let say = |name: &str, text: &str| {
        output::line(&format!("{} {name} {text}", sna_api::format_time(sna_api::now())))
    };
    while let Some(event) = events.next().await {
        super::changes::show_contact(&mut errors, &event);
        let gone = match event {
            Ok(watcher::Event::Apply(member) | watcher::Event::InitApply(member)) => {
                let (name, text) = (member.name_any(), news(&member));
                let is_chosen = (names.is_empty() || names.contains(&name)) && is_shown(&member, args);
                let old =
                    if is_chosen { shown.insert(name.clone(), text.clone()) } else { shown.remove(&name) };
                if old.as_ref().map_or(is_chosen, |old| *old != text) {
                    say(&name, &text);
                }
                unseen.remove(&name);
                continue;
            }
            Ok(watcher::Event::Init) => {
                unseen.clone_from(&shown);
                continue;
            }
            Ok(watcher::Event::InitDone) => std::mem::take(&mut unseen).into_keys().collect(),
            Ok(watcher::Event::Delete(member)) => vec![member.name_any()],
            Err(_) => continue,
        };
        gone.iter().filter(|name| shown.remove(*name).is_some()).for_each(|name| say(name, "is gone"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_hosts_with_the_same_trouble_share_a_line() {
        let member = |(name, reason): (&str, &str)| {
            let status = json!({"phase": "Drained", "slurm": {"record": "Found", "reason": reason}});
            serde_json::from_value(
                json!({"metadata": {"name": name}, "spec": {"nodeSet": "a"}, "status": status}),
            )
            .unwrap()
        };
        let reasons = [
            ("n1", "fan10 (resume n1)"),
            ("n10", "fan10 (resume n10)"),
            ("n2", "fan2 (resume n2)"),
            ("n3", ""),
            ("n4", ""),
        ];
        let members: [NodeSetMember; 5] = reasons.map(member);
        let lines = |is_wide| {
            groups(&members, is_wide).into_iter().map(|(all, text)| (all.len(), text)).collect::<Vec<_>>()
        };
        let expected = [(2, "fan10 (resume NAME)"), (1, "fan2 (resume n2)"), (1, ""), (1, "")];
        assert_eq!(lines(false), expected.map(|(count, text)| (count, text.to_owned())));
        assert_eq!(lines(true).len(), 5);
    }
}
