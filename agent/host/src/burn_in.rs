//! Which tests the host has, and the process that runs one.
//!
//! Under systemd that process is a unit of its own: free of the agent's sandbox, with all that it starts in one
//! cgroup, and stopped with the agent, so that no test is left when the node opens.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use sna_hardware::Inventory;
use sna_hardware::gpu::Vendor;
use sna_hardware::process::{self, PipedChild};
use sna_hardware::rdma::PortState;
use sna_plan::burn_in::{BuiltInTest, TestOutcome, TestRun, TestedHardware, is_test_name};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::files::{self, PRIVATE};
use crate::paths::{AGENT_UNIT, TEST_ORDER, TEST_OUTCOME, TESTS_DIR};
use crate::programs;
use crate::systemd::{Activity, Systemd};

/// The hidden subcommand that runs the test in [`TEST_ORDER`].
pub const TEST_COMMAND: &str = "run-test";
const UNIT: &str = "slurm-node-agent-test.service";
const POLL: Duration = Duration::from_millis(250);
/// Beyond the test's own deadline, for a tool that is stuck in a driver.
const GRACE: Duration = Duration::from_secs(30);
const MAX_SITE_TESTS: usize = 256;

pub fn installed() -> BTreeSet<String> {
    let built_in = BuiltInTest::all().filter(|test| programs::find_tool(test.program()).is_some());
    let files = std::fs::read_dir(TESTS_DIR).into_iter().flatten().flatten().take(MAX_SITE_TESTS);
    let own = files.filter_map(|file| file.file_name().into_string().ok()).filter(|name| is_test_name(name));
    built_in.map(|test| test.name().to_owned()).chain(own).collect()
}

pub fn active_adapters(inventory: &Inventory) -> impl Iterator<Item = &str> {
    let active =
        inventory.rdma.iter().filter(|it| it.ports.iter().any(|port| port.state == PortState::Active));
    active.filter(|adapter| adapter.physical_function.is_none()).map(|adapter| adapter.name.as_str())
}

/// The built-in tests for hardware that the host does not have.
pub fn pointless(inventory: &Inventory) -> BTreeSet<String> {
    let has_gpus = |vendor| inventory.gpus.iter().any(|gpu| gpu.vendor == vendor);
    let applies = |test: &BuiltInTest| match test.needs() {
        TestedHardware::Any => true,
        TestedHardware::NvidiaGpus => has_gpus(Vendor::Nvidia),
        TestedHardware::AmdGpus => has_gpus(Vendor::Amd),
        TestedHardware::Rdma => active_adapters(inventory).next().is_some(),
    };
    BuiltInTest::all().filter(|test| !applies(test)).map(|test| test.name().to_owned()).collect()
}

#[derive(Clone)]
pub struct TestRunner {
    systemd: Option<Systemd>,
    stops: watch::Sender<()>,
}

impl TestRunner {
    pub fn new(systemd: Option<Systemd>) -> Self {
        Self { systemd, stops: watch::Sender::default() }
    }

    pub fn stop(&self) {
        self.stops.send_replace(());
    }

    /// Without systemd, the process has ended with the agent that started it.
    pub async fn end_stray(&self) -> anyhow::Result<()> {
        match &self.systemd {
            Some(systemd) if systemd.unit(UNIT).await?.activity != Activity::Inactive => {
                systemd.discard(UNIT).await
            }
            _ => Ok(()),
        }
    }

    /// It ends only once the test's processes have.
    pub fn run(&self, run: TestRun) -> impl Future<Output = anyhow::Result<TestOutcome>> + use<> {
        let (runner, mut stops) = (self.clone(), self.stops.subscribe());
        async move {
            runner.end_stray().await?;
            files::remove(TEST_OUTCOME)?;
            files::write(TEST_ORDER, &serde_json::to_vec(&run)?, PRIVATE)?;
            let limit = Duration::from_secs(run.timeout_seconds.into()) + GRACE;
            let stopped = async { drop(timeout(limit, stops.changed()).await) };
            match &runner.systemd {
                Some(systemd) => runner.as_unit(systemd, limit, stopped).await?,
                None => as_child(stopped).await?,
            }
            let outcome =
                files::read(TEST_OUTCOME, 1 << 16)?.context("it was stopped before it had a result")?;
            Ok(serde_json::from_slice(&outcome)?)
        }
    }

    async fn as_unit(
        &self,
        systemd: &Systemd,
        limit: Duration,
        stopped: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let arguments = [
            format!("--unit={UNIT}"),
            format!("--property=BindsTo={AGENT_UNIT}"),
            format!("--property=RuntimeMaxSec={}", limit.as_secs()),
            "--property=TimeoutStopSec=5".to_owned(),
            "--property=OOMPolicy=continue".to_owned(),
            "--collect".to_owned(),
            std::env::current_exe()?.display().to_string(),
            TEST_COMMAND.to_owned(),
        ];
        programs::run_named("systemd-run", &arguments).await?;
        let ended = async {
            while !systemd
                .unit(UNIT)
                .await
                .is_ok_and(|unit| matches!(unit.activity, Activity::Inactive | Activity::Failed))
            {
                sleep(POLL).await;
            }
        };
        tokio::select! { () = ended => {}, () = stopped => {} }
        while let Err(error) = self.end_stray().await {
            tracing::warn!("the test has not stopped: {error:#}");
            sleep(GRACE / 6).await;
        }
        Ok(())
    }
}

async fn as_child(stopped: impl Future<Output = ()>) -> anyhow::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    let mut child = sna_hardware::oom::while_exposed(|| PipedChild::spawn(command.arg(TEST_COMMAND)))?;
    let (id, mut said) = (child.id, Vec::new());
    tokio::select! {
        _ = child.read(|_| true, process::head(&mut said, 4096)) => {}
        // It ends the tool's processes before it goes.
        () = stopped => kill(id.0, Signal::SIGTERM)?,
    }
    timeout(GRACE, child.wait()).await.context("the test does not stop")??;
    Ok(())
}
