//! Whether the host has what the cluster's configuration calls for.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use sna_api::bundle::HostNeeds;
use sna_hardware::deadline::Worker;
use sna_hardware::process;
use sna_plan::one_line;
use sna_slurm::needs::{interpreter, plugstack_lines};
use tokio::process::Command;

use crate::settings::Settings;
use crate::{files, machine, programs};

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_FILES: usize = 256;
const MAX_INCLUDE_DEPTH: u8 = 4;

/// Each text names the cause and the fix.
#[derive(Clone, Default)]
pub struct Shortfalls {
    /// slurmd would not start.
    pub unknown_keys: Option<String>,
    /// Jobs would fail.
    pub missing: Vec<String>,
}

/// Keeps what it has asked of Slurm's programs, until they or the question change.
#[derive(Clone, Default)]
pub struct NeedsCheck {
    /// A fingerprint of slurmd's file and the keys.
    asked: Option<String>,
    unknown_keys: BTreeSet<String>,
    plugin_dir: Option<PathBuf>,
    /// A script may be on a file system that hangs.
    worker: Worker,
}

impl NeedsCheck {
    pub async fn run(&mut self, settings: &Settings, all: Vec<HostNeeds>) -> Shortfalls {
        let keys: BTreeSet<&String> = all.iter().flat_map(|needs| &needs.keys).collect();
        let question = format!("{:?} {keys:?}", programs::slurmd_file(settings));
        let question = Some(sna_api::seal::fingerprint(&[question.as_bytes()]));
        if question != self.asked
            && let Ok(slurmd) = programs::slurmd(settings)
            && let (Some(unknown), dir) =
                tokio::join!(unknown_keys(settings, &slurmd, &keys), plugin_dir(&slurmd))
        {
            (self.asked, self.unknown_keys, self.plugin_dir) = (question, unknown, dir);
        }
        let unknown_keys = (!self.unknown_keys.is_empty()).then(|| {
            format!(
                "this host's slurmd does not know {} in the cluster's slurm.conf, and cannot start with it: install \
                 the cluster's release of slurmd, or take that out of slurm.conf",
                one_line(&Vec::from_iter(self.unknown_keys.clone()).join(", "), 200)
            )
        });
        let dir = self.plugin_dir.clone();
        let find =
            move || all.iter().flat_map(|needs| missing(needs, dir.as_deref())).collect::<BTreeSet<_>>();
        let hung = "the scripts or plugins that slurm.conf names do not answer: look for a hung file system";
        let missing = self.worker.run(DEADLINE, find).await.map_or(vec![hung.to_owned()], Vec::from_iter);
        Shortfalls { unknown_keys, missing }
    }
}

/// Asks Slurm's own parser, with a file that has only the keys. For want of a ClusterName the program ends
/// before it does anything else. `scontrol` is preferred, since slurmd also writes its errors to the journal.
async fn unknown_keys(
    settings: &Settings,
    slurmd: &Path,
    keys: &BTreeSet<&String>,
) -> Option<BTreeSet<String>> {
    let is_plain = |key: &&&String| key.chars().all(|c| c.is_ascii_alphanumeric() || "_ ".contains(c));
    let lines = keys.iter().filter(is_plain).filter(|key| !key.to_ascii_lowercase().contains("clustername"));
    let text: String = lines.map(|key| format!("{}=1\n", key.replace(' ', "=1 "))).collect();
    if text.is_empty() {
        return Some(BTreeSet::new());
    }
    let file = tempfile::Builder::new().prefix(".slurm-node-agent").tempfile_in("/run").ok()?;
    std::fs::write(&file, text).ok()?;
    let scontrol = programs::scontrol(settings, None).map(|it| it.program).filter(|path| path.is_file());
    let (program, argument) = scontrol.as_deref().map_or((slurmd, "-G"), |scontrol| (scontrol, "ping"));
    let mut command = Command::new(program);
    command.arg(argument).env("SLURM_CONF", file.path()).env_remove("SLURM_CONF_SERVER");
    let said = files::decode(&process::run(&mut command, DEADLINE, 1 << 20).await.ok()?.stderr);
    Some(
        said.lines()
            .filter_map(|line| Some(line.split_once("unrecognized key: ")?.1.trim().to_owned()))
            .collect(),
    )
}

/// The default PluginDir is where slurmd has its own library, which the dynamic loader tells.
async fn plugin_dir(slurmd: &Path) -> Option<PathBuf> {
    let mut command = Command::new(slurmd);
    let output = process::run(command.arg("-V").env("LD_TRACE_LOADED_OBJECTS", "1"), DEADLINE, 1 << 20).await;
    let libraries = files::decode(&output.ok()?.stdout);
    let library = libraries.split_whitespace().find(|word| word.ends_with("/libslurmfull.so"))?;
    Path::new(library).parent().filter(|dir| dir.join("auth_slurm.so").exists()).map(Path::to_owned)
}

