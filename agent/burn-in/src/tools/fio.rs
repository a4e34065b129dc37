//! fio: it writes and verifies a file of its own, or only reads the drives.

use std::os::fd::AsRawFd;
use std::path::Path;

use nix::errno::Errno;
use serde::Deserialize;
use sna_hardware::sysfs::Dir;
use sna_plan::burn_in::{TestOutcome, TestRun};
use tokio::process::Command;

use crate::session::{Session, ToolOutput, tool};

const FILE_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct FioReport {
    jobs: Vec<FioJob>,
}

#[derive(Deserialize)]
struct FioJob {
    jobname: String,
    error: i32,
    read: FioRate,
    write: FioRate,
}

#[derive(Deserialize)]
struct FioRate {
    bw_bytes: u64,
}

/// The score is the slowest job's: its writes if it made any, and else its reads.
pub fn verdict(output: &ToolOutput) -> TestOutcome {
    let Some(FioReport { jobs }) = output.json() else { return output.no_result() };
    let errors =
        jobs.iter().filter(|job| job.error != 0).map(|job| (&job.jobname, Errno::from_raw(job.error)));
    let outcomes = errors.map(|(job, error)| match error {
        Errno::EILSEQ => (0, TestOutcome::failed(&format!("{job} gave back other data than was written"))),
        Errno::EIO | Errno::ENODATA => (0, TestOutcome::failed(&format!("{job} had an I/O error"))),
        error => (1, TestOutcome::cannot_run(&format!("{job}: {}", error.desc()))),
    });
    let rate = |job: &FioJob| if job.write.bw_bytes > 0 { job.write.bw_bytes } else { job.read.bw_bytes };
    match (outcomes.min_by_key(|(rank, _)| *rank), jobs.iter().map(rate).min()) {
        (Some((_, outcome)), _) => outcome,
        (None, Some(least @ 1..)) => TestOutcome::passed(Some(least / 1_000_000)),
        (None, _) => output.no_result(),
    }
}

fn command(seconds: u32) -> Result<Command, TestOutcome> {
    let mut command = tool("fio")?;
    command.args(["--output-format=json", "--direct=1", "--bs=1m", "--time_based", "--allow_file_create=0"]);
    command.arg(format!("--runtime={seconds}"));
    Ok(command)
}

pub(crate) async fn run_in_folder(session: &Session, run: &TestRun) -> Result<TestOutcome, TestOutcome> {
    // The file has no name, so no user can put a link in its place, and a test that is killed leaves nothing.
    let file = tempfile::tempfile_in(&run.directory).and_then(|file| file.set_len(FILE_BYTES).map(|()| file));
    let file = file.map_err(|error| {
        TestOutcome::cannot_run(&format!("no file can be made in {}: {error}", run.directory))
    })?;
    let mut command = command(run.seconds)?;
    command.args(["--name=the file", "--rw=write", "--overwrite=1", "--fallocate=none", "--verify=crc32c"]);
    command.args(["--verify_backlog=64", "--verify_fatal=1", "--verify_state_save=0"]);
    command.arg(format!("--filename=/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
    Ok(verdict(&session.run(&mut command).await?))
}

pub(crate) async fn run_on_drives(session: &Session, seconds: u32) -> Result<TestOutcome, TestOutcome> {
    let is_drive = |(name, drive): &(String, Dir)| {
        let is_fixed = drive.exists("device") && drive.parse("removable") == Some(0);
        is_fixed && drive.parse::<u64>("size") > Some(0) && Path::new("/dev").join(name).exists()
    };
    let drives = Dir::root(Path::new("/")).children("sys/block").into_iter().filter(is_drive);
    let jobs: Vec<String> =
        drives.flat_map(|(name, _)| [format!("--name={name}"), format!("--filename=/dev/{name}")]).collect();
    if jobs.is_empty() {
        return Ok(TestOutcome::skipped("the host has no drive"));
    }
    Ok(verdict(&session.run(command(seconds)?.args(["--readonly", "--rw=randread"]).args(jobs)).await?))
}
