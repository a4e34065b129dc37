//! Tells jobs of a fault on their host: in their AdminComment, and in their output.

use std::collections::BTreeSet;

use sna_api::names::NodeName;
use sna_plan::REASON_PREFIX;
use sna_plan::node::JobNotice;

use crate::{Job, Scontrol, Slurm, SlurmError};

/// A fault of a whole pool would otherwise reach a large job once from each of its hosts.
const MAX_NOTICES: usize = 3;

pub struct Messenger {
    pub slurm: Slurm,
    /// slurmrestd can neither write to a job's output nor change a job that has ended.
    pub scontrol: Option<Scontrol>,
    pub has_accounting: bool,
}

impl Messenger {
    /// Returns the jobs that were hit. `with_steps` come first, since they may be about to die. No job is
    /// told the same twice.
    pub async fn tell(
        &self,
        node: &NodeName,
        with_steps: BTreeSet<u32>,
        notice: &JobNotice,
    ) -> Result<Vec<u32>, SlurmError> {
        let mut hit = Vec::new();
        let was_hit = |job: &Job| job.was_hit(node.as_str(), notice.began, notice.returned);
        for id in with_steps {
            if let Some(job) = self.slurm.job(id).await?.filter(was_hit) {
                self.tell_one(&job, &notice.text).await?;
                hit.push(id);
            }
        }
        let mut others = if notice.search { self.slurm.jobs().await? } else { Vec::new() };
        others.retain(|job| was_hit(job) && !hit.contains(&job.job_id));
        for job in others {
            self.tell_one(&job, &notice.text).await?;
            hit.push(job.job_id);
        }
        Ok(hit)
    }

    async fn tell_one(&self, job: &Job, text: &str) -> Result<(), SlurmError> {
        let comment = match job.admin_comment.as_str() {
            old if old.contains(text) || old.matches(REASON_PREFIX).count() >= MAX_NOTICES => return Ok(()),
            "" => text.to_owned(),
            old => format!("{old}; {text}"),
        };
        // The job may end at any moment, and neither of the local commands is worth holding up the others for.
        match (self.slurm.set_admin_comment(job, &comment).await, &self.scontrol) {
            (Ok(()), Some(scontrol)) => _ = scontrol.notify(job.job_id, text).await,
            (Err(SlurmError::Refused(_)), Some(scontrol)) if self.has_accounting => {
                _ = scontrol.set_admin_comment_of_ended(job.job_id, &comment).await
            }
            (Ok(()) | Err(SlurmError::Refused(_)), _) => {}
            (Err(error), _) => return Err(error),
        }
        Ok(())
    }
}
