//! Takes in news from Kubernetes and the host's settings.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sna_api::events::Event;
use sna_api::member::SlurmMirror;
use sna_plan::{Leave, NodeLookup, SlurmNode};
use sna_slurm::Node;
use tokio::sync::watch;

use super::Daemon;
use crate::config::Settings;
use crate::link::{Cluster, Contact};
use crate::paths::{CONFIG_DIR, HOSTS};
use crate::state::PoolConfig;

/// How long a start waits for Kubernetes before going on with what was saved.
const FIRST_NEWS: Duration = Duration::from_secs(3);

/// A drain or a stricter policy may have been set while the host was off.
pub async fn first_news(cluster: &mut watch::Receiver<Cluster>) {
    let settled = cluster.wait_for(|cluster| match cluster.contact {
        Contact::Connecting => false,
        Contact::Connected => cluster.member.is_some() && cluster.bundle_seen,
        Contact::Refused | Contact::Lost(_) => true,
    });
    let _ = tokio::time::timeout(FIRST_NEWS, settled).await;
}

pub fn watched_paths() -> [PathBuf; 3] {
    // Configuration management may write /etc/hosts anew, without our block.
    [HOSTS.into(), CONFIG_DIR.into(), Path::new(CONFIG_DIR).join("conf.d")]
}

impl Daemon {
    pub(super) fn reload_settings(&mut self) {
        match Settings::load(Path::new(CONFIG_DIR)) {
            Ok(settings) => {
                self.heartbeat.send_if_modified(|old| {
                    std::mem::replace(old, settings.heartbeat()) != settings.heartbeat()
                });
                self.state.progress.settings = settings;
                self.problems.settings = None;
            }
            Err(error) => {
                self.problems.settings = Some(format!("{error:#}. The last valid settings stay in force"))
            }
        }
    }

    /// Returns whether there may be something to do.
    pub(super) fn take_in(&mut self, cluster: Cluster) -> bool {
        let old = std::mem::replace(&mut self.cluster, cluster);
        let contact = &self.cluster.contact;
        // A return is news once the member has been read again, so that it costs Slurm one read.
        let mut news = old.contact != *contact && *contact != Contact::Connected
            || self.seen.facts.cut_off && self.cluster.is_current();
        self.health.set_clock_skew(self.cluster.clock_skew);

        let supply = self.cluster.supply.clone().filter(|_| self.cluster.supply_pool == self.state.pool);
        if let Some(supply) = supply.filter(|supply| self.supply.as_ref() != Some(supply)) {
            self.adopt_supply(supply);
            news = true;
        }

        // A member that is absent, or not yet taken up by the controller, is no order to do anything.
        let Some(member) = self.cluster.member().filter(|member| member.has_host()).cloned() else {
            return news;
        };
        self.state.progress.standby = member.stands_by() && !self.is_sidecar();
        news |= std::mem::replace(&mut self.generation, member.metadata.generation) != self.generation;
        let spec = member.spec.lasting();
        news |= std::mem::replace(&mut self.state.progress.spec, spec) != self.state.progress.spec;
        if let Some(order) = member.leave_order().filter(|_| !self.is_sidecar()) {
            let leave = &mut self.state.progress.leave;
            let ordered = if order.force { Leave::Force } else { leave.unwrap_or(Leave::Graceful) };
            news |= leave.replace(ordered) != Some(ordered);
        }
        news || old.member().and_then(|old| old.mirror()) != member.mirror() && self.mirror_disagrees()
    }

    pub(super) fn adopt_supply(&mut self, supply: Arc<PoolConfig>) {
        let old_key =
            self.supply.as_ref().filter(|_| !self.is_sidecar()).map(|old| &old.secrets.slurm_key[..]);
        self.key_trial.key_changed(old_key, &supply.secrets.slurm_key);
        (self.supply, self.supply_is_saved) = (Some(supply), false);
        if let Err(error) = self.save_supply() {
            self.note(Event::warning(
                "NotSaved",
                format!(
                    "The new bundle is in use, but will not survive a reboot until it is saved: {error:#}"
                ),
            ));
        }
    }

    pub(super) fn mirror(&self) -> Option<&SlurmMirror> {
        self.cluster.member()?.mirror()
    }

    /// Jobs coming and going on an open node are no disagreement, so they cost Slurm no read.
    pub(super) fn mirror_disagrees(&self) -> bool {
        let Some(mirror) = self.mirror() else { return false };
        if self.awaits_move() {
            return true;
        }
        let essence = |record: &SlurmNode| SlurmNode {
            idle: record.idle && record.closed(),
            busy: record.busy && record.closed(),
            ..record.clone()
        };
        match (mirror.reading(), self.seen.node.as_ref().map(Node::mirror)) {
            (NodeLookup::Unknown, _) => false,
            (NodeLookup::Found(theirs), Some(ours)) => {
                ours.reading().record().map(essence) != Some(essence(&theirs))
                    || (&mirror.address, &mirror.features) != (&ours.address, &ours.features)
            }
            (theirs, _) => theirs != self.seen.facts.reading,
        }
    }
}
