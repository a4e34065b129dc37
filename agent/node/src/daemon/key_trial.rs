//! A new slurm.key is on trial until slurmctld takes it. Until then the previous one is kept, and
//! slurmd runs with whichever works.

use std::time::Duration;

use sna_api::events::Event;
use sna_plan::Slurmd;
use tokio::time::Instant;

use super::Daemon;
use crate::state::Store;

/// Two of slurmd's own attempts to fetch its configuration.
const PATIENCE: Duration = Duration::from_secs(22);

#[derive(Default)]
pub struct KeyTrial {
    previous: Option<Vec<u8>>,
    rolled_back: bool,
    /// Since when slurmctld has been there without taking the key in use.
    refused_since: Option<Instant>,
    previous_worked: bool,
}

impl KeyTrial {
    pub fn resume(store: &Store) -> Self {
        Self { previous: store.previous_key().ok().flatten(), ..Self::default() }
    }

    pub fn key_changed(&mut self, old: Option<&[u8]>, new: &[u8]) {
        if old == Some(new) {
            return;
        }
        // A key that was never taken is nothing to return to.
        let previous = self.previous.take().or(old.map(<[u8]>::to_vec)).filter(|previous| previous != new);
        *self = Self { previous, ..Self::default() };
    }

    pub fn save(&self, store: &Store) -> anyhow::Result<()> {
        store.save_previous_key(self.previous.as_deref())
    }

    pub fn key_in_use<'a>(&'a self, newest: &'a [u8]) -> &'a [u8] {
        self.previous.as_deref().filter(|_| self.rolled_back).unwrap_or(newest)
    }

    pub fn is_open(&self) -> bool {
        self.previous.is_some()
    }

    pub fn problem(&self) -> Option<&'static str> {
        self.is_open().then_some(if self.rolled_back {
            "slurmctld has not taken the new slurm.key, so slurmd runs with the previous one until it does"
        } else {
            "slurmd is trying the new slurm.key"
        })
    }
}

impl Daemon {
    /// Returns whether the key in use has changed.
    pub(super) async fn try_key(&mut self) -> bool {
        let facts = &self.seen.facts;
        if !self.key_trial.is_open() || facts.slurmd_outdated || !facts.admitted_this_boot {
            return false;
        }
        // Only a slurmd that has started with the key in use can speak for it.
        let newest = self.supply.as_ref().map_or(&[][..], |supply| &supply.secrets.slurm_key);
        if self.installed_key().as_deref() != Some(self.key_trial.key_in_use(newest)) {
            return false;
        }
        let taken = match self.scontrol() {
            _ if facts.slurmd != Slurmd::Running => false,
            Some(scontrol) => scontrol.ping().await.is_ok(),
            None => facts.registered && facts.reading.record().is_some_and(|record| !record.not_responding),
        };
        if taken && !self.key_trial.rolled_back {
            self.key_trial = KeyTrial::default();
            let _ = self.store.save_previous_key(None);
            self.note(Event::normal("KeyChanged", "slurmctld has taken the new slurm.key."));
            return false;
        }
        if taken || self.slurmctld_unreachable().await.is_some() {
            self.key_trial.previous_worked |= taken;
            self.key_trial.refused_since = None;
            return false;
        }
        let trial = &mut self.key_trial;
        // If the previous key has just stopped working, slurmctld has the new one.
        if !std::mem::take(&mut trial.previous_worked)
            && trial.refused_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE
        {
            return false;
        }
        trial.rolled_back = !trial.rolled_back;
        trial.refused_since = None;
        true
    }
}
