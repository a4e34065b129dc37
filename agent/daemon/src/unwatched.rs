//! An agent that cannot read its state knows none of its holds and runs no check, while slurmd serves on.

use std::path::Path;

use anyhow::Context;
use sna_api::names::NodeName;
use sna_host::files::{self, PRIVATE};
use sna_host::paths::{CLOSED_UNWATCHED, FETCHED_SLURM_CONF, GATE};
use sna_host::settings::Settings;
use sna_host::{programs, runner, slurmd_files};
use sna_plan::node::ReservedBy;
use sna_slurm::Slurm;

/// Reserves the node, once, so that an administrator can still open it by deleting the reservation.
pub async fn close_unwatched() -> anyhow::Result<()> {
    if !Path::new(GATE).exists() || Path::new(CLOSED_UNWATCHED).exists() {
        return Ok(());
    }
    let settings = Settings::system().unwrap_or_default();
    let command = files::read_text(runner::launcher(settings.mode()), 1 << 20)?.unwrap_or_default();
    let node: NodeName =
        slurmd_files::option(&command, "-N").context("slurmd's options name no node")?.parse()?;
    let scontrol =
        programs::scontrol(&settings, Some(Path::new(FETCHED_SLURM_CONF))).context("scontrol is missing")?;
    let slurm = Slurm::Scontrol(scontrol);
    let now = slurm.node(&node).await?.context("Slurm has no such node")?.read_at;
    slurm.reserve(&node, ReservedBy::Agent, now).await?;
    tracing::warn!(%node, "The reservation {} keeps new jobs off the node.", ReservedBy::Agent.name(node.as_str()));
    files::write(CLOSED_UNWATCHED, b"", PRIVATE).map(drop)
}
