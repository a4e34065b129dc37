//! The arguments of the commands about faults and tests.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use sna_api::names::NodeName;
use sna_burn_in::fabric::FabricTool;
use sna_plan::burn_in::is_test_name;
use strum::VariantNames;

use super::common::{OutputArgs, Targets, WaitArgs, duration};

fn test_name(text: &str) -> Result<String, String> {
    is_test_name(text)
        .then(|| text.to_owned())
        .ok_or_else(|| "use at most 32 letters, digits and _ . -".to_owned())
}

fn fabric_tool() -> impl TypedValueParser<Value = FabricTool> {
    PossibleValuesParser::new(FabricTool::VARIANTS).try_map(|name| name.parse::<FabricTool>())
}

#[derive(Args)]
#[command(
    after_help = "With --wait or --fabric, it exits with 1 if a host fails or is slow, and with 3 if a test could not run."
)]
pub struct TestArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// The tests, with commas between them [default: the pool's atJoin, or else each quick test whose tool is installed]
    #[arg(long, value_name = "TEST", value_delimiter = ',', value_parser = test_name)]
    pub tests: Vec<String>,
    #[command(flatten)]
    pub wait: WaitArgs,
    /// Withdraw the request from the named hosts, and stop its test
    #[arg(long, conflicts_with_all = ["tests", "wait"])]
    pub cancel: bool,
    #[command(flatten)]
    pub format: OutputArgs,
    #[command(flatten)]
    pub between: FabricArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Between hosts")]
pub struct FabricArgs {
    /// Test the named hosts in pairs, as Slurm jobs, until a slow one can be named. Run it where `srun` works
    #[arg(long, requires = "names", conflicts_with_all = ["selector", "all", "tests", "cancel", "timeout"])]
    pub fabric: bool,
    /// What measures a pair. With auto, it is ib_write_bw on a host that has it and RDMA, and else iperf3
    #[arg(long, default_value = "auto", requires = "fabric", value_parser = fabric_tool())]
    pub tool: FabricTool,
    /// How long each direction of each link is measured
    #[arg(long, default_value = "5", requires = "fabric", value_parser = clap::value_parser!(u32).range(1..=600))]
    pub seconds: u32,
    /// The least MB/s that passes
    #[arg(long, value_name = "N", requires = "fabric")]
    pub min_score: Option<u64>,
    /// How many percent a pair may be below the median
    #[arg(long, value_name = "PERCENT", default_value = "20", requires = "fabric", value_parser = clap::value_parser!(u64).range(1..=100))]
    pub tolerance: u64,
    /// The jobs' partition [default: any that has both hosts]
    #[arg(long, value_name = "NAME", requires = "fabric")]
    pub partition: Option<String>,
    /// The jobs' account [default: the user's]
    #[arg(long, value_name = "NAME", requires = "fabric")]
    pub account: Option<String>,
    /// How long a job may wait in the queue for its two hosts
    #[arg(long, value_name = "TIME", default_value = "10m", requires = "fabric", value_parser = duration)]
    pub queue_timeout: Duration,
}

#[derive(Args)]
pub struct PeerArgs {
    #[arg(value_parser = fabric_tool())]
    pub tool: FabricTool,
    pub seconds: u32,
    pub addresses: Vec<String>,
}

#[derive(Args)]
pub struct HistoryArgs {
    /// Hosts or Slurm hostlists, whose incidents are then shown in full [default: every host, in brief]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
pub struct SupportArgs {
    /// The member's name
    pub name: Option<NodeName>,
    /// Where to write it [default: NAME-support-TIME.tar.gz]
    #[arg(short, long)]
    pub file: Option<PathBuf>,
}
