//! slurmd's unit as the site has it, with its drop-ins and environment files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::files;
use crate::paths::{DROP_IN, SLURMD_UNIT};
use crate::site_options::SiteOptions;

/// Where systemd looks for units, in order of precedence.
const FOLDERS: [&str; 7] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
const MAX_BYTES: usize = 1 << 20;
const MAX_FILES: usize = 256;

/// One assignment, in a unit or an environment file.
#[derive(Clone)]
pub struct UnitLine {
    path: PathBuf,
    number: usize,
    pub key: String,
    pub value: String,
}

impl UnitLine {
    /// Such as `/etc/default/slurmd:3`.
    pub fn place(&self) -> String {
        format!("{}:{}", self.path.display(), self.number)
    }

    /// systemd reads it after our drop-in.
    pub fn overrides_ours(&self) -> bool {
        self.path.extension() == Some("conf".as_ref())
            && self.path.file_name() > Path::new(DROP_IN).file_name()
    }
}

impl std::fmt::Display for UnitLine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} has {}={}", self.place(), self.key, sna_plan::one_line(&self.value, 120))
    }
}

/// Every line but those of our own drop-in, in the order in which systemd reads them.
pub struct SiteUnit(pub Vec<UnitLine>);

impl SiteUnit {
    pub fn read() -> Self {
        let unit =
            FOLDERS.iter().map(|folder| Path::new(folder).join(SLURMD_UNIT)).find(|path| path.exists());
        let mut drop_ins = BTreeMap::new();
        for kind in [SLURMD_UNIT, "service"] {
            let entries =
                FOLDERS.iter().filter_map(|folder| Path::new(&format!("{folder}/{kind}.d")).read_dir().ok());
            for entry in entries.flatten().flatten().take(MAX_FILES) {
                drop_ins.entry(entry.file_name()).or_insert(entry.path());
            }
        }
        let is_theirs =
            |path: &PathBuf| path.extension() == Some("conf".as_ref()) && path != Path::new(DROP_IN);
        Self(
            unit.into_iter()
                .chain(drop_ins.into_values().filter(is_theirs))
                .flat_map(|path| read(&path))
                .collect(),
        )
    }

    /// The lines of a setting that adds up, since it was last emptied.
    pub fn all(&self, key: &str) -> Vec<&UnitLine> {
        let lines = self.0.iter().rev().filter(|line| line.key == key);
        let mut lines: Vec<_> = lines.take_while(|line| !line.value.is_empty()).collect();
        lines.reverse();
        lines
    }

    pub fn environment_files(&self) -> Vec<PathBuf> {
        let patterns = self.all("EnvironmentFile").into_iter().map(|line| line.value.trim_start_matches('-'));
        let paths = |pattern: &str| match glob::glob(pattern) {
            Ok(found) if pattern.contains(['*', '?', '[']) => found.flatten().take(MAX_FILES).collect(),
            _ => vec![PathBuf::from(pattern)],
        };
        patterns.flat_map(paths).collect()
    }

    /// The last line of the environment files that sets it. These win over `Environment=`.
    pub fn variable_in_files(&self, name: &str) -> Option<UnitLine> {
        let line =
            self.environment_files().iter().flat_map(|path| read(path)).rfind(|line| line.key == name)?;
        let unquoted = shlex::split(&line.value).filter(|_| line.value.starts_with(['"', '\'']));
        Some(UnitLine { value: unquoted.map_or(line.value.clone(), |parts| parts.join(" ")), ..line })
    }

    pub fn variable(&self, name: &str) -> Option<UnitLine> {
        let assigned = |line: &UnitLine| {
            let words = shlex::split(&line.value)?;
            let value = words.iter().rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
            Some(UnitLine { key: name.to_owned(), value: value.to_owned(), ..line.clone() })
        };
        self.variable_in_files(name).or_else(|| self.all("Environment").into_iter().rev().find_map(assigned))
    }

    pub fn options(&self) -> SiteOptions {
        SiteOptions::parse(&self.variable("SLURMD_OPTIONS").map(|line| line.value).unwrap_or_default())
    }
}

fn read(path: &Path) -> Vec<UnitLine> {
    let text =
        Some(path).filter(|path| path.is_file()).and_then(|path| files::read_text(path, MAX_BYTES).ok()?);
    parse(path, &text.unwrap_or_default())
}

fn parse(path: &Path, text: &str) -> Vec<UnitLine> {
    let mut lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.starts_with(['#', ';']));
    let mut found = Vec::new();
    while let Some((line, number)) = lines.next() {
        let Some((key, value)) = line.split_once('=') else { continue };
        let mut value = value.trim().to_owned();
        // A value goes on after a backslash, and in an environment file until its quote is closed.
        let is_open = |value: &str| {
            ['"', '\''].iter().any(|quote| value.starts_with(*quote) && value.matches(*quote).count() == 1)
        };
        while (value.ends_with('\\') || is_open(&value))
            && let Some((next, _)) = lines.next()
        {
            value = format!("{} {next}", value.trim_end_matches('\\'));
        }
        found.push(UnitLine { path: path.to_owned(), number, key: key.trim().to_owned(), value });
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_come_from_the_last_file_else_from_the_unit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let unit = format!(
            "[Service]\nEnvironmentFile=-{}\nEnvironment=A=b \\\n \"SLURMD_OPTIONS=-M -c\"\n",
            file.path().display()
        );
        let unit = SiteUnit(parse(Path::new("/unit"), &unit));
        assert_eq!(unit.variable("SLURMD_OPTIONS").unwrap().to_string(), "/unit:3 has SLURMD_OPTIONS=-M -c");
        std::fs::write(&file, "#SLURMD_OPTIONS=-b\r\nSLURMD_OPTIONS=\"--extra 'a b'\r\n -f /x\"\r\n")
            .unwrap();
        let options = unit.options();
        assert_eq!(
            (options.kept, options.harmful),
            (vec!["--extra".into(), "a b".into()], vec!["-f".into()])
        );
    }
}
