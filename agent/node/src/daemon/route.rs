//! Chooses how to reach Slurm: slurmrestd, or else the local `scontrol`.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_ok;
use sna_api::bundle::RestRoute;
use sna_slurm::{Node, Rest, Scontrol, Slurm, SlurmError};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Daemon;
use crate::host::programs;
use crate::link::Contact;
use crate::paths::FETCHED_SLURM_CONF;
use crate::state::PoolConfig;

/// While `scontrol` works, a failed REST route is left alone this long.
const REST_PAUSE: Duration = Duration::from_secs(15);

/// A drain does not wait out a hung route: after this long the other is asked too.
const HEDGE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Route {
    /// With the supply and Kubernetes session that it was made from.
    rest: Option<(Rest, Arc<PoolConfig>, u64)>,
    rest_failed: Option<Instant>,
    /// The route of the last good reading. A write takes no other, so that it never follows a
    /// reading made stale by a long failure.
    pub last: Option<Slurm>,
}

impl Daemon {
    /// Pointed at slurmd's fetched configuration, so that no local file sends it to another cluster.
    pub(super) fn scontrol(&self) -> Option<Scontrol> {
        programs::scontrol(&self.state.progress.settings, Some(Path::new(FETCHED_SLURM_CONF)))
    }

    pub(super) fn route_name(&self) -> &'static str {
        match (&self.route.last, self.supply.as_ref().and_then(|supply| supply.bundle.rest.as_ref())) {
            (None, _) => "",
            (Some(Slurm::Scontrol(_)), _) => "scontrol",
            (Some(Slurm::Rest(_)), Some(RestRoute::Direct { .. })) => "direct",
            (Some(Slurm::Rest(_)), _) => "proxy",
        }
    }

    fn rest(&mut self) -> Result<Rest, SlurmError> {
        let no_route = |cause: &str| SlurmError::NoRoute(cause.to_owned());
        let supply = self.supply.as_ref().ok_or_else(|| no_route("the host has no bundle yet"))?;
        let route = supply.bundle.rest.as_ref().ok_or_else(|| no_route("the cluster has no RestApi"))?;
        if let (RestRoute::Proxy { .. }, Contact::Lost(cause)) = (route, &self.cluster.contact) {
            return Err(no_route(cause));
        }
        let session = self.cluster.session;
        if let Some((rest, ..)) =
            self.route.rest.as_ref().filter(|made| Arc::ptr_eq(&made.1, supply) && made.2 == session)
        {
            return Ok(rest.clone());
        }
        let client =
            self.cluster.client.as_ref().ok_or_else(|| no_route("the host has no usable kubeconfig"))?;
        let rest = Rest::new(route, client, &supply.secrets.token)?;
        self.route.rest = Some((rest.clone(), supply.clone(), session));
        self.route.rest_failed = None;
        Ok(rest)
    }

    pub(super) async fn read_node(&mut self) -> Result<Option<Node>, SlurmError> {
        let node = self.state.node.clone();
        if self
            .supply
            .as_ref()
            .is_some_and(|supply| supply.bundle.set_names.iter().any(|set| set == node.as_str()))
        {
            self.route.last = None;
            return Err(SlurmError::Refused(format!(
                "{node} is now also a NodeSet's name, so a change would reach all its nodes"
            )));
        }
        let rest = self.rest().map(Slurm::Rest);
        let local = self
            .scontrol()
            .map(Slurm::Scontrol)
            .ok_or_else(|| SlurmError::NoRoute("scontrol is not installed".into()));
        let paused =
            self.route.rest_failed.is_some_and(|failed| failed.elapsed() < REST_PAUSE || self.drain_is_due());
        let [first, second] = if paused { [local, rest] } else { [rest, local] };
        let (causes, first_failed) = (RefCell::new(Vec::new()), Notify::new());
        let ask = async |route: Result<Slurm, SlurmError>, delay: Duration| {
            if !delay.is_zero() {
                let _ = tokio::time::timeout(delay, first_failed.notified()).await;
            }
            let answer = async {
                Ok::<_, SlurmError>((
                    route.as_ref().map_err(SlurmError::clone)?.node(&node).await?,
                    route.clone()?,
                ))
            };
            answer.await.map_err(|error| {
                causes.borrow_mut().push(error.to_string());
                first_failed.notify_one();
            })
        };
        let answer = select_ok([Box::pin(ask(first, Duration::ZERO)), Box::pin(ask(second, HEDGE))])
            .await
            .map(|(answer, _)| answer);
        self.route.last = answer.as_ref().ok().map(|(_, route)| route.clone());
        match self.route.last {
            Some(Slurm::Rest(_)) => self.route.rest_failed = None,
            _ if !paused => self.route.rest_failed = Some(Instant::now()),
            _ => {}
        }
        if let Ok((found, _)) = answer {
            return Ok(found);
        }
        let mut causes = causes.take();
        // Sorted, so that the status does not change with the order of trying.
        causes.sort();
        causes.dedup();
        Err(SlurmError::NoRoute(causes.join("; ")))
    }
}
