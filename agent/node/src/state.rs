//! The state directory: all that a host needs to run with Kubernetes down.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use sna_api::bundle::PoolSecrets;
use sna_api::client::Login;
use sna_api::member::{Departure, MemberSpec, Mode, Resources};
use sna_api::names::NodeName;
use sna_api::request::Answer;
use sna_api::{Bundle, NodeSetMember};
use sna_plan::agenda::Agenda;
use sna_plan::health::Ledger;
use sna_plan::{HoldSource, Leave, Memory};

use crate::config::Settings;
use crate::desired::{Basis, Tuning};
use crate::files::{self, PRIVATE};
use crate::host::changes::Changes;
use crate::host::network::Names;
use crate::paths::STATE_DIR;

const FORMAT: u32 = 1;
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("this host has not joined a cluster: run `slurm-node-agent join --token-file FILE`")]
pub struct NotJoined;

/// `state.json`. Fields are only ever added, with defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    format: u32,
    pub node: NodeName,
    pub pool: String,
    #[serde(flatten)]
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    /// Slurm has confirmed the record once. Until then a failure undoes the join.
    pub joined: bool,
    pub mode: Mode,
    pub accept_translated_address: bool,
    pub record_existed: bool,
    pub leave: Option<Leave>,
    /// The node is out of Slurm, and only the host's files remain to be undone.
    pub out_of_slurm: bool,
    /// Holds set on the host, by requester.
    pub holds: BTreeMap<String, String>,
    /// The member's spec as last seen.
    pub spec: MemberSpec,
    /// The last settings that were valid.
    pub settings: Settings,
    /// What the record is, or will be, created with.
    pub resources: Option<Resources>,
    /// How slurmd finds slurmctld. A new address replaces it only once it answers.
    pub names: Option<Names>,
    /// What was last set in the record.
    pub tuning: Option<Tuning>,
    /// The record is to be made anew, from the present hardware and settings.
    pub rebuild: bool,
    /// The hardware that the record was made for.
    pub basis: Option<Basis>,
    /// Features that others had set in a record that we deleted, until the new one has them.
    pub kept_features: BTreeSet<String>,
    /// The controller's order to stand by, as last seen.
    pub standby: bool,
    pub agenda: Agenda,
    /// The switches that the host has seen, so that a lost neighbour does not move it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<sna_plan::topology::Sighting>,
    pub memory: Memory,
    pub health: Ledger,
    pub changes: Changes,
}

impl Progress {
    /// A reinstalled or diskless host gets back what it knew.
    pub fn inherit(&mut self, member: NodeSetMember, answer: &Answer) {
        let holds = member.status.iter().flat_map(|status| &status.holds);
        let held_here = holds.filter(|hold| hold.source == HoldSource::Host);
        self.holds = held_here.map(|hold| (hold.name.clone(), hold.reason.clone())).collect();
        if let Some(agent) = member.agent().cloned() {
            self.resources = agent.resources.filter(|_| answer.record_existed);
            self.health = agent.health.map(Into::into).unwrap_or_default();
        }
        if let Some(work) = member.work() {
            let away_under = member.grant().filter(|_| work.begun || work.away);
            self.agenda = Agenda::inherited(work.repairs, work.finished.clone(), away_under, sna_api::now());
        }
        self.standby = member.stands_by();
        self.spec = member.spec.lasting();
        self.network = member.status.as_ref().and_then(|status| status.network.clone());
    }
}

impl State {
    pub fn new(node: NodeName, pool: String, progress: Progress) -> Self {
        Self { format: FORMAT, node, pool, progress }
    }

    pub fn departure(&self) -> Departure {
        if matches!(self.progress.leave, Some(Leave::BackOut { .. })) {
            Departure::BackedOut
        } else {
            Departure::Left
        }
    }
}

/// A bundle and the secrets that go with it.
#[derive(Clone, PartialEq)]
pub struct Supply {
    pub bundle: Bundle,
    pub secrets: PoolSecrets,
}

