//! Follows a faulty part from host to host, and deletes the histories of hosts that are long gone.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use sna_api::HostHistory;
use sna_api::client::KubeError;
use sna_api::member::PartFaults;
use sna_plan::Seconds;
use sna_plan::repair::{Incident, IncidentFault};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::shared::context::{Context, delete};
use crate::shared::election::LeaderScope;
use crate::shared::watching;

const SPACING: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(60);
/// After a removed host's last incident.
const LIFETIME: Seconds = 365 * 86_400;

/// The cache is for counting.
fn drop_texts(object: &mut HostHistory) {
    for incident in &mut object.spec.history.incidents {
        let cause = incident.cause().cloned().unwrap_or_default();
        incident.faults = vec![IncidentFault { message: String::new(), evidence: String::new(), ..cause }];
        (incident.jobs, incident.tried) = Default::default();
    }
}

pub async fn run(context: &Context, writer: Writer<HostHistory>) {
    let changed = Notify::new();
    let events = watching::events(context.api::<HostHistory>(), watcher::Config::default());
    let watch = events.modify(drop_texts).reflect(writer).for_each(async |_| changed.notify_one());
    let passes = async {
        let _ = tokio::join!(context.members.wait_until_ready(), context.histories.wait_until_ready());
        loop {
            if let Err(error) = reconcile(context).await {
                tracing::warn!(%error, "Cannot reconcile the hosts' histories.");
            }
            sleep(SPACING).await;
            let _ = timeout(INTERVAL, changed.notified()).await;
        }
    };
    tokio::select! { () = watch => {}, () = passes => {} }
}

fn part_of(incident: &Incident) -> Option<&str> {
    incident.cause().filter(|_| incident.counts)?.identity()
}

async fn reconcile(context: &Context) -> Result<(), KubeError> {
    let (led, histories, now) = (context.led(), context.histories.state(), sna_api::now());
    let mut by_part = HashMap::<&str, Vec<(Option<&String>, Seconds)>>::new();
    for object in &histories {
        for incident in &object.spec.history.incidents {
            let seen = (object.metadata.name.as_ref(), incident.began.0);
            part_of(incident).into_iter().for_each(|part| by_part.entry(part).or_default().push(seen));
        }
    }
    for object in &histories {
        let (name, history) = (object.name_any(), &object.spec.history);
        let Some(member) = context.member(&name) else {
            if history.incidents.last().is_none_or(|last| last.began.0 + LIFETIME < now) {
                led.run(&LeaderScope::Namespace, delete::<HostHistory>(&context.client, &name))
                    .await
                    .transpose()?;
            }
            continue;
        };
        let start =
            context.pool(member.pool()).map(|pool| pool.bundle.repair).unwrap_or_default().window_start(now);
        let elsewhere = history.open().and_then(part_of).and_then(|part| {
            let others = by_part.get(part)?.iter().filter(|(host, at)| *host != Some(&name) && *at >= start);
            let faults = u32::try_from(others.count()).ok().filter(|faults| *faults > 0)?;
            Some(PartFaults { part: part.to_owned(), faults })
        });
        if elsewhere.as_ref() != member.faults_elsewhere() {
            let patch = json!({"spec": {"assigned": {"faultsElsewhere": elsewhere}}});
            led.run_for_pool(member.pool(), context.patch(&*member, patch)).await.transpose()?;
        }
    }
    Ok(())
}
