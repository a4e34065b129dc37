//! Finds the host with a slow link, by testing hosts in pairs.
//!
//! The first round pairs neighbours, so that no pair's traffic crosses another's. Each host of a slow pair is
//! then paired with the nearest host that is known to be fast, and is named once two such pairs were slow.

use std::collections::{BTreeMap, BTreeSet};

use super::median::median;

/// A partner that was fast may have had a bad moment, so one slow pair names nobody.
const PROOFS: usize = 2;

/// MB/s in the slower direction, by rail. An error says why nothing was measured.
pub type PairResult = Result<BTreeMap<String, u64>, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkVerdict {
    Fast,
    /// With the measurement that shows it.
    Slow(String),
    /// No fast host was there to show which end is to blame.
    InSlowPair(String),
    /// With the cause.
    Untested(String),
}

#[derive(Default)]
struct Suspect {
    fast_partners: BTreeSet<usize>,
    last: Option<LinkVerdict>,
}

pub struct FabricSearch {
    /// In the order of the topology.
    hosts: Vec<String>,
    least: Option<u64>,
    tolerance_percent: u64,
    /// By rail, from the first round.
    medians: BTreeMap<String, u64>,
    fast: BTreeSet<usize>,
    suspects: BTreeMap<usize, Suspect>,
    pub rounds: usize,
}

impl FabricSearch {
    /// `hosts` are names with their paths from the top switch down.
    pub fn new(mut hosts: Vec<(String, String)>, least: Option<u64>, tolerance_percent: u64) -> Self {
        hosts.sort_by_key(|(name, path)| (path.clone(), name.len(), name.clone()));
        Self {
            suspects: (0..hosts.len()).map(|host| (host, Suspect::default())).collect(),
            hosts: hosts.into_iter().map(|(name, _)| name).collect(),
            least,
            tolerance_percent: tolerance_percent.min(100),
            medians: BTreeMap::new(),
            fast: BTreeSet::new(),
            rounds: 0,
        }
    }

    /// The next round, in which no host is twice. Empty once there is no more to learn.
    pub fn pairs(&self) -> Vec<[&str; 2]> {
        let name = |host: usize| self.hosts.get(host).map_or("", String::as_str);
        self.numbered_pairs().into_iter().map(|pair| pair.map(name)).collect()
    }

    fn numbered_pairs(&self) -> Vec<[usize; 2]> {
        if self.rounds == 0 {
            return (1..self.hosts.len()).step_by(2).map(|second| [second - 1, second]).collect();
        }
        let mut free = self.fast.clone();
        let open = self.suspects.iter().filter(|(_, suspect)| suspect.fast_partners.len() < PROOFS);
        let pairs = open.filter_map(|(host, suspect)| {
            let partner =
                *free.difference(&suspect.fast_partners).min_by_key(|other| other.abs_diff(*host))?;
            free.remove(&partner);
            Some([*host, partner])
        });
        pairs.collect()
    }

    /// `results` are in the order of [`Self::pairs`]. Returns the verdict on each pair.
    pub fn take(&mut self, results: &[PairResult]) -> Vec<LinkVerdict> {
        let pairs = self.numbered_pairs();
        if self.rounds == 0 {
            let mut rails = BTreeMap::<_, Vec<_>>::new();
            for (rail, speed) in results.iter().flatten().flatten() {
                rails.entry(rail.clone()).or_default().push(std::cmp::Reverse(*speed));
            }
            // Of two pairs the faster is the measure, since one slow host slows half of them.
            self.medians = rails.into_iter().filter_map(|(rail, all)| Some((rail, median(all)?.0))).collect();
        }
        self.rounds += 1;
        let verdicts: Vec<LinkVerdict> = results.iter().map(|result| self.judge(result)).collect();
        for ([one, other], verdict) in pairs.into_iter().zip(&verdicts) {
            for (host, partner) in [(one, other), (other, one)] {
                if *verdict == LinkVerdict::Fast {
                    self.suspects.remove(&host);
                    self.fast.insert(host);
                } else if let Some(suspect) = self.suspects.get_mut(&host) {
                    suspect.fast_partners.extend(self.fast.get(&partner));
                    suspect.last = Some(verdict.clone());
                }
            }
        }
        verdicts
    }

