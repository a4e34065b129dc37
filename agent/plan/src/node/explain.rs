//! The one sentence that says why the node is as it is, and what to do about it.

use std::time::Duration;

use super::ownership::Owner;
use super::{KubeContact, MAX_RECOVERIES, Pass, Phase, ReservedBy};
use crate::one_line;

const FIRST_PING: Duration = Duration::from_secs(3);

impl Pass<'_> {
    pub(super) fn holds_with_remedies(&self) -> String {
        let remedies = self.holds.iter().map(|cause| cause.hold().with_remedy(&self.seen.node));
        remedies.collect::<Vec<_>>().join("; ")
    }

    pub(super) fn gave_up_message(&self) -> String {
        format!(
            "The host went down more than {MAX_RECOVERIES} times in an hour, so it stays down. Find the cause, then run \
             `scontrol update nodename={} state=resume`.",
            self.seen.node
        )
    }

    pub(super) fn invalid_registration(&self) -> Option<String> {
        let record = self.record().filter(|record| record.invalid_registration)?;
        Some(format!(
            "Slurm finds the registration invalid: {}. If the hardware was changed on purpose, run `slurm-node-agent \
             accept-hardware`",
            one_line(record.reason.trim_end_matches('.'), 300)
        ))
    }

    fn explain_deletion(&self) -> String {
        let then = if self.saved.leave.is_some() { "leaving" } else { "the record is made anew" };
        match self.seen.slurm.claims.as_ref().map(|claims| claims.as_deref()) {
            Some(Err(error)) => {
                format!("Waiting for Slurm to list its jobs and reservations ({error}), before {then}")
            }
            Some(Ok([one])) => format!("Waiting for {one}, which names the node, before {then}"),
            Some(Ok(many @ [_, ..])) => {
                format!("Waiting for {}, which name the node, before {then}", one_line(&many.join(", "), 300))
            }
            _ if self.record().is_some() && !self.drained() => {
                format!("Waiting for running jobs before {then}")
            }
            _ => "Taking the node's record out of Slurm".to_owned(),
        }
    }

    pub(super) fn explain(&self, phase: Phase) -> String {
        let (ownership, diagnosis) = (&self.saved.ownership, &self.session.slurmd.diagnosis);
        let (contact, complete) = (self.seen.kubernetes.contact, self.seen.checks.complete);
        if self.is_displaced() {
            return self.displaced_message();
        }
        if let Some(error) = &self.seen.slurm.error {
            let unreadable = match self.holds_with_remedies().as_str() {
                "" => format!("Slurm cannot be read: {error}"),
                holds => {
                    format!("Held by {holds}, which Slurm may not know yet. Slurm cannot be read: {error}")
                }
            };
            return diagnosis.as_ref().map_or(unreadable.clone(), |cause| format!("{cause}. {unreadable}"));
        }
        if self.saved.leave.is_some() || self.is_rebuilding() {
            return self.explain_deletion();
        }
        if let Some(cause) = self.invalid_registration().or(diagnosis.clone()) {
            return cause;
        }
        let holds = Some(self.holds_with_remedies()).filter(|holds| !holds.is_empty());
        match (self.record().map(|record| (ownership.owner(record), record)), holds) {
            (Some((Owner::Foreign, record)), holds) => format!(
                "Another party has closed the node, and only they will open it: {:?}{}",
                one_line(&record.reason, 300),
                holds.map(|holds| format!(". Also held by {holds}")).unwrap_or_default()
            ),
            (_, Some(holds)) => format!("Held by {holds}"),
            _ if phase == Phase::Ready => "The node takes jobs".to_owned(),
            (Some((_, record)), _) if record.reserved_by == Some(ReservedBy::Controller) => {
                format!(
                    "Held by a drain that was set in Kubernetes, which this host has not heard of. To open the node without \
                     Kubernetes, run `scontrol delete reservation={}`",
                    ReservedBy::Controller.name(&self.seen.node)
                )
            }
            _ if self.is_sidecar() && complete => "Waiting for the pod's slurmd".to_owned(),
            _ if ownership.gave_up => self.gave_up_message(),
            _ if !complete => "Running the first health checks".to_owned(),
            _ if contact == KubeContact::Rejected => {
                "the host's credential is expired or revoked: run `join` with a new token, or `leave`"
                    .to_owned()
            }
            (Some((owner, _)), _)
                if contact != KubeContact::Current
                    && self.registered()
                    && (owner == Owner::Agent || ownership.unaccounted) =>
            {
                "The node opens once Kubernetes confirms that the host was not removed or drained".to_owned()
            }
            _ if !self.is_configured() => {
                self.files_problem().unwrap_or_else(|| "Configuring slurmd".to_owned())
            }
            _ if !self.registered() => "Waiting for slurmd to register".to_owned(),
            (Some((_, record)), _) if record.down && !self.may_resume() => format!(
                "Slurm set the node DOWN ({}), and resumeAfterOutage is off. Run `scontrol update nodename={} state=resume`",
                one_line(&record.reason, 100),
                self.seen.node
            ),
            // Slurm calls every node that it has just resumed silent, until it has answered once more.
            _ if self.session.released_at.is_some_and(|at| self.since(at) < FIRST_PING) => {
                "Waiting for Slurm to open the node".to_owned()
            }
            (Some((_, record)), _) if record.not_responding => {
                format!(
                    "Waiting for slurmctld to reach slurmd at {}",
                    one_line(&record.attributes.address, 253)
                )
            }
            _ => "Waiting for Slurm to open the node".to_owned(),
        }
    }
}
