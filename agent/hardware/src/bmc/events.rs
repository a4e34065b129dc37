//! What the events and states of IPMI 2.0's tables 42-2 and 42-3 mean for jobs.

/// Event types.
pub(super) const THRESHOLD: u8 = 0x01;
const SEVERITY: u8 = 0x07;
const REDUNDANCY: u8 = 0x0b;
const SENSOR_SPECIFIC: u8 = 0x6f;

/// Something that is wrong with what a sensor watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BmcCondition {
    pub what: &'static str,
    /// Data or a device has been lost. No redundant part covers for these.
    pub ends_jobs: bool,
}

pub fn sensor_kind(sensor_type: u8) -> &'static str {
    match sensor_type {
        0x01 => "temperature sensor",
        0x02 => "voltage sensor",
        0x03 => "current sensor",
        0x04 => "fan",
        0x07 => "processor",
        0x08 => "power supply",
        0x09 => "power unit",
        0x0a => "cooling device",
        0x0c => "memory",
        0x0d => "drive slot",
        0x13 => "bus",
        _ => "sensor",
    }
}

/// `None` for what is routine, such as a boot, a part's presence or a non-critical threshold.
pub(super) fn condition(sensor_type: u8, event_type: u8, offset: u8) -> Option<BmcCondition> {
    let (what, ends_jobs) = match (event_type, sensor_type, offset) {
        (THRESHOLD, _, 0x2 | 0x4) => ("is critically low", false),
        (THRESHOLD, _, 0x9 | 0xb) => ("is critically high", false),
        (SEVERITY, _, 2 | 3 | 5 | 6) => ("is in a critical state", false),
        (REDUNDANCY, _, 1 | 3..=5) => ("has lost its redundancy", false),
        (REDUNDANCY, _, 2 | 6 | 7) => ("has degraded redundancy", false),
        (SENSOR_SPECIFIC, 0x07, 0) => ("had an internal error (IERR)", true),
        (SENSOR_SPECIFIC, 0x07, 1) => ("had a thermal trip", true),
        (SENSOR_SPECIFIC, 0x07, 0xb) => ("had an uncorrectable machine check", true),
        (SENSOR_SPECIFIC, 0x07, 0xa) | (SENSOR_SPECIFIC, 0x0c, 9) => ("is throttled", false),
        (SENSOR_SPECIFIC, 0x08, 1) | (SENSOR_SPECIFIC, 0x09, 6) | (SENSOR_SPECIFIC, 0x0d, 1) => {
            ("has failed", false)
        }
        (SENSOR_SPECIFIC, 0x08 | 0x0d, 2) | (SENSOR_SPECIFIC, 0x09, 7) => ("is about to fail", false),
        (SENSOR_SPECIFIC, 0x08, 3..=5) => ("has lost its input power", false),
        (SENSOR_SPECIFIC, 0x08, 6) => ("does not match the others", false),
        (SENSOR_SPECIFIC, 0x0c, 1) => ("had an uncorrectable error", true),
        (SENSOR_SPECIFIC, 0x0c, 4) => ("has been disabled", false),
        (SENSOR_SPECIFIC, 0x0c, 5) => ("had too many corrected errors to log", false),
        (SENSOR_SPECIFIC, 0x0c, 0xa) => ("is critically hot", false),
        (SENSOR_SPECIFIC, 0x0d, 5 | 6) => ("is in a degraded or failed array", false),
        (SENSOR_SPECIFIC, 0x13, 9 | 0xa) => ("had a fatal error", true),
        // Firmware logs non-fatal PCIe errors under these too.
        (SENSOR_SPECIFIC, 0x13, 4 | 5 | 8) => ("had an uncorrectable error", false),
        (SENSOR_SPECIFIC, 0x13, 0xb) => ("is degraded", false),
        _ => return None,
    };
    Some(BmcCondition { what, ends_jobs })
}
