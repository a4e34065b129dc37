//! A lab host that reboots itself only goes off, since no firmware is there to start it again.

use crate::host::Host;
use crate::lab::Lab;
use crate::process::lab_sh;
use crate::wait::wait_for;

impl Host {
    /// Waits for a shutdown that the host has begun, or is about to.
    #[track_caller]
    pub fn wait_until_off(&self) {
        wait_for(&format!("{} to go off", self.name()), || {
            self.is_off().then_some(()).ok_or_else(|| "on".to_owned())
        });
    }

    /// A Redfish emulator then works its power, and boots it when it reboots. The Secret `bmcs` names it.
    #[track_caller]
    pub fn add_bmc(&self) {
        lab_sh(&["bmc", self.name()]);
    }

    /// Freezes every process, until the power is cut.
    #[track_caller]
    pub fn hang(&self) {
        lab_sh(&["hang", self.name()]);
    }

    pub fn is_off(&self) -> bool {
        let off = format!("{} {} off", self.name(), self.ip());
        lab_sh(&["status"]).lines().any(|line| line == off)
    }
}

impl Lab {
    /// Boots every host that is off.
    #[track_caller]
    pub fn boot_hosts(&self) {
        let status = lab_sh(&["status"]);
        let off = status.lines().filter_map(|line| line.strip_suffix(" off")?.split(' ').next());
        std::thread::scope(|scope| off.for_each(|name| drop(scope.spawn(move || lab_sh(&["boot", name])))));
    }
}
