//! The arguments and values that many commands take.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::{ArgMatches, Args, ValueEnum};
use sna_slurm::hostlist::{self, MAX_NAMES};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct OutputArgs {
    /// The output's format
    #[arg(short, long, value_enum, default_value = "text")]
    pub output: OutputFormat,
}

pub fn wants_json(matches: &ArgMatches) -> bool {
    let format = matches.try_get_raw("output").ok().flatten();
    matches
        .subcommand()
        .map_or(format.is_some_and(|mut it| it.any(|it| it == "json")), |(_, inner)| wants_json(inner))
}

/// For a command line that cannot be parsed.
pub fn mentions_json(words: impl Iterator<Item = OsString>) -> bool {
    let line: String = words.map(|word| format!(" {}", word.to_string_lossy().replace('=', " "))).collect();
    [" -o json", " -ojson", " --output json"].iter().any(|flag| line.contains(flag))
}

#[derive(Args, Default)]
pub struct Targets {
    /// Member names or Slurm hostlists, such as 'gpu[01-16]'
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Choose members by label
    #[arg(short = 'l', long, conflicts_with = "names", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub selector: Option<String>,
    /// Choose every member in the namespace
    #[arg(long, conflicts_with_all = ["names", "selector"])]
    pub all: bool,
}

impl Targets {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.selector.is_none() && !self.all
    }

    pub fn expanded_names(&self) -> anyhow::Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for list in &self.names {
            names.extend(hostlist::expand(list)?);
            ensure!(names.len() as u64 <= MAX_NAMES, "that is more than {MAX_NAMES} names");
        }
        Ok(names)
    }
}

// For a command that may open the nodes.
#[derive(Args)]
pub struct ReopenArgs {
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub wait: WaitArgs,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
pub struct MachineArgs {
    /// Read sys/ and proc/ under this folder instead
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
pub struct WaitArgs {
    /// Wait until the change has taken effect. For a drain, that is when the last job has ended
    #[arg(long)]
    pub wait: bool,
    /// Stop waiting after this long, and fail. The change itself is not cancelled
    #[arg(long, requires = "wait", value_parser = duration)]
    pub timeout: Option<Duration>,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: u64 = 3660 * 24 * 3600;
    let parsed =
        humantime::parse_duration(text).ok().filter(|time| (1..=TEN_YEARS).contains(&time.as_secs()));
    parsed.ok_or_else(|| "give a time from 1s to 10y, such as 90s, 30m or 7d".to_owned())
}

pub fn object_name(text: &str) -> Result<String, String> {
    let usable = sna_api::names::is_object_name(text).then(|| text.to_owned());
    usable.ok_or_else(|| "use at most 63 lower-case letters, digits and '-'".to_owned())
}

pub fn https_url(text: &str) -> Result<String, String> {
    let url = text.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    url.map(|_| text.trim_end_matches('/').to_owned())
        .ok_or_else(|| "give a URL such as https://k8s.example.org:6443".to_owned())
}
