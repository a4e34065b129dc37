//! Resets GPUs with their vendor's tool.

use std::time::Duration;

use anyhow::Context;
use sna_hardware::gpu::Vendor;
use tokio::process::Command;

use crate::hooks::Hooks;
use crate::programs;

/// In place of the vendor's tool, for a site that must first stop what keeps its GPUs open.
const HOOK: &str = "reset-gpus";
const DEADLINE: Duration = Duration::from_secs(300);

/// `gpus` are PCI addresses.
pub async fn reset(hooks: &Hooks, node: &str, vendor: Vendor, gpus: &[String]) -> anyhow::Result<()> {
    if hooks.call(HOOK, node, &[("SNA_GPUS", gpus.join(","))], DEADLINE).await? {
        return Ok(());
    }
    let mut command = if vendor == Vendor::Amd {
        let mut command = Command::new(programs::find_tool("amd-smi").context("amd-smi is not installed")?);
        command.args(["reset", "--gpureset", "--gpu"]).args(gpus);
        command
    } else {
        let mut command =
            Command::new(programs::find_tool("nvidia-smi").context("nvidia-smi is not installed")?);
        command.args(["--gpu-reset", "-i", &gpus.join(",")]);
        command
    };
    programs::run_within(DEADLINE, &mut command).await.map(drop)
}
