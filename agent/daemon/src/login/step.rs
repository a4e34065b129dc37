//! Every decision about a login host's sackd. It does no I/O.

use std::time::Duration;

use sna_host::systemd::Activity;

/// Before a sackd that has stopped is started again.
const RESTART_PAUSE: Duration = Duration::from_secs(5);
/// How long sackd gets to show that slurmctld takes a key.
const KEY_TRIAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyInUse {
    Only,
    /// The pool has a newer one, which slurmctld may not have loaded yet.
    Previous,
    Newest,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SlurmctldReply {
    Answers,
    /// It takes connections, and no signed message got an answer.
    Silent,
    Unreachable(String),
}

pub struct LoginObservation {
    pub sackd: Activity,
    /// sackd started with other files than it has now.
    pub is_outdated: bool,
    /// Since this agent last started sackd.
    pub since_start: Option<Duration>,
    pub key: KeyInUse,
    pub slurmctld: SlurmctldReply,
}

#[derive(Debug, PartialEq)]
pub enum LoginAction {
    RestartSackd,
    UseKey(KeyInUse),
}

pub fn step(observed: &LoginObservation) -> Option<LoginAction> {
    let has_waited = |pause| observed.since_start.is_none_or(|since| since >= pause);
    let is_stopped = matches!(observed.sackd, Activity::Inactive | Activity::Failed);
    if observed.is_outdated || is_stopped && has_waited(RESTART_PAUSE) {
        return Some(LoginAction::RestartSackd);
    }
    let key = match (&observed.slurmctld, observed.key) {
        (SlurmctldReply::Answers, KeyInUse::Newest) => KeyInUse::Only,
        (SlurmctldReply::Silent, KeyInUse::Previous) if has_waited(KEY_TRIAL) => KeyInUse::Newest,
        (SlurmctldReply::Silent, KeyInUse::Newest) if has_waited(KEY_TRIAL) => KeyInUse::Previous,
        _ => return None,
    };
    Some(LoginAction::UseKey(key))
}

#[cfg(test)]
mod tests {
    use super::KeyInUse::{Newest, Only, Previous};
    use super::SlurmctldReply::{Answers, Silent, Unreachable};
    use super::*;

    #[test]
    fn a_key_is_given_up_only_for_a_slurmctld_that_is_there_and_does_not_take_it() {
        for (key, slurmctld, seconds, next) in [
            (Previous, Answers, 60, None),
            (Previous, Unreachable(String::new()), 60, None),
            (Previous, Silent, 60, Some(Newest)),
            (Newest, Silent, 1, None),
            (Newest, Silent, 60, Some(Previous)),
            (Newest, Answers, 1, Some(Only)),
            (Only, Silent, 60, None),
        ] {
            let since_start = Some(Duration::from_secs(seconds));
            let observed =
                LoginObservation { sackd: Activity::Active, is_outdated: false, since_start, key, slurmctld };
            assert_eq!(step(&observed), next.map(LoginAction::UseKey));
        }
    }
}
