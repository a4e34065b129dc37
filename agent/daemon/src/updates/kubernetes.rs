//! Takes in what the task that follows Kubernetes has learnt.

use std::sync::Arc;

use sna_api::member::MemberSpec;
use sna_host::pool_config::PoolConfig;

use crate::daemon::Daemon;

impl Daemon<'_> {
    pub fn apply_update(&mut self) {
        let cluster = self.sources.updates.borrow_and_update().clone();
        self.sources.checks.set_clock_skew(cluster.clock_skew);
        let offered = cluster.pool_config.clone().filter(|_| cluster.config_pool == self.state.pool);
        if let Some(pool_config) = offered.filter(|offered| self.pool_config.as_ref() != Some(offered)) {
            self.adopt(pool_config);
        }
        // A member that is absent, or not yet taken up by the controller, is no order to do anything.
        if let Some(member) = cluster.member().filter(|member| member.has_host()) {
            self.state.host.standby = member.stands_by() && !self.is_sidecar();
            let old = std::mem::replace(&mut self.state.host.spec, member.spec.lasting());
            let new = &self.state.host.spec;
            if old.node_set != new.node_set {
                self.configuration_changed();
            } else if *new != (MemberSpec { drain: new.drain.clone(), ..old }) {
                self.sources.version += 1;
            }
        }
        self.sources.kube = cluster;
    }

    pub fn adopt(&mut self, pool_config: Arc<PoolConfig>) {
        let old_key =
            self.pool_config.as_ref().filter(|_| !self.is_sidecar()).map(|old| old.secrets.slurm_key.clone());
        // A key that was never taken is nothing to return to.
        self.previous_key =
            self.previous_key.take().or(old_key).filter(|key| *key != pool_config.secrets.slurm_key);
        self.pool_config = Some(pool_config);
        self.configuration_changed();
    }
}
