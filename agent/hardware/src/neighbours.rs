//! Which switch a port is cabled to, from the output of `lldpcli` and `smpquery`.

use std::collections::BTreeMap;

use serde::Deserialize;

/// `lldpcli -f json0`, in which every element is a list.
#[derive(Deserialize)]
struct Lldp {
    lldp: Vec<Interfaces>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Interfaces {
    interface: Vec<LldpInterface>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LldpInterface {
    name: String,
    age: String,
    chassis: Vec<Chassis>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chassis {
    id: Vec<Text>,
    name: Vec<Text>,
    capability: Vec<Capability>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Text {
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capability {
    #[serde(rename = "type")]
    kind: String,
    enabled: bool,
}

/// What a switch calls itself until somebody names it.
const FACTORY_NAMES: [&str; 6] =
    ["localhost", "localhost.localdomain", "switch", "sonic", "cumulus", "(none)"];

fn is_given(name: &str) -> bool {
    !name.is_empty() && !FACTORY_NAMES.iter().any(|factory| name.eq_ignore_ascii_case(factory))
}

impl Chassis {
    fn switch(&self) -> Option<&str> {
        let forwards = |able: &Capability| able.enabled && ["Bridge", "Router"].contains(&able.kind.as_str());
        if !self.capability.is_empty() && !self.capability.iter().any(forwards) {
            return None;
        }
        let name = self.name.first().map(|name| name.value.trim()).filter(|name| is_given(name));
        name.or(self.id.first().map(|id| id.value.trim())).filter(|name| !name.is_empty())
    }
}

/// Parses `0 day, 00:01:05`.
fn age_seconds(age: &str) -> u64 {
    let numbers = age.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse::<u32>().ok());
    numbers.rev().zip([1, 60, 3600, 86_400]).map(|(number, unit)| u64::from(number) * unit).sum()
}

/// The switch of each interface, from `lldpcli -f json0 show neighbors details`.
pub fn from_lldp(output: &[u8]) -> Result<BTreeMap<String, String>, serde_json::Error> {
    let lldp: Lldp = serde_json::from_str(&String::from_utf8_lossy(output))?;
    let mut entries: Vec<LldpInterface> = lldp.lldp.into_iter().flat_map(|list| list.interface).collect();
    // After a recabling lldpd lists the old switch too, until its time is up. The newest comes last, and wins.
    entries.sort_by_key(|entry| std::cmp::Reverse(age_seconds(&entry.age)));
    let switch =
        |entry: &LldpInterface| Some((entry.name.clone(), entry.chassis.first()?.switch()?.to_owned()));
    Ok(entries.iter().filter_map(switch).collect())
}

/// The value of `Key:.....value`.
fn dotted<'a>(output: &'a str, key: &str) -> Option<&'a str> {
    let value = output.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim_start_matches('.').trim())
}

/// The switch that answered `smpquery nodeinfo` and `smpquery nodedesc`. `None` for another adapter.
pub fn from_smp(info: &str, description: &str) -> Option<String> {
    let guid = dotted(info, "Guid").filter(|_| dotted(info, "NodeType") == Some("Switch"))?;
    let description = dotted(description, "Node Description")?;
    // A managed switch says `MF0;leaf01:MQM9700/U1`, and every unmanaged one the same few words.
    let name = match description.strip_prefix("MF0;") {
        Some(rest) => rest.split(':').next().unwrap_or(rest),
        None if description.contains(char::is_whitespace) => "",
        None => description,
    };
    Some(if is_given(name) { name.to_owned() } else { format!("ib-{}", guid.trim_start_matches("0x")) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newest_switch_on_a_port_counts() {
        let entry = |port: &str, age: &str, name: &str, kind: &str| {
            json!({"name": port, "age": age, "chassis": [{
                "id": [{"type": "mac", "value": "02:00:00:00:00:01"}],
                "name": [{"value": name}],
                "capability": [{"type": kind, "enabled": true}, {"type": "Router", "enabled": false}],
            }]})
        };
        let output = json!({"lldp": [{"interface": [
            entry("eth0", "0 day, 00:09:00", "new", "Bridge"),
            entry("eth0", "1 day, 00:00:01", "old", "Bridge"),
            entry("eth0", "0 day, 00:00:02", "host7", "Station"),
            entry("eth1", "0 day, 00:00:02", "sonic", "Router"),
            {"name": "eth2"},
        ]}]});
        let found = from_lldp(output.to_string().as_bytes()).unwrap();
        assert_eq!(json!(found), json!({"eth0": "new", "eth1": "02:00:00:00:00:01"}));
        assert!(from_lldp(br#"{"lldp": [{}]}"#).unwrap().is_empty());
        assert!(from_lldp(b"{}").is_err());
    }

    #[test]
    fn an_infiniband_switch_without_a_name_goes_by_its_guid() {
        let name = |kind: &str, description: &str| {
            let info = format!("NodeType:....{kind}\nSystemGuid:..0x01\nGuid:........0x0002c90300aa\n");
            from_smp(&info, &format!("Node Description:....{description}\n"))
        };
        assert_eq!(name("Switch", "MF0;leaf01:MQM9700/U1").unwrap(), "leaf01");
        assert_eq!(name("Switch", "rail-3").unwrap(), "rail-3");
        assert_eq!(name("Switch", "Quantum-2 Mellanox Technologies").unwrap(), "ib-0002c90300aa");
        assert_eq!(name("Channel Adapter", "host7"), None);
    }
}
