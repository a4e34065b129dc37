//! Writes `status.slurm`, for as long as this replica leads.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use kube::ResourceExt;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::member::SlurmMirror;

use crate::shared::context::{Context, PARALLEL_WRITES};
use crate::shared::election::Leadership;

/// Remembers its writes until the cache shows them. After an outage that takes several passes, and each
/// would send them again to an API server that is at its busiest.
#[derive(Default)]
pub struct MirrorWriter(Mutex<HashMap<String, UnseenWrite>>);

struct UnseenWrite {
    /// The member's version in the cache at that time.
    cached: Option<String>,
    mirror: SlurmMirror,
}

impl MirrorWriter {
    pub async fn write_changed(
        &self,
        context: &Context,
        led: &Leadership,
        members: &[Arc<NodeSetMember>],
        mirror: impl Fn(&str) -> SlurmMirror,
    ) {
        let write = |(member, fresh): (Arc<NodeSetMember>, _)| async move {
            self.write(context, led, &member, fresh).await;
        };
        let changed = self.changed(members, mirror);
        futures::stream::iter(changed).for_each_concurrent(PARALLEL_WRITES, write).await;
    }

    pub async fn write(
        &self,
        context: &Context,
        led: &Leadership,
        member: &NodeSetMember,
        mirror: SlurmMirror,
    ) {
        // After a write that fails, it is not known what the member has.
        self.unseen().remove(&member.name_any());
        let patch = context.patch_status(member, json!({"status": {"slurm": mirror}}));
        match led.run_for_pool(member.pool(), patch).await {
            Some(Ok(_)) => self.remember(member, mirror),
            Some(Err(error)) => {
                tracing::warn!(node = member.name_any(), %error, "Cannot write the member's status.slurm.");
            }
            None => {}
        }
    }

    fn changed(
        &self,
        members: &[Arc<NodeSetMember>],
        mirror: impl Fn(&str) -> SlurmMirror,
    ) -> Vec<(Arc<NodeSetMember>, SlurmMirror)> {
        let mut unseen = self.unseen();
        let mut before = std::mem::take(&mut *unseen);
        let changed = members.iter().filter_map(|member| {
            let name = member.name_any();
            let fresh = mirror(&name);
            let ours = before.remove(&name).filter(|write| write.cached == member.metadata.resource_version);
            let has_changed = ours.as_ref().map(|write| &write.mirror).or(member.mirror()) != Some(&fresh);
            unseen.extend(ours.map(|write| (name, write)));
            has_changed.then(|| (member.clone(), fresh))
        });
        changed.collect()
    }

    fn remember(&self, member: &NodeSetMember, mirror: SlurmMirror) {
        self.unseen().insert(member.name_any(), UnseenWrite { cached: member.resource_version(), mirror });
    }

    fn unseen(&self) -> MutexGuard<'_, HashMap<String, UnseenWrite>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use sna_api::member::MemberStatus;

    use super::*;

    #[test]
    fn a_write_stands_for_the_member_until_the_cache_moves_on() {
        let mirror = |job_count| SlurmMirror { job_count, ..SlurmMirror::default() };
        let cached = |version: &str, jobs| {
            let mut member = NodeSetMember::new("n1", Default::default());
            member.metadata.resource_version = Some(version.to_owned());
            member.status = Some(MemberStatus { slurm: Some(mirror(jobs)), ..MemberStatus::default() });
            [Arc::new(member)]
        };
        let writer = MirrorWriter::default();
        let is_due = |members: &[_], jobs| !writer.changed(members, |_| mirror(jobs)).is_empty();
        let stale = cached("1", 0);
        assert_eq!([0, 1].map(|jobs| is_due(&stale, jobs)), [false, true]);
        writer.remember(&stale[0], mirror(1));
        assert_eq!([1, 1, 0, 2].map(|jobs| is_due(&stale, jobs)), [false, false, true, true]);

        // Someone else has written since.
        assert!(is_due(&cached("3", 5), 1));
        assert!(writer.unseen().is_empty());
        writer.remember(&stale[0], mirror(1));
        assert!(!is_due(&[], 1) && writer.unseen().is_empty());
    }
}
