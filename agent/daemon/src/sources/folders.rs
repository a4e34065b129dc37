//! Wakes the loop when a file, or a folder's entries, change.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;

/// An editor's save, or a step's end, is several changes.
const SETTLE: Duration = Duration::from_millis(20);

/// Only a hint: without inotify the loop's timer finds the change later.
#[derive(Default)]
pub struct FolderWatch {
    watcher: Option<RecommendedWatcher>,
    wanted: watch::Sender<Vec<PathBuf>>,
    /// What the watcher has been given, each with its inode.
    watched: BTreeSet<(PathBuf, u64)>,
    has_changed: watch::Sender<bool>,
}

impl FolderWatch {
    /// Watches exactly these folders or files. One that is absent is watched for in its parent.
    pub fn follow(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.wanted.send_replace(paths.into_iter().collect());
        let existing = |path: &PathBuf| {
            path.ancestors().take(2).find_map(|path| Some((path.to_owned(), path.metadata().ok()?.ino())))
        };
        let targets: BTreeSet<_> = self.wanted.borrow().iter().filter_map(existing).collect();
        if self.watcher.is_none() && !targets.is_empty() {
            self.watcher = self.start().ok();
        }
        let Some(watcher) = &mut self.watcher else { return };
        self.watched.difference(&targets).for_each(|(path, _)| _ = watcher.unwatch(path));
        // All of them, since a file that was made anew may have its old inode number.
        targets.iter().for_each(|(path, _)| _ = watcher.watch(path, RecursiveMode::NonRecursive));
        // Something may have changed before a new watch began.
        if !targets.is_subset(&self.watched) {
            self.has_changed.send_replace(true);
        }
        self.watched = targets;
    }

    fn start(&self) -> notify::Result<RecommendedWatcher> {
        let (wanted, has_changed) = (self.wanted.subscribe(), self.has_changed.clone());
        let on_event = move |event: notify::Result<Event>| {
            let is_wanted = |path: &PathBuf| wanted.borrow().iter().any(|wanted| path.starts_with(wanted));
            if event.ok().is_none_or(|event| event.need_rescan() || event.paths.iter().any(is_wanted)) {
                has_changed.send_replace(true);
            }
        };
        let kinds = EventKindMask::CREATE
            | EventKindMask::REMOVE
            | EventKindMask::MODIFY_NAME
            | EventKindMask::ACCESS_CLOSE;
        RecommendedWatcher::new(on_event, Config::default().with_event_kinds(kinds))
    }

    /// It may be dropped at any time.
    pub async fn changed(&mut self) {
        let _ = self.has_changed.subscribe().wait_for(|has_changed| *has_changed).await;
        tokio::time::sleep(SETTLE).await;
        self.has_changed.send_replace(false);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn a_file_is_followed_through_its_creation_replacement_edit_and_removal() {
        let folder = tempfile::tempdir().unwrap();
        let (path, draft) = (folder.path().join("hosts"), folder.path().join("draft"));
        let edits: [&dyn Fn() -> std::io::Result<()>; 4] = [
            &|| fs::write(&path, "a"),
            &|| fs::write(&draft, "b").and_then(|()| fs::rename(&draft, &path)),
            &|| fs::write(&path, "c"),
            &|| fs::remove_file(&path),
        ];
        let mut watch = FolderWatch::default();
        for edit in edits {
            watch.follow([path.clone()]);
            watch.has_changed.send_replace(false);
            edit().unwrap();
            tokio::time::timeout(Duration::from_secs(60), watch.changed()).await.unwrap();
        }
    }
}
