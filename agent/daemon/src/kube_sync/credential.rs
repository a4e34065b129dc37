//! Trades a credential that expires for a lasting one, and renews it until then.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use sna_api::client::{Credentials, call};
use sna_api::names::host_object;
use sna_api::token::{self, HOST_TOKEN_SECONDS, TokenClaims};
use tokio::time::Instant;

use super::state::KubeSync;

const DAY: u64 = 24 * 3600;
const RENEWAL_SPACING: Duration = Duration::from_secs(60);
/// Some clusters never have a lasting credential to give.
const RAREST_LOOK: Duration = Duration::from_secs(600);

pub struct CredentialSchedule {
    started: Instant,
    next_look: Instant,
    /// With a wrong clock every credential looks old, so renewals are also spaced.
    next_renewal: Instant,
}

impl Default for CredentialSchedule {
    fn default() -> Self {
        let now = Instant::now();
        Self { started: now, next_look: now, next_renewal: now }
    }
}

impl KubeSync {
    /// Returns whether the host has a new credential.
    pub async fn renew(&self, client: &Client, old: &Credentials, schedule: &mut CredentialSchedule) -> bool {
        let (claims, name, now) =
            (TokenClaims::of(&old.token), host_object(self.node.as_str()), Instant::now());
        if claims.is_lasting() {
            return false;
        }
        let mut fresh = None;
        if now >= schedule.next_look {
            schedule.next_look = now + ((now - schedule.started) / 4).min(RAREST_LOOK);
            fresh = self.handed_over(client, old).await.map(Ok);
        }
        // Daily, so that a host switched off keeps nearly the whole life of its credential.
        let is_due = sna_api::now() >= claims.half_life().min(claims.iat.saturating_add(DAY));
        if fresh.is_none() && is_due && now >= schedule.next_renewal {
            schedule.next_renewal = now + RENEWAL_SPACING;
            let token = token::issue(client, &name, HOST_TOKEN_SECONDS).await;
            fresh = Some(token.map(|token| Credentials { token, ..old.clone() }));
        }
        let Some(fresh) = fresh else { return false };
        let saved = fresh.map_err(Into::into).and_then(|fresh| self.store.save_credentials(&fresh));
        saved.inspect_err(|error| tracing::warn!("the host's credential was not renewed: {error:#}")).is_ok()
    }

    /// It is tried first, since the host would have no way back from one that does not work.
    async fn handed_over(&self, client: &Client, old: &Credentials) -> Option<Credentials> {
        let secrets = Api::<Secret>::default_namespaced(client.clone());
        let token = token::in_secret(&call(secrets.get(&host_object(self.node.as_str()))).await.ok()?)?;
        let fresh = Credentials { token, ..old.clone() };
        self.beat(&fresh.connect().await.ok()?).await.ok()?;
        Some(fresh)
    }
}