fn lacks(what: &str, named_by: &str, fix: &str) -> String {
    format!("this host lacks {}, which {named_by} calls for: {fix}", one_line(what, 160))
}

fn matching(pattern: &str) -> Vec<PathBuf> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(pattern, options).into_iter().flatten().flatten().take(MAX_FILES).collect()
}

fn missing(needs: &HostNeeds, default_dir: Option<&Path>) -> Vec<String> {
    let dirs: Vec<PathBuf> = match &needs.plugin_dir {
        Some(dirs) => dirs.split(':').map(Into::into).collect(),
        None => default_dir.into_iter().map(Into::into).collect(),
    };
    let has_plugin = |file: &str| dirs.is_empty() || dirs.iter().any(|dir| dir.join(file).exists());
    let mut found: Vec<String> =
        needs.programs.iter().filter_map(|(key, path)| missing_program(key, path)).collect();
    for path in needs.includes.iter().filter(|path| !Path::new(path).exists()) {
        found.push(lacks(
            path,
            "an Include in slurm.conf",
            "install it, or include it by a name without a folder",
        ));
    }
    for (key, plugin) in &needs.plugins {
        let file = format!("{}.so", plugin.replace('/', "_"));
        // Slurm 25.11 renamed these plugins, and still takes the old names.
        if !has_plugin(&file) && !has_plugin(&file.replace("job_container_", "namespace_")) {
            let fix = "install the package of Slurm that has it";
            found.push(lacks(&format!("the plugin {plugin}"), &format!("{key} in slurm.conf"), fix));
        }
    }
    missing_spank(&needs.plugstack, &has_plugin, 0, &mut found);
    found
}

fn missing_program(key: &str, pattern: &str) -> Option<String> {
    let (paths, key) = (matching(pattern), format!("{key} in slurm.conf"));
    if paths.is_empty() {
        return Some(lacks(pattern, &key, "install it"));
    }
    paths.iter().find_map(|path| {
        if !path.metadata().is_ok_and(|meta| meta.permissions().mode() & 0o111 != 0) {
            return Some(lacks(&format!("an executable {}", path.display()), &key, "run `chmod +x` on it"));
        }
        let head = path.is_file().then(|| File::open(path))?.ok()?.take(256);
        let program = interpreter(&files::decode(&files::read_from(head, 256).ok()?))?;
        (!Path::new(&program).exists()).then(|| lacks(&program, &path.to_string_lossy(), "install it"))
    })
}

fn missing_spank(lines: &[String], has_plugin: &dyn Fn(&str) -> bool, depth: u8, found: &mut Vec<String>) {
    for line in lines {
        match line.split_once(' ') {
            Some(("required", path)) => {
                let is_there =
                    if path.starts_with('/') { Path::new(path).exists() } else { has_plugin(path) };
                let lack = || lacks(&format!("the SPANK plugin {path}"), "plugstack.conf", "install it");
                found.extend((!is_there).then(lack));
            }
            Some(("include", pattern)) if pattern.starts_with('/') && depth < MAX_INCLUDE_DEPTH => {
                // Slurm passes over a pattern that matches nothing, and jobs that use the plugin then fail.
                let (paths, folder) = (matching(pattern), Path::new(pattern).parent());
                // A folder such as plugstack.conf.d is for whatever a host may add.
                let is_open = |folder: &Path| folder.exists() || folder.extension() == Some("d".as_ref());
                let may_be_empty = pattern.contains('*') && folder.is_some_and(is_open);
                if paths.is_empty() && !may_be_empty {
                    let fix =
                        "install that SPANK plugin, or make an empty folder or file there if jobs need none";
                    found.push(lacks(pattern, "plugstack.conf", fix));
                }
                for path in paths.iter().filter(|path| path.is_file()) {
                    let text = files::read_text(path, 1 << 20).ok().flatten().unwrap_or_default();
                    missing_spank(&plugstack_lines(&text), has_plugin, depth + 1, found);
                }
            }
            _ => {}
        }
    }
}

/// Where slurmd writes its log. The path comes from the cluster, so only a plain one is taken.
pub fn log_file(needs: &HostNeeds, node: &str) -> Option<PathBuf> {
    let host = machine::short_hostname().unwrap_or_default();
    let path = PathBuf::from(needs.log_file.as_ref()?.replace("%n", node).replace("%h", &host));
    (path.is_absolute() && path.components().all(|part| part != Component::ParentDir)).then_some(path)
}
