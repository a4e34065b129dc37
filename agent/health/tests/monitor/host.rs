//! A pretended host, and a monitor on it.

use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use nix::sys::stat::Mode;
use nix::unistd;
use serde_json::{Value, json};
use sna_health::{HealthReport, Monitor, MonitorSetup, UnitState, Units};
use sna_plan::health::{Expect, FaultTracker, Policy};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::devices::StandInDevices;

const PATIENCE: Duration = Duration::from_secs(60);

/// The NVML child's whole job. The tests run this binary again with only this test selected.
#[test]
fn nvml_child() {
    if env::var_os("NVML_STAND_IN").is_some() {
        println!("\n{}", serde_json::to_string(&sna_hardware::nvml::read()).unwrap());
    }
}

/// Likewise the job of a script's supervisor.
#[test]
fn supervisor() {
    if env::var_os("SUPERVISOR").is_some() {
        // As under the unit, where the score is not the default.
        fs::write("/proc/self/oom_score_adj", "1000").unwrap();
        sna_health::supervise(|_, _| {}).unwrap();
    }
}

pub fn launch(setup: MonitorSetup) -> Monitor {
    let supervisor = || {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "host::supervisor"]).env("SUPERVISOR", "1");
        command
    };
    Monitor::start_with(setup, Arc::new(supervisor))
}

/// Runs the calling test again in a namespace such as `--mount`, and is true there.
pub fn is_unshared(namespace: &str) -> bool {
    if env::var_os("UNSHARED").is_some() {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--user", "--map-root-user", namespace]).arg(env::current_exe().unwrap());
    again.args(["--include-ignored", "--exact", std::thread::current().name().unwrap()]);
    let output = again.env("UNSHARED", "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    false
}

pub fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// A systemd that has one unit.
pub struct Sssd(pub watch::Sender<UnitState>);

impl Units for Sssd {
    fn state(&self, name: &str) -> BoxFuture<'static, UnitState> {
        let state = if name == "sssd.service" { *self.0.borrow() } else { UnitState::NotActive };
        async move { state }.boxed()
    }

    fn changes(&self, _: &str) -> BoxStream<'static, ()> {
        let next = async |mut state: watch::Receiver<_>| state.changed().await.ok().map(|()| ((), state));
        stream::unfold(self.0.subscribe(), next).boxed()
    }
}

pub struct Host {
    dir: TempDir,
    pub boot: &'static str,
    pub saved: FaultTracker,
    pub policy: Policy,
    pub expect: Expect,
    pub sssd: Arc<Sssd>,
    pub devices: StandInDevices,
}

impl Host {
    /// Two cores and 64 GiB. Polled each second, without damping.
    pub fn new() -> Self {
        let host = Self {
            dir: TempDir::new().unwrap(),
            boot: "first",
            saved: FaultTracker::default(),
            policy: policy(json!({})),
            expect: Expect::default(),
            sssd: Arc::new(Sssd(watch::Sender::new(UnitState::Active))),
            devices: StandInDevices::default(),
        };
        host.chmod("", 0o755);
        host.memory(65_536);
        host.write("kmsg", "");
        host.write("sys/devices/system/cpu/online", "0-1");
        for cpu in ["0", "1"] {
            host.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"), cpu);
        }
        host
    }

    pub fn with(policy: Policy) -> Self {
        Self { policy, ..Self::new() }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join(path)
    }

