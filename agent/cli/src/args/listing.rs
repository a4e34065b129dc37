//! The arguments of the commands that show members.

use clap::{Args, ValueEnum};
use sna_plan::Phase;
use sna_plan::health::Check;

use super::common::{OutputArgs, Targets};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ListFormat {
    Text,
    Wide,
    Json,
}

fn one_of<T: ToString>(all: impl Iterator<Item = T> + Clone, text: &str) -> Result<T, String> {
    let found = all.clone().find(|it| it.to_string().eq_ignore_ascii_case(text));
    found.ok_or_else(|| format!("use one of {}", all.map(|it| it.to_string()).collect::<Vec<_>>().join(", ")))
}

fn phase(text: &str) -> Result<Phase, String> {
    one_of(Phase::ALL.into_iter(), text)
}

fn check(text: &str) -> Result<String, String> {
    one_of(Check::ALL.iter().map(|check| check.name()).chain(["test", "quarantine"]), text).map(str::to_owned)
}

#[derive(Args)]
pub struct MembersArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// Show only the members in these phases, with commas between them
    #[arg(long, value_delimiter = ',', value_parser = phase)]
    pub phase: Vec<Phase>,
    /// Show only the members with a fault or a warning from these checks, or from `test` or `quarantine`
    #[arg(long, value_delimiter = ',', value_parser = check)]
    pub check: Vec<String>,
    /// Group the hosts by their kernel, driver, firmware and other versions instead
    #[arg(long, conflicts_with_all = ["watch", "output"])]
    pub versions: bool,
    /// Keep running, and print a line whenever a member's phase or reason changes
    #[arg(short, long)]
    pub watch: bool,
    /// The output's format. With text, hosts that have the same trouble share a line, and with wide they do not
    #[arg(short, long, value_enum, default_value = "text")]
    pub output: ListFormat,
}

#[derive(Args)]
pub struct StatusArgs {
    /// Member names or Slurm hostlists, which need a kubeconfig [default: this host]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
pub struct ReportArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// Draw the hosts by the value of this label of their members, such as a rack [default: by switch, or else by NodeSet]
    #[arg(long, value_name = "LABEL")]
    pub by: Option<String>,
}
