//! Follows `/dev/kmsg`, a FIFO or a plain file on a thread of its own.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::time::ClockId;
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use sna_plan::Seconds;
use sna_plan::health::{Fault, FilePosition, KernelRule, LogPosition};
use tokio::sync::{mpsc, watch};

use super::{KmsgRecord, Parser, drives};

/// Reads between two batches. `/dev/kmsg` gives one record a read.
const READS: usize = 16;
const READ_SIZE: usize = 16 << 10;
const HEAD_SIZE: u64 = 1024;
/// For what a watch cannot see, such as a directory that does not exist yet.
const RETRY_MS: u16 = 5000;

#[derive(Debug, Default)]
pub struct LogBatch {
    /// Without immediate repeats.
    pub faults: Vec<Fault>,
    /// Just past the last fault.
    pub position: LogPosition,
    /// There is no more to read for now.
    pub caught_up: bool,
    /// Why the log cannot be read.
    pub error: Option<String>,
}

/// The thread ends when the first part is dropped. It waits while batches are not taken.
pub fn start(
    path: PathBuf,
    position: LogPosition,
    root: PathBuf,
    rules: watch::Receiver<Vec<KernelRule>>,
) -> (Option<PipeWriter>, mpsc::Receiver<LogBatch>) {
    let (sender, receiver) = mpsc::channel(2);
    let spawn = || {
        let (stop, keep) = io::pipe()?;
        // A file's offset is exact, whatever sequence numbers it holds.
        let handled = position.sequence.filter(|_| position.file.is_none());
        let reader =
            LogReader { path, root, rules, position, handled, parser: Parser::default(), open: None };
        let sender = sender.clone();
        thread::Builder::new().name("health-kmsg".into()).spawn(move || reader.run(&stop, &sender))?;
        Ok(keep)
    };
    let failed = |error: &io::Error| {
        let error = Some(error.to_string());
        _ = sender.try_send(LogBatch { position, caught_up: true, error, ..LogBatch::default() });
    };
    (spawn().inspect_err(failed).ok(), receiver)
}

struct LogReader {
    path: PathBuf,
    /// Where `/sys` and `/proc` are.
    root: PathBuf,
    rules: watch::Receiver<Vec<KernelRule>>,
    position: LogPosition,
    /// Records up to this one were seen before the agent restarted.
    handled: Option<u64>,
    parser: Parser,
    open: Option<OpenLog>,
}

struct OpenLog {
    file: File,
    metadata: Metadata,
    /// How far a plain file has been read.
    read: FilePosition,
    /// A read would block, so `poll` can tell when it no longer does.
    pollable: bool,
}

/// Changes of a plain file, or of which file its path names.
struct LogWatch {
    watcher: RecommendedWatcher,
    changed: Arc<EventFd>,
}

impl LogWatch {
    fn new(path: &Path) -> Option<Self> {
        let changed = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok()?);
        let (signal, name) = (changed.clone(), path.file_name().map(ToOwned::to_owned));
        let on_event = move |event: notify::Result<notify::Event>| {
            let is_log = |path: &PathBuf| path.file_name() == name.as_deref();
            if event.is_ok_and(|event| event.need_rescan() || event.paths.iter().any(is_log)) {
                _ = signal.write(1);
            }
        };
        // Without opens, or the reader would wake itself.
        let watcher =
            RecommendedWatcher::new(on_event, Config::default().with_event_kinds(EventKindMask::CORE));
        Some(Self { watcher: watcher.ok()?, changed })
    }

    /// Watching again finds a file that has been replaced. It wakes the watcher's thread, so an open one is spared.
    fn renew(&mut self, path: &Path, is_open: bool) {
        _ = self.changed.read();
        for path in path.ancestors().take(2).filter(|_| !is_open) {
            _ = self.watcher.watch(path, RecursiveMode::NonRecursive);
        }
    }
}

impl LogReader {
    fn run(mut self, stop: &PipeReader, batches: &mpsc::Sender<LogBatch>) {
        let mut watch = None;
        let mut last_state = None;
        let mut buffer = vec![0; READ_SIZE];
        loop {
            let is_device = fs::metadata(&self.path).is_ok_and(|now| now.file_type().is_char_device());
            if is_device {
                watch = None;
            } else {
                watch = watch.or_else(|| LogWatch::new(&self.path));
                watch.iter_mut().for_each(|watch| watch.renew(&self.path, self.open.is_some()));
            }
            let mut batch = LogBatch::default();
            if let Err(error) = self.read(&mut buffer, &mut batch) {
                (self.open, batch.caught_up, batch.error) = (None, true, Some(error.to_string()));
            }
            batch.position = self.position;
            let (caught_up, is_news) = (batch.caught_up, !batch.faults.is_empty());
            // The engine is not woken for the chatter of a healthy host.
            let state = caught_up.then(|| batch.error.clone());
            if is_news || (caught_up && state != last_state) {
                if batches.blocking_send(batch).is_err() {
                    return;
                }
                last_state = state;
            }
            if batches.is_closed() {
                return;
            }
            if caught_up {
                self.wait(stop, watch.as_ref(), is_device);
            }
        }
    }

