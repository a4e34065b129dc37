//! What kind of CPU `/proc/cpuinfo` describes.

use serde::{Deserialize, Serialize};

use crate::sysfs::{field, hex};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CpuVendor {
    Amd,
    /// Any maker's Arm CPU.
    Arm,
    Ibm,
    Intel,
}

/// The extensions that decide whether an optimised binary runs. Sorted, and written as in `flags`.
const INSTRUCTION_SETS: &str = "altivec amx_bf16 amx_int8 amx_tile asimd avx avx2 avx512_bf16 avx512_fp16 \
                                avx512_vnni avx512f bf16 fma i8mm sme sse4_2 sve sve2";

#[derive(Default)]
pub(super) struct CpuIdentity {
    pub model: String,
    pub vendor: Option<CpuVendor>,
    pub microarchitecture: Option<String>,
    pub instruction_sets: Vec<String>,
    /// AMD's Bulldozer era, when the kernel listed two cores of a compute unit as threads.
    pub has_compute_units: bool,
}

impl CpuIdentity {
    pub fn parse(cpuinfo: &str) -> Self {
        let get = |key| field(cpuinfo, key);
        let number = |key| get(key).and_then(|text| text.parse::<u32>().ok()).unwrap_or(0);
        let (family, model) = (number("cpu family"), number("model"));
        let mut name = get("model name").map(str::to_owned);
        let (vendor, microarchitecture) = match (get("vendor_id"), get("CPU implementer"), get("cpu")) {
            (Some("GenuineIntel"), ..) => {
                (Some(CpuVendor::Intel), intel(family, model, number("stepping")).map(str::to_owned))
            }
            (Some("AuthenticAMD"), ..) => (Some(CpuVendor::Amd), amd(family, model).map(str::to_owned)),
            (_, Some(implementer), _) => {
                let part = get("CPU part").unwrap_or_default();
                let known = hex(implementer).zip(hex(part)).and_then(|(maker, part)| arm(maker, part));
                name = (known.map(str::to_owned).or(name))
                    .or_else(|| Some(format!("Arm implementer {implementer} part {part}")));
                (Some(CpuVendor::Arm), known.map(|name| name.to_lowercase().replace(' ', "_")))
            }
            (.., Some(cpu)) if cpu.to_ascii_lowercase().starts_with("power") => {
                name = cpu.split([',', ' ']).next().map(str::to_owned);
                let generation = cpu.chars().take_while(char::is_ascii_alphanumeric).collect::<String>();
                (Some(CpuVendor::Ibm), Some(generation.to_lowercase()))
            }
            _ => (None, None),
        };
        let flags = get("flags").or(get("Features")).or(get("cpu")).unwrap_or_default();
        let flags: Vec<&str> = flags.split_ascii_whitespace().collect();
        let has = |set: &&str| flags.contains(set);
        Self {
            model: name.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" "),
            vendor,
            microarchitecture,
            instruction_sets: INSTRUCTION_SETS.split(' ').filter(has).map(str::to_owned).collect(),
            has_compute_units: vendor == Some(CpuVendor::Amd) && matches!(family, 0x15 | 0x16),
        }
    }
}

fn intel(family: u32, model: u32, stepping: u32) -> Option<&'static str> {
    Some(match (family, model) {
        (6, 0x1a | 0x1e | 0x1f | 0x2e) => "nehalem",
        (6, 0x25 | 0x2c | 0x2f) => "westmere",
        (6, 0x2a | 0x2d) => "sandybridge",
        (6, 0x3a | 0x3e) => "ivybridge",
        (6, 0x3c | 0x3f | 0x45 | 0x46) => "haswell",
        (6, 0x3d | 0x47 | 0x4f | 0x56) => "broadwell",
        (6, 0x55) if stepping >= 10 => "cooperlake",
        (6, 0x55) if stepping >= 5 => "cascadelake",
        (6, 0x4e | 0x55 | 0x5e) => "skylake",
        (6, 0x57) => "knightslanding",
        (6, 0x6a | 0x6c | 0x7d | 0x7e) => "icelake",
        (6, 0x8f) => "sapphirerapids",
        (6, 0x97 | 0x9a) => "alderlake",
        (6, 0xad | 0xae) => "graniterapids",
        (6, 0xaf) => "sierraforest",
        (6, 0xb7 | 0xba | 0xbf) => "raptorlake",
        (6, 0xcf) => "emeraldrapids",
        _ => return None,
    })
}

fn amd(family: u32, model: u32) -> Option<&'static str> {
    Some(match (family, model) {
        (0x15, _) => "bulldozer",
        (0x17, ..0x30) => "zen",
        (0x17, _) => "zen2",
        (0x19, 0x10..=0x1f | 0x60..=0xaf) => "zen4",
        (0x19, ..0x60) => "zen3",
        (0x1a, ..0x50 | 0x60..=0x7f) => "zen5",
        _ => return None,
    })
}

fn arm(implementer: u32, part: u32) -> Option<&'static str> {
    Some(match (implementer, part) {
        (0x41, 0xd08) => "Cortex A72",
        (0x41, 0xd0c) => "Neoverse N1",
        (0x41, 0xd40) => "Neoverse V1",
        (0x41, 0xd49) => "Neoverse N2",
        (0x41, 0xd4f) => "Neoverse V2",
        (0x41, 0xd84) => "Neoverse V3",
        (0x43, 0x0af) => "ThunderX2",
        (0x46, 0x001) => "A64FX",
        (0x48, 0xd01) => "Kunpeng 920",
        (0xc0, 0xac3..=0xac5) => "AmpereOne",
        _ => return None,
    })
}
