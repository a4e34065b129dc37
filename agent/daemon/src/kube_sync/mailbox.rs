//! Answers the commands that ask the host through Kubernetes. A child does the work, so that the agent never
//! holds a large answer.

use std::time::Duration;

use kube::ResourceExt;
use sna_api::names::MAILBOX_ANNOTATION;
use sna_host::mailbox::ANSWER_COMMAND;
use sna_host::programs;
use tokio::process::Command;

use super::state::{KubeCache, KubeSync};

const DEADLINE: Duration = Duration::from_secs(900);

fn request(cluster: &KubeCache) -> Option<&String> {
    cluster.member()?.annotations().get(MAILBOX_ANNOTATION)
}

impl KubeSync {
    pub async fn answer_requests(&self) {
        let (mut cluster, mut served) = (self.cluster.subscribe(), None);
        loop {
            let is_new = |cluster: &KubeCache| request(cluster).is_some_and(|id| Some(id) != served.as_ref());
            let Ok(id) = cluster.wait_for(is_new).await.map(|cluster| request(&cluster).cloned()) else {
                return;
            };
            served = id;
            if !*self.may_write.borrow() {
                continue;
            }
            let mut command = Command::new("/proc/self/exe");
            command.arg(ANSWER_COMMAND).env_remove("NOTIFY_SOCKET");
            if let Err(error) = programs::run_within(DEADLINE, &mut command).await {
                tracing::warn!("a command has got no answer: {error:#}");
            }
        }
    }
}
