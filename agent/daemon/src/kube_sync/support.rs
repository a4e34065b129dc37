//! Answers `support-bundle NAME`. A child does the work, so that the agent never holds the archive.

use std::time::Duration;

use kube::ResourceExt;
use sna_api::names::SUPPORT_ANNOTATION;
use sna_host::programs;
use tokio::process::Command;

use super::state::{KubeCache, KubeSync};

/// The hidden subcommand that makes the archive and sends it.
pub const SUPPORT_COMMAND: &str = "send-support-bundle";
const DEADLINE: Duration = Duration::from_secs(900);

fn request(cluster: &KubeCache) -> Option<&String> {
    cluster.member()?.annotations().get(SUPPORT_ANNOTATION)
}

impl KubeSync {
    pub async fn send_support_bundles(&self) {
        let (mut cluster, mut served) = (self.cluster.subscribe(), None);
        loop {
            let asked = cluster
                .wait_for(|cluster| request(cluster).is_some_and(|id| Some(id) != served.as_ref()))
                .await;
            let Ok(id) = asked.map(|cluster| request(&cluster).cloned()) else { return };
            served = id;
            if !*self.may_write.borrow() {
                continue;
            }
            let mut command = Command::new("/proc/self/exe");
            if let Err(error) = programs::run_within(DEADLINE, command.arg(SUPPORT_COMMAND)).await {
                tracing::warn!("no support bundle was sent: {error:#}");
            }
        }
    }
}