#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn system() -> Self {
        Self { folder: STATE_DIR.into() }
    }

    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        files::read(&self.folder.join(name), MAX_BYTES)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        files::make_private_dir(&self.folder)?;
        files::write(&self.folder.join(name), bytes, PRIVATE).map(drop)
    }

    fn remove(&self, name: &str) -> anyhow::Result<()> {
        let path = self.folder.join(name);
        files::gone(std::fs::remove_file(&path), &path)
    }

    pub fn state(&self) -> anyhow::Result<Option<State>> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Some(bytes) = self.read("state.json")? else { return Ok(None) };
        let damaged = || {
            let folder = self.folder.display();
            format!(
                "{folder}/state.json is damaged; slurmd is not affected. Move it away and run `join --migrate`"
            )
        };
        let Header { format } = serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(
            format == FORMAT,
            "{} was written by a newer slurm-node-agent: upgrade again",
            self.folder.display()
        );
        serde_json::from_slice(&bytes).with_context(damaged)
    }

    pub fn save_state(&self, state: &State) -> anyhow::Result<()> {
        self.write("state.json", &serde_json::to_vec_pretty(state)?)
    }

    pub fn login(&self) -> anyhow::Result<Login> {
        let text = files::decode(&self.read("kubeconfig")?.unwrap_or_default());
        Login::from_kubeconfig(&text).with_context(|| format!("{}/kubeconfig", self.folder.display()))
    }

    pub fn save_login(&self, login: &Login) -> anyhow::Result<()> {
        self.write("kubeconfig", login.to_kubeconfig().as_bytes())
    }

    pub fn supply(&self) -> anyhow::Result<Option<Supply>> {
        let (Some(bundle), Some(slurm_key), Some(token)) =
            (self.read("bundle.json")?, self.read("slurm.key")?, self.read("slurm.jwt")?)
        else {
            return Ok(None);
        };
        let secrets = PoolSecrets { slurm_key, token: files::decode(&token) };
        Ok(Some(Supply { bundle: Bundle::parse(&files::decode(&bundle))?, secrets }))
    }

    pub fn save_supply(&self, supply: &Supply) -> anyhow::Result<()> {
        self.write("slurm.key", &supply.secrets.slurm_key)?;
        self.write("slurm.jwt", supply.secrets.token.as_bytes())?;
        self.write("bundle.json", &serde_json::to_vec_pretty(&supply.bundle)?)
    }

    /// The state comes last, since it says that the host has joined.
    pub fn save_all(&self, login: &Login, supply: &Supply, state: &State) -> anyhow::Result<()> {
        self.save_login(login)?;
        self.save_supply(supply)?;
        self.save_state(state)
    }

    /// The last key that slurmctld took, kept until it takes the new one.
    pub fn previous_key(&self) -> anyhow::Result<Option<Vec<u8>>> {
        self.read("slurm.key.previous")
    }

    pub fn save_previous_key(&self, key: Option<&[u8]>) -> anyhow::Result<()> {
        key.map_or_else(|| self.remove("slurm.key.previous"), |key| self.write("slurm.key.previous", key))
    }

    /// The folder itself may be a mount point, so it is emptied first.
    pub fn erase(&self) -> anyhow::Result<()> {
        for name in
            ["slurm.key", "slurm.key.previous", "slurm.jwt", "kubeconfig", "bundle.json", "state.json"]
        {
            self.remove(name)?;
        }
        let _ = std::fs::remove_dir_all(&self.folder);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store_with(text: &str) -> (tempfile::TempDir, Store) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("state.json"), text).unwrap();
        let store = Store { folder: folder.path().into() };
        (folder, store)
    }

    const FORMAT_1: &str = include_str!("../samples/state-format-1.json");

    /// Every stored value must come back out; later versions may add to them.
    fn assert_kept(stored: &serde_json::Value, saved: &serde_json::Value) {
        match stored.as_object() {
            Some(fields) => fields.iter().for_each(|(key, value)| assert_kept(value, &saved[key])),
            None => assert_eq!(stored, saved),
        }
    }

    #[test]
    fn format_1_opens_whole() {
        for sample in [FORMAT_1, include_str!("../samples/state-format-1-at-work.json")] {
            let (_folder, store) = store_with(sample);
            let state = store.state().unwrap().unwrap();
            assert_kept(&serde_json::from_str(sample).unwrap(), &serde_json::to_value(&state).unwrap());
        }
    }

    #[test]
    fn a_damaged_or_newer_state_is_never_read_as_empty() {
        for (text, message) in
            [("", "damaged"), (FORMAT_1.split_at(90).0, "damaged"), (r#"{"format":2}"#, "newer")]
        {
            let (_folder, store) = store_with(text);
            assert!(store.state().unwrap_err().to_string().contains(message));
        }
    }
}
