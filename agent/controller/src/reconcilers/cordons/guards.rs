//! Makes `kubectl drain` wait for Slurm's jobs.
//!
//! It passes over DaemonSet pods, so each such Node gets a guard: an idle pod that the chart's
//! PodDisruptionBudget keeps from being evicted, and that we delete once the jobs are gone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::core::PartialObjectMeta;
use kube::{Resource, ResourceExt};
use sna_api::NodeSetMember;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::conditions::is_true;
use sna_api::events::Event;
use sna_plan::ConditionType::Drained;
use sna_plan::{CORDON, NodeLookup, Phase};
use tokio::time::Instant;

use crate::shared::context::Context;
use crate::shared::election::{LeaderScope, Leadership};
use crate::shared::pods::{NewPod, Pod, PodTemplate};

/// On a guard: its member's name.
const GUARD_LABEL: &str = "slurm-node-agent.io/guards";
const REREAD: Duration = Duration::from_secs(10);
const START_SECONDS: i64 = 60;
/// Cordons wait for a pass to end.
const MAX_CHANGES_A_PASS: usize = 50;

#[derive(Default)]
pub struct DrainGuards {
    /// By pool. A pool without one has no guards.
    templates: BTreeMap<String, PodTemplate>,
    /// The members that have a guard.
    existing: BTreeSet<String>,
    /// The members whose guard is slow to start. Kubernetes evicts such a pod whatever its budget.
    pending: BTreeSet<String>,
    /// The members whose guard could not be changed since the last reading.
    failed: BTreeSet<String>,
    read_at: Option<Instant>,
}

impl DrainGuards {
    /// `members` are those of the pools that are led. Other leaders' guards are left alone.
    pub async fn reconcile(&mut self, context: &Context, led: &Leadership, members: Vec<&NodeSetMember>) {
        if self.read_at.is_none_or(|at| at.elapsed() > REREAD) {
            self.read_at = Some(Instant::now());
            if let Err(error) = self.read(context, &members).await {
                tracing::warn!(%error, "Cannot read the drain guard pods.");
            }
        }
        let wanted: BTreeMap<String, &NodeSetMember> = members
            .into_iter()
            .filter(|member| self.templates.contains_key(member.pool()) && !may_be_drained(member))
            .map(|member| (member.name_any(), member))
            .collect();
        let names: BTreeSet<String> = wanted.keys().cloned().collect();
        let term_of = |name: &str| match context.member(name) {
            Some(member) => led.term_of_pool(member.pool()),
            None => led.term(&LeaderScope::Namespace),
        };
        let outdated = (&(&names ^ &self.existing) - &self.failed).into_iter();
        for (term, name) in outdated.filter_map(|name| Some((term_of(&name)?, name))).take(MAX_CHANGES_A_PASS)
        {
            let pod =
                wanted.get(&name).and_then(|member| Some(guard(self.templates.get(member.pool())?, member)));
            if let Some(Err(error)) = term.run(self.set(context, &name, pod.as_ref())).await {
                tracing::warn!(node = name, %error, "Cannot create or delete a drain guard pod.");
                self.failed.insert(name);
            }
        }
    }

    async fn read(&mut self, context: &Context, members: &[&NodeSetMember]) -> Result<(), KubeError> {
        let mut templates = BTreeMap::new();
        for pool in members.iter().map(|member| member.pool()).collect::<BTreeSet<_>>() {
            match call(context.api::<PodTemplate>().get(&format!("sna-drain-guard-{pool}"))).await {
                Ok(template) => drop(templates.insert(pool.clone(), template)),
                // Without the option, the chart gives us no right to look.
                Err(error) if matches!(error.code(), Some(403 | 404)) => {}
                Err(error) => return Err(error),
            }
        }
        let list = async |fields: &str| {
            let params = ListParams::default().labels(GUARD_LABEL).fields(fields);
            call(context.api::<Pod>().list_metadata(&params)).await
        };
        let member_of = |pod: &PartialObjectMeta<Pod>| pod.labels().get(GUARD_LABEL).cloned();
        let unended = list("status.phase!=Failed,status.phase!=Succeeded").await?;
        let existing = unended.iter().filter_map(member_of).collect();
        let overdue = |pod: &&PartialObjectMeta<Pod>| {
            pod.creation_timestamp()
                .is_some_and(|made| sna_api::now().cast_signed() - made.0.as_second() > START_SECONDS)
        };
        let pending: BTreeSet<String> =
            list("status.phase=Pending").await?.iter().filter(overdue).filter_map(member_of).collect();
        let newly_pending = &pending - &self.pending;
        for member in members.iter().filter(|member| newly_pending.contains(&member.name_any())) {
            let pod = pod_name(&member.name_any());
            let text = format!(
                "The drain guard pod {pod} has not started, so `kubectl drain` will not wait for this \
                 host's Slurm jobs. See `kubectl describe pod {pod}`."
            );
            context.publish_event(member, Event::warning("GuardPending", text)).await;
        }
        *self = Self { templates, existing, pending, failed: BTreeSet::new(), read_at: self.read_at };
        Ok(())
    }