    /// Atomically, since the monitor may be reading.
    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path("next"), text).unwrap();
        fs::rename(self.path("next"), self.path(path)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::rename(self.path(path), self.path("gone")).unwrap();
        fs::remove_file(self.path("gone")).or_else(|_| fs::remove_dir_all(self.path("gone"))).unwrap();
    }

    pub fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn fifo(&self, path: &str) {
        self.write(path, "");
        unistd::mkfifo(&self.path("next"), Mode::S_IRWXU).unwrap();
        fs::rename(self.path("next"), self.path(path)).unwrap();
    }

    /// As a writer that comes and goes.
    pub fn log(&self, text: &str) {
        let mut log = fs::File::options().append(true).create(true).open(self.path("kmsg")).unwrap();
        log.write_all(text.as_bytes()).unwrap();
    }

    pub fn memory(&self, mib: u64) {
        self.write("proc/meminfo", &format!("MemTotal: {} kB\n", mib * 1024));
    }

    /// Each of `files` is a name in `dir`, and its text.
    pub fn write_all(&self, dir: &str, files: &[(&str, &str)]) {
        files.iter().for_each(|(file, text)| self.write(&format!("{dir}/{file}"), text));
    }

    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(target, self.path(path)).unwrap();
    }

    pub fn plug_gpu(&self, address: &str, minor: u64) {
        for (file, text) in [("vendor", "0x10de"), ("device", "0x2330"), ("class", "0x030200")] {
            self.write(&format!("sys/bus/pci/devices/{address}/{file}"), text);
        }
        let information = format!("proc/driver/nvidia/gpus/{address}/information");
        self.write(&information, &format!("Device Minor: {minor}"));
        self.write(&format!("dev/nvidia{minor}"), "");
    }

    /// Installs the stand-in NVML, which answers with `state`.
    pub fn nvml(&self, state: Value) {
        let library = env::current_exe().unwrap().with_file_name("libsna_nvml_stand_in.so");
        assert!(library.exists(), "{} was not built", library.display());
        _ = symlink(library, self.path("libnvidia-ml.so.1"));
        self.write("nvml.json", &state.to_string());
    }

    /// Gives a GPU the driver's files for that many MIG instances.
    pub fn partition(&self, minor: u64, instances: usize) {
        let mut minors = String::new();
        for id in 1..=instances {
            minors += &format!("gpu{minor}/gi{id}/access {id}0\ngpu{minor}/gi{id}/ci0/access {id}1\n");
            self.write(&format!("proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{id}/ci0/access"), "");
            self.write(&format!("dev/nvidia-caps/nvidia-cap{id}0"), "");
            self.write(&format!("dev/nvidia-caps/nvidia-cap{id}1"), "");
        }
        self.write("proc/driver/nvidia-caps/mig-minors", &minors);
    }

    pub fn install_smi(&self, output: &str) {
        self.write("smi.txt", output);
        // A shell writes it: a file that this process held open could be "busy" when run.
        let script = r#"printf '#!/bin/sh\nexec /bin/cat "${0%%/*}/smi.txt"\n' >"$0" && chmod +x "$0""#;
        succeed(Command::new("sh").args(["-c", script]).arg(self.path("nvidia-smi")));
    }

    pub fn setup(&self) -> MonitorSetup {
        let dir = self.dir.path().to_owned();
        let nvml = move || {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["--exact", "host::nvml_child", "--nocapture"]);
            command.env("NVML_STAND_IN", dir.join("nvml.json"));
            command.env("LD_LIBRARY_PATH", &dir).env("PATH", &dir);
            command
        };
        MonitorSetup {
            left_out_gpus: Vec::new(),
            root: self.path(""),
            has_device_files: true,
            kernel_log: self.path("kmsg"),
            checks_dir: self.path("checks.d"),
            script_owner: unistd::geteuid().as_raw(),
            boot_id: self.boot.into(),
            node: "gpu01".into(),
            nvml: self.path("nvml.json").exists().then(|| Arc::new(nvml) as _),
            units: self.sssd.clone(),
            devices: Arc::new(self.devices.clone()),
            saved: self.saved.clone(),
            policy: self.policy.clone(),
            expect: self.expect.clone(),
        }
    }

    /// Returns after the first pass.
    pub async fn start(&self) -> Monitor {
        let monitor = launch(self.setup());
        until(&monitor, |report| report.complete).await;
        monitor
    }

    /// Starts a monitor whose first pass finds exactly `expected`.
    pub async fn start_showing(&self, expected: &[&str]) -> Monitor {
        let monitor = self.start().await;
        assert_shows(&monitor, expected);
        monitor
    }

    /// Saves the tracker as JSON, stops the monitor and starts another.
    pub async fn restart(&mut self, monitor: Monitor) -> Monitor {
        self.stop(monitor).await;
        self.start().await
    }

    pub async fn stop(&mut self, monitor: Monitor) {
        self.saved = serde_json::from_value(json!(report(&monitor).tracker)).unwrap();
        let mut reports = monitor.reports();
        drop(monitor);
        while reports.changed().await.is_ok() {}
    }
}

pub fn policy(settings: Value) -> Policy {
    let quick = json!({"intervalSeconds": 1, "scriptIntervalSeconds": 1, "dampingSeconds": 0});
    let [quick, settings] = [quick, settings].map(|layer| serde_json::from_value::<Policy>(layer).unwrap());
    quick.overlay(&settings)
}

/// Resumes over all that is shown.
pub async fn resume(monitor: &Monitor) {
    monitor.clear_latched(report(monitor).sequence).await;
}

pub async fn resume_shows(monitor: &Monitor, expected: &[&str]) {
    resume(monitor).await;
    assert_shows(monitor, expected);
}

/// Under it, only an event can bring a change within a test's patience.
pub fn unhurried(settings: Value) -> Policy {
    policy(json!({"intervalSeconds": 86_400, "dampingSeconds": 3600}))
        .overlay(&serde_json::from_value(settings).unwrap())
}

pub fn report(monitor: &Monitor) -> HealthReport {
    monitor.reports().borrow().clone().unwrap()
}

/// Each finding as `verdict check: message`.
pub fn summary(report: &HealthReport) -> Vec<String> {
    let line = |finding: &sna_plan::health::Finding| {
        assert!(!finding.next_step.is_empty() && !finding.device.is_empty(), "{finding:?}");
        let verdict = match (finding.drains, finding.latched) {
            (true, true) => "latch",
            (true, false) => "drain",
            (false, _) => "report",
        };
        format!("{verdict} {}: {}", finding.check, finding.message)
    };
    report.findings.iter().map(line).collect()
}

#[track_caller]
pub fn assert_shows(monitor: &Monitor, expected: &[&str]) {
    assert_eq!(summary(&report(monitor)), expected);
}

pub async fn until(monitor: &Monitor, wanted: impl Fn(&HealthReport) -> bool) {
    let mut reports = monitor.reports();
    let wait = reports.wait_for(|report| report.as_ref().is_some_and(&wanted));
    let arrived = tokio::time::timeout(PATIENCE, wait).await.is_ok();
    assert!(arrived, "last findings: {:#?}", monitor.reports().borrow().as_ref().map(summary));
}

pub async fn until_shows(monitor: &Monitor, expected: &[&str]) {
    until(monitor, |report| report.complete && summary(report) == expected).await;
}

pub async fn eventually(what: &str, condition: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Returns the findings that one more reading of the hardware leaves.
pub async fn after_a_reading(host: &Host, monitor: &Monitor) -> Vec<String> {
    // The first change may be seen by a reading that had begun already.
    for _ in 0..2 {
        let mib = report(monitor).inventory.unwrap().memory.host_mib + 1;
        host.memory(mib);
        until(monitor, |report| report.inventory.as_ref().unwrap().memory.host_mib == mib).await;
    }
    summary(&report(monitor))
}
