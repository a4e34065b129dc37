//! What to do next about one scope's Lease.

use std::time::Duration;

use tokio::time::Instant;

/// How long the assignment must have named another replica before the leader gives way.
const SETTLE: Duration = Duration::from_secs(4);
/// How long a free Lease is left to the replica that should have it.
const COURTESY: Duration = Duration::from_secs(4);
/// How long a Lease is kept from a replica that did not take it.
const PENALTY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Us,
    Other,
    Nobody,
}

/// Who should lead.
#[derive(Clone, Copy, PartialEq)]
pub enum Heir {
    Us,
    /// `responsive`: it has just renewed its own Lease.
    Other {
        responsive: bool,
    },
    /// The cluster is gone, or this replica must not lead.
    NotUs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    /// Take or renew.
    Hold,
    GiveUp,
    Wait,
}

#[derive(Default)]
pub struct Seat {
    free_since: Option<Instant>,
    hand_over_at: Option<Instant>,
}

impl Seat {
    pub fn decide(&mut self, holder: Holder, heir: Heir, now: Instant) -> Move {
        let Self { free_since, hand_over_at } = std::mem::take(self);
        match (holder, heir) {
            (Holder::Other, _) | (Holder::Nobody, Heir::NotUs) => Move::Wait,
            (Holder::Us, Heir::NotUs) => Move::GiveUp,
            (_, Heir::Us) => Move::Hold,
            (Holder::Us, Heir::Other { responsive }) => {
                let due = *self.hand_over_at.insert(hand_over_at.unwrap_or(now + SETTLE));
                if responsive && now >= due { Move::GiveUp } else { Move::Hold }
            }
            (Holder::Nobody, Heir::Other { .. }) => {
                if now < *self.free_since.insert(free_since.unwrap_or(now)) + COURTESY {
                    return Move::Wait;
                }
                self.hand_over_at = Some(now + PENALTY);
                Move::Hold
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: Heir = Heir::Other { responsive: true };

    fn check(story: &[(u64, Holder, Heir, Move)]) {
        let (mut seat, start) = (Seat::default(), Instant::now());
        for (second, holder, heir, expected) in story {
            assert_eq!(
                seat.decide(*holder, *heir, start + Duration::from_secs(*second)),
                *expected,
                "at {second} s"
            );
        }
    }

    #[test]
    fn a_held_lease_is_never_taken_and_a_free_one_at_once() {
        check(&[
            (0, Holder::Other, Heir::Us, Move::Wait),
            (99, Holder::Other, PEER, Move::Wait),
            (100, Holder::Nobody, Heir::Us, Move::Hold),
            (101, Holder::Us, Heir::NotUs, Move::GiveUp),
            (200, Holder::Nobody, Heir::NotUs, Move::Wait),
        ]);
    }

    #[test]
    fn a_leader_gives_way_only_to_a_steady_replica() {
        check(&[
            (0, Holder::Us, PEER, Move::Hold),
            (3, Holder::Us, Heir::Us, Move::Hold),
            (5, Holder::Us, PEER, Move::Hold),
            (9, Holder::Us, Heir::Other { responsive: false }, Move::Hold),
            (10, Holder::Us, PEER, Move::GiveUp),
        ]);
    }

    #[test]
    fn a_lease_that_its_heir_leaves_is_taken_and_kept() {
        check(&[
            (0, Holder::Nobody, PEER, Move::Wait),
            (3, Holder::Nobody, PEER, Move::Wait),
            (4, Holder::Nobody, PEER, Move::Hold),
            (63, Holder::Us, PEER, Move::Hold),
            (64, Holder::Us, PEER, Move::GiveUp),
        ]);
    }
}
