//! Whether the pool's reboot windows are open, by the host's time zone files.

use std::path::{Component, Path};

use anyhow::{Context, ensure};
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::tz::TimeZone;
use sna_api::rollout::Rollout;

use crate::files;

const ZONES: &str = "/usr/share/zoneinfo";

pub fn are_open(rollout: &Rollout, now: Timestamp) -> anyhow::Result<bool> {
    if rollout.reboot_windows.is_empty() {
        return Ok(true);
    }
    let local = match rollout.time_zone.as_deref() {
        None | Some("UTC") => TimeZone::UTC,
        Some(name) => zone(name).ok().with_context(|| {
            format!(
                "this host has no time zone {name:?}: correct the pool's rollout.timeZone, or install tzdata"
            )
        })?,
    }
    .to_datetime(now);
    let weekday = local.weekday().to_monday_zero_offset().unsigned_abs();
    let minute = u16::from(local.hour().unsigned_abs()) * 60 + u16::from(local.minute().unsigned_abs());
    Ok(rollout.reboot_windows.iter().any(|window| window.contains(weekday, minute)))
}

fn zone(name: &str) -> anyhow::Result<TimeZone> {
    ensure!(Path::new(name).components().all(|part| matches!(part, Component::Normal(_))));
    let bytes = files::read(Path::new(ZONES).join(name), 1 << 20)?.context("no such file")?;
    Ok(TimeZone::tzif(name, &bytes)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn open(zone: &str, time: &str) -> anyhow::Result<bool> {
        let rollout =
            json!({"timeZone": zone, "rebootWindows": [{"days": ["Sat"], "start": "02:00", "end": "04:00"}]});
        are_open(&serde_json::from_value(rollout).unwrap(), time.parse().unwrap())
    }

    #[test]
    fn windows_go_by_the_named_zone() {
        assert!(open("UTC", "2026-07-04T02:00:00Z").unwrap());
        assert!(!open("UTC", "2026-07-05T02:00:00Z").unwrap());
        for zone in ["Mars/Olympus", "../../../etc/localtime"] {
            assert!(open(zone, "2026-07-04T02:00:00Z").unwrap_err().to_string().contains("rollout.timeZone"));
        }
        if !Path::new(ZONES).join("Asia/Tokyo").exists() {
            return eprintln!("skipped the rest: tzdata is not installed");
        }
        assert!(open("Asia/Tokyo", "2026-07-03T17:30:00Z").unwrap());
        assert!(!open("Asia/Tokyo", "2026-07-04T02:30:00Z").unwrap());
    }
}
