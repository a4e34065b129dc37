//! The ledger of what the agent changed on the host, written before each change so that `leave`
//! can undo it after any crash.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::user::UserChange;

const SET_ASIDE: &str = "before-slurm-node-agent";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostChanges {
    files: BTreeMap<PathBuf, Claim>,
    /// Folders that we made, parents first.
    folders: Vec<PathBuf>,
    pub user: Option<UserChange>,
    /// The host's node name in the cluster that it served before.
    pub migrated_from: Option<String>,
    pub slurmd_was_running: bool,
    /// A package enables the agent's unit before any join.
    pub unit_was_enabled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Claim {
    /// We put a file of our own there, and did not just clear the path.
    replaced: bool,
    original: Option<Original>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Original {
    aside: PathBuf,
    /// Tells the original from our file, whichever step was reached.
    fingerprint: String,
}

/// Beside the original, so that a rename keeps its owner, mode and labels; and a name not yet taken.
pub fn aside(path: &Path) -> PathBuf {
    let first = path.with_added_extension(SET_ASIDE);
    let numbered = (1..1000).map(|number| first.with_added_extension(number.to_string()));
    [first.clone()].into_iter().chain(numbered).find(|candidate| !exists(candidate)).unwrap_or(first)
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn fingerprint(path: &Path) -> Option<String> {
    let bytes = exists(path).then(|| files::read(path, 16 << 20).ok().flatten().unwrap_or_default())?;
    Some(sna_api::seal::fingerprint(&[&bytes]))
}

impl HostChanges {
    /// Notes that `path` is about to be cleared and, if `replaced`, written. Save the ledger, then
    /// call [`Self::make_way`].
    pub fn claim(&mut self, path: &Path, replaced: bool) {
        self.files.entry(path.to_owned()).or_insert_with(|| Claim {
            replaced,
            original: fingerprint(path).map(|fingerprint| Original { aside: aside(path), fingerprint }),
        });
        path.parent().into_iter().for_each(|folder| self.claim_folder(folder));
    }

    /// Notes that `folder` is about to be made, if it is missing.
    pub fn claim_folder(&mut self, folder: &Path) {
        let missing: Vec<&Path> = folder.ancestors().take_while(|folder| !folder.exists()).collect();
        for folder in missing.into_iter().rev() {
            if !self.folders.iter().any(|known| known == folder) {
                self.folders.push(folder.to_owned());
            }
        }
    }

    pub fn owns(&self, path: &Path) -> bool {
        self.files.contains_key(path)
    }

    pub fn make_way(&self) -> anyhow::Result<()> {
        for folder in self.folders.iter().filter(|folder| !folder.exists()) {
            let made = fs::create_dir(folder)
                .and_then(|()| fs::set_permissions(folder, fs::Permissions::from_mode(0o755)));
            made.with_context(|| format!("cannot create {}", folder.display()))?;
        }
        for (path, original) in
            self.files.iter().filter_map(|(path, claim)| Some((path, claim.original.as_ref()?)))
        {
            if !exists(&original.aside) && fingerprint(path).as_ref() == Some(&original.fingerprint) {
                fs::rename(path, &original.aside)
                    .with_context(|| format!("cannot set {} aside", path.display()))?;
            }
        }
        Ok(())
    }

    /// Safe to repeat. A file that someone else has put in a cleared path stays.
    pub fn undo_files(&self) -> anyhow::Result<()> {
        for (path, Claim { replaced, original }) in &self.files {
            let undone = match original {
                Some(original) if exists(&original.aside) && (*replaced || !exists(path)) => {
                    fs::rename(&original.aside, path)
                }
                Some(original) if fingerprint(path).as_ref() == Some(&original.fingerprint) => Ok(()),
                _ if *replaced => fs::remove_file(path),
                _ => Ok(()),
            };
            files::gone(undone, path)?;
        }
        for folder in self.folders.iter().rev() {
            // One that others have filled meanwhile stays.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn undo_restores_the_original_whichever_step_was_reached() {
        for steps in 0..3 {
            let root = tempfile::tempdir().unwrap();
            let (old, new) = (root.path().join("slurm.key"), root.path().join("a/b/drop-in"));
            fs::write(&old, "theirs").unwrap();
            let mut changes = HostChanges::default();
            for _ in 0..2 {
                changes.claim(&old, true);
                changes.claim(&new, true);
                if steps > 0 {
                    changes.make_way().unwrap();
                }
                if steps > 1 {
                    fs::write(&old, "ours").unwrap();
                    fs::write(&new, "ours").unwrap();
                }
            }
            changes.undo_files().unwrap();
            changes.undo_files().unwrap();
            assert_eq!(fs::read_to_string(&old).unwrap(), "theirs");
            assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn nobodys_file_is_lost_and_ours_is_never_left_behind() {
        let root = tempfile::tempdir().unwrap();
        let [key, conf, jwks] = ["key", "conf", "jwks"].map(|name| root.path().join(name));
        let stale = aside(&jwks);
        for path in [&key, &conf, &jwks, &stale] {
            fs::write(path, path.to_str().unwrap()).unwrap();
        }
        let (key_aside, conf_aside) = (aside(&key), aside(&conf));
        let mut changes = HostChanges::default();
        for (path, replaced) in [(&key, true), (&conf, false), (&jwks, false)] {
            changes.claim(path, replaced);
        }
        changes.make_way().unwrap();
        fs::write(&key, "ours").unwrap();

        fs::remove_file(key_aside).unwrap();
        fs::write(&conf, "put there later").unwrap();
        changes.make_way().unwrap();
        changes.undo_files().unwrap();
        assert!(!key.exists() && conf_aside.exists());
        assert_eq!(fs::read_to_string(&conf).unwrap(), "put there later");
        for path in [jwks, stale] {
            assert_eq!(fs::read_to_string(&path).unwrap(), path.to_str().unwrap());
        }
    }
}
