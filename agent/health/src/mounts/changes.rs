//! Says when anything has been mounted or unmounted.

use std::{
    fs::File,
    future::pending,
    io::{self, PipeWriter},
    os::fd::AsFd,
    thread,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use tokio::sync::mpsc;

use super::table::OWN;

/// Silent without `/proc`, which leaves mounts to polling.
#[derive(Default)]
pub struct Changes(Option<(PipeWriter, mpsc::Receiver<()>)>);

impl Changes {
    /// Stopped while no mount matters, so that other mounts wake nothing.
    pub fn follow(&mut self, wanted: bool) {
        self.0 = if wanted { self.0.take().or_else(|| start().ok()) } else { None };
    }

    pub async fn next(&mut self) {
        let Some((_, changes)) = &mut self.0 else { return pending().await };
        if changes.recv().await.is_none() {
            self.0 = None;
        }
    }
}

/// The thread ends when the pipe is dropped. Tokio has no safe way to wait for `POLLPRI` on a file.
fn start() -> io::Result<(PipeWriter, mpsc::Receiver<()>)> {
    let (table, (stop, keep), (sender, receiver)) = (File::open(OWN)?, io::pipe()?, mpsc::channel(1));
    thread::Builder::new().name("health-mounts".into()).spawn(move || {
        let mut fds =
            [PollFd::new(table.as_fd(), PollFlags::POLLPRI), PollFd::new(stop.as_fd(), PollFlags::POLLIN)];
        while matches!(poll(&mut fds, PollTimeout::NONE), Ok(_) | Err(Errno::EINTR))
            && sender.blocking_send(()).is_ok()
        {}
    })?;
    Ok((keep, receiver))
}
