//! The lines of the site's unit that our drop-in cannot, or should not, overrule.

use std::path::Path;

use sna_api::Bundle;

use crate::programs;
use crate::settings::Settings;
use crate::site_unit::{SiteUnit, UnitLine};
use crate::slurmd_files::{SERVICE_SETTINGS, key_path};
use crate::systemd::Systemd;

/// Each cuts slurmd or its jobs off from the host. A private /tmp is deleted under the jobs at each restart.
const SANDBOXES: [&str; 6] =
    ["DynamicUser", "PrivateNetwork", "PrivateTmp", "PrivateUsers", "RootDirectory", "RootImage"];
const HOOKS: [&str; 5] = ["ExecCondition", "ExecStartPre", "ExecStartPost", "ExecStop", "ExecStopPost"];
const ENDS_JOBS: [&str; 3] = ["state=down", "scancel", "slurmstepd"];

/// Each text names the line, what it would do, and the fix.
pub async fn find(settings: &Settings, bundle: Option<&Bundle>, systemd: &Systemd) -> Vec<String> {
    let (unit, mut found) = (SiteUnit::read(), Vec::new());
    let mut add = |line: &UnitLine, why: &str| found.push(format!("{line}, {why}"));
    let last = |key: &str| unit.all(key).pop();
    for line in unit.0.iter().filter(|line| line.overrides_ours()) {
        let differs = SERVICE_SETTINGS.iter().any(|(key, value)| line.key == *key && line.value != *value);
        if differs || line.key == "ExecStart" || line.key.starts_with("Condition") && line.value.is_empty() {
            add(
                line,
                "which overrides the agent's drop-in: remove that line, or give its file an earlier name",
            );
        }
    }
    let is_on = |line: &&UnitLine| !["no", "false", "off", "0"].contains(&line.value.as_str());
    for line in SANDBOXES.into_iter().filter_map(last).filter(is_on) {
        add(line, "which slurmd and its jobs cannot run under: remove that line");
    }
    let needs_root = bundle.is_some_and(|bundle| !bundle.external);
    if let Some(line) =
        last("User").filter(|line| needs_root && !["root", "0"].contains(&line.value.as_str()))
    {
        add(line, "and the cluster's slurmd runs as root: remove that line");
    }
    for line in HOOKS.into_iter().flat_map(|key| unit.all(key)) {
        if ENDS_JOBS.iter().any(|word| line.value.to_ascii_lowercase().contains(word)) {
            add(line, "which would end jobs whenever the agent restarts slurmd: remove that line");
        }
    }
    if let Some(line) =
        last("ExecStart").filter(|line| settings.slurm.slurmd.is_none() && runs_another_slurmd(line))
    {
        add(
            line,
            "where the agent does not look for slurmd: set slurm.slurmd in config.toml to the one to run",
        );
    }
    let key = key_path(settings);
    if let Some(line) = unit.variable_in_files("SLURM_SACK_KEY").filter(|line| Path::new(&line.value) != key)
    {
        add(&line, &format!("and the cluster's key will be {}: remove that line", key.display()));
    }
    for line in unit.all("EnvironmentFile").into_iter().filter(|line| line.value.starts_with('/')) {
        if !line.value.contains(['*', '%']) && !Path::new(&line.value).exists() {
            add(line, "which does not exist: create it, or put a - before the path");
        }
    }
    for line in unit.0.iter().filter(|line| ["Requires", "Requisite", "BindsTo"].contains(&line.key.as_str()))
    {
        for name in line.value.split_whitespace().filter(|name| !name.contains('%')) {
            if systemd.unit(name).await.is_ok_and(|needed| !needed.installed) {
                add(
                    line,
                    &format!("and {name} is missing or masked: install it, or remove it from that line"),
                );
            }
        }
    }
    for line in conditions(&unit) {
        if line.value.ends_with("slurm.conf") && !line.value.starts_with(['!', '|']) {
            add(line, "and a host that has joined has no such file: remove that line");
        } else if !line.value.starts_with('|') && !holds(line).await {
            add(line, "which does not hold, so slurmd would not start: see to it, or remove that line");
        }
    }
    found
}

fn runs_another_slurmd(line: &UnitLine) -> bool {
    let program = Path::new(
        line.value.trim_start_matches(['-', '@', '+', '!', ':']).split(' ').next().unwrap_or_default(),
    );
    let is_standard = |folder: &Path| programs::FOLDERS.iter().any(|known| Path::new(known) == folder);
    let ours = programs::find("slurmd").and_then(|path| path.canonicalize().ok());
    program.is_absolute()
        && program.ends_with("slurmd")
        && !program.parent().is_some_and(is_standard)
        && program.canonicalize().is_ok_and(|theirs| Some(theirs) != ours)
}

/// An empty condition clears those before it, and so does an empty assertion.
fn conditions(unit: &SiteUnit) -> impl Iterator<Item = &UnitLine> {
    ["Condition", "Assert"].into_iter().flat_map(|kind| {
        let lines = unit.0.iter().rev().filter(move |line| line.key.starts_with(kind));
        lines.take_while(|line| !line.value.is_empty())
    })
}

/// True also if it cannot be told.
async fn holds(line: &UnitLine) -> bool {
    let said =
        programs::run_named("systemd-analyze", &["condition", &format!("{}={}", line.key, line.value)]).await;
    line.value.contains('%') || said.err().is_none_or(|error| !error.to_string().contains("s failed."))
}