    fn wait(&self, stop: &PipeReader, watch: Option<&LogWatch>, is_device: bool) {
        let log = self.open.as_ref().filter(|open| open.pollable).map(|open| open.file.as_fd());
        let timeout = if is_device && self.open.is_some() { PollTimeout::NONE } else { RETRY_MS.into() };
        let fds = [Some(stop.as_fd()), log, watch.map(|watch| watch.changed.as_fd())];
        let mut fds: Vec<_> =
            fds.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        _ = poll(&mut fds, timeout);
    }

    fn read(&mut self, buffer: &mut [u8], batch: &mut LogBatch) -> io::Result<()> {
        let mut open = match self.open.take() {
            Some(open) if !open.metadata.is_file() || continues(&open.file, open.read) => open,
            _ => self.reopen()?,
        };
        for _ in 0..READS {
            match open.file.read(buffer) {
                Ok(count @ 1..) => self.take(&mut open, buffer.get(..count).unwrap_or_default(), batch),
                // EPIPE: the ring has overtaken this reader, which goes on at the oldest record.
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::Interrupted) => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                end => {
                    open.pollable = end.is_err();
                    // Only now, so that the end of a rotated file is not lost.
                    let now = fs::metadata(&self.path)?;
                    if (now.dev(), now.ino()) != (open.metadata.dev(), open.metadata.ino()) {
                        return Ok(());
                    }
                    batch.caught_up = true;
                    break;
                }
            }
        }
        self.open = Some(open);
        Ok(())
    }

    fn reopen(&mut self) -> io::Result<OpenLog> {
        // Being a writer too keeps a FIFO from ending each time that its last writer leaves.
        let is_fifo = fs::metadata(&self.path)?.file_type().is_fifo();
        let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let mut file =
            File::options().read(true).write(is_fifo).custom_flags(flags.bits()).open(&self.path)?;
        let metadata = file.metadata()?;
        self.position.file = self.position.file.filter(|at| metadata.is_file() && continues(&file, *at));
        if let Some(at) = self.position.file {
            file.seek(SeekFrom::Start(at.offset))?;
        }
        if metadata.file_type().is_char_device() {
            // It starts over at its oldest record.
            self.handled = self.position.sequence;
        }
        self.parser = Parser::default();
        Ok(OpenLog { file, metadata, read: self.position.file.unwrap_or_default(), pollable: false })
    }

    fn take(&mut self, open: &mut OpenLog, bytes: &[u8], batch: &mut LogBatch) {
        let mut any = false;
        self.parser.rules.clone_from(&self.rules.borrow());
        self.parser.feed(bytes, |mut fault, record| {
            let sequence = record.map(|record| record.sequence);
            if sequence.is_some() && sequence <= self.handled {
                return;
            }
            any = true;
            fault.since = record.filter(|_| open.metadata.file_type().is_char_device()).and_then(logged_at);
            self.position.sequence = self.position.sequence.max(sequence);
            if let Some(fault) = drives::weigh(&self.root, fault)
                && !batch.faults.iter().rev().take(64).any(|recent| recent.is(&fault))
            {
                batch.faults.push(fault);
            }
        });
        if open.metadata.is_file() {
            let at = |offset| FilePosition { offset, head: head(&open.file, offset).unwrap_or_default() };
            open.read = at(open.read.offset + bytes.len() as u64);
            if any {
                self.position.file = Some(at(open.read.offset.saturating_sub(self.parser.unfinished)));
            }
        }
    }
}

fn logged_at(record: KmsgRecord) -> Option<Seconds> {
    let uptime = Duration::from(ClockId::CLOCK_MONOTONIC.now().ok()?);
    let age = uptime.saturating_sub(Duration::from_micros(record.microseconds));
    Some(UNIX_EPOCH.elapsed().ok()?.checked_sub(age)?.as_secs())
}

/// Whether the file still holds what was read of it.
fn continues(file: &File, at: FilePosition) -> bool {
    at.offset == 0
        || (file.metadata().is_ok_and(|now| now.len() >= at.offset) && head(file, at.offset) == Some(at.head))
}

/// FNV-1a, because the standard hasher may change between releases and this is saved.
fn head(file: &File, offset: u64) -> Option<u32> {
    let mut bytes = vec![0; offset.min(HEAD_SIZE) as usize];
    file.read_exact_at(&mut bytes, 0).ok()?;
    Some(bytes.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193)))
}
