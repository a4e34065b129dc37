//! Confirms drains and resumes with reads of single nodes. In a large cluster, the next read of all nodes
//! may be a minute away, and `--wait` returns only once the mirror agrees with the agent.

use futures::StreamExt;
use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_api::member::SlurmMirror;
use sna_plan::{Phase, is_own_reason};
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, sleep_until};

use super::write::MirrorWriter;
use crate::shared::context::{ClusterKey, Context, PARALLEL_WRITES};

/// The agent reports a drain or a resume that `mirror` does not show.
fn lags(member: &NodeSetMember, mirror: &SlurmMirror) -> bool {
    mirror.reading().record().is_some_and(|record| match member.phase() {
        Phase::Drained => !record.drained(),
        // With another reason, it is the agent that has yet to hear.
        Phase::Ready => record.closed() && is_own_reason(&record.reason),
        _ => false,
    })
}

/// A member whose turn is booked has its jobs in the mirror, and only the bulk read brings those.
fn awaits_confirmation(member: &NodeSetMember) -> bool {
    member.turn_at().is_none() && member.mirror().is_some_and(|mirror| lags(member, mirror))
}

/// Returns once the bulk read is due and no write is under way, so that none can overtake a newer one.
/// That read also covers what fails here, or overflows the queue.
pub async fn until(
    context: &Context,
    cluster: &ClusterKey,
    writer: &MirrorWriter,
    names: &mut Receiver<String>,
    due: Instant,
) {
    let names = futures::stream::unfold(names, |names| async { Some((names.recv().await.ok(), names)) });
    let names = names.take_until(sleep_until(due)).filter_map(std::future::ready);
    let confirm = |name| async move { _ = confirm(context, cluster, writer, name).await };
    names.for_each_concurrent(PARALLEL_WRITES, confirm).await;
}

async fn confirm(context: &Context, cluster: &ClusterKey, writer: &MirrorWriter, name: String) -> Option<()> {
    let led = context.led();
    let member = context.member(&name).filter(|member| awaits_confirmation(member))?;
    let pool = context.pool(member.pool()).filter(|pool| pool.cluster() == *cluster)?;
    let node = pool.rest.as_ref().ok()?.node(&member.name_any().parse().ok()?).await.ok()??;
    let (old, fresh) = (member.mirror()?, node.mirror());
    let fresh = SlurmMirror { failed_launches: old.failed_launches, jobs_waiting: old.jobs_waiting, ..fresh };
    let record = node.record();
    let lists_jobs = record.busy && record.takes_no_job();
    if !lags(&member, &fresh) && !lists_jobs {
        writer.write(context, &led, &member, fresh).await;
    }
    Some(())
}
