//! A lab host that reboots itself only goes off, since no firmware is there to start it again.

use crate::lab::Lab;
use crate::process::lab_sh;

impl Lab {
    /// Boots every host that is off.
    #[track_caller]
    pub fn boot_hosts(&self) {
        let status = lab_sh(&["status"]);
        let off = status.lines().filter_map(|line| line.strip_suffix(" off")?.split(' ').next());
        std::thread::scope(|scope| off.for_each(|name| drop(scope.spawn(move || lab_sh(&["boot", name])))));
    }
}
