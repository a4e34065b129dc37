//! Says when anything has been mounted or unmounted.

use std::{
    fs::File,
    io::{self, PipeWriter},
    os::fd::AsFd,
    task::Poll,
    thread,
};

use futures::{Stream, stream};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use tokio::sync::mpsc;

use super::table::OWN;

/// Silent without `/proc`, which leaves mounts to polling.
pub fn follow() -> impl Stream<Item = ()> {
    let mut thread = start().ok();
    stream::poll_fn(move |context| {
        thread.as_mut().map_or(Poll::Ready(None), |(_, changes)| changes.poll_recv(context))
    })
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
