//! Takes in each change that a source reports.

mod checks;

use std::path::Path;
use std::sync::Arc;

use sna_api::member::{MemberSpec, Mode, RecordPresence};
use sna_host::paths::{CONFIG_DIR, HOOKS_DIR, HOSTS};
use sna_host::pool_config::PoolConfig;
use sna_host::settings::Settings;
use sna_host::site_unit::SiteUnit;
use sna_host::steps;
use sna_plan::node::Wake;

use crate::daemon::Daemon;
use crate::signals::send_if_new;
use crate::sources::SourceChange;

impl Daemon<'_> {
    pub fn take_change(&mut self, change: SourceChange) -> Wake {
        match change {
            SourceChange::Kubernetes => self.apply_update(),
            SourceChange::Observed => {}
            SourceChange::Shutdown => self.sources.host_is_stopping = true,
            SourceChange::Addresses => self.read_addresses(),
            SourceChange::Slurmd => return Wake::Host,
            SourceChange::Files => {
                self.reload_settings();
                (self.sources.version, self.sources.files_changed) = (self.sources.version + 1, true);
                return Wake::Host;
            }
            SourceChange::Steps => {
                self.answers.steps = self.read_steps();
                return Wake::Steps;
            }
            SourceChange::Call((request, responder)) => {
                // A command may follow an edit so closely that the folder's event is still settling.
                self.reload_settings();
                self.sources.last_call += 1;
                self.responders.insert(self.sources.last_call, responder);
                return Wake::Request(self.sources.last_call, request);
            }
        }
        Wake::Input
    }

    fn apply_update(&mut self) {
        let cluster = self.sources.updates.borrow_and_update().clone();
        self.sources.checks.set_clock_skew(cluster.clock_skew);
        let offered = cluster.pool_config.clone().filter(|_| cluster.config_pool == self.state.pool);
        if let Some(pool_config) = offered.filter(|offered| self.pool_config.as_ref() != Some(offered)) {
            // A new pace or median reaches a large fleet all at once, and must not send every host to Slurm.
            if self.pool_config.as_ref().is_some_and(|own| own.has_settings_of(&pool_config)) {
                self.pool_config = Some(pool_config);
            } else {
                self.adopt(pool_config);
            }
        }
        // A member that is absent, or not yet taken up by the controller, is no order to do anything.
        if let Some(member) = cluster.member().filter(|member| member.has_host()) {
            if let Some(mirror) = member.mirror().filter(|mirror| mirror.record == RecordPresence::Found) {
                self.sources.checks.set_failed_launches(mirror.failed_launches);
            }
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

    pub fn reload_settings(&mut self) {
        let loaded = Settings::system();
        self.sources.settings_error =
            loaded.as_ref().err().map(|error| format!("{error:#}. The last valid settings stay in force"));
        if let Some(settings) = loaded.ok().filter(|settings| *settings != self.state.host.settings) {
            self.state.host.settings = settings;
            self.configuration_changed();
        }
        send_if_new(&self.to_kubernetes.heartbeat, self.state.host.settings.fixed_heartbeat());
        self.server.apply(&self.state.host.settings);
    }

    /// The settings, the bundle or the pool have changed.
    fn configuration_changed(&mut self) {
        let sources = &mut self.sources;
        (sources.version, sources.lookup_version) = (sources.version + 1, sources.lookup_version + 1);
        (sources.files_changed, sources.checks.has_settings) = (true, false);
    }

    /// Points the watches at what the step wants to hear of.
    pub fn follow(&mut self, idle: Option<bool>, watch_steps: bool) {
        if let Some(idle) = idle {
            self.sources.checks.set_idle(idle);
        }
        let spool = self.spool();
        let changed = std::mem::take(&mut self.sources.files_changed);
        if std::mem::replace(&mut self.sources.watches_steps, watch_steps) != watch_steps || changed {
            self.sources.spool.follow(spool.clone().filter(|_| watch_steps));
        }
        if changed {
            let slurmd = sna_host::programs::slurmd(&self.state.host.settings).ok();
            // Configuration management may write /etc/hosts anew, without our block.
            let always =
                [HOSTS.into(), CONFIG_DIR.into(), Path::new(CONFIG_DIR).join("conf.d"), HOOKS_DIR.into()];
            let others = [
                slurmd.and_then(|path| Some(path.parent()?.to_owned())),
                spool.map(|spool| spool.join(steps::CONF_CACHE)),
                self.reboot_required_file(),
            ];
            // The drop-in keeps a harmful option in SLURMD_OPTIONS from slurmd.
            let unit = (self.state.host.mode == Mode::Systemd).then(SiteUnit::read);
            let options = unit.iter().flat_map(SiteUnit::environment_files);
            self.sources.files.follow(always.into_iter().chain(others.into_iter().flatten()).chain(options));
        }
    }
}
