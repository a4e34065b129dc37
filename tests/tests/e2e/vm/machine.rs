//! The virtual machine that `tests/vm/vm.sh` boots in the place of `n1`.

use std::time::Duration;

use sna_tests::{Host, Output, wait_for_within};

use crate::packages::{in_repository, packages};
use crate::support::Site;

pub const NAME: &str = "n1";
/// An emulated processor is some ten times slower than a real one.
pub const PATIENCE: Duration = Duration::from_secs(400);

pub struct Machine {
    /// Commands reach the machine from this host.
    ctl: Host,
    address: String,
}

impl Machine {
    /// Boots a new machine, and installs the deb on it. `/lab/tmp/2.deb` is an upgrade.
    pub fn with_package(site: &Site) -> Self {
        // They are made while the machine boots.
        std::thread::spawn(packages);
        eprintln!("{}", in_repository(&format!("tests/vm/vm.sh boot {NAME}")).unwrap().trim());
        let machine = Self { ctl: site.ctl().within(PATIENCE), address: site.host(1).ip().to_owned() };
        for (release, files) in (1..).zip(packages()) {
            machine.ctl.write(&format!("/lab/tmp/{release}.deb"), std::fs::read(&files[0]).unwrap());
        }
        machine.sh("dpkg --install /lab/tmp/1.deb");
        machine
    }

    /// Runs a script that has to succeed, and returns its trimmed stdout.
    #[track_caller]
    pub fn sh(&self, script: impl AsRef<str>) -> String {
        let output = self.try_sh(&script);
        assert!(output.success(), "`{}` failed in the machine: {output}", script.as_ref());
        output.stdout
    }

    #[track_caller]
    pub fn try_sh(&self, script: impl AsRef<str>) -> Output {
        self.ctl.try_sh(self.command(script.as_ref()))
    }

    /// Repeats a script until it succeeds, and returns its trimmed stdout.
    #[track_caller]
    pub fn wait_for(&self, script: impl AsRef<str>) -> String {
        wait_for_within(PATIENCE, script.as_ref(), || {
            let output = self.try_sh(&script);
            if output.success() { Ok(output.stdout) } else { Err(output.to_string()) }
        })
    }

    /// Sends a command to QEMU's monitor.
    #[track_caller]
    pub fn monitor(&self, command: &str) -> String {
        in_repository(&format!("tests/vm/vm.sh monitor {NAME} '{command}'")).unwrap()
    }

    fn command(&self, script: &str) -> String {
        format!("/lab/vm/call.sh {} bash -ec '{}'", self.address, script.replace('\'', r"'\''"))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = format!("timeout 60 tests/vm/vm.sh exec {NAME} journalctl -n 80 --no-hostname");
            let console = format!("tests/vm/vm.sh console {NAME} | tail -n 10");
            for script in [script, console] {
                eprintln!("--- {script}\n{}", in_repository(&script).unwrap_or_else(|error| error));
            }
        }
    }
}
