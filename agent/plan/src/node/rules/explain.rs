//! The one sentence that says why the node is as it is, and what to do about it.

use std::time::Duration;

use super::NodeReconciler;
use crate::node::ownership::DrainOwner;
use crate::node::{KubeContact, MAX_RECOVERIES, Phase, ReservedBy};
use crate::one_line;

const FIRST_PING: Duration = Duration::from_secs(3);

const REJECTED: &str = "The host's Kubernetes credential is expired or revoked. Run `slurm-node-agent join` \
    with a new token, or `slurm-node-agent leave`";

impl NodeReconciler<'_> {
    pub fn holds_with_remedies(&self) -> String {
        let remedies = self.holds.iter().map(|cause| cause.hold().with_remedy(&self.observed.node));
        remedies.collect::<Vec<_>>().join("; ")
    }

    pub fn gave_up_message(&self) -> String {
        format!(
            "The host went down more than {MAX_RECOVERIES} times in an hour, so the agent leaves the \
             node DOWN. Find the cause, then run `scontrol update nodename={} state=resume`.",
            self.observed.node
        )
    }

    pub fn invalid_registration(&self) -> Option<String> {
        let record = self.record().filter(|record| record.invalid_registration)?;
        Some(format!(
            "Slurm finds the registration invalid: {}. If the hardware was changed on purpose, run \
             `slurm-node-agent accept-hardware`",
            one_line(record.reason.trim_end_matches('.'), 300)
        ))
    }

    fn explain_deletion(&self) -> String {
        let then = if self.saved.leave.is_some() { "leave Slurm" } else { "re-register in Slurm" };
        match self.observed.slurm.claims.as_ref().map(|claims| claims.as_deref()) {
            Some(Err(error)) => {
                format!("The host cannot {then} until Slurm lists its jobs and reservations: {error}")
            }
            Some(Ok([one])) if one.starts_with("reservation ") => format!(
                "Waiting for {one}, which names the node, to end or be deleted. The host will then {then}"
            ),
            Some(Ok([one])) => format!("Waiting for {one}, which names the node. The host will then {then}"),
            Some(Ok(many @ [_, ..])) => {
                let many = one_line(&many.join(", "), 300);
                format!("Waiting for {many}, which name the node. The host will then {then}")
            }
            _ if self.record().is_some() && !self.drained() => {
                format!("Waiting for running jobs to end. The host will then {then}")
            }
            _ => format!("The agent is deleting the node in Slurm, so that the host can {then}"),
        }
    }

    pub fn explain(&self, phase: Phase) -> String {
        let (ownership, diagnosis) = (&self.saved.ownership, &self.transient.slurmd.diagnosis);
        let (contact, complete) = (self.observed.kubernetes.contact, self.observed.checks.complete);
        if self.may_be_a_copy() && !self.name_is_taken() {
            return "This disk comes from another machine. The host waits until that one has stopped renewing \
                 its Lease, and its slurmd stays away".to_owned();
        }
        if self.name_is_taken() {
            return self.name_taken_message();
        }
        if let Some(error) = &self.observed.slurm.error {
            let unreadable = match self.holds_with_remedies().as_str() {
                "" => format!("Slurm cannot be read: {error}"),
                holds => format!(
                    "The node is held by {holds}, but it may still take jobs, because Slurm cannot be \
                     read: {error}"
                ),
            };
            return diagnosis.as_ref().map_or(unreadable.clone(), |cause| format!("{cause}. {unreadable}"));
        }
        if self.saved.leave.is_some() || self.is_rebuilding() {
            return self.explain_deletion();
        }
        if let Some(cause) = self.invalid_registration().or(diagnosis.clone()) {
            return cause;
        }
        let node = &self.observed.node;
        let holds = Some(self.holds_with_remedies()).filter(|holds| !holds.is_empty());
        let may_hide_a_hold = self.drain_owner() == Some(DrainOwner::Agent) || ownership.unaccounted;
        let awaits_confirmation = may_hide_a_hold && !self.hears_kubernetes();
        match (self.record().map(|record| (ownership.owner(record), record)), holds) {
            (Some((DrainOwner::Foreign, record)), holds) => format!(
                "Someone else has drained the node or set it DOWN, with the reason {:?}. The agent \
                 leaves that in place: when the work is done, run `scontrol update nodename={node} \
                 state=resume`{}",
                one_line(&record.reason, 300),
                holds.map(|holds| format!(". The node is also held by {holds}")).unwrap_or_default()
            ),
            _ if phase == Phase::Testing => {
                format!("The host is {}", self.describe_tests().unwrap_or_default())
            }
            (_, Some(holds)) if contact == KubeContact::Rejected => {
                format!("{REJECTED}. The node is also held by {holds}")
            }
            (_, Some(holds)) if let Some(repair) = self.describe_repair() => {
                format!("The host is {repair}. It takes no new jobs, because it is held by {holds}")
            }
            (_, Some(holds)) => format!("The node takes no new jobs, because it is held by {holds}"),
            _ if phase == Phase::Ready => "The node takes jobs".to_owned(),
            (Some((_, record)), _) if record.reserved_by == Some(ReservedBy::Controller) => format!(
                "The controller has reserved the node for a drain in its NodeSetMember, which this host has \
                 not seen yet. To open the node without Kubernetes, run `scontrol delete reservation={}`",
                ReservedBy::Controller.name(node)
            ),
            _ if self.is_sidecar() && complete => "Waiting for the pod's slurmd to register".to_owned(),
            _ if ownership.gave_up => self.gave_up_message(),
            _ if !complete => "Running the first health checks".to_owned(),
            _ if contact == KubeContact::Rejected => REJECTED.to_owned(),
            (Some(_), _) if awaits_confirmation && self.registered() => {
                "The node takes no jobs until Kubernetes can be reached, and confirms that the host was \
                 not removed or drained"
                    .to_owned()
            }
            _ if !self.is_configured() => {
                self.files_problem().unwrap_or_else(|| "Configuring slurmd".to_owned())
            }
            _ if self.may_be_in_health_check() => {
                "Waiting for slurmd to register, which it does after HealthCheckProgram".to_owned()
            }
            _ if !self.registered() => "Waiting for slurmd to register".to_owned(),
            (Some((_, record)), _) if record.down && !self.may_resume() => format!(
                "Slurm set the node DOWN ({}), and resumeAfterOutage is off. Run `scontrol update \
                 nodename={node} state=resume`",
                one_line(&record.reason, 100)
            ),
            // Slurm calls every node that it has just resumed silent, until it has answered once more.
            _ if self.transient.released_at.is_some_and(|at| self.since(at) < FIRST_PING) => {
                "Waiting for Slurm to put the node in service".to_owned()
            }
            (Some((_, record)), _) if record.not_responding => {
                let address = one_line(&record.attributes.address, 253);
                format!("Waiting for slurmctld to reach slurmd at {address}")
            }
            _ => "Waiting for Slurm to put the node in service".to_owned(),
        }
    }
}