    fn judge(&self, result: &PairResult) -> LinkVerdict {
        let rails = match result {
            Ok(rails) => rails,
            Err(cause) => return LinkVerdict::Untested(cause.clone()),
        };
        let slow = rails.iter().find_map(|(rail, speed)| {
            let usual = self.medians.get(rail).copied().unwrap_or_default();
            let bar = match self.least {
                Some(least) if *speed < least => format!("the least is {least}"),
                _ if speed.saturating_mul(100) < usual.saturating_mul(100 - self.tolerance_percent) => {
                    format!("the median is {usual}")
                }
                _ => return None,
            };
            Some(format!("{speed} MB/s on {rail}, where {bar}"))
        });
        slow.map_or(LinkVerdict::Fast, LinkVerdict::Slow)
    }

    /// By host.
    pub fn verdicts(&self) -> impl Iterator<Item = (&str, LinkVerdict)> {
        self.hosts.iter().enumerate().map(|(host, name)| {
            let verdict = match self.suspects.get(&host) {
                None => LinkVerdict::Fast,
                Some(Suspect { last: Some(LinkVerdict::Slow(how)), fast_partners })
                    if fast_partners.is_empty() =>
                {
                    LinkVerdict::InSlowPair(how.clone())
                }
                Some(Suspect { last: Some(verdict), .. }) => verdict.clone(),
                Some(_) => LinkVerdict::Untested("no fast host was there to pair it with".to_owned()),
            };
            (name.as_str(), verdict)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hosts that are named as slow, those that are untested, and the rounds.
    fn search(count: usize, slow: &[usize], least: Option<u64>) -> (Vec<usize>, usize, usize) {
        let hosts = (0..count).map(|host| (host.to_string(), format!("leaf{}", host % 2))).collect();
        let mut search = FabricSearch::new(hosts, least, 20);
        while let pairs @ [_, ..] = &search.pairs()[..] {
            let distinct: BTreeSet<_> = pairs.iter().flatten().collect();
            assert_eq!(distinct.len(), 2 * pairs.len());
            let speed = |host: &str| if slow.contains(&host.parse().unwrap()) { 10 } else { 100 };
            let measure = |[a, b]: &[&str; 2]| Ok([("eth".to_owned(), speed(a).min(speed(b)))].into());
            let results: Vec<PairResult> = pairs.iter().map(measure).collect();
            search.take(&results);
        }
        let named = search.verdicts().filter(|(_, verdict)| matches!(verdict, LinkVerdict::Slow(_)));
        let mut named: Vec<usize> = named.map(|(host, _)| host.parse().unwrap()).collect();
        named.sort();
        let untested = search
            .verdicts()
            .filter(|(_, it)| matches!(it, LinkVerdict::Untested(_) | LinkVerdict::InSlowPair(_)))
            .count();
        (named, untested, search.rounds)
    }

    #[test]
    fn one_slow_host_is_named_in_three_rounds_wherever_it_is() {
        for count in 4..=33 {
            for slow in 0..count {
                let (named, untested, rounds) = search(count, &[slow], None);
                assert!(
                    named == [slow] && untested == 0 && rounds <= 3,
                    "{slow} of {count}: {rounds} rounds"
                );
            }
        }
    }

    #[test]
    fn two_slow_hosts_are_named_and_a_healthy_fabric_takes_one_round() {
        assert_eq!(search(8, &[0, 2], None).0, [0, 2]);
        assert_eq!(search(8, &[1, 6], None).0, [1, 6]);
        assert_eq!(search(8, &[], None), (vec![], 0, 1));
    }

    #[test]
    fn without_a_fast_host_nobody_is_blamed() {
        assert_eq!(search(2, &[0], Some(50)), (vec![], 2, 1));
    }

    #[test]
    fn the_first_round_stays_under_each_leaf() {
        let hosts = ["n1 b", "n2 a", "n3 b", "n10 a"].map(|host| host.split_once(' ').unwrap());
        let search = FabricSearch::new(hosts.map(|(name, path)| (name.into(), path.into())).into(), None, 20);
        assert_eq!(search.pairs(), [["n2", "n10"], ["n1", "n3"]]);
    }
}
