//! The machine's model, firmware and kernel, in which the hosts of a pool should be alike.

use serde::{Deserialize, Serialize};

use crate::sysfs::Dir;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Platform {
    pub model: Option<String>,
    pub bios: Option<String>,
    pub kernel: Option<String>,
    /// The PRETTY_NAME of os-release.
    pub os: Option<String>,
    /// Only root can read it.
    pub serial: Option<String>,
    /// The slowest DIMM's configured speed, in MT/s.
    pub memory_speed: Option<u32>,
}

pub(crate) fn read(root: &Dir) -> Platform {
    // udev has decoded SMBIOS already, and anyone may read its record.
    let dmi = root.text("run/udev/data/+dmi:id").unwrap_or_default();
    let speeds = dmi.lines().filter_map(|line| line.split_once("_CONFIGURED_SPEED_MTS=")?.1.parse().ok());
    let release = root.text("etc/os-release").unwrap_or_default();
    let os = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    Platform {
        os: os.map(|name| name.trim().trim_matches(['"', '\'']).to_owned()),
        serial: root.text("sys/class/dmi/id/product_serial"),
        model: root.text("sys/class/dmi/id/product_name"),
        bios: root.text("sys/class/dmi/id/bios_version"),
        kernel: root.text("proc/sys/kernel/osrelease"),
        memory_speed: speeds.filter(|speed| *speed > 0).min(),
    }
}
