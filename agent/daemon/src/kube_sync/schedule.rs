//! When to beat next, which sets the pace of every return to Kubernetes.

use std::time::Duration;

use sna_api::client::KubeError;
use sna_api::lease::HEARTBEAT_SECONDS;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::credential::CredentialSchedule;
use super::state::{Connection, KubeCache};

const FIRST_RETRY: Duration = Duration::from_millis(500);

/// It outlasts a session.
pub struct HeartbeatSchedule {
    setting: watch::Receiver<Option<Duration>>,
    cluster: watch::Receiver<KubeCache>,
    due: Instant,
    /// Beats in a row that have failed.
    failures: u32,
    /// Why the last beat failed, if it did.
    last_failure: Option<BeatFailure>,
    renewed: Instant,
    pub credential: CredentialSchedule,
}

/// The time between two beats, and whether it is a large fleet's.
pub fn interval(setting: Option<Duration>, cluster: &KubeCache) -> (Duration, bool) {
    let paced = cluster.fleet_heartbeat().filter(|_| setting.is_none());
    (setting.or(paced).unwrap_or(Duration::from_secs(HEARTBEAT_SECONDS.into())), paced.is_some())
}

#[derive(Clone, Copy, PartialEq)]
pub enum BeatFailure {
    Unreachable,
    Unanswered,
    Refused,
    /// With a 429, which leaves no doubt that the server is there.
    PutOff,
    ServerError,
    Other,
}

impl BeatFailure {
    pub fn of(error: &KubeError) -> Self {
        match error.code() {
            None if matches!(error, KubeError::Deadline) => Self::Unanswered,
            None => Self::Unreachable,
            Some(401 | 403) => Self::Refused,
            Some(429) => Self::PutOff,
            Some(500..) => Self::ServerError,
            Some(_) => Self::Other,
        }
    }
}

/// What a beat says about its session.
#[derive(Debug, PartialEq)]
pub enum SessionHealth {
    Open,
    /// The API server is overloaded: open watches stay, and no new one is asked for.
    Busy,
    /// The credential has changed, or the connections may have died silently.
    Over,
}

impl HeartbeatSchedule {
    pub fn new(setting: watch::Receiver<Option<Duration>>, cluster: watch::Receiver<KubeCache>) -> Self {
        let (credential, now) = (CredentialSchedule::default(), Instant::now());
        Self { setting, cluster, due: now, failures: 0, last_failure: None, renewed: now, credential }
    }

    fn interval(&self) -> (Duration, bool) {
        interval(*self.setting.borrow(), &self.cluster.borrow())
    }

