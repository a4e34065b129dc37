//! The state directory. Each file has a spare, so that a damaged one keeps no host out of Slurm.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::Deserialize;
use sna_api::Bundle;
use sna_api::bundle::PoolSecrets;
use sna_api::client::Credentials;

use super::{FORMAT, StateFile};
use crate::files::{self, PRIVATE};
use crate::paths::STATE_DIR;
use crate::pool_config::PoolConfig;

const MAX_BYTES: usize = 1 << 20;
const STATE: &str = "state.json";
const LOGIN: &str = "kubeconfig";
const KEY: &str = "slurm.key";
const TOKEN: &str = "slurm.jwt";
const BUNDLE: &str = "bundle.json";
const PREVIOUS_KEY: &str = "slurm.key.previous";

#[derive(Debug, thiserror::Error)]
#[error("{} was written by a newer slurm-node-agent: upgrade again", .0.display())]
struct WrittenByNewerRelease(PathBuf);

#[derive(Clone)]
pub struct StateStore {
    main: Folder,
    spare: Folder,
}

#[derive(Clone)]
struct Folder(PathBuf);

type ReadFile<T> = fn(&Folder) -> anyhow::Result<Option<T>>;

impl StateStore {
    pub fn system() -> Self {
        Self::at(STATE_DIR.into())
    }

    pub fn at(folder: PathBuf) -> Self {
        Self { spare: Folder(folder.join("spare")), main: Folder(folder) }
    }

    /// A file that is absent was taken away on purpose, so only a damaged one calls for its spare.
    fn open<T>(&self, read: ReadFile<T>) -> anyhow::Result<Option<T>> {
        match read(&self.main) {
            Err(error) if !error.is::<WrittenByNewerRelease>() => {
                read(&self.spare).ok().flatten().map(Some).ok_or(error)
            }
            outcome => outcome,
        }
    }

    fn write(&self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        self.main.write(name, bytes)?;
        self.spare.write(name, bytes)
    }

