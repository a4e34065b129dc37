//! Takes in each change that a source reports.

mod checks;
mod kubernetes;
mod settings;

use std::path::Path;

use sna_host::paths::{CONFIG_DIR, HOOKS_DIR, HOSTS};
use sna_host::steps;
use sna_plan::node::Wake;

use crate::daemon::Daemon;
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

    /// Points the watches at what the step wants to hear of.
    pub fn follow(&mut self, idle: Option<bool>, watch_steps: bool) {
        if let Some(idle) = idle {
            self.sources.checks.set_idle(idle);
        }
        let spool = self.pool_config.as_ref().map(|pool| steps::spool_dir(&pool.bundle, &self.state.node));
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
            self.sources.files.follow(always.into_iter().chain(others.into_iter().flatten()));
        }
    }
}