    async fn set(
        &mut self,
        context: &Context,
        member: &str,
        guard: Option<&NewPod>,
    ) -> Result<(), KubeError> {
        let pods = context.api::<NewPod>();
        // Before a creation too, since a guard that a reboot has ended holds the name.
        call_opt(pods.delete(&pod_name(member), &DeleteParams::default().grace_period(0))).await?;
        self.existing.remove(member);
        if let Some(guard) = guard {
            call(pods.create(&PostParams::default(), guard)).await?;
            self.existing.insert(member.to_owned());
        }
        Ok(())
    }
}

fn pod_name(member: &str) -> String {
    format!("sna-guard-{member}")
}

/// The cordon holds the node, and no job is left on it.
fn may_be_drained(member: &NodeSetMember) -> bool {
    let slurm_agrees = member.mirror().is_some_and(|mirror| match mirror.reading() {
        NodeLookup::Found(record) => record.drained(),
        reading => reading == NodeLookup::Missing,
    });
    let host_agrees = member.current(Drained).is_some_and(is_true);
    // A dead host will never agree.
    member.spec.drain.contains_key(CORDON)
        && slurm_agrees
        && (host_agrees || member.phase() == Phase::Unknown)
}

fn guard(template: &PodTemplate, member: &NodeSetMember) -> NewPod {
    let mut pod = template.template.clone();
    pod.metadata.name = Some(pod_name(&member.name_any()));
    // It goes with the chart, and `kubectl drain` refuses a pod that nothing controls.
    pod.metadata.owner_references =
        template.owner_ref(&()).map(|owner| vec![OwnerReference { controller: Some(true), ..owner }]);
    pod.labels_mut().insert(GUARD_LABEL.to_owned(), member.name_any());
    pod.spec.insert("nodeName".to_owned(), member.kubernetes_node().into());
    pod
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_guard_goes_only_on_positive_evidence() {
        let free = |requester: &str, phase: &str, drained: &str, generation: u8, state: &[&str]| {
            let condition = json!({"type": "Drained", "status": drained, "observedGeneration": generation, "reason": "",
                "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            let slurm = json!({"record": if state.is_empty() { "Unknown" } else { "Found" }, "state": state});
            let member = json!({"metadata": {"generation": 2}, "spec": {"nodeSet": "cpu", "drain": {requester: {}}},
                "status": {"phase": phase, "conditions": [condition], "slurm": slurm}});
            may_be_drained(&serde_json::from_value(member).unwrap())
        };
        assert!(free(CORDON, "Drained", "True", 2, &["IDLE", "DRAIN"]));
        assert!(free(CORDON, "Unknown", "Unknown", 2, &["DOWN"]));
        assert!(!free("admin", "Drained", "True", 2, &["IDLE", "DRAIN"]));
        assert!(!free(CORDON, "Drained", "True", 1, &["IDLE", "DRAIN"]));
        assert!(!free(CORDON, "Draining", "False", 2, &["IDLE", "DRAIN"]));
        assert!(!free(CORDON, "Unknown", "Unknown", 2, &["MIXED", "DRAIN"]));
        assert!(!free(CORDON, "Unknown", "Unknown", 2, &[]));
    }
}
