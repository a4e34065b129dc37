//! The files that make slurmd part of the cluster.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::ensure;
use sna_api::bundle::{Endpoint, GresSupport};
use sna_api::member::{Mode, Resources};
use sna_api::names::NodeName;
use sna_slurm::options::SlurmdOptions;

use crate::desired::RecordSources;
use crate::files::{FileAccess, PUBLIC};
use crate::paths::GATE;
use crate::settings::Settings;
use crate::site_options::SiteOptions;
use crate::site_unit::SiteUnit;
use crate::{changes, programs, runner};

const HEADER: &str = "# Written by slurm-node-agent, which overwrites changes and removes it on `leave`.\n";

/// What slurmd must run with, whatever the site's unit says. With another Type it does not start, and with
/// another KillMode a restart ends its jobs.
pub const SERVICE_SETTINGS: [(&str, &str); 7] = [
    ("Type", "notify"),
    ("PIDFile", ""),
    ("RemainAfterExit", "no"),
    ("KillMode", "process"),
    ("Delegate", "yes"),
    ("WatchdogSec", "0"),
    ("RuntimeMaxSec", "infinity"),
];
/// In the drop-in, in place of the variable, when that has an option that slurmd must not get.
const FILTERED: &str = "# The site's SLURMD_OPTIONS are written out here, without";

pub struct ManagedFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub access: FileAccess,
}

pub fn key_path(settings: &Settings) -> PathBuf {
    settings.conf_dir().join("slurm.key")
}

pub fn key(sources: &RecordSources, key: &[u8]) -> ManagedFile {
    let access = FileAccess { mode: 0o600, owner: Some(sources.bundle.slurm_uid) };
    ManagedFile { path: key_path(sources.settings), bytes: key.to_vec(), access }
}

/// Changing a folder that a whole cluster mounts would change every one of its nodes.
pub fn check_not_shared(folder: &Path) -> anyhow::Result<()> {
    /// NFS, SMB (three), Lustre, GPFS, Ceph, BeeGFS and FUSE.
    const SHARED: [u32; 9] = [
        0x6969,
        0x517b,
        0xff53_4d42,
        0xfe53_4d42,
        0x0bd0_0bd0,
        0x4750_4653,
        0x00c3_6400,
        0x1983_0326,
        0x6573_5546,
    ];
    let device = |path: &Path| path.metadata().ok().map(|meta| meta.dev());
    let kind = nix::sys::statfs::statfs(folder).map(|found| found.filesystem_type().0 as u32);
    ensure!(
        device(folder) == device(Path::new("/etc")) || !kind.is_ok_and(|kind| SHARED.contains(&kind)),
        "{} is on a shared file system, where joining would change other nodes' files: replace it with a local copy first",
        folder.display()
    );
    Ok(())
}

/// A local slurm.conf would send `scontrol` elsewhere, and a slurm.jwks wins over slurm.key.
pub fn in_the_way(sources: &RecordSources) -> Vec<PathBuf> {
    let paths = ["slurm.conf", "slurm.jwks"].map(|name| sources.settings.conf_dir().join(name));
    paths.into_iter().filter(|path| changes::exists(path)).collect()
}

/// slurmd's command line, and the host's part of gres.conf if the cluster includes one.
pub fn configuration(
    sources: &RecordSources,
    mode: Mode,
    name: &NodeName,
    slurmctld: &Endpoint,
    backups: &[String],
    resources: &Resources,
) -> anyhow::Result<Vec<ManagedFile>> {
    let (features, weight) = (sources.features(), sources.attributes().weight);
    let options = SlurmdOptions { name, slurmctld, backups, features: &features, weight, resources };
    let (slurmd, arguments) = (programs::slurmd(sources.settings)?, options.arguments());
    let text = match mode {
        Mode::Systemd => {
            drop_in(&slurmd, &key_path(sources.settings), &SiteUnit::read().options(), &arguments)
        }
        Mode::Child | Mode::External => format!("{}\n{}\n", slurmd.display(), arguments.join("\n")),
    };
    let mut files =
        vec![ManagedFile { path: runner::launcher(mode).into(), bytes: text.into_bytes(), access: PUBLIC }];
    if let GresSupport::Include(path) = &sources.bundle.gres {
        let (path, folder) = (PathBuf::from(path), sources.settings.conf_dir());
        // The path comes from Kubernetes, and must not lead root to write anywhere else.
        let plain = path.components().all(|part| part != Component::ParentDir);
        let about_gres = path.strip_prefix(folder).is_ok_and(|name| name.to_string_lossy().contains("gres"));
        ensure!(
            plain && about_gres,
            "the cluster's gres.conf includes {path:?}: include a file in {} with \"gres\" in its name instead",
            folder.display()
        );
        let bytes = format!("{HEADER}{}", sources.gres_lines(resources.gpu_details)).into_bytes();
        files.push(ManagedFile { path, bytes, access: PUBLIC });
    }
    Ok(files)
}

/// The value of one of our options in the file that holds slurmd's command line.
pub fn option<'a>(launcher: &'a str, name: &str) -> Option<&'a str> {
    launcher.split_whitespace().skip_while(|word| *word != name).nth(1)
}

/// Whether this drop-in keeps an option of the site's from slurmd.
pub fn filters_options(launcher: &str) -> bool {
    launcher.contains(FILTERED)
}

/// The site's options come first, so that ours win where both set something.
fn drop_in(slurmd: &Path, key: &Path, site: &SiteOptions, arguments: &[String]) -> String {
    let words = |words: &[String]| {
        words.iter().map(|word| quote(&word.replace('$', "$$"))).collect::<Vec<_>>().join(" ")
    };
    let (note, site_options) = match &site.harmful[..] {
        [] => (String::new(), "$SLURMD_OPTIONS".to_owned()),
        harmful => (format!("{FILTERED} ({}).\n", harmful.join(",")), words(&site.kept)),
    };
    let settings: String = SERVICE_SETTINGS.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
    format!(
        "{HEADER}[Unit]\n\
         # At boot, the agent starts slurmd once the host's checks pass.\n\
         ConditionPathExists={GATE}\n\
         RefuseManualStart=no\n\
         RefuseManualStop=no\n\
         StopWhenUnneeded=no\n\n\
         [Service]\n\
         {settings}\
         Environment={}\n\
         UnsetEnvironment=SLURM_CONF SLURM_CONF_SERVER SLURM_SACK_JWKS\n\
         {note}\
         ExecStart=\n\
         ExecStart={} --systemd {site_options} {}\n",
        quote(&format!("SLURM_SACK_KEY={}", key.display())),
        quote(&slurmd.to_string_lossy()),
        words(arguments)
    )
}

/// One word of a unit's command line, with no specifier or escape left to expand.
pub fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._:,-".contains(c)) {
        return word.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '%' => "%%".to_owned(),
        c if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        c => c.to_string(),
    };
    format!("\"{}\"", word.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_unit() {
        let unit = drop_in(
            Path::new("/opt/my slurm/slurmd"),
            Path::new("/k"),
            &SiteOptions::default(),
            &["-Z".into(), "a \"b\" 5%n $X\\\nExecStop=x".into()],
        );
        assert_eq!(
            unit.lines().last().unwrap(),
            r#"ExecStart="/opt/my slurm/slurmd" --systemd $SLURMD_OPTIONS -Z "a \"b\" 5%%n $$X\\\x0aExecStop=x""#
        );
    }
}
