//! Runs the jobs on one node, and cleans up after them.

use std::cell::Cell;
use std::time::Duration;

use sna_api::names::NodeName;
use sna_slurm::Node;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::commands::{self, Commands, JobStatus, MEMORY_MIB, SRUN_PATIENCE};
use super::findings::{self, ELSEWHERE, QUEUE_PATIENCE, RUN_PATIENCE, blames_prolog, prolog_failure};
use crate::CheckName::{Cleanup, Home, Job, Prolog, Srun, User};
use crate::{CheckName, CheckStatus, DEADLINE, Verdict, Verdicts, verdicts, within};

const POLL: Duration = Duration::from_millis(250);

pub struct Trial<'a> {
    node: &'a Node,
    commands: &'a Commands<'a>,
    verdicts: Verdicts,
}

impl<'a> Trial<'a> {
    pub async fn run(
        node: &'a Node,
        commands: &'a Commands<'a>,
        mut interrupted: watch::Receiver<bool>,
        prolog_failed: &Cell<bool>,
    ) -> Verdicts {
        let mut trial = Self { node, commands, verdicts: Verdicts::default() };
        let mut why = "no job has run";
        if *interrupted.borrow() {
            why = "interrupted";
        } else if prolog_failed.get() {
            why = "not tried, since the prolog that failed elsewhere might drain this node too";
        } else if trial.can_take_a_job() {
            tokio::select! {
                () = trial.try_jobs() => {}
                _ = interrupted.wait_for(|interrupted| *interrupted) => why = "interrupted",
            }
            if *interrupted.borrow() {
                // A request that was on its way must arrive before it can be cancelled.
                sleep(POLL * 2).await;
            }
            prolog_failed.set(prolog_failed.get() || trial.verdicts.broken(&[Prolog]).is_some());
            trial.verdicts.set(Cleanup, clean_up(commands).await);
        }
        for name in [CheckName::Node, Prolog, Job, User, Home, Srun, Cleanup] {
            trial.verdicts.0.entry(name).or_insert_with(|| Verdict::skipped(why));
        }
        trial.verdicts
    }

    fn can_take_a_job(&mut self) -> bool {
        let node = self.node;
        let full = node.state.iter().any(|state| state == "ALLOCATED")
            || node.alloc_memory > 0 && node.real_memory.saturating_sub(node.alloc_memory) < MEMORY_MIB;
        let verdict = match verdicts::node(&node.mirror(), &[]) {
            // A job here could only wait, or preempt another.
            open if open.status == CheckStatus::Ok && full => {
                Verdict::warning("busy, with no room for a job", ELSEWHERE)
            }
            verdict => verdict,
        };
        if blames_prolog(node) {
            self.verdicts.set(Prolog, prolog_failure(node));
        }
        let open = verdict.status == CheckStatus::Ok;
        self.verdicts.set(CheckName::Node, verdict);
        open
    }

    async fn try_jobs(&mut self) {
        let id = match self.commands.submit().await {
            Ok(id) => id,
            Err(cause) => {
                let fix = "give an --account or --partition that the user may use, or fix what sbatch says";
                return self.verdicts.set(Job, Verdict::failed(cause, fix));
            }
        };
        let (job, ran_for) = match self.follow(id).await {
            Ok(followed) => followed,
            Err(cause) => {
                return self.verdicts.set(Job, Verdict::failed(cause, "check slurmctld, and try again"));
            }
        };
        let Some(faults) = job.faults() else { return self.explain(&job).await };
        self.verdicts.set(Prolog, Verdict::ok("no prolog failed"));
        self.verdicts.set(Job, Verdict::ok("a batch job ran"));
        self.verdicts.0.extend(findings::identity(self.commands.user, faults));
        let srun = self.try_srun(ran_for).await;
        self.verdicts.set(Srun, srun);
    }

