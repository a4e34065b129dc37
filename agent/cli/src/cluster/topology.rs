//! `topology`: draws the tiers, or prints the `sbatch` options that keep a job within one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::IsTerminal;

use anyhow::ensure;
use kube::ResourceExt;
use serde::Serialize;
use sna_api::NodeSetMember;
use sna_api::topology::tier_feature;
use sna_plan::Phase;
use sna_plan::topology::{ROOT, SwitchName, UNPLACED};
use sna_slurm::hostlist;

use super::members::{self, slurm_shows};
use crate::args::{KubeArgs, OutputFormat, TierMode, TopologyArgs};
use crate::output;

/// Slurm tells no more than this many apart in `[a|b]`.
const MAX_ALTERNATIVES: usize = 64;

/// A switch or block. The counts include all below it.
#[derive(Default, Serialize)]
struct Switch {
    name: String,
    /// Absent for the root and for the hosts without a place.
    #[serde(skip_serializing_if = "Option::is_none")]
    tier: Option<usize>,
    free: u32,
    total: u32,
    hosts: Vec<String>,
    children: Vec<Switch>,
}

#[derive(Serialize)]
struct Drawing {
    tree: Switch,
    blocks: Vec<Switch>,
}

fn is_free(member: &NodeSetMember) -> bool {
    member.phase() == Phase::Ready
        && slurm_shows(member, |record| {
            record.idle && !record.busy && !record.takes_no_job() && !record.not_responding
        })
}

impl Switch {
    /// `path` leads down from this one.
    fn add(&mut self, member: &NodeSetMember, path: &[(Option<usize>, &str)]) {
        self.total += 1;
        self.free += u32::from(is_free(member));
        let Some(((tier, name), rest)) = path.split_first() else {
            return self.hosts.push(member.name_any());
        };
        let found = self.children.binary_search_by(|child| child.name.as_str().cmp(name));
        let (Ok(index) | Err(index)) = found;
        if found.is_err() {
            self.children.insert(index, Self { name: (*name).to_owned(), tier: *tier, ..Self::default() });
        }
        if let Some(child) = self.children.get_mut(index) {
            child.add(member, rest);
        }
    }

    fn rows(&self, branch: &str, stem: &str, rows: &mut Vec<[String; 5]>) {
        rows.push([
            format!("{branch}{}", sna_plan::one_line(&self.name, 64)),
            self.tier.map_or("-".to_owned(), |tier| tier.to_string()),
            self.free.to_string(),
            self.total.to_string(),
            hostlist::compress(self.hosts.iter().map(String::as_str)),
        ]);
        for (index, child) in self.children.iter().enumerate() {
            let (branch, below) =
                if index + 1 == self.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            child.rows(&format!("{stem}{branch}"), &format!("{stem}{below}"), rows);
        }
    }
}

impl Drawing {
    fn of(members: &[NodeSetMember]) -> Self {
        let (mut tree, mut blocks) =
            (Switch { name: ROOT.to_owned(), ..Switch::default() }, Switch::default());
        for member in members {
            let Some(place) = member.spec.topology_assignment() else { continue };
            let switches = place.by_tier().map(|(tier, name)| (Some(tier), name));
            let (block, mut path): (Vec<_>, Vec<_>) = switches.partition(|(tier, _)| *tier == Some(0));
            path.dedup_by_key(|(_, name)| *name);
            path.reverse();
            tree.add(member, if path.is_empty() { &[(None, UNPLACED)] } else { &path });
            if !block.is_empty() {
                blocks.add(member, &block);
            }
        }
        Self { tree, blocks: blocks.children }
    }

    /// Not `output::table`, which would squeeze the indentation.
    fn text(&self) -> String {
        let mut rows = vec![["NAME", "TIER", "FREE", "TOTAL", "HOSTS"].map(String::from)];
        [&self.tree].into_iter().chain(&self.blocks).for_each(|unit| unit.rows("", "", &mut rows));
        let width = rows.iter().map(|[name, ..]| name.chars().count()).max().unwrap_or_default();
        let line = |[name, tier, free, total, hosts]: &[String; 5]| {
            format!("{name:width$}  {tier:4}  {free:4}  {total:5}  {hosts}").trim_end().to_owned() + "\n"
        };
        rows.iter().map(line).collect()
    }
}

/// The features of one tier, those with the most free hosts first. Slurm rejects a job for one that
/// no node has, so only those in its records count.
fn features(members: &[NodeSetMember], tier: usize) -> Vec<String> {
    let mut free: BTreeMap<String, u32> = BTreeMap::new();
    for member in members {
        let place = member.spec.topology_assignment();
        let name = place.and_then(|place| place.by_tier().find(|(number, _)| *number == tier));
        let feature =
            name.and_then(|(_, name)| SwitchName::new(name)).map(|name| tier_feature(tier, name.as_str()));
        let in_slurm =
            |feature: &String| member.mirror().is_some_and(|mirror| mirror.features.contains(feature));
        if let Some(feature) = feature.filter(in_slurm) {
            *free.entry(feature).or_default() += u32::from(is_free(member));
        }
    }
    let mut features: Vec<_> = free.into_iter().collect();
    features.sort_by_key(|(_, free)| Reverse(*free));
    features.into_iter().map(|(feature, _)| feature).collect()
}

fn option(members: &[NodeSetMember], tier: usize, mode: TierMode) -> anyhow::Result<String> {
    let places = members.iter().filter_map(|member| member.spec.topology_assignment());
    let top = places.map(|place| place.tiers.len()).max().unwrap_or_default();
    ensure!(
        tier <= top.max(1),
        "the highest tier is {top}: add higher ones in the HostPool's spec.topology.switches"
    );
    let mut features = features(members, tier);
    ensure!(!features.is_empty(), "Slurm has no host with a tier {tier}: see the HostPool's status.topology");
    if features.len() > MAX_ALTERNATIVES {
        output::progress(&format!(
            "Slurm takes {MAX_ALTERNATIVES} of the {} switches; these have the most free hosts.",
            features.len()
        ));
        features.truncate(MAX_ALTERNATIVES);
    }
    features.sort();
    let flag = match mode {
        TierMode::Hard => "--constraint",
        TierMode::Soft => "--prefer",
    };
    Ok(match &features[..] {
        [only] => format!("{flag}={only}"),
        many => format!("{flag}=[{}]", many.join("|")),
    })
}

pub async fn run(kube: &KubeArgs, args: &TopologyArgs) -> anyhow::Result<()> {
    let client = super::connect(kube).await?;
    let mut members = members::choose(&client, &args.targets).await?;
    members.retain(|member| args.nodeset.as_ref().is_none_or(|set| set == member.pool()));
    ensure!(
        members.iter().any(|member| member.spec.topology_assignment().is_some()),
        "no selected host in namespace {} has topology data: set `spec.topology: {{}}` in its HostPool",
        client.default_namespace()
    );
    let option = args.highest_tier.map(|tier| option(&members, tier, args.mode)).transpose()?;
    match (option, args.format.output) {
        (None, OutputFormat::Text) => output::print(&Drawing::of(&members).text()),
        (None, OutputFormat::Json) => output::json(&Drawing::of(&members))?,
        (Some(option), OutputFormat::Json) => output::json(&serde_json::json!({"options": [option]}))?,
        // Pasted into a shell it needs quotes, and in `$(...)` it must have none.
        (Some(option), OutputFormat::Text) if std::io::stdout().is_terminal() => {
            output::print(&format!("'{option}'\n"))
        }
        (Some(option), OutputFormat::Text) => output::print(&format!("{option}\n")),
    }
    Ok(())
}
