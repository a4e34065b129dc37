//! The host's own settings.

use std::path::Path;

use sna_host::paths::CONFIG_DIR;
use sna_host::settings::Settings;

use crate::daemon::Daemon;

impl Daemon<'_> {
    pub fn reload_settings(&mut self) {
        let loaded = Settings::load(Path::new(CONFIG_DIR));
        self.sources.settings_error =
            loaded.as_ref().err().map(|error| format!("{error:#}. The last valid settings stay in force"));
        if let Some(settings) = loaded.ok().filter(|settings| *settings != self.state.host.settings) {
            self.state.host.settings = settings;
            self.configuration_changed();
        }
        let (settings, heartbeat) = (&self.state.host.settings, self.state.host.settings.heartbeat());
        self.to_kubernetes.heartbeat.send_if_modified(|old| std::mem::replace(old, heartbeat) != heartbeat);
        self.server.apply(settings);
    }

    /// The settings, the bundle or the pool have changed.
    pub fn configuration_changed(&mut self) {
        let sources = &mut self.sources;
        (sources.version, sources.lookup_version) = (sources.version + 1, sources.lookup_version + 1);
        (sources.files_changed, sources.checks.has_settings) = (true, false);
    }
}
