//! The arguments of the commands that keep running: the agent, its pods and the controller.

use std::path::PathBuf;

use clap::Args;
use sna_api::names::NodeName;
use sna_metrics::Listen;

use super::common::{https_url, object_name};
use super::membership::ConsentArgs;

#[derive(Args, Default)]
pub struct ServeArgs {
    /// Where to serve /healthz, /readyz and /metrics: :9817 is every address, and '' none [default: http.listen, or 127.0.0.1:9817]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<Listen>,
}

#[derive(Args, Default)]
pub struct RunArgs {
    /// Join with the token in this file, if the host has not joined [default: join.token_file]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    #[command(flatten)]
    pub serve: ServeArgs,
    /// Only say, by the exit status, whether the unit should start
    #[arg(long, hide = true)]
    pub wanted: bool,
    #[arg(long = sna_daemon::SUPERVISED_FLAG, hide = true)]
    pub supervised: bool,
}

#[derive(Args)]
pub struct DaemonSetArgs {
    /// The NodeSet object's name
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub nodeset: String,
    /// The API server's address as the host reaches it [default: the pod's]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    pub server: Option<String>,
    #[command(flatten)]
    pub consent: ConsentArgs,
    /// Where the pod serves /healthz, /readyz and /metrics: :9817 is every address, and '' none
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9817")]
    pub listen: Listen,
}

#[derive(Args)]
pub struct SidecarArgs {
    /// The NodeSet object's name
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub nodeset: String,
    /// The pod's name in Slurm [default: its host name]
    #[arg(long)]
    pub name: Option<NodeName>,
    #[command(flatten)]
    pub serve: ServeArgs,
}
