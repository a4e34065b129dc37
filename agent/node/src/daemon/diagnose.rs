//! Says why slurmd has not registered, and tells a key failure from a network failure.

use std::os::unix::fs::MetadataExt;

use sna_api::events::Event;
use sna_plan::{NodeLookup, Slurmd};

use super::Daemon;
use crate::host::{programs, slurmd_files};

impl Daemon {
    pub(super) async fn slurmctld_unreachable(&self) -> Option<String> {
        let checked = self.state.progress.names.as_ref()?.check().await;
        checked.err().map(|error| format!("{error:#}"))
    }

    /// Slurm sets a silent node DOWN and kills its jobs, which a restart of slurmd would spare.
    pub(super) async fn slurmd_hangs(&mut self) -> bool {
        let silent = self.seen.facts.registered
            && self.seen.facts.reading.record().is_some_and(|record| record.not_responding);
        if !self.pace.probe_is_due(silent) {
            return false;
        }
        let Some(scontrol) = self.scontrol().filter(|_| !self.is_sidecar()) else { return false };
        let hangs = scontrol.slurmd_hangs().await;
        if hangs {
            self.note(Event::warning(
                "SlurmdHung",
                format!("slurmd runs but does not answer, so it is restarted. See {}.", self.slurmd.log()),
            ));
        }
        hangs
    }

    pub(super) async fn review_diagnosis(&mut self) {
        let facts = &self.seen.facts;
        if !facts.admitted_this_boot || facts.registered || facts.leave.is_some() || facts.external {
            self.seen.diagnosis = None;
            self.pace.registered();
        } else if self.pace.diagnosis_is_due(self.seen.slurmd_failed) {
            // While Slurm cannot be read, a running slurmd may well be registered.
            let certain = self.seen.error.is_none() || facts.slurmd != Slurmd::Running;
            self.seen.diagnosis = if certain { Some(self.diagnose().await) } else { None };
        }
    }

    async fn diagnose(&self) -> String {
        if let Some(cause) = self.slurmctld_unreachable().await {
            return format!("slurmd is not registered because of the network: {cause}");
        }
        let settings = &self.state.progress.settings;
        let path = slurmd_files::key_path(settings);
        let key = path.metadata().map_or_else(
            |error| error.kind().to_string(),
            |meta| format!("owner uid {}, mode {:04o}", meta.uid(), meta.mode() & 0o7777),
        );
        let version = match programs::slurmd(settings) {
            Ok(slurmd) => programs::run(&slurmd, &["-V"]).await.unwrap_or_else(|error| format!("{error:#}")),
            Err(error) => error.to_string(),
        };
        let what = if self.seen.slurmd_failed { "slurmd fails to start" } else { "slurmd is not registered" };
        let room = if self.seen.facts.reading == NodeLookup::Missing { ", MaxNodeCount" } else { "" };
        format!(
            "{what}, though slurmctld can be reached. Check the key {} ({key}; {version}), the clock{room} and \
             {}",
            path.display(),
            self.slurmd.log()
        )
    }
}
