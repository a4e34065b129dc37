//! The end of a daemon whose node is out of Slurm.

use std::time::Duration;

use sd_notify::NotifyState;
use sna_join::leave;
use sna_plan::Phase;
use tokio::time::timeout;

use crate::daemon::Daemon;
use crate::signals::tell_systemd;

const RETRY: Duration = Duration::from_secs(30);

impl Daemon<'_> {
    /// Undoes the host's files, and tells every waiting command before the process ends.
    pub async fn finish_leave(mut self) {
        // No status may be written over the goodbye, nor may the saver bring the state back.
        self.to_kubernetes.status.send_replace(None);
        self.saver.stop().await;
        let (bundle, reports) = (self.pool_config.as_ref().map(|pool| &pool.bundle), &self.server.reports);
        let mut responders: Vec<_> = self.responders.into_values().collect();
        let mut advice = loop {
            // There may be no client yet when an agent starts only to finish this.
            let client = match self.sources.kube.client.clone() {
                None => self.store.connect().await.ok(),
                client => client,
            };
            let left = leave::finish_leave(&self.state, bundle, client.as_ref(), &self.systemd, &self.store);
            let error = match left.await {
                Ok(advice) => break advice,
                Err(error) => error,
            };
            let cause =
                format!("the node is out of Slurm, but {error:#}. The agent tries again until that is fixed");
            tracing::warn!("{cause}");
            reports.send_modify(|report| (report.phase, report.blocker) = (Phase::Leaving, Some(cause)));
            responders.drain(..).for_each(|responder| _ = responder.send(Ok(())));
            tell_systemd(&[NotifyState::Watchdog]);
            if let Ok(Some((_, responder))) = timeout(RETRY, self.sources.calls.recv()).await {
                responders.push(responder);
            }
        };
        if self.answers.slurm.view.error.is_some() && !self.state.plan.displaced {
            let node = &self.state.node;
            advice.push(format!(
                "Slurm could not be read. If it still lists the node, run `scontrol delete reservation={}` and \
                 `scontrol delete nodename={node}`.",
                sna_plan::node::ReservedBy::Agent.name(node.as_str())
            ));
        }
        tracing::info!(node = %self.state.node, "The host has left. {}", advice.join(" "));
        reports.send_modify(|report| (report.left, report.blocker) = (Some(advice), None));
        responders.into_iter().for_each(|responder| _ = responder.send(Ok(())));
        drop(self.sources);
        let _ = timeout(Duration::from_secs(2), reports.closed()).await;
        let _ = std::fs::remove_dir_all(sna_host::paths::RUN_DIR);
    }
}
