//! The command line. Its names are a promise: add, but never rename or remove.

mod common;
mod daemons;
mod faults;
mod listing;
mod membership;
mod planned;
mod remote;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use sna_api::names::NodeName;
use sna_metrics::Listen;

pub use self::common::{
    MachineArgs, OutputArgs, OutputFormat, ReopenArgs, Targets, WaitArgs, mentions_json, wants_json,
};
use self::common::{duration, https_url, object_name};
pub use self::daemons::{DaemonSetArgs, RunArgs, SidecarArgs};
pub use self::faults::{HistoryArgs, PeerArgs, SupportArgs, TestArgs};
pub use self::listing::{ListFormat, MembersArgs, ReportArgs, StatusArgs};
pub use self::membership::{ConsentArgs, DrainArgs, HostRole, JoinArgs, LeaveArgs, RemoveArgs, ResumeArgs};
pub use self::planned::{MaintenanceArgs, MaintenanceCommand, RebootArgs, RolloutArgs};
pub use self::remote::{CheckArgs, LogsArgs, SettingsArgs};

/// Joins bare hosts to a Slurm cluster that Slinky runs in Kubernetes.
#[derive(Parser)]
#[command(name = "slurm-node-agent", version, max_term_width = 100)]
pub struct Cli {
    #[command(flatten)]
    pub kube: KubeArgs,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubeArgs {
    /// The namespace of the Slinky release [default: the context's]
    #[arg(short, long, global = true, value_parser = object_name)]
    pub namespace: Option<String>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl KubeArgs {
    pub fn is_given(&self) -> bool {
        self.namespace.is_some() || self.context.is_some() || self.kubeconfig.is_some()
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the CRDs and the admission policies, for `kubectl apply`
    Crds {
        /// Install or upgrade the CRDs alone instead, as the chart's upgrade does
        #[arg(long)]
        apply: bool,
        /// The output's format
        #[arg(short, long, value_enum, requires = "apply")]
        output: Option<OutputFormat>,
    },
    /// Run the controller for one namespace
    Controller {
        /// Where to serve /healthz, /readyz and /metrics: :9818 is every address, and '' none
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9818")]
        listen: Listen,
    },
    /// Print the Helm values that Slinky's release lacks for hosts, and what they will restart. It changes nothing
    Setup(SetupArgs),
    /// Create, list and revoke join tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// List the hosts, with the phase of each and the reason for any drain
    Members(MembersArgs),
    /// Print one HTML page about the fleet, which needs no other file
    Report(ReportArgs),
    /// Draw the switches with their free hosts, or print the sbatch options that keep a job within a tier
    Topology(TopologyArgs),
    /// Stop new jobs on the named hosts, or on this one; running jobs finish
    Drain(DrainArgs),
    /// Lift a drain from the named hosts, or from this one
    #[command(alias = "undrain")]
    Resume(ResumeArgs),
    /// Reboot the named hosts a few at a time. Each one waits for its jobs, reboots, and returns once its checks pass
    Reboot(RebootArgs),
    /// Restart slurmd on the named hosts a few at a time. Running jobs continue
    Restart(RolloutArgs),
    /// Plan a period for which hosts are out of service, so that no job runs into it
    #[command(subcommand)]
    Maintenance(MaintenanceCommand),
    /// Test the named hosts, or this one, once their jobs have ended. With --fabric, test the links between them
    Test(TestArgs),
    /// Say that the named hosts, or this one, were repaired. That ends a quarantine, clears the faults and runs the tests
    Repaired(ReopenArgs),
    /// List the incidents, and rank hosts and parts by their faults and by the GPU-hours that they have cost
    History(HistoryArgs),
    /// Write an archive about the named host, or this one, for the hardware's vendor
    SupportBundle(SupportArgs),
    /// Replace slurm.key. This waits for all running jobs, and then restarts every pod of Slinky's
    RotateKey(RotateKeyArgs),
    /// Let another machine, or a reinstalled one, take a member's name, or let the DaemonSet join a removed host again
    Readmit {
        /// The member's name
        name: NodeName,
        #[command(flatten)]
        format: OutputArgs,
    },
    /// Drain the named hosts, wait for their jobs and take them out of Slurm
    Remove(RemoveArgs),
    /// After the controller has been uninstalled, remove the members' finalizers. No host leaves Slurm
    ReleaseMembers(OutputArgs),
    /// Join this host to a NodeSet
    Join(JoinArgs),
    /// Run the agent, as its systemd unit or a container's command
    Run(RunArgs),
    /// In a DaemonSet's pod: join the pod's host, and relay its state
    Daemonset(DaemonSetArgs),
    /// In a DaemonSet's pod: run one of these commands on the pod's host
    #[command(name = sna_daemon::pod::host_namespaces::COMMAND)]
    OnHost {
        /// Such as `status`
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// In a Slinky worker's pod: check its health and apply drains, leaving slurmd to Slinky
    Sidecar(SidecarArgs),
    /// Do nothing until told to stop, as a drain guard's pod does
    #[command(hide = true)]
    Pause,
    /// Show the state of the named hosts or of this one, and anything that keeps jobs off them
    Status(StatusArgs),
    /// Test each link between Kubernetes, Slurm and the hosts, and say how to fix what is broken
    Doctor(DoctorArgs),
    /// Print what the agent, slurmd, a hook, a script or a test has said on the named host, or on this one
    Logs(LogsArgs),
    /// List the settings that are in force on the named host or on this one, and where each comes from
    Settings(SettingsArgs),
    /// Take the present hardware of the named hosts or of this one as intended, and make the Slurm record match
    AcceptHardware(ReopenArgs),
    /// Drain this host, wait for its jobs, take it out of Slurm and undo the join
    Leave(LeaveArgs),
    /// List this machine's CPUs, memory, GPUs and network adapters
    Discover(MachineArgs),
    /// Run every health check on the named hosts or on this machine now, and list each verdict. It exits with 1 on a fault
    Check(CheckArgs),
    /// Work with the host's settings
    #[command(subcommand)]
    Config(ConfigCommand),
    #[command(flatten)]
    Manual(ManualCommand),
    #[command(name = sna_host::hardware::NVML_COMMAND, hide = true)]
    ReadNvml,
    #[command(name = sna_health::SUPERVISOR_COMMAND, hide = true)]
    SuperviseCheck,
    #[command(name = sna_host::burn_in::TEST_COMMAND, hide = true)]
    RunTest,
    #[command(name = sna_burn_in::fabric::PEER_COMMAND, hide = true)]
    FabricPeer(PeerArgs),
    #[command(name = sna_host::mailbox::ANSWER_COMMAND, hide = true)]
    AnswerRequest,
}

impl Command {
    /// Under `-o json`, such a command says whether it has changed anything.
    pub fn is_changing(&self) -> bool {
        use Command::*;
        match self {
            Token(command) => matches!(command, TokenCommand::Create { .. } | TokenCommand::Revoke { .. }),
            Maintenance(command) => !matches!(command, MaintenanceCommand::List { .. }),
            Crds { .. }
            | Drain(_)
            | Resume(_)
            | Reboot(_)
            | Restart(_)
            | Test(_)
            | Repaired(_)
            | RotateKey(_)
            | Readmit { .. }
            | Remove(_)
            | ReleaseMembers(_)
            | Join(_)
            | AcceptHardware(_)
            | Leave(_) => true,
            _ => false,
        }
    }
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a new token. Whoever holds it can get slurm.key, and so administer Slurm
    Create {
        /// The NodeSet object's name, or its name in Slurm
        #[arg(long, value_name = "NAME")]
        nodeset: String,
        /// How long the token works, such as 30m or 7d
        #[arg(long, default_value = "24h", value_parser = duration)]
        ttl: Duration,
        /// The API server's address as hosts reach it [default: the kubeconfig's]
        #[arg(long, value_name = "URL", value_parser = https_url)]
        server: Option<String>,
        /// Join only hosts whose NodeSetMember exists; for long-lived tokens in boot images
        #[arg(long)]
        declared_only: bool,
        #[command(flatten)]
        format: OutputArgs,
    },
    /// List the tokens, without their secrets
    List(OutputArgs),
    /// Show what a token is for, without its secret. It needs no kubeconfig
    Inspect {
        /// The token's file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        format: OutputArgs,
    },
    /// Revoke tokens now. Hosts that have joined with them stay in the cluster
    Revoke {
        /// As shown by `token list`
        #[arg(required_unless_present = "all", value_name = "ID")]
        ids: Vec<String>,
        /// Revoke every token in the namespace
        #[arg(long, conflicts_with = "ids")]
        all: bool,
        #[command(flatten)]
        format: OutputArgs,
    },
}

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Check one file, or all of /etc/slurm-node-agent
    Check {
        /// A file or a folder [default: /etc/slurm-node-agent]
        file: Option<PathBuf>,
    },
    /// Print the settings of all the files merged, as TOML
    Show {
        /// A file or a folder [default: /etc/slurm-node-agent]
        file: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct ControllerChoice {
    /// Slinky's Controller object, if the namespace has several
    #[arg(long, value_name = "NAME")]
    pub controller: Option<String>,
}

#[derive(Args)]
pub struct SetupArgs {
    #[command(flatten)]
    pub cluster: ControllerChoice,
    /// The name in Slurm of a NodeSet that hosts will join. You can give several [default: hosts, if the release has no NodeSet]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub nodeset: Vec<String>,
    /// Hosts and pods reach each other directly and without NAT, so leave out the values for an overlay network
    #[arg(long)]
    pub routable_pods: bool,
}

#[derive(Args)]
pub struct RotateKeyArgs {
    #[command(flatten)]
    pub cluster: ControllerChoice,
    /// Return at once, while the work continues in the background
    #[arg(long, conflicts_with = "timeout")]
    pub no_wait: bool,
    /// Stop waiting after this long, and fail. The work continues in the background
    #[arg(long, value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Cancel a change that is still waiting for jobs
    #[arg(long, conflicts_with = "no_wait")]
    pub cancel: bool,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
pub struct TopologyArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// Only the hosts of this NodeSet object
    #[arg(long, value_name = "NAME")]
    pub nodeset: Option<String>,
    /// Print the sbatch options that keep a job under one switch of this tier: 1 is a leaf, and 0 an NVLink block
    #[arg(long, value_name = "N")]
    pub highest_tier: Option<usize>,
    /// Whether the job waits for such a switch (hard), or spreads when none has room (soft)
    #[arg(long, value_enum, default_value = "hard", requires = "highest_tier")]
    pub mode: TierMode,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TierMode {
    Hard,
    Soft,
}

#[derive(Args)]
#[command(
    after_help = "On a host that has joined, doctor checks that host. With names, -l, --all or a Kubernetes option, \
                        or on another machine, it checks the cluster. It exits with 1 if a check fails, and with 3 \
                        if --job could not try a node."
)]
pub struct DoctorArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// Try real jobs on the named nodes, or on one host. If a prolog fails, Slurm drains that node
    #[arg(long, requires = "user", conflicts_with_all = ["selector", "all"])]
    pub job: bool,
    /// The user to run the jobs as. Only root may name another user
    #[arg(long, value_name = "NAME", requires = "job")]
    pub user: Option<String>,
    /// The jobs' partition [default: any of the node's]
    #[arg(long, value_name = "NAME", requires = "job")]
    pub partition: Option<String>,
    /// The jobs' account [default: the user's]
    #[arg(long, value_name = "NAME", requires = "job")]
    pub account: Option<String>,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Subcommand)]
pub enum ManualCommand {
    /// Print a shell's completion script
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    /// Write a man page for each command into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    /// Print docs/reference/commands.md
    #[command(name = "command-reference", hide = true)]
    Reference,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_definition_is_consistent() {
        super::Cli::command().debug_assert();
    }
}
