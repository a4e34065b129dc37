//! The host's settings: `config.toml`, then `conf.d/*.toml` in name order.

mod names;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sna_api::member::Mode;
use sna_api::names::{Feature, NodeName};
use sna_hardware::pci::PciAddress;
use sna_metrics::Listen;
use sna_plan::health::{HostPolicy, Policy};

pub(crate) use self::names::snake_case;
use crate::files;
use crate::paths::CONFIG_DIR;

const DEFAULT_LISTEN: Listen = Listen::loopback(9817);
const MAX_FILE_BYTES: usize = 256 * 1024;
const MAX_FILES: usize = 256;
const MAX_FEATURES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub host: HostSettings,
    pub node: NodeSettings,
    pub reserved: ReservedSettings,
    pub slurm: SlurmSettings,
    pub kubernetes: KubernetesSettings,
    pub join: JoinSettings,
    pub http: HttpSettings,
    #[schemars(with = "Policy")]
    pub health: HostPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostSettings {
    /// Where discovery and the checks read `sys`, `proc` and `dev`. Default `/`.
    root: Option<PathBuf>,
    /// The kernel log; a FIFO or a file works. Default `/dev/kmsg`.
    kernel_log: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSettings {
    /// The node's name at the join. Default: the short host name in lower case.
    #[schemars(with = "Option<String>")]
    pub name: Option<NodeName>,
    /// Up to 64 Slurm features, which are added to the pool's.
    pub features: Vec<Feature>,
    /// Slurm's Weight. Default: the pool's.
    pub weight: Option<u32>,
    /// The address at which slurmctld calls slurmd, set again after every registration. Default: what slurmctld sees.
    pub address: Option<IpAddr>,
    /// `false` joins without the host's GPUs.
    offer_gpus: Option<bool>,
    /// The PCI addresses of GPUs that are neither offered to jobs nor checked, such as `["0000:03:00.0"]`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub exclude_gpus: Vec<PciAddress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReservedSettings {
    /// Cores that are kept for the system, and not given to jobs. Default: the pool's value.
    pub cores: Option<u32>,
    /// Memory that is kept for the system, and not given to jobs. Default: the pool's value.
    pub memory_mib: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SlurmSettings {
    /// slurmd's path. Default: found in `/usr/local` or `/usr`.
    pub slurmd: Option<PathBuf>,
    /// scontrol's path. Default: found beside slurmd, or in the same places.
    pub scontrol: Option<PathBuf>,
    /// The folder in which this slurmd looks for slurm.key. Default `/etc/slurm`.
    conf_dir: Option<PathBuf>,
    /// Who runs slurmd, fixed at the join: `systemd`, or the agent as its `child`. Default: systemd if the host runs it.
    mode: Option<HostMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum HostMode {
    Systemd,
    Child,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSettings {
    /// The seconds between two heartbeats (renewals of the host's Lease), from 1 to 600. The controller
    /// marks a host as Unknown after three missed heartbeats. After an outage, a host learns of new drains
    /// only at its next heartbeat. By default it is 30, and
    /// [slows down](../design/performance.md#what-a-host-costs-the-api-server) in a fleet of more than 1,500 hosts.
    heartbeat_seconds: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JoinSettings {
    /// A file with a join token. With it, an agent that has not joined does so by itself.
    pub token_file: Option<PathBuf>,
    /// `true` acts as `join --fix`.
    pub fix: Option<bool>,
    /// `true` acts as `join --migrate`.
    pub migrate: Option<bool>,
    /// `true` acts as `join --accept-translated-address`.
    pub accept_translated_address: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    /// Where `/healthz`, `/readyz` and `/metrics` are served: `:9817` is every address, and `""` none. Default `127.0.0.1:9817`.
    #[schemars(with = "Option<String>")]
    listen: Option<Listen>,
}

impl Settings {
    pub fn system() -> anyhow::Result<Self> {
        Self::load(Path::new(CONFIG_DIR))
    }

    /// Reads a folder laid out as `/etc/slurm-node-agent`. Every file in it is optional.
    pub fn load(folder: &Path) -> anyhow::Result<Self> {
        let mut settings = Self::default();
        for path in Self::files(folder)? {
            settings = Self::load_file(&path)?.over(settings)?;
        }
        let features = settings.node.features.len();
        ensure!(features <= MAX_FEATURES, "{} sets over {MAX_FEATURES} features", folder.display());
        Ok(settings)
    }

    /// The files that [`Self::load`] reads, lowest first.
    pub fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let drop_ins = folder.join("conf.d");
        let mut paths: Vec<PathBuf> = match std::fs::read_dir(&drop_ins) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            entries => {
                let entries = entries.with_context(|| format!("cannot read {}", drop_ins.display()))?;
                entries.flatten().map(|entry| entry.path()).filter(|path| is_drop_in(path)).collect()
            }
        };
        ensure!(paths.len() <= MAX_FILES, "{} has over {MAX_FILES} files", drop_ins.display());
        paths.sort();
        paths.insert(0, folder.join("config.toml"));
        paths.retain(|path| path.symlink_metadata().is_ok());
        Ok(paths)
    }

    pub fn load_file(path: &Path) -> anyhow::Result<Self> {
        ensure!(path.is_file(), "{} is not a file", path.display());
        let text = files::read_text(path, MAX_FILE_BYTES)?.unwrap_or_default();
        Self::parse(&text).map_err(|error| anyhow!("{}: {error}", path.display()))
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        // Copied from a manual, it may bring the fence and no-break spaces along.
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
        let lines: Vec<&str> =
            text.lines().map(|line| if line.trim_start().starts_with("```") { "" } else { line }).collect();
        let text = &lines.join("\n");
        // The parser's own message quotes the line, which could be a token pasted by mistake.
        let settings: Self = toml::from_str(text).map_err(|error| {
            let other = || (error.span().unwrap_or_default().start, in_plain_words(error.message()));
            let (offset, message) = names::first_unknown::<Self>(text).unwrap_or_else(other);
            anyhow!("line {}: {message}", text.get(..offset).unwrap_or_default().matches('\n').count() + 1)
        })?;
        settings.validate()?;
        Ok(settings)
    }

    /// The rows of the manual's table.
    pub fn reference() -> String {
        names::reference::<Self>()
    }

    /// Only what is set.
    pub fn to_toml(&self) -> anyhow::Result<String> {
        let mut tables = toml::Table::try_from(self)?;
        if let Some(toml::Value::Table(node)) = tables.get_mut("node") {
            node.retain(|name, _| name != "features" || !self.node.features.is_empty());
        }
        tables.retain(|_, table| table.as_table().is_some_and(|table| !table.is_empty()));
        Ok(tables.to_string())
    }

    fn validate(&self) -> anyhow::Result<()> {
        let paths = [
            ("host.root", &self.host.root),
            ("host.kernel_log", &self.host.kernel_log),
            ("slurm.slurmd", &self.slurm.slurmd),
            ("slurm.scontrol", &self.slurm.scontrol),
            ("slurm.conf_dir", &self.slurm.conf_dir),
            ("join.token_file", &self.join.token_file),
        ];
        for (key, path) in paths {
            let usable =
                |path: &PathBuf| path.is_absolute() && !path.to_string_lossy().contains(char::is_control);
            ensure!(path.as_ref().is_none_or(usable), "{key} must be an absolute path");
        }
        let (heartbeat, NodeSettings { weight, features, .. }) = (self.heartbeat().as_secs(), &self.node);
        ensure!((1..=600).contains(&heartbeat), "kubernetes.heartbeat_seconds must be from 1 to 600");
        ensure!(weight.unwrap_or(0) <= 2_000_000_000, "node.weight must be at most 2000000000");
        ensure!(features.len() <= MAX_FEATURES, "node.features takes at most {MAX_FEATURES} features");
        self.health
            .0
            .validate()
            .and(self.health.0.validate_rule_names())
            .map_err(|cause| anyhow!("health: {cause}"))
    }

    /// Features add up, the health settings have rules of their own, and any other setting replaces the lower one.
    fn over(self, lower: Self) -> serde_json::Result<Self> {
        let mut tables = lower.tables()?;
        for (name, table) in self.tables()? {
            tables.entry(name).or_default().extend(table.into_iter().filter(|(_, value)| !value.is_null()));
        }
        let mut merged: Self = serde_json::from_value(serde_json::to_value(tables)?)?;
        merged.node.features = [lower.node.features, self.node.features].concat();
        merged.health = HostPolicy(lower.health.0.overlay(&self.health.0));
        Ok(merged)
    }

    /// As JSON, since a TOML value cannot hold every `u64`.
    fn tables(&self) -> serde_json::Result<BTreeMap<String, Map<String, Value>>> {
        serde_json::from_value(serde_json::to_value(self)?)
    }

    pub fn root(&self) -> &Path {
        self.host.root.as_deref().unwrap_or(Path::new("/"))
    }

    pub fn kernel_log(&self) -> &Path {
        self.host.kernel_log.as_deref().unwrap_or(Path::new("/dev/kmsg"))
    }

    pub fn conf_dir(&self) -> &Path {
        self.slurm.conf_dir.as_deref().unwrap_or(Path::new("/etc/slurm"))
    }

    /// For a host that has yet to join.
    pub fn mode(&self) -> Mode {
        match self.slurm.mode {
            Some(HostMode::Systemd) => Mode::Systemd,
            None if sd_notify::booted().unwrap_or(false) => Mode::Systemd,
            Some(HostMode::Child) | None => Mode::Child,
        }
    }

    pub fn listen(&self) -> Listen {
        self.http.listen.unwrap_or(DEFAULT_LISTEN)
    }

    pub fn offers_gpus(&self) -> bool {
        self.node.offer_gpus.unwrap_or(true)
    }

    pub fn heartbeat(&self) -> Duration {
        self.fixed_heartbeat().unwrap_or(Duration::from_secs(sna_api::lease::HEARTBEAT_SECONDS.into()))
    }

    /// `None` if it follows the size of the fleet.
    pub fn fixed_heartbeat(&self) -> Option<Duration> {
        self.kubernetes.heartbeat_seconds.map(|seconds| Duration::from_secs(seconds.into()))
    }
}

fn is_drop_in(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && path.extension() == Some("toml".as_ref())
}

fn in_plain_words(message: &str) -> String {
    let numbers = ["expected u16", "expected u32", "expected u64"];
    let plain = numbers.iter().fold(message.to_owned(), |text, rust| {
        text.replace(rust, "expected a whole number in range, without quotes")
    });
    sna_plan::one_line(&plain.replace("expected a sequence", "expected a list such as [\"a\"]"), 400)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drop_ins_lie_over_the_main_file_and_features_add_up() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("conf.d")).unwrap();
        for (name, text) in [
            ("config.toml", "\u{feff}[node]\r\nweight = 1\r\nfeatures = ['a']\r\n[reserved]\r\ncores = 2"),
            ("conf.d/20.toml", "node.weight = 3"),
            ("conf.d/10.toml", "node = {weight = 2, features = ['b']}"),
            ("conf.d/30.toml.rpmsave", "junk"),
            ("conf.d/.#20.toml", "junk"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let settings = Settings::load(folder.path()).unwrap();
        assert_eq!((settings.node.weight, settings.reserved.cores), (Some(3), Some(2)));
        assert_eq!(settings.node.features.iter().map(Feature::as_str).collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(Settings::parse(&settings.to_toml().unwrap()).unwrap(), settings);
        assert_eq!(Settings::default().to_toml().unwrap(), "");
        assert_eq!(Settings::load(&folder.path().join("absent")).unwrap(), Settings::default());
    }

    #[test]
    fn a_file_reads_the_same_however_an_editor_saved_it() {
        let (file, clean) = (tempfile::NamedTempFile::new().unwrap(), "# é\n[node]\nweight = 7\n");
        let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        for bytes in [
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into_bytes(),
            clean.replace('\n', "\r").into_bytes(),
            clean.replace(' ', "\u{a0}").into_bytes(),
            b"# \xe9\n[node]\nweight = 7".to_vec(),
        ] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(Settings::load_file(file.path()).unwrap().node.weight, Some(7));
        }
    }

    #[test]
    fn errors_name_the_place_and_the_fix() {
        for (text, message) in [
            (
                "[node]\n\nfeature = ['a']",
                "line 3: unknown setting `node.feature`; the nearest known one is `node.features`",
            ),
            (
                "token_file = '/t'",
                "line 1: unknown setting `token_file`; the nearest known one is `join.token_file`",
            ),
            ("[node]\n[helth]", "line 2: unknown setting `helth`; the nearest known one is `health`"),
            ("reserved.memoryMiB = 1", "one is `reserved.memory_mib`"),
            ("[join]\ntoken-file = '/t'", "one is `join.token_file`"),
            (
                "[health]\nintervalSeconds = 5\nmount = ['/a']",
                "line 3: unknown setting `health.mount`; the nearest known one is `health.mounts`",
            ),
            (
                "[health.checks]\nxid = 'drain'\nnvlnk = 'drain'",
                "line 3: unknown setting `health.checks.nvlnk`; the nearest known one is `health.checks.nvlink`",
            ),
            (
                "[[health.disks]]\npath = '/'\nmin_free_mb = 1",
                "line 3: unknown setting `health.disks.min_free_mb`; the nearest known one is `health.disks.min_free_mib`",
            ),
            ("http.listen = '9817'", "line 1: give an IP address and a port"),
            ("slurm.mode = 'external'", "expected `systemd` or `child`"),
            ("[node]\nfeatures = ['a b']", "line 2: \"a b\" is not a usable feature"),
            ("node.name = 'ALL'", "line 1: \"ALL\" is not a usable node name"),
            (
                "```toml\nnode.weight = '3'\n```",
                "line 2: invalid type: string \"3\", expected a whole number",
            ),
            ("node.features = 'ib'", "expected a list such as"),
            ("host.root = 'x'", "host.root must be an absolute path"),
            ("kubernetes.heartbeat_seconds = 0", "from 1 to 600"),
        ] {
            let error = Settings::parse(text).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
