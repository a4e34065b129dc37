//! The parts of Redfish's resources that are read.

use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct OdataLink {
    #[serde(rename = "@odata.id")]
    pub path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SystemCollection {
    pub members: Vec<OdataLink>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum PowerState {
    On,
    Off,
    #[default]
    #[serde(other)]
    Changing,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct ComputerSystem {
    #[serde(rename = "UUID")]
    pub uuid: Option<String>,
    pub power_state: Option<PowerState>,
    pub actions: SystemActions,
    pub links: SystemLinks,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SystemActions {
    #[serde(rename = "#ComputerSystem.Reset")]
    pub reset: ResetAction,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResetAction {
    pub target: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct SystemLinks {
    pub chassis: Vec<OdataLink>,
}

/// A chassis's `Power` or `Thermal`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct ChassisSensors {
    power_supplies: Vec<ChassisPart>,
    fans: Vec<ChassisPart>,
    temperatures: Vec<ChassisPart>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct ChassisPart {
    name: Option<String>,
    status: Option<PartStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct PartStatus {
    health: Option<String>,
    state: Option<String>,
}

impl ChassisSensors {
    /// Such as `Power Supply Bay is Warning`.
    pub fn unhealthy(&self) -> impl Iterator<Item = String> {
        [&self.power_supplies, &self.fans, &self.temperatures].into_iter().flatten().filter_map(|part| {
            let status = part.status.as_ref().filter(|status| status.state.as_deref() != Some("Absent"))?;
            let health = status.health.as_deref().filter(|health| *health != "OK")?;
            Some(format!("{} has the health {health}", part.name.as_deref().unwrap_or("a part")))
        })
    }
}

impl ComputerSystem {
    /// `machine` is the hash that the host's agent reports. Firmware disagrees on the byte order of a UUID's first
    /// three fields, so both are tried.
    pub fn is_machine(&self, machine: &str) -> bool {
        let Some(uuid) = self.uuid.as_ref().map(|uuid| uuid.to_ascii_lowercase()) else { return false };
        let swap = |(index, field): (usize, &str)| match index {
            0..3 => field.as_bytes().chunks(2).rev().map(String::from_utf8_lossy).collect(),
            _ => field.to_owned(),
        };
        let swapped = uuid.split('-').enumerate().map(swap).collect::<Vec<String>>().join("-");
        [uuid, swapped].iter().any(|uuid| sna_api::seal::machine_fingerprint(uuid) == machine)
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;
    use std::process::Command;

    use sna_api::seal::machine_fingerprint;

    use super::*;

    #[test]
    fn a_uuid_matches_in_either_byte_order_and_nothing_else_does() {
        let system = |uuid: Option<&str>| ComputerSystem { uuid: uuid.map(Into::into), ..Default::default() };
        let machine = machine_fingerprint("4c4c4544-0051-3010-8052-b7c04f4e4a32");
        assert!(system(Some("4C4C4544-0051-3010-8052-B7C04F4E4A32")).is_machine(&machine));
        assert!(system(Some("44454c4c-5100-1030-8052-b7c04f4e4a32")).is_machine(&machine));
        assert!(!system(Some("4c4c4544-0051-3010-8052-b7c04f4e4a33")).is_machine(&machine));
        assert!(!system(None).is_machine("") && !system(Some("é")).is_machine(&machine));
    }

    #[test]
    #[ignore = "needs SNA_SHARED"]
    fn shared_data_redfish_samples_get_their_verdicts() {
        let folder = PathBuf::from(std::env::var_os("SNA_SHARED").unwrap()).join("health/redfish");
        let unhealthy = |bytes: Vec<u8>| {
            let sensors: ChassisSensors = serde_json::from_slice(&bytes).unwrap();
            assert!(sensors.power_supplies.len() + sensors.fans.len() > 0);
            sensors.unhealthy().collect::<Vec<_>>()
        };
        for name in ["dell-power.json", "dell-thermal.json", "hp-power.json"] {
            assert_eq!(unhealthy(std::fs::read(folder.join(name)).unwrap()), [""; 0], "{name}");
        }
        let mockup = |path: &str| {
            let (archive, path) = (
                folder.join("dmtf-public-rackmount1.tar.gz"),
                format!("public-rackmount1/{path}/index.json"),
            );
            Command::new("tar").arg("-xzOf").arg(archive).arg(path).output().unwrap().stdout
        };
        assert_eq!(unhealthy(mockup("Chassis/1U/Power")), ["Power Supply Bay has the health Warning"]);
        assert_eq!(unhealthy(mockup("Chassis/1U/Thermal")), [""; 0]);
        let systems: SystemCollection = serde_json::from_slice(&mockup("Systems")).unwrap();
        let system: ComputerSystem = serde_json::from_slice(&mockup("Systems/437XR1138R2")).unwrap();
        assert!(system.is_machine(&machine_fingerprint("38947555-7742-3448-3784-823347823834")));
        assert_eq!(system.power_state, Some(PowerState::On));
        assert_eq!(
            system.actions.reset.target,
            format!("{}/Actions/ComputerSystem.Reset", systems.members[0].path)
        );
    }
}
