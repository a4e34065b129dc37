//! Reads and changes the node in Slurm: through slurmrestd, or else the local `scontrol`.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use futures::future::select_ok;
use sna_api::bundle::RestRoute;
use sna_api::member::Mode;
use sna_api::names::NodeName;
use sna_host::control::SlurmRoute;
use sna_host::paths::{FETCHED_SLURM_CONF, SACK_SOCKET};
use sna_host::runner::SlurmdRunner;
use sna_host::{network, programs, slurmd_files, steps};
use sna_plan::node::{Presence, ReservedBy, SlurmQuery, SlurmView, Slurmd};
use sna_plan::{NodeLookup, Seconds};
use sna_slurm::{Node, NodeUpdate, Rest, Scontrol, Slurm, SlurmError};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::signer::Signer;
use crate::answers::{ActionFuture, ActionOutput, SlurmAnswer, SlurmRoutes, without_output};
use crate::daemon::Daemon;
use crate::kube_sync::Connection;

/// While `scontrol` works, a failed REST route is left alone this long.
const REST_PAUSE: Duration = Duration::from_secs(15);
/// A hung route is not waited out: after this long the other is tried too.
const HEDGE: Duration = Duration::from_secs(1);
/// For the reservation, which does no harm twice.
const QUICK_HEDGE: Duration = Duration::from_millis(100);

/// Slurm 24.11 cannot be told where the socket is, and tries this one after slurmd's.
const FALLBACK_SOCKET: &str = "/run/slurmdbd/sack.socket";

impl SlurmRoutes {
    pub fn note(&mut self, answer: &SlurmAnswer) {
        self.clock = answer.node.as_ref().map(|node| (node.read_at, Instant::now())).or(self.clock);
        match answer.route {
            Some(Slurm::Rest(_)) => self.rest_failed = None,
            _ if answer.tried_rest_first => self.rest_failed = Some(Instant::now()),
            _ => {}
        }
    }

    /// A reservation that started later would let short jobs in.
    fn not_after_now(&self) -> Seconds {
        let by_slurm =
            self.clock.map(|(time, at)| time + at.elapsed().as_secs()).map(|now| now.saturating_sub(1));
        by_slurm.unwrap_or(sna_api::now().saturating_sub(sna_slurm::MAX_CLOCK_SKEW))
    }
}

/// Both ways to Slurm, in the order to try them.
struct Routes([Result<Slurm, SlurmError>; 2]);

impl Routes {
    async fn ask<T>(
        &self,
        hedge: Duration,
        call: impl AsyncFn(&Slurm) -> Result<T, SlurmError>,
    ) -> Result<(T, Slurm), SlurmError> {
        let (causes, first_failed) = (RefCell::new(Vec::new()), Notify::new());
        let attempt = async |route: &Result<Slurm, SlurmError>, delay: Duration| {
            if !delay.is_zero() {
                let _ = tokio::time::timeout(delay, first_failed.notified()).await;
            }
            let answer =
                async { Ok((call(route.as_ref().map_err(SlurmError::clone)?).await?, route.clone()?)) };
            answer.await.map_err(|error: SlurmError| {
                causes.borrow_mut().push(error.to_string());
                first_failed.notify_one();
            })
        };
        let [first, second] = &self.0;
        let attempts = [Box::pin(attempt(first, Duration::ZERO)), Box::pin(attempt(second, hedge))];
        let answer = select_ok(attempts).await.map(|(answer, _)| answer);
        answer.map_err(|()| {
            let mut causes = causes.take();
            // Sorted, so that the status does not change with the order of trying.
            causes.sort();
            causes.dedup();
            SlurmError::NoRoute(causes.join("; "))
        })
    }

    async fn unreserve(&self, node: &NodeName, holder: ReservedBy) -> anyhow::Result<()> {
        let failed = || format!("the reservation {} could not be deleted", holder.name(node.as_str()));
        let deleted = self.ask(HEDGE, async |slurm| slurm.unreserve(node, holder).await).await;
        deleted.map(drop).with_context(failed)
    }
}

