//! Slurm's commands, run as the user for the jobs on one node.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::unistd::{User, geteuid};
use sna_hardware::process::{self, ProgramOutput};
use sna_slurm::{Node, Scontrol};
use tokio::process::Command;

use crate::DEADLINE;

/// The rest of the caller's environment is not the user's to see, and may name another job.
const KEPT: [&str; 5] = ["PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET"];
pub const MEMORY_MIB: u64 = 64;
pub const SRUN_PATIENCE: Duration = Duration::from_secs(3);

/// The script's exit status is 0, or [`FOUND`] with a bit for each fault.
const FOUND: u8 = 64;
pub const NO_USER: u8 = 1;
pub const OTHER_UID: u8 = 2;
pub const OTHER_GID: u8 = 4;
pub const NO_HOME: u8 = 8;
const SCRIPT: &str = r#"PATH=/usr/bin:/bin:$PATH faults=0
limited() { if command -v timeout >/dev/null; then timeout -s KILL 5 "$@"; else "$@"; fi; }
if uid=$(limited id -u -- "$SNA_USER"); then
    [ "$uid" = "$SNA_UID" ] || faults=$((faults | 2))
    [ "$(limited id -g -- "$SNA_USER")" = "$SNA_GID" ] || faults=$((faults | 4))
else faults=1; fi
limited sh -c 'cd "$HOME"' || faults=$((faults | 8))
[ $faults = 0 ] || exit $((64 | faults))"#;

pub fn scontrol() -> Scontrol {
    Scontrol { program: "scontrol".into(), conf: None, sack: None }
}

/// A job, from `scontrol show job`.
#[derive(Debug)]
pub struct JobStatus {
    pub state: String,
    pub reason: String,
    /// `status:signal`
    pub exit: String,
}

impl JobStatus {
    fn parse(text: &str) -> Option<Self> {
        let field = |key| text.split_whitespace().find_map(|pair| pair.strip_prefix(key)).map(str::to_owned);
        Some(Self { state: field("JobState=")?, reason: field("Reason=")?, exit: field("ExitCode=")? })
    }

    /// What the script found, if it ran to its end.
    pub fn faults(&self) -> Option<u8> {
        match (self.state.as_str(), self.exit.strip_suffix(":0")?.parse::<u8>().ok()?) {
            ("COMPLETED", 0) => Some(0),
            ("FAILED", status) if status & 0xf0 == FOUND => Some(status - FOUND),
            _ => None,
        }
    }
}

/// Whose jobs to try, and where.
pub struct JobOptions {
    pub user: String,
    /// With none, one host is chosen.
    pub nodes: BTreeSet<String>,
    pub partition: Option<String>,
    pub account: Option<String>,
}

pub struct Commands<'a> {
    pub user: &'a User,
    /// Unique, so that a job is found even if its id was never printed.
    pub job_name: String,
    request: Vec<String>,
}

impl<'a> Commands<'a> {
    pub fn new(user: &'a User, options: &JobOptions, node: &Node) -> Self {
        let job_name = format!("sna-doctor-{:012x}", fastrand::u64(..1 << 48));
        let mut request = vec![
            format!("--job-name={job_name}"),
            format!("--nodelist={}", node.name),
            format!("--partition={}", options.partition.clone().unwrap_or_else(|| node.partitions.join(","))),
            // Without it, a job may take all of the node's memory.
            format!("--mem={MEMORY_MIB}M"),
        ];
        request.extend(["--nodes=1", "--ntasks=1", "--time=1", "--chdir=/"].map(str::to_owned));
        request.extend(options.account.as_ref().map(|account| format!("--account={account}")));
        Self { user, job_name, request }
    }

    fn command(&self, program: &str) -> Command {
        let User { name, uid, gid, dir, .. } = self.user;
        let mut command = Command::new(program);
        // In a group of its own, so that Ctrl-C cannot stop `scancel`.
        command.process_group(0).current_dir("/").env_clear();
        command.envs(KEPT.iter().filter_map(|key| Some((key, std::env::var_os(key)?))));
        command.envs(["USER", "LOGNAME", "SNA_USER"].map(|key| (key, name))).env("HOME", dir);
        command.env("SNA_UID", uid.to_string()).env("SNA_GID", gid.to_string());
        if geteuid() != *uid {
            command.uid(uid.as_raw()).gid(gid.as_raw());
        }
        command
    }

    /// Returns the job's id.
    pub async fn submit(&self) -> Result<u32, String> {
        let mut sbatch = self.command("sbatch");
        // With a deadline, Slurm drops the job even if doctor is killed while it is pending.
        sbatch.args(&self.request).args(["--parsable", "--no-requeue", "--deadline=now+10minutes"]);
        let printed = succeed(sbatch.args(["--output=/dev/null", "--wrap", SCRIPT])).await?;
        let id = printed.trim().split(';').next().and_then(|id| id.parse().ok());
        id.ok_or_else(|| format!("sbatch printed {printed:?} in place of a job id"))
    }

    pub async fn status(&self, id: u32) -> Result<JobStatus, String> {
        let printed =
            succeed(self.command("scontrol").args(["--all", "show", "job", &id.to_string()])).await?;
        JobStatus::parse(&printed).ok_or_else(|| "scontrol did not show the job's state".to_owned())
    }

    pub async fn srun(&self, deadline: Duration) -> std::io::Result<ProgramOutput> {
        let mut srun = self.command("srun");
        srun.args(&self.request).arg(format!("--immediate={}", SRUN_PATIENCE.as_secs()));
        process::run(srun.args(["/bin/echo", &self.job_name]), deadline, 1 << 20).await
    }

    /// The states of our jobs that have not ended.
    pub async fn unfinished(&self) -> Result<Vec<String>, String> {
        let mut squeue = self.command("squeue");
        squeue.args(["--all", "--noheader", "--format=%T", "--name", &self.job_name]);
        Ok(succeed(&mut squeue).await?.split_whitespace().map(str::to_owned).collect())
    }

    pub async fn cancel(&self) -> Result<(), String> {
        let own = format!("--user={}", self.user.uid);
        succeed(self.command("scancel").args([&own, "--name", &self.job_name])).await.map(drop)
    }
}

async fn succeed(command: &mut Command) -> Result<String, String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let output =
        process::run(command, DEADLINE, 1 << 20).await.map_err(|error| format!("{program}: {error}"))?;
    if output.success { Ok(String::from_utf8_lossy(&output.stdout).into_owned()) } else { Err(output.text()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_scripts_own_exit_statuses_are_findings() {
        let faults = |state: &str, exit: &str| {
            let text = format!(
                "JobId=7 JobName=sna-doctor-1\n   JobState={state} Reason=None Dependency=(null)\n   \
                 Requeue=0 Restarts=0 BatchFlag=1 Reboot=0 ExitCode={exit}\n   DerivedExitCode=0:0\n"
            );
            JobStatus::parse(&text).unwrap().faults()
        };
        assert_eq!(faults("COMPLETED", "0:0"), Some(0));
        assert_eq!(faults("FAILED", "73:0"), Some(NO_USER | NO_HOME));
        for (state, exit) in
            [("FAILED", "1:0"), ("FAILED", "127:0"), ("FAILED", "0:53"), ("CANCELLED", "0:0")]
        {
            assert_eq!(faults(state, exit), None);
        }
    }
}
