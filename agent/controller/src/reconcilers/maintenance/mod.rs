//! Work that is planned for a time: tells hosts of their HostMaintenances, and books those and the turns of a
//! rollout in Slurm.

mod bookings;
mod orders;
mod status;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use kube::runtime::reflector::Store;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use sna_api::NodeSetMember;
use sna_api::maintenance::HostMaintenance;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::bookings::ClusterBookings;
use crate::shared::context::Context;
use crate::shared::maintenance::ExpandedMaintenance;
use crate::shared::watching;

/// A pass that finds nothing to do reads only memory.
const INTERVAL: Duration = Duration::from_secs(1);

struct MaintenanceCache {
    objects: Store<HostMaintenance>,
    expanded: RefCell<Vec<Rc<ExpandedMaintenance>>>,
}

impl MaintenanceCache {
    /// Those that are not known to have finished.
    fn windows(&self) -> Vec<Rc<ExpandedMaintenance>> {
        let (old, mut objects) = (self.expanded.take(), self.objects.state());
        objects.retain(|object| !object.has_finished());
        let expand = |object: Arc<HostMaintenance>| {
            let known = old.iter().find(|window| Arc::ptr_eq(&window.object, &object));
            known.cloned().unwrap_or_else(|| Rc::new(ExpandedMaintenance::new(object)))
        };
        self.expanded.replace(objects.into_iter().map(expand).collect());
        self.expanded.borrow().clone()
    }
}

fn nodes(context: &Context) -> Vec<Arc<NodeSetMember>> {
    let mut members = context.members.state();
    members.retain(|member| member.has_host() && !member.is_login());
    members
}

pub async fn run(context: &Context) {
    let ((objects, writer), changed) = (reflector::store(), Notify::new());
    let events = watching::events(context.api::<HostMaintenance>(), watcher::Config::default());
    let watch = events.reflect(writer).for_each(async |_| changed.notify_one());
    let cache = MaintenanceCache { objects, expanded: RefCell::default() };
    let passes = async {
        let _ = tokio::join!(context.members.wait_until_ready(), cache.objects.wait_until_ready());
        // Side by side, since a window must begin on time while Slurm is away.
        tokio::join!(give_orders(context, &cache), book(context, &cache, &changed))
    };
    tokio::select! { () = watch => {}, _ = passes => {} }
}

async fn give_orders(context: &Context, cache: &MaintenanceCache) {
    loop {
        let (led, started) = (context.led(), Instant::now());
        orders::reconcile(context, &led, &cache.windows(), &nodes(context)).await;
        sleep_until(started + INTERVAL).await;
    }
}

async fn book(context: &Context, cache: &MaintenanceCache, changed: &Notify) {
    let (mut clusters, mut leadership) =
        (BTreeMap::<String, ClusterBookings>::new(), context.leadership.subscribe());
    loop {
        if leadership.has_changed().unwrap_or(false) {
            clusters.clear();
        }
        let led = leadership.borrow_and_update().clone();
        let (windows, members, pools) = (cache.windows(), nodes(context), context.pools.borrow().clone());
        clusters.retain(|name, _| pools.values().any(|pool| pool.bundle.controller == *name));
        pools.values().for_each(|pool| _ = clusters.entry(pool.bundle.controller.clone()).or_default());
        let syncs = clusters.iter_mut().map(|(name, bookings)| {
            let own = |pool: &str| pools.get(pool).is_some_and(|pool| pool.bundle.controller == *name);
            let members: Vec<_> = members.iter().map(|it| &**it).filter(|it| own(it.pool())).collect();
            let rest =
                pools.iter().filter(|(pool, _)| own(pool)).find_map(|(_, pool)| pool.rest.as_ref().ok());
            let term = pools.keys().find(|pool| own(pool)).and_then(|pool| led.term_of_pool(pool));
            bookings.sync(
                rest,
                term,
                context.namespace(),
                bookings::wanted(&windows, &members, sna_api::now()),
            )
        });
        join_all(syncs).await;
        for window in &windows {
            status::write(context, &led, window, &members, &clusters).await;
        }
        drop(members);
        sleep(INTERVAL / 10).await;
        let _ = timeout(INTERVAL, changed.notified()).await;
    }
}