impl Daemon<'_> {
    pub fn route(&self) -> SlurmRoute {
        match (&self.answers.slurm.route, self.bundle().and_then(|bundle| bundle.rest.as_ref())) {
            (None, _) => SlurmRoute::Unreachable,
            (Some(Slurm::Scontrol(_)), _) => SlurmRoute::Scontrol,
            (Some(Slurm::Rest(_)), Some(RestRoute::Direct { .. })) => SlurmRoute::Direct,
            (Some(Slurm::Rest(_)), _) => SlurmRoute::Proxy,
        }
    }

    /// Pointed at the configuration that slurmd fetched, so that no local file sends it to another cluster.
    pub fn scontrol(&mut self) -> Option<Scontrol> {
        let (settings, fetched) = (&self.state.host.settings, Path::new(FETCHED_SLURM_CONF));
        let may_run = matches!(self.answers.host.view.slurmd, Slurmd::Running { .. } | Slurmd::Unknown);
        let cached = self.spool().map(|spool| spool.join(steps::CONF_CACHE).join("slurm.conf"));
        let Some(cached) = cached.filter(|conf| conf.exists() && !(may_run && fetched.exists())) else {
            return programs::scontrol(settings, Some(fetched));
        };
        let (key, signer) = (slurmd_files::key_path(settings), &mut self.answers.routes.signer);
        if signer.as_ref().is_none_or(|signer| signer.key != key) {
            *signer = Signer::start(key)
                .inspect_err(|error| tracing::warn!("cannot sign for scontrol: {error:#}"))
                .ok();
        }
        if self.answers.host.installed.version().starts_with("24.") {
            let fallback = Path::new(FALLBACK_SOCKET);
            // A socket that is there already is a real slurmdbd's, which serves as well.
            let _ = fallback.parent().map(std::fs::create_dir);
            let _ = std::os::unix::fs::symlink(SACK_SOCKET, fallback);
        }
        Some(Scontrol { sack: Some(SACK_SOCKET.into()), ..programs::scontrol(settings, Some(&cached))? })
    }

    fn rest(&mut self) -> Result<Rest, SlurmError> {
        let no_route = |cause: &str| SlurmError::NoRoute(cause.to_owned());
        let unconfigured = || no_route("the host has not yet received its pool's configuration");
        let pool = self.pool_config.as_ref().ok_or_else(unconfigured)?;
        let route = pool.bundle.rest.as_ref().ok_or_else(|| no_route("the cluster has no RestApi"))?;
        let (cluster, routes) = (&self.sources.kube, &mut self.answers.routes);
        if let (RestRoute::Proxy { .. }, Connection::Lost(cause)) = (route, &cluster.contact) {
            return Err(no_route(cause));
        }
        if let Some((rest, ..)) =
            routes.rest.as_ref().filter(|made| Arc::ptr_eq(&made.1, pool) && made.2 == cluster.session)
        {
            return Ok(rest.clone());
        }
        let client = cluster.client.as_ref().ok_or_else(|| no_route("the host has no usable kubeconfig"))?;
        let connect = if self.state.host.mode == Mode::External { Rest::in_cluster } else { Rest::new };
        let rest = connect(route, client, &pool.secrets.token)?;
        (routes.rest, routes.rest_failed) = (Some((rest.clone(), pool.clone(), cluster.session)), None);
        Ok(rest)
    }

    /// Returns whether REST comes first.
    fn routes(&mut self, urgent: bool) -> (Routes, bool) {
        let node = self.state.node.clone();
        if self.bundle().is_some_and(|bundle| bundle.set_names.iter().any(|set| set == node.as_str())) {
            let refusal =
                format!("{node} is now also a NodeSet's name, so a change would reach all its nodes");
            return (Routes([(); 2].map(|()| Err(SlurmError::Refused(refusal.clone())))), false);
        }
        let rest = self.rest().map(Slurm::Rest);
        let not_installed = || SlurmError::NoRoute("scontrol is not installed".into());
        let local = self.scontrol().map(Slurm::Scontrol).ok_or_else(not_installed);
        let paused =
            self.answers.routes.rest_failed.is_some_and(|failed| urgent || failed.elapsed() < REST_PAUSE);
        (Routes(if paused { [local, rest] } else { [rest, local] }), !paused)
    }

    pub fn read_slurm(&mut self, query: SlurmQuery) -> ActionFuture {
        let ((routes, tried_rest_first), name) = (self.routes(query.urgent), self.state.node.clone());
        let is_stand_in = matches!(self.slurmd, SlurmdRunner::StandIn(_));
        let may_rebook = query.claims && self.scontrol().is_some();
        let recorded = self.answers.slurm.node.as_ref().filter(|_| query.other_slurmd);
        let other =
            recorded.and_then(|node| Some(SocketAddr::new(node.address.parse::<IpAddr>().ok()?, node.port)));
        async move {
            let other_slurmd = match other {
                Some(address) => presence(network::connect(address).await.is_ok()),
                None => Presence::Unknown,
            };
            let mut answer = SlurmAnswer { tried_rest_first, ..SlurmAnswer::default() };
            // The lists may take far longer than a route that works would be given.
            let hedge = if query.claims { HEDGE * 60 } else { HEDGE };
            match routes.ask(hedge, async |slurm| read(slurm, &name, query, may_rebook).await).await {
                Ok(((view, node), route)) => {
                    (answer.view, answer.node, answer.route) = (view, node, Some(route))
                }
                Err(error) => answer.view.error = Some(error.to_string()),
            }
            answer.view.other_slurmd = other_slurmd;
            if let (true, NodeLookup::Found(record)) = (is_stand_in, &mut answer.view.node) {
                record.slurmd_started = Some(0);
            }
            Ok(ActionOutput::Slurm(Box::new(answer)))
        }
        .boxed_local()
    }

    pub fn reserve(&mut self) -> ActionFuture {
        let ((routes, _), node) = (self.routes(true), self.state.node.clone());
        let now = self.answers.routes.not_after_now();
        without_output(async move {
            let made =
                routes.ask(QUICK_HEDGE, async |slurm| slurm.reserve(&node, ReservedBy::Agent, now).await);
            made.await.map(drop).context("the node could not be reserved in Slurm")
        })
    }

    pub fn unreserve(&mut self, holder: ReservedBy) -> ActionFuture {
        let ((routes, _), node) = (self.routes(false), self.state.node.clone());
        without_output(async move { routes.unreserve(&node, holder).await })
    }

    pub fn update(&mut self, update: NodeUpdate) -> ActionFuture {
        let route = match update.attributes.instance_id {
            Some(_) => self.scontrol().map(Slurm::Scontrol),
            None => self.answers.slurm.route.clone(),
        };
        let node = self.state.node.clone();
        without_output(async move {
            let slurm = route
                .context("the node's InstanceId cannot be set in Slurm, because scontrol is not installed")?;
            let updated = slurm.update(&node, &update).await;
            let Some(state) = update.state else { return Ok(updated?) };
            updated.with_context(|| format!("the node could not be set to {state:?} in Slurm"))
        })
    }

    pub fn delete_record(&mut self) -> ActionFuture {
        let ((routes, _), route, node) =
            (self.routes(false), self.answers.slurm.route.clone(), self.state.node.clone());
        let (scontrol, is_forced) = (self.scontrol(), self.state.plan.leave == Some(sna_plan::Leave::Force));
        without_output(async move {
            let slurm = route.context("Slurm cannot be reached")?;
            if let Some(error) = slurm.unbook(&node, scontrol.as_ref()).await.err().filter(|_| !is_forced) {
                return Err(error).context("the node could not leave its reservations");
            }
            for holder in ReservedBy::ALL {
                routes.unreserve(&node, holder).await?;
            }
            slurm.delete(&node).await.context("the node could not be deleted in Slurm")
        })
    }

    pub fn rebook(&mut self, reservations: Vec<String>) -> ActionFuture {
        let (scontrol, node, route) =
            (self.scontrol(), self.state.node.clone(), self.answers.slurm.route.clone());
        without_output(async move {
            let slurm = route.context("Slurm cannot be reached")?;
            for name in reservations {
                slurm
                    .rebook(&name, &node, scontrol.as_ref())
                    .await
                    .with_context(|| format!("the node could not be put back into the reservation {name}"))?;
            }
            Ok(())
        })
    }
}

