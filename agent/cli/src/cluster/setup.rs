//! `setup`: prints the Helm values that Slinky's release lacks.

use sna_controller::setup::{SetupOptions, missing_values};

use crate::args::{KubeArgs, SetupArgs};
use crate::output;

pub async fn run(kube: &KubeArgs, args: &SetupArgs) -> anyhow::Result<()> {
    let client = super::connect(kube).await?;
    let options = SetupOptions { node_sets: args.nodeset.clone(), routable_pods: args.routable_pods };
    let missing = missing_values(&client, args.cluster.controller.as_deref(), &options).await?;
    output::print(&missing.yaml);
    missing.summary.iter().for_each(|line| output::progress(line));
    Ok(())
}
