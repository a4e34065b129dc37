//! Runs the one test that the agent has ordered.

use std::path::Path;

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use sna_host::files::{self, PRIVATE};
use sna_host::paths::{TEST_LOGS, TEST_ORDER, TEST_OUTCOME, TESTS_DIR};
use sna_plan::burn_in::{BuiltInTest, TestOutcome, TestRun, TestedHardware, is_test_name};
use tokio::signal::unix::{SignalKind, signal};

use crate::session::Session;
use crate::tools::fabric_manager::FabricManagerLog;
use crate::tools::{dcgm, fio, gpu_burn, nccl, nvbandwidth, perftest, rvs, site, stress_ng};

/// It leaves no outcome if it is stopped.
pub async fn run_ordered_test() -> anyhow::Result<()> {
    let mut stop = signal(SignalKind::terminate())?;
    nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
    let run: TestRun =
        serde_json::from_slice(&files::read(TEST_ORDER, 1 << 16)?.context("no test is ordered")?)?;
    ensure!(is_test_name(&run.name), "that is no test's name");
    let session = Session::new(run.timeout_seconds);
    let (Ok(outcome) | Err(outcome)) = tokio::select! {
        biased;
        _ = stop.recv() => return Ok(()),
        outcome = test(&session, &run) => outcome,
    };
    // A full disk must not cost the result.
    let _ = files::make_private_dir(Path::new(TEST_LOGS));
    let _ = files::write(format!("{TEST_LOGS}/{}.log", run.name), session.log.take().as_bytes(), PRIVATE);
    files::write(TEST_OUTCOME, &serde_json::to_vec(&outcome)?, PRIVATE).map(drop)
}

/// A file of the site's takes the place of a built-in test of that name.
async fn test(session: &Session, run: &TestRun) -> Result<TestOutcome, TestOutcome> {
    let is_own = Path::new(TESTS_DIR).join(&run.name).symlink_metadata().is_ok();
    let Some(test) = run.name.parse::<BuiltInTest>().ok().filter(|_| !is_own) else {
        return site::run(session, run).await;
    };
    let switches = (test.needs() == TestedHardware::NvidiaGpus).then(FabricManagerLog::from_now_on);
    let outcome = match test {
        BuiltInTest::Dcgm => dcgm::run(session, "2").await,
        BuiltInTest::DcgmLong => dcgm::run(session, "3").await,
        BuiltInTest::Nccl => nccl::run(session).await,
        BuiltInTest::GpuBurn => gpu_burn::run(session, run.seconds).await,
        BuiltInTest::Nvbandwidth => nvbandwidth::run(session).await,
        BuiltInTest::Rvs => rvs::run(session, run.seconds).await,
        BuiltInTest::IbWriteBw => perftest::run(session, run.seconds).await,
        BuiltInTest::StressNg => stress_ng::run_on_cpus(session, run.seconds).await,
        BuiltInTest::StressNgMemory => stress_ng::run_on_memory(session, run.seconds).await,
        BuiltInTest::Fio => fio::run_in_folder(session, run).await,
        BuiltInTest::FioDrives => fio::run_on_drives(session, run.seconds).await,
    };
    switches.and_then(|log| log.failure()).map_or(outcome, Ok)
}
