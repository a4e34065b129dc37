//! A directory of the site's scripts, and which of its files may run.

pub mod child;
mod descendants;
pub mod supervisor;

use std::fs;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sna_plan::health::{Check, Fault, MAX_PER_CHECK, Policy};

const ENTRY_LIMIT: usize = 4096;
const LEFTOVERS: &str = "bak disabled md new old orig rej rpmnew rpmorig rpmsave save swp tmp";

#[derive(Clone)]
pub struct ScriptDir {
    pub dir: PathBuf,
    pub owner: u32,
    pub node: String,
}

#[derive(Default)]
pub struct ScriptList {
    pub names: Vec<String>,
    /// Each with its name. The fault is serious only if the script has run before.
    pub refused: Vec<(String, Fault)>,
}

impl ScriptDir {
    /// A fault of the directory itself.
    pub(crate) fn fault(&self, what: &str) -> Fault {
        Fault::new(Check::Script, &self.dir.to_string_lossy(), what, "check the directory")
    }

    pub(crate) fn list(&self) -> Result<ScriptList, Box<Fault>> {
        let mut list = ScriptList::default();
        let read = fs::read_dir(&self.dir).and_then(|entries| entries.take(ENTRY_LIMIT).collect());
        let entries: Vec<fs::DirEntry> = match read {
            Ok(entries) => entries,
            Err(_) if is_absent(&self.dir) => return Ok(list),
            Err(error) => return Err(self.fault(&format!("cannot be read: {error}")).into()),
        };
        let names = entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned());
        let mut names: Vec<_> =
            names.filter(|name| !is_leftover(name) && !self.dir.join(name).is_dir()).collect();
        names.sort();
        let too_many = format!("there are more than {MAX_PER_CHECK} scripts");
        for name in names {
            let fault = match self.admit(&name) {
                Ok(_) if list.names.len() < MAX_PER_CHECK => {
                    list.names.push(name);
                    continue;
                }
                Ok(_) => refused(&name, &too_many, "remove another script"),
                Err(_) if Policy::is_script_name(&name) && self.is_removed(&name) => continue,
                Err(fault) => fault,
            };
            list.refused.push((name, *fault));
        }
        Ok(list)
    }

    /// The file to run, or why it is not run.
    pub(crate) fn admit(&self, name: &str) -> Result<PathBuf, Box<Fault>> {
        let file = self.inspect(name).map_err(|(why, fix)| refused(name, &why, fix))?;
        let mut start = Vec::new();
        _ = fs::File::open(&file).and_then(|file| file.take(256).read_to_end(&mut start));
        let first_line = start.split(|byte| *byte == b'\n').next().unwrap_or_default();
        if first_line.starts_with(b"#!") && first_line.ends_with(b"\r") {
            return Err(refused(name, "it has CRLF line endings", "run `dos2unix` on it"));
        }
        Ok(file)
    }

    /// [`Self::admit`], with the cause and its fix as one text.
    pub fn runnable(&self, name: &str) -> Result<PathBuf, String> {
        self.admit(name).map_err(|fault| format!("{}: {}", fault.message, fault.next_step))
    }

    /// The file to run, if nobody else could have put it there or changed it.
    pub fn vet(&self, name: &str) -> Result<PathBuf, String> {
        self.inspect(name).map_err(|(why, _)| why)
    }

    /// The error is the cause and its fix.
    fn inspect(&self, name: &str) -> Result<PathBuf, (String, &'static str)> {
        if !Policy::is_script_name(name) {
            return Err(("its name must be at most 64 letters, digits and `_.-`".into(), "rename it"));
        }
        let real = |path: &Path| fs::canonicalize(path).map_err(|error| (error.to_string(), "restore it"));
        let dir = real(&self.dir)?;
        let file = real(&dir.join(name))?;
        for path in file.ancestors().chain(dir.ancestors()) {
            let stat = fs::metadata(path).map_err(|error| (error.to_string(), "restore it"))?;
            // In a sticky directory further up, others cannot replace what is not theirs.
            let sticky = stat.is_dir() && stat.mode() & 0o1000 != 0 && path != dir;
            if stat.uid() != 0 && stat.uid() != self.owner {
                return Err((format!("{} is not owned by root", path.display()), "run `chown root` on that"));
            } else if stat.mode() & 0o022 != 0 && !sticky {
                let why = format!("{} is writable by its group or by others", path.display());
                return Err((why, "run `chmod go-w` on that"));
            } else if path == file && (!stat.is_file() || stat.mode() & 0o100 == 0) {
                return Err(("it is not an executable file".into(), "run `chmod u+x` on it"));
            }
        }
        Ok(file)
    }

    /// Only a file that is known to be gone ends its faults.
    pub(crate) fn is_removed(&self, name: &str) -> bool {
        is_absent(&self.dir) || (self.dir.is_dir() && is_absent(&self.dir.join(name)))
    }
}

fn is_absent(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

pub fn refused(name: &str, why: &str, fix: &str) -> Box<Fault> {
    let step = format!("{fix}, or remove the file");
    let (device, what) = (format!("script {name}"), format!("is not run: {why}"));
    Fault::new(Check::Script, &device, &what, &step).kind("refused").definite().into()
}

fn is_leftover(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    name.starts_with(['.', '#'])
        || name.starts_with("README")
        || name.ends_with('~')
        || LEFTOVERS.split(' ').any(|leftover| leftover == extension)
        || extension.starts_with("dpkg-")
        || extension.starts_with("ucf-")
}
