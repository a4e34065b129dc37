//! Renews the Lease.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::client::{Credentials, KubeError, call};
use sna_api::lease::{BEATS_PER_LEASE, LeaseRenewal};
use sna_api::names::{PACED_ANNOTATION, PRODUCT, host_object};

use super::schedule::{BeatFailure, HeartbeatSchedule, SessionHealth, interval};
use super::state::{Connection, KubeSync};

impl KubeSync {
    pub async fn keep_alive(
        &self,
        client: &Client,
        credentials: &Credentials,
        schedule: &mut HeartbeatSchedule,
    ) -> SessionHealth {
        let Err(error) = self.beat(client).await else {
            let was_refused = self.cluster.borrow().contact == Connection::Refused;
            self.set_contact(Connection::Connected);
            schedule.beat_succeeded();
            // Watches that were refused have backed off for up to half a heartbeat.
            if was_refused || self.renew(client, credentials, &mut schedule.credential).await {
                return SessionHealth::Over;
            }
            schedule.rest();
            return SessionHealth::Open;
        };
        let (health, is_lost) = schedule.beat_failed(BeatFailure::of(&error));
        if is_lost {
            self.set_contact(Connection::after(&error));
        }
        let has_other_credentials = self.store.credentials().is_ok_and(|saved| saved != *credentials);
        if has_other_credentials { SessionHealth::Over } else { health }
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
