//! Which replica should lead which Slurm cluster: rendezvous hashing with a bound on the load.

use std::collections::{BTreeMap, BTreeSet};

/// By cluster. Every replica computes it for itself, so the scores must be the same in every release.
pub fn assign<'a>(
    clusters: &'a BTreeSet<String>,
    replicas: &'a BTreeSet<String>,
) -> BTreeMap<&'a str, &'a str> {
    let most = clusters.len().div_ceil(replicas.len().max(1));
    let mut pairs = Vec::new();
    for cluster in clusters {
        for replica in replicas {
            let score = sna_api::seal::fingerprint(&[cluster.as_bytes(), replica.as_bytes()]);
            pairs.push((score, cluster.as_str(), replica.as_str()));
        }
    }
    pairs.sort_unstable();
    let (mut leaders, mut loads) = (BTreeMap::new(), BTreeMap::<&str, usize>::new());
    for (_, cluster, replica) in pairs {
        let load = loads.entry(replica).or_default();
        if *load < most && !leaders.contains_key(cluster) {
            leaders.insert(cluster, replica);
            *load += 1;
        }
    }
    leaders
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(prefix: &str, count: usize) -> BTreeSet<String> {
        (0..count).map(|number| format!("{prefix}-{number}")).collect()
    }

    #[test]
    fn every_cluster_has_a_leader_and_no_replica_more_than_its_share() {
        for seed in 0..10 {
            let sizes = (0..9).flat_map(|clusters| (1..6).map(move |replicas| (clusters, replicas)));
            for (cluster_count, replica_count) in sizes {
                let (clusters, replicas) =
                    (names("slurm", cluster_count), names(&seed.to_string(), replica_count));
                let leaders = assign(&clusters, &replicas);
                assert!(leaders.keys().eq(&clusters));
                for replica in &replicas {
                    let load = leaders.values().filter(|leader| *leader == replica).count();
                    assert!(load <= cluster_count.div_ceil(replica_count), "{leaders:?}");
                }
            }
        }
        assert!(assign(&names("slurm", 2), &BTreeSet::new()).is_empty());
    }

    #[test]
    fn a_new_replica_moves_few_clusters() {
        let (clusters, four, five) = (names("slurm", 100), names("pod", 4), names("pod", 5));
        let (before, after) = (assign(&clusters, &four), assign(&clusters, &five));
        let moved = before.iter().filter(|(cluster, leader)| after[*cluster] != **leader).count();
        // The newcomer's share is 20; a hash modulo the count would move 80.
        assert!((20..=35).contains(&moved), "{moved}");
    }

    #[test]
    fn a_lone_cluster_stays_when_a_follower_goes() {
        let (clusters, replicas) = (names("slurm", 1), names("pod", 5));
        let leader = assign(&clusters, &replicas)["slurm-0"];
        for follower in replicas.iter().filter(|replica| *replica != leader) {
            let rest = replicas.iter().filter(|replica| *replica != follower).cloned().collect();
            assert_eq!(assign(&clusters, &rest)["slurm-0"], leader);
        }
    }
}