    /// The job when it ended or patience did, and how long it had run.
    async fn follow(&self, id: u32) -> Result<(JobStatus, Duration), String> {
        let (submitted, mut started) = (Instant::now(), None);
        loop {
            sleep(POLL).await;
            let job = self.commands.status(id).await?;
            let waiting = match job.state.as_str() {
                "PENDING" => submitted.elapsed() < QUEUE_PATIENCE,
                "RUNNING" | "CONFIGURING" | "COMPLETING" => {
                    started.get_or_insert_with(Instant::now).elapsed() < RUN_PATIENCE
                }
                _ => false,
            };
            if !waiting {
                return Ok((job, started.map(|at| at.elapsed()).unwrap_or_default()));
            }
        }
    }

    async fn node_now(&self) -> Option<Node> {
        within(commands::scontrol().node(&NodeName::foreign(&self.node.name)?)).await.ok()?
    }

    /// Says why the script gave no answer.
    async fn explain(&mut self, job: &JobStatus) {
        // The drain may come a moment after the job's end.
        sleep(POLL).await;
        if let Some(node) = self.node_now().await {
            self.verdicts.set(CheckName::Node, verdicts::node(&node.mirror(), &[]));
            if blames_prolog(&node) {
                return self.verdicts.set(Prolog, prolog_failure(&node));
            }
        }
        let (name, verdict) = findings::unanswered(job);
        self.verdicts.set(name, verdict);
    }

    /// `ran_for` is the batch job's time, which includes a prolog's.
    async fn try_srun(&self, ran_for: Duration) -> Verdict {
        let Node { address, port, .. } = self.node;
        if let Err(cause) = within(TcpStream::connect((address.as_str(), *port))).await {
            return Verdict::failed(
                format!("sbatch works, but srun cannot reach slurmd from here: {cause}"),
                format!("let this machine reach the host's TCP port {port}"),
            );
        }
        let fix = "let the host reach this machine's own address, without NAT, on every TCP port or on slurm.conf's \
                   SrunPortRange: check firewalls and NetworkPolicies. On an overlay network no pod can be reached \
                   that way, so run the login pods with hostNetwork, or use a host that has joined with `--role login`";
        let has_echoed = |stdout: &[u8]| String::from_utf8_lossy(stdout).contains(&self.commands.job_name);
        let is_pending = |states: Vec<String>| states.iter().any(|state| state == "PENDING");
        match self.commands.srun(SRUN_PATIENCE + DEADLINE + ran_for).await {
            Ok(output) if output.success && has_echoed(&output.stdout) => {
                Verdict::ok("the host connects back to srun")
            }
            Ok(output) if output.text().contains("Unable to allocate resources") => {
                Verdict::skipped(format!("srun got no allocation: {}", output.text()))
            }
            Ok(output) => Verdict::failed(format!("sbatch works, but srun fails: {}", output.text()), fix),
            Err(error) if error.kind() != std::io::ErrorKind::TimedOut => {
                Verdict::failed(format!("srun does not run: {error}"), "put Slurm's commands in PATH")
            }
            Err(_) if self.commands.unfinished().await.is_ok_and(is_pending) => {
                Verdict::skipped("srun got no allocation")
            }
            Err(_) => Verdict::failed(
                "sbatch works, but srun hangs: the host's connection back to it is blocked",
                fix,
            ),
        }
    }
}

async fn clean_up(commands: &Commands<'_>) -> Verdict {
    let started = Instant::now();
    let left = loop {
        // `squeue` tells whether it worked.
        let _ = commands.cancel().await;
        let left = commands.unfinished().await;
        if left.as_ref().is_ok_and(Vec::is_empty) {
            return Verdict::ok("no job is left");
        }
        if started.elapsed() > DEADLINE {
            break left;
        }
        sleep(POLL).await;
    };
    let name = &commands.job_name;
    match left {
        Ok(states) if states.iter().all(|state| state == "COMPLETING") => Verdict::warning(
            "the job is cancelled, and the host is still ending it",
            format!(
                "if `squeue --name {name}` goes on showing it, run `slurm-node-agent doctor` on the host"
            ),
        ),
        _ => Verdict::failed("a job may be left", format!("run `scancel --name {name}`")),
    }
}
