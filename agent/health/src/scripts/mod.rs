//! The site's own checks: which files may run, and what their exit codes mean.

mod child;

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use sna_plan::{
    health::{Check, Fault, MAX_PER_CHECK, Policy},
    one_line,
};

use self::child::End;
use crate::{
    probe::{Outcome, complete},
    worker::Worker,
};

const ENTRY_LIMIT: usize = 4096;
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// How long a killed script gets to go.
const GRACE: Duration = Duration::from_secs(2);
const LEFTOVERS: &[&str] = &[
    "bak", "disabled", "md", "new", "old", "orig", "rej", "rpmnew", "rpmorig", "rpmsave", "save", "swp",
    "tmp",
];

#[derive(Clone)]
pub struct Site {
    pub dir: PathBuf,
    pub owner: u32,
    pub node: String,
}

#[derive(Default)]
pub struct Listing {
    pub names: Vec<String>,
    pub refused: Vec<Fault>,
}

impl Site {
    /// A fault of the directory itself.
    pub(crate) fn fault(&self, what: &str) -> Fault {
        Fault::new(Check::Script, &self.dir.to_string_lossy(), what, "check the directory")
    }

    pub(crate) fn list(&self) -> Listing {
        let mut listing = Listing::default();
        let entries = match fs::read_dir(&self.dir) {
            Ok(entries) => entries.take(ENTRY_LIMIT).flatten(),
            Err(error) => {
                let fault = self.fault(&format!("cannot be read: {error}")).minor();
                listing.refused.extend((error.kind() != ErrorKind::NotFound).then_some(fault));
                return listing;
            }
        };
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        let mut names: Vec<_> =
            names.filter(|name| !is_leftover(name) && !self.dir.join(name).is_dir()).collect();
        names.sort();
        for name in names {
            match self.vet(&name) {
                Err(why) => listing.refused.push(refused(&name, &why)),
                Ok(_) if listing.names.len() < MAX_PER_CHECK => listing.names.push(name),
                Ok(_) => listing.refused.push(refused(&name, &format!("only {MAX_PER_CHECK} scripts are"))),
            }
        }
        listing
    }

    /// The file to run, if nobody else could have put it there or changed it.
    pub fn vet(&self, name: &str) -> Result<PathBuf, String> {
        if !Policy::is_script_name(name) {
            return Err("its name must be at most 64 letters, digits and `_.-`".into());
        }
        let real = |path: &Path| fs::canonicalize(path).map_err(|error| error.to_string());
        let dir = real(&self.dir)?;
        let file = real(&dir.join(name))?;
        for path in file.ancestors().chain(dir.ancestors()) {
            let stat = fs::metadata(path).map_err(|error| error.to_string())?;
            // In a sticky directory further up, others cannot replace what is not theirs.
            let sticky = stat.is_dir() && stat.mode() & 0o1000 != 0 && path != dir;
            if stat.uid() != 0 && stat.uid() != self.owner {
                return Err(format!("{} is not owned by root", path.display()));
            } else if stat.mode() & 0o022 != 0 && !sticky {
                return Err(format!("{} is writable by its group or by others", path.display()));
            } else if path == file && (!stat.is_file() || stat.mode() & 0o100 == 0) {
                return Err("it is not an executable file".into());
            }
        }
        Ok(file)
    }

    /// Dropping the future kills the script.
    pub(crate) async fn run(self, name: String, timeout: Duration, worker: Worker) -> Outcome {
        let wanted = Arc::new(());
        let (still_wanted, script) = (Arc::downgrade(&wanted), name.clone());
        let work = move || {
            let file = self.vet(&script)?;
            let mut command = Command::new(file);
            command.env_clear().envs([("PATH", PATH), ("LC_ALL", "C"), ("SLURMD_NODENAME", &self.node)]);
            command.current_dir("/");
            child::run(command, timeout, || still_wanted.strong_count() > 0)
                .map_err(|error| format!("{error}; check its #! line and line endings"))
        };
        let fault = |what: &str| {
            let what = one_line(what, 200);
            Fault::new(Check::Script, &format!("script {name}"), &what, "run it by hand to see more")
        };
        complete(match worker.run(timeout + GRACE, work).await.unwrap_or(Ok(End::TimedOut)) {
            Err(why) => Some(refused(&name, &why).kind("start").plain()),
            Ok(End::TimedOut) => Some(fault(&format!("did not finish in {} s", timeout.as_secs()))),
            Ok(End::Exited(status, said)) => {
                let said = if said.is_empty() { said } else { format!(": {said}") };
                match status.code() {
                    Some(0) => None,
                    Some(1) => Some(fault(&format!("warns{said}")).minor()),
                    Some(2) => Some(fault(&format!("failed{said}"))),
                    _ => Some(fault(&format!("gave no verdict ({status}){said}")).kind("unknown").minor()),
                }
            }
        })
    }
}

fn refused(name: &str, why: &str) -> Fault {
    let step = "correct that, or remove the file";
    Fault::new(Check::Script, &format!("script {name}"), &format!("is not run: {why}"), step)
        .kind("refused")
        .minor()
}

fn is_leftover(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    name.starts_with(['.', '#'])
        || name.starts_with("README")
        || name.ends_with('~')
        || LEFTOVERS.contains(&extension)
        || extension.starts_with("dpkg-")
        || extension.starts_with("ucf-")
}
