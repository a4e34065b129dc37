//! Which hosts have which versions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_slurm::hostlist;

use crate::output;

/// One thing that hosts have a version of.
pub struct VersionSpread {
    pub what: &'static str,
    /// Each version with its hosts, the commonest first.
    pub versions: Vec<(String, Vec<String>)>,
}

/// A host that has no such thing, or does not tell, is left out of it.
pub fn spreads(members: &[NodeSetMember]) -> Vec<VersionSpread> {
    let mut all = BTreeMap::<(usize, &str), BTreeMap<&str, Vec<String>>>::new();
    for member in members {
        let own = [
            ("agent", member.agent().map_or("", |agent| &agent.version)),
            ("slurmd", member.mirror().map_or("", |slurm| &slurm.version)),
        ];
        let of_hardware = member.hardware().into_iter().flat_map(|hardware| hardware.traits.compared());
        for (place, (what, version)) in own.into_iter().chain(of_hardware).enumerate() {
            if !version.is_empty() {
                all.entry((place, what)).or_default().entry(version).or_default().push(member.name_any());
            }
        }
    }
    let spread = |((_, what), versions): ((usize, &'static str), BTreeMap<&str, Vec<String>>)| {
        let mut versions: Vec<_> =
            versions.into_iter().map(|(version, hosts)| (version.to_owned(), hosts)).collect();
        versions.sort_by_key(|(_, hosts)| Reverse(hosts.len()));
        VersionSpread { what, versions }
    };
    all.into_iter().map(spread).collect()
}

pub fn print(members: &[NodeSetMember]) {
    let rows = spreads(members).into_iter().flat_map(|VersionSpread { what, versions }| {
        versions.into_iter().map(move |(version, hosts)| {
            [
                what.to_owned(),
                version,
                hosts.len().to_string(),
                hostlist::compress(hosts.iter().map(String::as_str)),
            ]
        })
    });
    output::table([["WHAT", "VERSION", "COUNT", "HOSTS"].map(String::from)].into_iter().chain(rows));
}
