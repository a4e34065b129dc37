//! What slurmd said before it failed.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use sna_hardware::{deadline, process};
use tokio::process::Command;

use crate::paths::SLURMD_UNIT;
use crate::{files, programs};

const DEADLINE: Duration = Duration::from_secs(5);
const TAIL_BYTES: u64 = 16 << 10;
const MAX_LINES: usize = 4;

/// From the journal, and from the log file that slurmd turns to once it has read slurm.conf. `since` is the
/// start, in Unix seconds.
pub async fn read(in_journal: bool, log_file: Option<&Path>, since: u64) -> Option<String> {
    let journal = if in_journal { journal(since).await.unwrap_or_default() } else { String::new() };
    let log_file = log_file.map(Path::to_owned);
    let log = deadline::Worker::default().run(DEADLINE, move || tail(&log_file?, since)).await.flatten();
    choose(&log.unwrap_or_default(), &journal)
}

async fn journal(since: u64) -> Option<String> {
    let journalctl = programs::find("journalctl")?;
    let _ = process::run(Command::new(&journalctl).arg("--sync"), DEADLINE, 4096).await;
    // The journal cannot tell the unit of a process that has ended before its line is read.
    let arguments = format!(
        "--quiet --boot --output=cat --lines=60 --since=@{since} \
         _SYSTEMD_UNIT={SLURMD_UNIT} + UNIT={SLURMD_UNIT} + SYSLOG_IDENTIFIER=slurmd"
    );
    let output = process::run(Command::new(journalctl).args(arguments.split(' ')), DEADLINE, 1 << 20).await;
    Some(files::decode(&output.ok()?.stdout))
}

fn tail(path: &Path, since: u64) -> Option<String> {
    let meta = path.metadata().ok().filter(|meta| meta.is_file() && meta.mtime() >= since.cast_signed())?;
    let mut file = File::open(path).ok()?;
    file.seek(SeekFrom::Start(meta.len().saturating_sub(TAIL_BYTES))).ok()?;
    Some(files::decode(&files::read_from(file, 1 << 20).ok()?))
}

/// slurmd's last errors, or else the last lines of the unit. Times are left out, so that the text is the same
/// after each attempt.
fn choose(log: &str, journal: &str) -> Option<String> {
    let text = format!("{log}\n{journal}");
    let mut lines: Vec<&str> = Vec::new();
    for line in text.lines().rev() {
        let line = ["error: ", "fatal: "]
            .iter()
            .filter_map(|mark| line.find(mark))
            .min()
            .and_then(|at| line.get(at..));
        let line = line.filter(|line| !lines.contains(line));
        lines.extend(line);
    }
    if lines.is_empty() {
        lines.extend(journal.lines().rev().filter(|line| !line.starts_with("Start")));
    }
    lines.truncate(MAX_LINES);
    lines.reverse();
    (!lines.is_empty()).then(|| sna_plan::one_line(&lines.join(" | "), 600))
}
