//! What to do next about one scope's Lease.

use std::time::Duration;

use tokio::time::Instant;

/// How long the assignment must have named another replica before the leader gives way.
const HANDOVER_DELAY: Duration = Duration::from_secs(4);
/// How long a free Lease is left to the replica that should have it.
const FALLBACK_DELAY: Duration = Duration::from_secs(4);
/// How long a Lease is kept from a replica that did not take it.
const FALLBACK_HOLD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum LeaseHolder {
    Us,
    Other,
    Nobody,
}

/// Who should lead.
#[derive(Clone, Copy, PartialEq)]
pub enum PreferredLeader {
    Us,
    /// `responsive`: it has just renewed its own Lease.
    Other {
        responsive: bool,
    },
    /// The cluster is gone, or this replica must not lead.
    NotUs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseAction {
    /// Take or renew.
    Hold,
    GiveUp,
    Wait,
}

#[derive(Default)]
pub struct LeaseState {
    free_since: Option<Instant>,
    hand_over_at: Option<Instant>,
}

impl LeaseState {
    pub fn decide(&mut self, holder: LeaseHolder, preferred: PreferredLeader, now: Instant) -> LeaseAction {
        let Self { free_since, hand_over_at } = std::mem::take(self);
        match (holder, preferred) {
            (LeaseHolder::Other, _) | (LeaseHolder::Nobody, PreferredLeader::NotUs) => LeaseAction::Wait,
            (LeaseHolder::Us, PreferredLeader::NotUs) => LeaseAction::GiveUp,
            (_, PreferredLeader::Us) => LeaseAction::Hold,
            (LeaseHolder::Us, PreferredLeader::Other { responsive }) => {
                let due = *self.hand_over_at.insert(hand_over_at.unwrap_or(now + HANDOVER_DELAY));
                if responsive && now >= due { LeaseAction::GiveUp } else { LeaseAction::Hold }
            }
            (LeaseHolder::Nobody, PreferredLeader::Other { .. }) => {
                if now < *self.free_since.insert(free_since.unwrap_or(now)) + FALLBACK_DELAY {
                    return LeaseAction::Wait;
                }
                self.hand_over_at = Some(now + FALLBACK_HOLD);
                LeaseAction::Hold
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: PreferredLeader = PreferredLeader::Other { responsive: true };

    fn check(steps: &[(u64, LeaseHolder, PreferredLeader, LeaseAction)]) {
        let (mut lease, start) = (LeaseState::default(), Instant::now());
        for (second, holder, preferred, expected) in steps {
            let action = lease.decide(*holder, *preferred, start + Duration::from_secs(*second));
            assert_eq!(action, *expected, "at {second} s");
        }
    }

    #[test]
    fn a_held_lease_is_never_taken_and_a_free_one_at_once() {
        check(&[
            (0, LeaseHolder::Other, PreferredLeader::Us, LeaseAction::Wait),
            (99, LeaseHolder::Other, PEER, LeaseAction::Wait),
            (100, LeaseHolder::Nobody, PreferredLeader::Us, LeaseAction::Hold),
            (101, LeaseHolder::Us, PreferredLeader::NotUs, LeaseAction::GiveUp),
            (200, LeaseHolder::Nobody, PreferredLeader::NotUs, LeaseAction::Wait),
        ]);
    }

    #[test]
    fn a_leader_gives_way_only_to_a_steady_replica() {
        check(&[
            (0, LeaseHolder::Us, PEER, LeaseAction::Hold),
            (3, LeaseHolder::Us, PreferredLeader::Us, LeaseAction::Hold),
            (5, LeaseHolder::Us, PEER, LeaseAction::Hold),
            (9, LeaseHolder::Us, PreferredLeader::Other { responsive: false }, LeaseAction::Hold),
            (10, LeaseHolder::Us, PEER, LeaseAction::GiveUp),
        ]);
    }

    #[test]
    fn a_lease_that_its_preferred_leader_leaves_is_taken_and_kept() {
        check(&[
            (0, LeaseHolder::Nobody, PEER, LeaseAction::Wait),
            (3, LeaseHolder::Nobody, PEER, LeaseAction::Wait),
            (4, LeaseHolder::Nobody, PEER, LeaseAction::Hold),
            (63, LeaseHolder::Us, PEER, LeaseAction::Hold),
            (64, LeaseHolder::Us, PEER, LeaseAction::GiveUp),
        ]);
    }
}
