//! Tells one physical part from another, by the labels in a finding's `part`.

use std::collections::BTreeMap;

/// In the order in which they name a part. A GPU that has stopped answering still has its UUID.
const LABELS: [&str; 4] = ["UUID ", "serial ", "GUID ", "MAC "];

fn labels(part: &str) -> impl Iterator<Item = (&'static str, &str)> {
    // NVIDIA's driver writes question marks for a UUID that it cannot read.
    let find = |kind| part.split(", ").find(|label| label.starts_with(kind) && !label.contains('?'));
    LABELS.into_iter().filter_map(move |kind| Some((kind, find(kind)?)))
}

/// Such as `serial S6EW`. A part without one may say `Unknown` or `0000`, as many others do.
pub fn identity(part: &str) -> Option<&str> {
    labels(part).map(|(_, label)| label).find(|label| label.contains(|c| ('1'..='9').contains(&c)))
}

/// The name under which the host lists the part of this device: `nvme0` for `drive nvme0n1p2`.
pub fn key(device: &str) -> String {
    let name = device.trim_end_matches('/').rsplit(' ').next().unwrap_or_default();
    let name = name.split('/').next().unwrap_or_default();
    let drive = name.strip_prefix("nvme").and_then(|rest| rest.split(['n', 'c']).next());
    drive.map_or(name.into(), |number| format!("nvme{number}"))
}

/// Whether another part is in the device's place, and the old one is nowhere in the host.
pub fn is_replaced(device: &str, old: &str, parts: &BTreeMap<String, String>) -> bool {
    let is_old = |label| labels(old).any(|known| known == label);
    let comparable = |now: &String| labels(now).any(|(kind, _)| labels(old).any(|(known, _)| known == kind));
    parts.get(&key(device)).is_some_and(comparable) && !parts.values().flat_map(|now| labels(now)).any(is_old)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_names_no_part() {
        let parts = ["serial Not Specified", "serial 00000000", "serial 000, MAC 02:77", "slot 4"];
        assert_eq!(parts.map(identity), [None, None, Some("MAC 02:77"), None]);
    }

    #[test]
    fn only_another_label_of_the_same_kind_is_a_new_part() {
        let replaced = |old: &str, parts: &[(&str, &str)]| {
            let parts = parts.iter().map(|(key, part)| ((*key).to_owned(), (*part).to_owned()));
            is_replaced("drive nvme0n1", old, &parts.collect())
        };
        assert!(replaced("slot 4, serial A", &[("nvme0", "slot 4, serial B")]));
        assert!(!replaced("serial A", &[("nvme0", "serial B"), ("nvme1", "serial A")]), "renumbered");
        assert!(!replaced("serial A", &[]), "missing");
        assert!(!replaced("serial A", &[("nvme0", "UUID U")]), "mute");
        assert!(!replaced("serial A, UUID U", &[("nvme0", "UUID GPU-????")]), "off the bus");
        assert!(!replaced("slot 4", &[("nvme0", "serial B")]), "never known");
    }
}
