//! Wakes the loop when a folder's entries change.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use tokio::net::unix::pipe;

/// An editor's save, or a step's end, is several changes.
const SETTLE: Duration = Duration::from_millis(20);

/// tokio's pipe type polls any descriptor, and needs no unsafe code to register it.
fn open() -> Option<(Inotify, pipe::Receiver)> {
    let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?;
    let readiness =
        pipe::Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned().ok()?).ok()?;
    Some((inotify, readiness))
}

/// Only a hint: without inotify the loop's timer finds the change later.
#[derive(Default)]
pub struct FolderWatch {
    inotify: Option<(Inotify, pipe::Receiver)>,
    watches: Vec<WatchDescriptor>,
    /// Names in a watched parent that matter; empty if no parent is watched.
    awaited: Vec<(WatchDescriptor, std::ffi::OsString)>,
    stirred: bool,
}

impl FolderWatch {
    /// Watches exactly these folders or files. One that is absent is watched for in its parent.
    pub fn follow(&mut self, folders: impl IntoIterator<Item = PathBuf>) {
        // Closing an inotify instance takes milliseconds, so one is kept for good.
        self.inotify = self.inotify.take().or_else(open);
        let Some((inotify, _)) = &self.inotify else { return };
        let changes = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_MOVE
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_DELETE_SELF;
        let (mut watches, mut awaited) = (Vec::new(), Vec::new());
        for folder in folders {
            match inotify.add_watch(&folder, changes) {
                Ok(watch) => watches.push(watch),
                Err(_) => awaited.extend(
                    folder
                        .parent()
                        .and_then(|parent| inotify.add_watch(parent, changes).ok())
                        .zip(folder.file_name().map(Into::into)),
                ),
            }
        }
        let old = self.watches.iter().chain(self.awaited.iter().map(|(watch, _)| watch));
        for watch in
            old.filter(|old| !watches.contains(*old) && awaited.iter().all(|(watch, _)| watch != *old))
        {
            let _ = inotify.rm_watch(*watch);
        }
        // Something may have changed before a new watch began.
        self.stirred |= watches.iter().any(|watch| !self.watches.contains(watch));
        (self.watches, self.awaited) = (watches, awaited);
    }

    pub async fn changed(&mut self) {
        while !self.stirred {
            let Some((inotify, readiness)) = &self.inotify else { return std::future::pending().await };
            if readiness.readable().await.is_err() {
                return std::future::pending().await;
            }
            let events = readiness.try_io(|| Ok(inotify.read_events()?)).unwrap_or_default();
            self.stirred = events.iter().any(|event| {
                self.watches.contains(&event.wd)
                    || self
                        .awaited
                        .iter()
                        .any(|(watch, name)| *watch == event.wd && event.name.as_ref() == Some(name))
            });
        }
        tokio::time::sleep(SETTLE).await;
        while self.inotify.as_ref().is_some_and(|(inotify, _)| inotify.read_events().is_ok()) {}
        self.stirred = false;
    }
}
