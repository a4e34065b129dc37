//! What follows a fault: the word to its jobs, the ticket and the reset of a GPU.

use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use sna_hardware::gpu::Vendor;
use sna_host::gpu_reset;
use sna_plan::node::{JobNotice, ProbeResult, Ticket};
use sna_slurm::notice::Messenger;

use crate::answers::{ActionFuture, ActionOutput, without_output};
use crate::daemon::Daemon;

const TICKET_DEADLINE: Duration = Duration::from_secs(120);

impl Daemon<'_> {
    pub fn tell_jobs(&mut self, notice: JobNotice) -> ActionFuture {
        let (node, route, with_steps) =
            (self.state.node.clone(), self.answers.slurm.route.clone(), self.jobs_with_steps());
        let has_accounting = self.bundle().is_some_and(|bundle| bundle.slurmdbd.is_some() || bundle.external);
        let scontrol = self.scontrol();
        async move {
            let slurm =
                route.context("the jobs cannot be told of the fault, because Slurm cannot be reached")?;
            let messenger = Messenger { slurm, scontrol, has_accounting };
            let jobs = messenger.tell(&node, with_steps.unwrap_or_default(), &notice).await;
            Ok(ActionOutput::Reply(ProbeResult::Jobs(jobs.context("the jobs cannot be told of the fault")?)))
        }
        .boxed_local()
    }

    pub fn file_ticket(&self, Ticket { incident, fault, jobs, quarantine }: Ticket) -> ActionFuture {
        let (hooks, node) = (self.hooks.clone(), self.state.node.clone());
        let name = if quarantine.is_some() { "on-quarantine" } else { "on-fault" };
        let variables = [
            ("SNA_INCIDENT", incident.to_string()),
            ("SNA_CHECK", fault.check),
            ("SNA_DEVICE", fault.device),
            ("SNA_PART", fault.part),
            ("SNA_MESSAGE", fault.message),
            ("SNA_HARDWARE", if fault.hardware { "yes" } else { "no" }.to_owned()),
            ("SNA_JOBS", jobs.iter().map(u32::to_string).collect::<Vec<_>>().join(",")),
            ("SNA_QUARANTINE", quarantine.unwrap_or_default()),
        ];
        without_output(
            async move { hooks.call(name, node.as_str(), &variables, TICKET_DEADLINE).await.map(drop) },
        )
    }

    pub fn reset_gpus(&self, gpus: Vec<String>) -> ActionFuture {
        let (hooks, node) = (self.hooks.clone(), self.state.node.clone());
        let mut known = self.sources.checks.inventory().into_iter().flat_map(|inventory| &inventory.gpus);
        // A GPU that has fallen off the bus may be listed no longer, but its like are.
        let faulty = known.clone().find(|gpu| gpus.contains(&gpu.pci_address.to_string()));
        let vendor = faulty.or_else(|| known.next()).map_or(Vendor::Nvidia, |gpu| gpu.vendor);
        without_output(async move { gpu_reset::reset(&hooks, node.as_str(), vendor, &gpus).await })
    }
}
