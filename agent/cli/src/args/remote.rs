//! The arguments of the commands that ask a host.

use clap::{ArgGroup, Args};
use sna_api::names::NodeName;

use super::common::{MachineArgs, OutputArgs, Targets};

#[derive(Args)]
#[command(group(ArgGroup::new("where").args(["names", "selector", "all", "root"])))]
pub struct CheckArgs {
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
#[command(group(ArgGroup::new("source").args(["hook", "script", "test", "slurmd"])))]
pub struct LogsArgs {
    /// The member's name, which needs a kubeconfig [default: this host]
    pub name: Option<NodeName>,
    /// The output of this hook, such as before-reboot
    #[arg(long, value_name = "HOOK")]
    pub hook: Option<String>,
    /// The output of this health script's last run
    #[arg(long, value_name = "FILE")]
    pub script: Option<String>,
    /// The output of this test's last run
    #[arg(long, value_name = "TEST")]
    pub test: Option<String>,
    /// slurmd's log [default: the agent's]
    #[arg(long)]
    pub slurmd: bool,
    /// How many of the last lines to print
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub lines: u32,
}

#[derive(Args)]
pub struct SettingsArgs {
    /// The member's name, which needs a kubeconfig [default: this host]
    pub name: Option<NodeName>,
    #[command(flatten)]
    pub format: OutputArgs,
}
