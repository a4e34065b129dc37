//! Renews the Lease, and sets the pace of every return to Kubernetes.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::client::{Credentials, KubeError, call};
use sna_api::lease::{BEATS_PER_LEASE, HEARTBEAT_SECONDS, LeaseRenewal};
use sna_api::names::{PACED_ANNOTATION, PRODUCT, host_object};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::credential::CredentialSchedule;
use super::state::{Connection, KubeCache, KubeSync};

const FIRST_RETRY: Duration = Duration::from_millis(500);

/// When to beat next. It outlasts a session.
pub struct HeartbeatSchedule {
    setting: watch::Receiver<Option<Duration>>,
    cluster: watch::Receiver<KubeCache>,
    due: Instant,
    /// Beats in a row that have failed.
    failures: u32,
    last_was_refused: bool,
    renewed: Instant,
    credential: CredentialSchedule,
}

/// The time between two beats, and whether it is a large fleet's.
fn interval(setting: Option<Duration>, cluster: &KubeCache) -> (Duration, bool) {
    let paced = cluster.fleet_heartbeat().filter(|_| setting.is_none());
    (setting.or(paced).unwrap_or(Duration::from_secs(HEARTBEAT_SECONDS.into())), paced.is_some())
}

/// What a beat says about its session.
#[derive(PartialEq)]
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
        Self { setting, cluster, due: now, failures: 0, last_was_refused: false, renewed: now, credential }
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

    /// Retries slow down to the heartbeat's own pace, at which the API server is known to cope.
    pub fn fail(&mut self) {
        let (interval, is_paced) = self.interval();
        let first = if is_paced { interval / 16 } else { FIRST_RETRY };
        let pause = first.saturating_mul(1 << self.failures.min(16)).min(interval);
        self.due = Instant::now() + pause.mul_f64(0.5 + fastrand::f64());
        self.failures = self.failures.saturating_add(1);
    }
}

impl KubeSync {
    pub async fn keep_alive(
        &self,
        client: &Client,
        credentials: &Credentials,
        schedule: &mut HeartbeatSchedule,
    ) -> SessionHealth {
        let (interval, _) = schedule.interval();
        let Err(error) = self.beat(client).await else {
            let was_refused = self.cluster.borrow().contact == Connection::Refused;
            self.set_contact(Connection::Connected);
            (schedule.failures, schedule.last_was_refused, schedule.renewed) = (0, false, Instant::now());
            // Watches that were refused have backed off for up to a minute.
            if was_refused || self.renew(client, credentials, &mut schedule.credential).await {
                return SessionHealth::Over;
            }
            let pause = interval.mul_f64(0.9 + fastrand::f64() * 0.2);
            schedule.due = Instant::now() + pause;
            return SessionHealth::Open;
        };
        // An API server refuses for a moment what its caches lack: a new identity, or any after its start.
        let (contact, was_refused) = (Connection::after(&error), schedule.last_was_refused);
        schedule.last_was_refused = contact == Connection::Refused;
        // A loss of contact sends a host to Slurm and changes its status, which a busy server can do without.
        let is_put_off = error.code() == Some(429)
            && self.cluster.borrow().contact == Connection::Connected
            && schedule.renewed.elapsed() < interval * 2;
        if (was_refused || !schedule.last_was_refused) && !is_put_off {
            self.set_contact(contact);
        }
        schedule.fail();
        match error.code() {
            _ if self.store.credentials().is_ok_and(|saved| saved != *credentials) => SessionHealth::Over,
            None => SessionHealth::Over,
            Some(429 | 500..) => SessionHealth::Busy,
            Some(_) => SessionHealth::Open,
        }
    }

    pub async fn beat(&self, client: &Client) -> Result<(), KubeError> {
        let (interval, is_paced) = interval(*self.heartbeat.borrow(), &self.cluster.borrow());
        let sent = Timestamp::now();
        let patch = json!({
            "metadata": {"annotations": {PACED_ANNOTATION: is_paced.then_some("true")}},
            "spec": {"renewTime": MicroTime(sent), "leaseDurationSeconds": (interval * BEATS_PER_LEASE).as_secs()},
        });
        let params = PatchParams { field_manager: Some(PRODUCT.to_owned()), ..PatchParams::default() };
        let leases = Api::<Lease>::default_namespaced(client.clone());
        let (name, may_write) = (host_object(self.node.as_str()), *self.may_write.borrow());
        let others = if may_write { None } else { call(LeaseRenewal::get(client, &name)).await? };
        let is_live = others.is_some_and(|renewal| renewal.is_live_at(sent.as_second()));
        self.cluster
            .send_if_modified(|cluster| std::mem::replace(&mut cluster.has_other_agent, is_live) != is_live);
        if !may_write {
            return Ok(());
        }
        let lease = call(leases.patch(&name, &params, &Patch::Merge(patch))).await?;

        // The API server stamps each manager's last write with its own clock.
        let ours = lease.managed_fields().iter().find(|entry| entry.manager.as_deref() == Some(PRODUCT));
        let skew =
            ours.and_then(|entry| entry.time.as_ref()).map(|time| sent.as_second() - time.0.as_second());
        self.cluster.send_if_modified(|cluster| {
            let moved = cluster.clock_skew.zip(skew).is_none_or(|(old, new)| old.abs_diff(new) > 2);
            moved && std::mem::replace(&mut cluster.clock_skew, skew) != skew
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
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
}