    /// A changed setting brings the next beat at once, and so does Slurm's missing a host of a large fleet.
    pub async fn wait(&mut self) {
        let (_, is_paced) = self.interval();
        let is_missed =
            |cluster: &KubeCache| cluster.member().is_some_and(|member| member.is_missed_by_slurm());
        tokio::select! {
            () = sleep_until(self.due) => {}
            Ok(()) = self.setting.changed() => {}
            true = async { self.cluster.wait_for(is_missed).await.is_ok() }, if is_paced => {}
        }
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub fn beat_succeeded(&mut self) {
        (self.failures, self.last_failure, self.renewed) = (0, None, Instant::now());
    }

    pub fn rest(&mut self) {
        self.due = Instant::now() + self.interval().0.mul_f64(0.9 + fastrand::f64() * 0.2);
    }

    /// Retries slow down to the heartbeat's own pace, at which the API server is known to cope.
    pub fn fail(&mut self) {
        let (interval, is_paced) = self.interval();
        let first = if is_paced { interval / 16 } else { FIRST_RETRY };
        let pause = first.saturating_mul(1 << self.failures.min(16)).min(interval);
        self.due = Instant::now() + pause.mul_f64(0.5 + fastrand::f64());
        self.failures = self.failures.saturating_add(1);
    }

    /// Also says whether contact is lost. That sends a host to Slurm and changes its status, which a busy
    /// server can do without.
    pub fn beat_failed(&mut self, failure: BeatFailure) -> (SessionHealth, bool) {
        let ((interval, is_paced), before) = (self.interval(), self.last_failure.replace(failure));
        // A server that has just started may turn a host away, which must not cost it a whole heartbeat more.
        if before == Some(BeatFailure::Unreachable)
            && !matches!(failure, BeatFailure::Unreachable | BeatFailure::Unanswered)
        {
            self.failures = self.failures.min(1);
        }
        self.fail();
        let is_recent =
            self.cluster.borrow().contact == Connection::Connected && self.renewed.elapsed() < interval * 2;
        match failure {
            // Between a large fleet's beats, it is the ping that finds a dead connection.
            BeatFailure::Unanswered if is_paced && before != Some(failure) => {
                (SessionHealth::Busy, !is_recent)
            }
            BeatFailure::Unanswered | BeatFailure::Unreachable => (SessionHealth::Over, true),
            // An API server refuses for a moment what its caches lack: a new identity, or any after its start.
            BeatFailure::Refused => (SessionHealth::Open, before == Some(failure)),
            BeatFailure::PutOff => (SessionHealth::Busy, !is_recent),
            BeatFailure::ServerError => (SessionHealth::Busy, true),
            BeatFailure::Other => (SessionHealth::Open, true),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sna_api::bundle::{Bundle, PoolSecrets};
    use sna_host::pool_config::PoolConfig;

    use super::*;

    #[test]
    fn retries_begin_quickly_and_end_at_the_heartbeats_pace_with_jitter() {
        let mut schedule =
            HeartbeatSchedule::new(watch::channel(None).1, watch::channel(KubeCache::default()).1);
        let mut pause = || {
            let before = Instant::now();
            schedule.fail();
            (schedule.due - before).as_secs_f64()
        };
        fastrand::seed(1);
        let pauses: Vec<f64> = (0..200).map(|_| pause()).collect();
        assert!(pauses[0] >= 0.25 && pauses[0] < pauses[4]);
        assert!(pauses[6..].iter().all(|pause| (15.0..46.0).contains(pause)));
        assert!(pauses[6..].iter().any(|pause| *pause < 20.0) && pauses.iter().any(|pause| *pause > 40.0));
    }

    fn of_large_fleet() -> HeartbeatSchedule {
        let bundle = Bundle { heartbeat_seconds: Some(120), ..Bundle::default() };
        let secrets = PoolSecrets { slurm_key: Vec::new(), token: String::new() };
        let pool_config = Some(Arc::new(PoolConfig { bundle, secrets }));
        let cluster = KubeCache { contact: Connection::Connected, pool_config, ..KubeCache::default() };
        HeartbeatSchedule::new(watch::channel(None).1, watch::channel(cluster).1)
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_server_costs_a_large_fleet_neither_its_connections_nor_its_contact_at_first() {
        let mut schedule = of_large_fleet();
        assert_eq!(schedule.beat_failed(BeatFailure::Unanswered), (SessionHealth::Busy, false));
        assert_eq!(schedule.beat_failed(BeatFailure::Unanswered), (SessionHealth::Over, true));
        assert_eq!(schedule.beat_failed(BeatFailure::PutOff), (SessionHealth::Busy, false));
        tokio::time::advance(Duration::from_secs(240)).await;
        assert_eq!(schedule.beat_failed(BeatFailure::PutOff), (SessionHealth::Busy, true));
    }

    #[tokio::test(start_paused = true)]
    async fn retries_start_over_when_the_server_answers_again_and_slow_down_if_it_goes_on_refusing() {
        let mut schedule = of_large_fleet();
        let mut pause_after = |failure, times| {
            (0..times).for_each(|_| _ = schedule.beat_failed(failure));
            (schedule.due - Instant::now()).as_secs()
        };
        assert!((3..12).contains(&pause_after(BeatFailure::Unreachable, 1)));
        assert!((60..180).contains(&pause_after(BeatFailure::Unreachable, 9)));
        assert!((7..23).contains(&pause_after(BeatFailure::Refused, 1)));
        assert!((60..180).contains(&pause_after(BeatFailure::Refused, 3)));
    }
}
