//! From a privileged pod to its host.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, ensure};
use nix::sched::{CloneFlags, setns};

pub const COMMAND: &str = "on-host";
const NEEDS: &str = "this needs a privileged pod with hostPID: true, on a host that runs systemd";
/// The image's other variables describe the pod.
const KEPT_VARIABLES: [&str; 3] = ["TERM", "NO_COLOR", "SNA_LOG"];

/// A path of the host, as the pod reaches it.
pub fn host_path(path: &str) -> String {
    format!("/proc/1/root{path}")
}

pub fn check() -> anyhow::Result<()> {
    ensure!(std::path::Path::new(&host_path("/run/systemd/system")).is_dir(), NEEDS);
    Ok(())
}

/// Runs this program again on the host, with the host's own C library and name services.
/// The process must still have one thread.
pub fn exec(arguments: &[OsString]) -> anyhow::Result<Infallible> {
    check()?;
    for name in ["net", "uts", "ipc", "mnt"] {
        let namespace = File::open(format!("/proc/1/ns/{name}")).context(NEEDS)?;
        setns(namespace, CloneFlags::empty()).context(NEEDS)?;
    }
    let kept = std::env::vars_os().filter(|(name, _)| KEPT_VARIABLES.iter().any(|kept| name == kept));
    let mut command = Command::new("/proc/self/exe");
    command.arg0(sna_api::names::PRODUCT).args(arguments).env_clear().envs(kept);
    let error = command.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin").exec();
    Err(error).context("the image's program does not run with the host's C library, which must be glibc")
}
