//! `report`: one HTML page about the fleet. `page` has its markup, and `availability` the sums for its chart.

mod availability;
mod page;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use kube::ResourceExt;

use self::page::FleetPage;
use crate::args::{KubeArgs, ReportArgs};
use crate::cluster::{self, members};
use crate::faults::history::{self, HistoryListing};
use crate::output;

pub async fn run(kube: &KubeArgs, args: &ReportArgs) -> anyhow::Result<()> {
    let client = cluster::connect(kube).await?;
    let (mut members, histories) =
        tokio::try_join!(members::choose(&client, &args.targets), history::read(&client))?;
    members.retain(|member| !member.is_login());
    let (names, now) = (members.iter().map(ResourceExt::name_any).collect::<BTreeSet<_>>(), sna_api::now());
    let histories = histories.into_iter().map(|it| (it.name_any(), it.spec.history, now));
    let history = HistoryListing::new(histories.filter(|(name, ..)| names.contains(name)).collect());
    let namespace = client.default_namespace();
    output::print(
        &FleetPage { namespace, members: &members, history: &history, by: args.by.as_deref(), now }.html(),
    );
    Ok(())
}