    /// Makes the two copies alike again. Returns the files that had to be taken from their spares.
    pub fn mend(&self) -> anyhow::Result<Vec<&'static str>> {
        let restored = [
            self.mend_files(&[STATE], Folder::state)?,
            self.mend_files(&[LOGIN], Folder::credentials)?,
            self.mend_files(&[KEY, TOKEN, BUNDLE], Folder::matching_pool_config)?,
        ];
        Ok(restored.concat())
    }

    fn mend_files<T>(&self, names: &[&'static str], read: ReadFile<T>) -> anyhow::Result<Vec<&'static str>> {
        // Taken before they are judged, or damage that came in between would be copied over the good one.
        let [main, spare] = [&self.main, &self.spare]
            .map(|folder| names.iter().map(|name| folder.read(name)).collect::<Vec<_>>());
        let (whole, to) = match (read(&self.main), self.open(read)) {
            (Ok(Some(_)), _) => (main, &self.spare),
            (_, Ok(Some(_))) => (spare, &self.main),
            _ => return Ok(Vec::new()),
        };
        let mut restored = Vec::new();
        for (&name, bytes) in names.iter().zip(whole) {
            let bytes = bytes?;
            if to.read(name).ok().flatten() != bytes {
                to.write(name, &bytes.unwrap_or_default())?;
                restored.extend((to.0 == self.main.0).then_some(name));
            }
        }
        Ok(restored)
    }

    pub fn state(&self) -> anyhow::Result<Option<StateFile>> {
        self.open(Folder::state)
    }

    pub fn save_state(&self, state: &StateFile) -> anyhow::Result<()> {
        self.write(STATE, &serde_json::to_vec_pretty(state)?)
    }

    pub fn credentials(&self) -> anyhow::Result<Credentials> {
        self.open(Folder::credentials)?.with_context(|| {
            let missing = format!("{}/{LOGIN} is missing", self.main.0.display());
            match self.spare.credentials() {
                Ok(Some(_)) => {
                    format!("{missing}. If that is a mistake, copy it back from {}", self.spare.0.display())
                }
                _ => missing,
            }
        })
    }

    pub async fn connect(&self) -> anyhow::Result<kube::Client> {
        Ok(self.credentials()?.connect().await?)
    }

    pub fn save_credentials(&self, credentials: &Credentials) -> anyhow::Result<()> {
        self.write(LOGIN, credentials.to_kubeconfig().as_bytes())
    }

    /// Secrets that were fetched just after a change are newer than their bundle, in both copies.
    pub fn pool_config(&self) -> anyhow::Result<Option<PoolConfig>> {
        self.open(Folder::matching_pool_config).or_else(|_| self.open(Folder::pool_config))
    }

    pub fn save_pool_config(&self, pool_config: &PoolConfig) -> anyhow::Result<()> {
        self.write(KEY, &pool_config.secrets.slurm_key)?;
        self.write(TOKEN, pool_config.secrets.token.as_bytes())?;
        self.write(BUNDLE, &serde_json::to_vec_pretty(&pool_config.bundle)?)
    }

    /// The state comes last, since it says that the host has joined.
    pub fn save_all(&self, login: &Credentials, pool: &PoolConfig, state: &StateFile) -> anyhow::Result<()> {
        self.save_credentials(login)?;
        self.save_pool_config(pool)?;
        self.save_state(state)
    }

    /// The last key that slurmctld took, kept until it takes the new one.
    pub fn previous_key(&self) -> anyhow::Result<Option<Vec<u8>>> {
        self.main.read(PREVIOUS_KEY)
    }

    pub fn save_previous_key(&self, key: Option<&[u8]>) -> anyhow::Result<()> {
        key.map_or_else(|| self.main.remove(PREVIOUS_KEY), |key| self.main.write(PREVIOUS_KEY, key))
    }

    /// The folder itself may be a mount point, so it is emptied first.
    pub fn erase(&self) -> anyhow::Result<()> {
        for name in [KEY, PREVIOUS_KEY, TOKEN, LOGIN, BUNDLE, STATE] {
            self.spare.remove(name)?;
            self.main.remove(name)?;
        }
        let _ = std::fs::remove_dir_all(&self.main.0);
        Ok(())
    }
}

impl Folder {
    fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        files::read(self.0.join(name), MAX_BYTES)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        files::make_private_dir(&self.0)?;
        files::write(self.0.join(name), bytes, PRIVATE).map(drop)
    }

    fn remove(&self, name: &str) -> anyhow::Result<()> {
        files::remove(self.0.join(name))
    }

    fn state(&self) -> anyhow::Result<Option<StateFile>> {
        #[derive(Deserialize)]
        struct FormatHeader {
            format: u32,
        }
        let Some(bytes) = self.read(STATE)? else { return Ok(None) };
        let damaged = || {
            let folder = self.0.display();
            format!(
                "{folder}/{STATE} is damaged. Running jobs go on, and the node takes no new one. Move it away and run `join --migrate`"
            )
        };
        let FormatHeader { format } = serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(format == FORMAT, WrittenByNewerRelease(self.0.clone()));
        serde_json::from_slice(&bytes).with_context(damaged)
    }

    fn credentials(&self) -> anyhow::Result<Option<Credentials>> {
        let credentials = self.read(LOGIN)?.map(|bytes| Credentials::from_kubeconfig(&files::decode(&bytes)));
        credentials.transpose().with_context(|| format!("{}/{LOGIN}", self.0.display()))
    }

    fn pool_config(&self) -> anyhow::Result<Option<PoolConfig>> {
        let (Some(bundle), Some(slurm_key), Some(token)) =
            (self.read(BUNDLE)?, self.read(KEY)?, self.read(TOKEN)?)
        else {
            return Ok(None);
        };
        let secrets = PoolSecrets { slurm_key, token: files::decode(&token) };
        Ok(Some(PoolConfig { bundle: Bundle::parse(&files::decode(&bundle))?, secrets }))
    }

    /// Any bytes make a key, so only the bundle's fingerprint tells a damaged one.
    fn matching_pool_config(&self) -> anyhow::Result<Option<PoolConfig>> {
        let pool_config = self.pool_config()?;
        if let Some(PoolConfig { bundle, secrets }) = &pool_config {
            let matches = secrets.fingerprint() == bundle.secrets_fingerprint;
            ensure!(matches, "the saved slurm.key and token do not match the saved bundle");
        }
        Ok(pool_config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::kept::opens_whole;

    const FORMAT_1: &str = include_str!("../../samples/state-format-1.json");

    fn store_with(text: &str) -> (tempfile::TempDir, StateStore) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(STATE), text).unwrap();
        let store = StateStore::at(folder.path().into());
        (folder, store)
    }

    #[test]
    fn format_1_opens_whole() {
        for sample in [FORMAT_1, include_str!("../../samples/state-format-1-at-work.json")] {
            let (_folder, store) = store_with(sample);
            assert_eq!(store.state().unwrap(), Some(opens_whole(sample)));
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

    #[test]
    fn any_one_file_may_be_cut_off() {
        let (folder, store) = store_with(FORMAT_1);
        let state = store.state().unwrap().unwrap();
        let credentials =
            Credentials { server: Default::default(), namespace: "slurm".into(), token: "t".into() };
        let secrets = PoolSecrets { slurm_key: b"a long key".into(), token: "a.b.c".into() };
        let mut bundle =
            Bundle { format: 1, set_name: "cpu".into(), spool_dir: "/s".into(), ..Bundle::default() };
        (bundle.slurmctld.address, bundle.secrets_fingerprint) = ("ctl".into(), secrets.fingerprint());
        let pool_config = PoolConfig { bundle, secrets };
        store.save_all(&credentials, &pool_config, &state).unwrap();

        for name in [STATE, LOGIN, KEY, TOKEN, BUNDLE] {
            for (place, restored) in [(&store.main, vec![name]), (&store.spare, vec![])] {
                let whole = place.read(name).unwrap().unwrap();
                place.write(name, &whole[..whole.len() / 2]).unwrap();
                assert_eq!(store.state().unwrap().unwrap(), state);
                assert!(store.credentials().unwrap() == credentials);
                assert!(store.pool_config().unwrap().unwrap() == pool_config);
                assert_eq!(store.mend().unwrap(), restored);
                assert_eq!(place.read(name).unwrap().unwrap(), whole);
            }
        }
        let advice = || store.credentials().map(drop).unwrap_err().to_string();
        store.main.remove(LOGIN).unwrap();
        assert!(advice().ends_with(&format!("copy it back from {}/spare", folder.path().display())));
        store.erase().unwrap();
        assert!(!folder.path().exists() && advice().ends_with("kubeconfig is missing"));
    }

    #[test]
    fn damage_during_a_repair_does_not_reach_the_spare() {
        let (_folder, store) = store_with(FORMAT_1);
        store.mend().unwrap();
        let state = store.state().unwrap().unwrap();
        let read_then_damage: ReadFile<StateFile> = |folder| {
            let state = folder.state();
            if !folder.0.ends_with("spare") {
                folder.write(STATE, b"noise").unwrap();
            }
            state
        };
        store.mend_files(&[STATE], read_then_damage).unwrap();
        assert_eq!(store.state().unwrap().unwrap(), state);
    }

    #[test]
    fn a_spare_never_stands_in_for_a_newer_or_removed_state() {
        let (_folder, store) = store_with(FORMAT_1);
        store.mend().unwrap();
        store.main.write(STATE, br#"{"format":2}"#).unwrap();
        store.mend().unwrap();
        assert!(store.state().unwrap_err().is::<WrittenByNewerRelease>());
        store.main.remove(STATE).unwrap();
        assert_eq!(store.state().unwrap(), None);
    }
}
