//! The arguments of the commands that join, drain, resume and remove hosts.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use sna_api::names::{NodeName, check_reason, check_requester};

use super::common::{OutputArgs, Targets, WaitArgs, duration};

#[derive(Args)]
pub struct DrainArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// Why, in one line; Slurm shows it
    #[arg(long, value_name = "TEXT", value_parser = check_reason, allow_hyphen_values = true)]
    pub reason: String,
    /// Who is asking for the drain. Give `resume` the same name to lift it
    #[arg(long, default_value = "admin", value_parser = check_requester)]
    pub requester: String,
    #[command(flatten)]
    pub wait: WaitArgs,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// Also do what `resume` does on each named host: lift the requester's hold there, and clear its latched faults
    #[arg(long)]
    pub on_host: bool,
    /// The requester whose drain to lift
    #[arg(long, default_value = "admin", value_parser = check_requester)]
    pub requester: String,
    #[command(flatten)]
    pub wait: WaitArgs,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["names", "selector", "all"])))]
pub struct RemoveArgs {
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub how: DepartureArgs,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
pub struct DepartureArgs {
    /// Kill running jobs. Do not wait for reservations, for an agent that is not responding, or for Slurm to be reachable
    #[arg(long)]
    pub force: bool,
    /// Return at once, while the work continues in the background
    #[arg(long, conflicts_with = "timeout")]
    pub no_wait: bool,
    /// Stop waiting after this long, and fail. The work continues in the background
    #[arg(long, value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct LeaveArgs {
    #[command(flatten)]
    pub how: DepartureArgs,
    /// Cancel a `leave` that is still waiting
    #[arg(long, conflicts_with_all = ["force", "no_wait", "timeout"])]
    pub cancel: bool,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
#[command(group(ArgGroup::new("ticket").required(true).multiple(true).args(["token_file", "nodeset"])))]
pub struct JoinArgs {
    /// A file with the output of `token create`, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The NodeSet to join with a kubeconfig in place of a token, or that the token must be for
    #[arg(long, value_name = "NAME")]
    pub nodeset: Option<String>,
    /// The node's name in Slurm [default: node.name, or the short host name in lower case]
    #[arg(long)]
    pub name: Option<NodeName>,
    /// What this host is for
    #[arg(long, value_enum, default_value = "compute")]
    pub role: HostRole,
    /// Run the checks and list every change, making none
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub consent: ConsentArgs,
    /// Keep this program on the host unless a package provides it, as a DaemonSet's pod asks
    #[arg(long, hide = true)]
    pub install: bool,
    /// Undo the join if Slurm has not opened the node after this long
    #[arg(long, default_value = "90s", value_parser = duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum HostRole {
    /// It runs jobs, as a Slurm node
    Compute,
    /// Users submit jobs from it. It gets sackd and the key, and is no Slurm node
    Login,
}

#[derive(Args)]
pub struct ConsentArgs {
    /// Give the local slurm user the cluster's uid
    #[arg(long)]
    pub fix: bool,
    /// Drain the host in its present Slurm cluster, wait for its jobs and set its configuration aside
    #[arg(long)]
    pub migrate: bool,
    /// Join behind source NAT, and keep correcting the address that Slurm records
    #[arg(long)]
    pub accept_translated_address: bool,
}
