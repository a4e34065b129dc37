//! The checks against this machine's own NVIDIA GPUs and kernel log. It only reads. See `docs/design/what-was-tested.md`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use sna_health::{Monitor, MonitorSetup, UnitState, Units};
use sna_plan::health::{Check, Expect, Policy};

struct NoSystemd;

impl Units for NoSystemd {
    fn state(&self, _: &str) -> BoxFuture<'static, UnitState> {
        async { UnitState::Unknown }.boxed()
    }

    fn changes(&self, _: &str) -> BoxStream<'static, ()> {
        futures::stream::pending().boxed()
    }
}

#[tokio::test]
#[ignore = "needs an NVIDIA GPU, root, and the binary's path in SNA_BIN"]
async fn healthy_gpus_pass_and_one_too_few_does_not() {
    let agent = PathBuf::from(std::env::var_os("SNA_BIN").unwrap());
    let nvml = move || {
        let mut command = Command::new(&agent);
        command.arg("read-nvml");
        command
    };
    let monitor = Monitor::start(MonitorSetup {
        left_out_gpus: Vec::new(),
        root: "/".into(),
        devices: Arc::new(sna_health::DeviceFiles("/".into())),
        has_device_files: true,
        kernel_log: "/dev/kmsg".into(),
        checks_dir: "/nonexistent".into(),
        script_owner: 0,
        boot_id: "this".into(),
        node: "this".into(),
        nvml: Some(Arc::new(nvml)),
        units: Arc::new(NoSystemd),
        saved: Default::default(),
        policy: Policy::default(),
        expect: Expect::default(),
    });
    let (mut reports, patience) = (monitor.reports(), Duration::from_secs(90));
    let first = reports.wait_for(|report| report.as_ref().is_some_and(|report| report.complete));
    let report = tokio::time::timeout(patience, first).await.unwrap().unwrap().clone().unwrap();
    println!("{:#?}\n{:#?}", report.findings, report.tracker.baseline);
    let gpus = &report.inventory.unwrap().gpus;
    assert!(!gpus.is_empty() && gpus.iter().all(|gpu| gpu.ready), "{gpus:?}");
    assert!(report.findings.iter().all(|finding| !finding.drains && finding.check != Check::Log));
    // Only NVML tells the MIG mode.
    assert!(report.tracker.baseline.unwrap().gpus.iter().all(|gpu| gpu.mig.is_some()));

    let open = std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fd.ok()?.path().read_link().ok());
    assert_eq!(open.filter(|path| path.to_string_lossy().starts_with("/dev/nvidia")).count(), 0);

    let one_more = Expect { gpus: Some(u32::try_from(gpus.len()).unwrap() + 1), ..Expect::default() };
    monitor.set_policy(Policy::default(), one_more);
    let short = reports.wait_for(|report| {
        report.iter().flat_map(|report| &report.findings).any(|found| found.drains && found.device == "GPUs")
    });
    tokio::time::timeout(patience, short).await.unwrap().unwrap();
}
