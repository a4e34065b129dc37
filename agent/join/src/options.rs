//! What a join is asked to do, and how it ends.

use std::time::Duration;

use sna_api::names::NodeName;
use sna_host::control::StatusReport;
use sna_host::settings::Settings;

#[derive(Clone, Default)]
pub struct JoinOptions {
    pub name: Option<NodeName>,
    /// As a login host, and not as a node.
    pub login: bool,
    pub dry_run: bool,
    pub fix: bool,
    pub migrate: bool,
    pub accept_translated_address: bool,
    /// Keep this program on the host, and up to date, unless a package provides it.
    pub install: bool,
    /// How long Slurm may take to open the node.
    pub timeout: Duration,
}

impl JoinOptions {
    pub fn with(mut self, settings: &Settings) -> Self {
        self.fix |= settings.join.fix.unwrap_or_default();
        self.migrate |= settings.join.migrate.unwrap_or_default();
        self.accept_translated_address |= settings.join.accept_translated_address.unwrap_or_default();
        self
    }
}

pub enum JoinOutcome {
    /// What a real run would change.
    Planned(Vec<String>),
    Joined(Box<StatusReport>),
    /// It had joined before, and may have got a new credential or program.
    WasJoined {
        report: Box<StatusReport>,
        changed: bool,
    },
}

/// Shows one step of progress.
pub type ShowProgress<'a> = &'a dyn Fn(&str);
