//! `check`: one pass of the health checks, in this process.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anstyle::AnsiColor;
use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use sna_health::{CheckOutcome, CheckVerdict, DeviceFiles, Monitor, MonitorSetup, survey};
use sna_host::settings::Settings;
use sna_host::state::StateStore;
use sna_host::systemd::Systemd;
use sna_host::{checks, machine};
use sna_plan::health::{Check, CheckAction, Finding};

use crate::args::{MachineArgs, OutputFormat};
use crate::output::{self, Mark};

/// They would ask this machine, whatever the root.
const OF_THIS_MACHINE: [Check; 5] = [Check::Mount, Check::Disk, Check::Unit, Check::User, Check::Script];

/// The output of `check -o json`. Fields are only ever added.
#[derive(Serialize, Deserialize)]
pub struct CheckReport {
    version: String,
    /// The pool's settings, the baseline and the agent's standing findings were used.
    joined: bool,
    #[serde(rename = "ignoredDevices")]
    ignored_devices: Vec<String>,
    checks: Vec<CheckOutcome>,
}

impl CheckReport {
    pub fn has_fault(&self) -> bool {
        self.checks.iter().any(|outcome| outcome.verdict == CheckVerdict::Fault)
    }
}

pub async fn run(args: &MachineArgs) -> anyhow::Result<ExitCode> {
    let report = one_pass(crate::local::root(args)?).await?;
    match args.format.output {
        OutputFormat::Json => output::json(&report)?,
        OutputFormat::Text => print(&report, true),
    }
    Ok(if report.has_fault() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub async fn one_pass(root: &Path) -> anyhow::Result<CheckReport> {
    let is_copy = root != Path::new("/");
    let (mut setup, joined) = if is_copy { (of_copy(root)?, false) } else { of_this_machine()? };
    // What is read from a FIFO is taken from the agent.
    if setup.kernel_log.metadata().is_ok_and(|log| log.file_type().is_fifo()) {
        setup.kernel_log = "/dev/null".into();
    }
    let policy = setup.policy.clone();
    let monitor = Monitor::start(setup);
    let mut reports = monitor.reports();
    let report = reports.wait_for(|report| report.as_ref().is_some_and(|report| report.complete)).await;
    let report =
        report.ok().and_then(|report| report.clone()).context("the checks ended without a result")?;
    let mut checks = survey(&report, &policy);
    for outcome in checks.iter_mut().filter(|outcome| is_copy && OF_THIS_MACHINE.contains(&outcome.name)) {
        outcome.note = Some("it cannot run under --root".into());
    }
    let (version, ignored_devices) =
        (env!("CARGO_PKG_VERSION").to_owned(), policy.ignore_devices.unwrap_or_default());
    Ok(CheckReport { version, joined, ignored_devices, checks })
}

fn unjoined(settings: &Settings) -> MonitorSetup {
    let node = machine::short_hostname().unwrap_or_default();
    checks::setup(settings, Arc::new(Systemd::default()), machine::boot_id(), node)
}

fn of_copy(root: &Path) -> anyhow::Result<MonitorSetup> {
    ensure!(
        root.join("sys").is_dir(),
        "{} has no sys/: give --root a folder that holds sys/ and proc/",
        root.display()
    );
    let mut settings = Settings::system()?;
    let actions = &mut settings.health.0.checks;
    for action in
        [&mut actions.mount, &mut actions.disk, &mut actions.unit, &mut actions.user, &mut actions.script]
    {
        *action = Some(CheckAction::Ignore);
    }
    let (kernel_log, devices) = (root.join("dev/kmsg"), Arc::new(DeviceFiles(root.into())));
    let has_device_files =
        root.join("dev").read_dir().into_iter().flatten().flatten().any(|file| file.file_name() != "kmsg");
    Ok(MonitorSetup {
        root: root.into(),
        node: "NODE".into(),
        has_device_files,
        kernel_log,
        devices,
        nvml: None,
        ..unjoined(&settings)
    })
}

fn of_this_machine() -> anyhow::Result<(MonitorSetup, bool)> {
    let store = StateStore::system();
    let state = store.state().context("this host's baseline cannot be read: run the command as root")?;
    let settings = Settings::system()?;
    let setup = unjoined(&settings);
    let Some(mut state) = state.filter(|state| state.host.login.is_none()) else { return Ok((setup, false)) };
    state.host.settings = settings;
    let bundle = store.pool_config()?.map(|pool| pool.bundle);
    let (policy, expect) = (state.health_policy(bundle.as_ref()), state.expected_hardware(bundle.as_ref()));
    Ok((
        MonitorSetup { node: state.node.to_string(), saved: state.host.health, policy, expect, ..setup },
        true,
    ))
}

/// When it began, and what showed it.
pub fn details(finding: &Finding) -> String {
    let evidence =
        if finding.evidence.is_empty() { String::new() } else { format!(": {}", finding.evidence) };
    if finding.since.is_empty() {
        finding.evidence.clone()
    } else {
        format!("since {}{evidence}", finding.since)
    }
}

/// Unless `in_full`, only the checks that found something are listed.
pub fn print(report: &CheckReport, in_full: bool) {
    let label = |verdict| match verdict {
        CheckVerdict::Ok => ("ok", Some(AnsiColor::Green)),
        CheckVerdict::Skipped => ("skipped", None),
        CheckVerdict::Warning => ("warning", Some(AnsiColor::Yellow)),
        CheckVerdict::Fault => ("FAULT", Some(AnsiColor::Red)),
    };
    let mut rows = Vec::new();
    for CheckOutcome { name, verdict, note, findings } in &report.checks {
        let row = |verdict, text: String| {
            let (word, colour) = label(verdict);
            ([word.to_owned(), name.to_string(), text], colour.map(|colour| Mark { column: 0, colour }))
        };
        if findings.is_empty() && in_full {
            rows.push(row(*verdict, note.clone().unwrap_or_default().into_owned()));
        }
        for finding in findings {
            rows.push(row(
                if finding.drains { CheckVerdict::Fault } else { CheckVerdict::Warning },
                finding.describe(),
            ));
            rows.push(([String::new(), String::new(), details(finding)], None));
        }
    }
    output::marked_table(rows);
    let names = |verdict| {
        let checks = report.checks.iter().filter(|outcome| outcome.verdict == verdict);
        checks.map(|outcome| outcome.name.name()).collect::<Vec<_>>().join(", ")
    };
    let (faults, warnings) = (names(CheckVerdict::Fault), names(CheckVerdict::Warning));
    let faults =
        if faults.is_empty() { "No check found a fault.".to_owned() } else { format!("Faults: {faults}.") };
    let warnings = if warnings.is_empty() { warnings } else { format!(" Warnings: {warnings}.") };
    output::print(&format!("{}{faults}{warnings}\n", if in_full { "\n" } else { "" }));
    if !report.ignored_devices.is_empty() {
        output::line(&format!("The settings leave out {}.", report.ignored_devices.join(", ")));
    }
    if !report.joined {
        output::line("No baseline was used, so hardware that is missing or slower than it was goes unseen.");
    }
}