fn presence(is_there: bool) -> Presence {
    if is_there { Presence::Present } else { Presence::Absent }
}

/// The node comes last, so that the write which may follow comes straight after.
async fn read(
    slurm: &Slurm,
    name: &NodeName,
    query: SlurmQuery,
    may_rebook: bool,
) -> Result<(SlurmView, Option<Node>), SlurmError> {
    // A route that is down would be waited for once for each question.
    fn unless_down<T>(answer: Result<T, SlurmError>) -> Result<Result<T, SlurmError>, SlurmError> {
        match answer {
            Err(error @ (SlurmError::NoRoute(_) | SlurmError::ControllerDown(_))) => Err(error),
            answer => Ok(answer),
        }
    }
    let mut view = SlurmView::default();
    if query.claims {
        view.claims = Some(match slurm.claims(name, may_rebook).await {
            Ok(claims) => {
                view.bookings = claims.bookings;
                Ok(claims.blocking)
            }
            Err(error) => Err(error.to_string()),
        });
    }
    if query.slurmctld_start {
        view.slurmctld_started = unless_down(slurm.slurmctld_started().await)?.ok();
    }
    if query.reservation {
        view.reservation = unless_down(slurm.is_reserved(name, ReservedBy::Agent).await)?
            .map_or(Presence::Unknown, presence);
    }
    let node = slurm.node(name).await?;
    view.node =
        node.as_ref().map_or(NodeLookup::Missing, |node| NodeLookup::Found(Box::new(node.whole_record())));
    Ok((view, node))
}
