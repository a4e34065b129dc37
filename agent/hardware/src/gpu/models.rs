//! Names and families of data-centre GPUs.

use super::device::Vendor;

/// The name and family of a PCI device id, for when no driver gives one.
pub(super) fn by_id(vendor: Vendor, device: u32) -> Option<(&'static str, &'static str)> {
    Some(match (vendor, device) {
        (Vendor::Nvidia, 0x102d) => ("Tesla K80", "k80"),
        (Vendor::Nvidia, 0x15f7..=0x15f9) => ("Tesla P100", "p100"),
        (Vendor::Nvidia, 0x1db1 | 0x1db4..=0x1db6 | 0x1db8) => ("Tesla V100", "v100"),
        (Vendor::Nvidia, 0x1eb8) => ("Tesla T4", "t4"),
        (Vendor::Nvidia, 0x20b0 | 0x20b2 | 0x20b5 | 0x20f1) => ("A100", "a100"),
        (Vendor::Nvidia, 0x20b7) => ("A30", "a30"),
        (Vendor::Nvidia, 0x2235) => ("A40", "a40"),
        (Vendor::Nvidia, 0x2236) => ("A10", "a10"),
        (Vendor::Nvidia, 0x2237) => ("A10G", "a10g"),
        (Vendor::Nvidia, 0x2321 | 0x2330 | 0x2331 | 0x2339) => ("H100", "h100"),
        (Vendor::Nvidia, 0x2335 | 0x233b) => ("H200", "h200"),
        (Vendor::Nvidia, 0x2342 | 0x2348) => ("GH200", "gh200"),
        (Vendor::Nvidia, 0x26b5) => ("L40", "l40"),
        (Vendor::Nvidia, 0x26b9) => ("L40S", "l40s"),
        (Vendor::Nvidia, 0x27b8) => ("L4", "l4"),
        (Vendor::Nvidia, 0x2901) => ("B200", "b200"),
        (Vendor::Nvidia, 0x2941) => ("GB200", "gb200"),
        (Vendor::Amd, 0x66a1) => ("Instinct MI50/MI60", "mi50"),
        (Vendor::Amd, 0x738c | 0x738e) => ("Instinct MI100", "mi100"),
        (Vendor::Amd, 0x7408) => ("Instinct MI250X", "mi250"),
        (Vendor::Amd, 0x740c) => ("Instinct MI250X/MI250", "mi250"),
        (Vendor::Amd, 0x740f) => ("Instinct MI210", "mi210"),
        (Vendor::Amd, 0x74a0) => ("Instinct MI300A", "mi300a"),
        (Vendor::Amd, 0x74a1 | 0x74b5) => ("Instinct MI300X", "mi300x"),
        (Vendor::Amd, 0x74a5) => ("Instinct MI325X", "mi325x"),
        (Vendor::Amd, 0x75a0) => ("Instinct MI350X", "mi350x"),
        (Vendor::Amd, 0x75a3) => ("Instinct MI355X", "mi355x"),
        (Vendor::Intel, 0x0bd5 | 0x0bd6) => ("Data Center GPU Max 1550", "max1550"),
        (Vendor::Intel, 0x0bda | 0x0bdb) => ("Data Center GPU Max 1100", "max1100"),
        (Vendor::Intel, 0x56c0) => ("Data Center GPU Flex 170", "flex170"),
        (Vendor::Intel, 0x56c1) => ("Data Center GPU Flex 140", "flex140"),
        _ => return None,
    })
}

/// The first word with a digit: `a100` of `NVIDIA A100-SXM4-80GB`. A bare number takes the words
/// that lead up to it, as in `rtx4090`.
pub(super) fn nvidia_family(model: &str) -> Option<String> {
    let model = model.to_ascii_lowercase();
    let mut series = String::new();
    for word in model.split(|c: char| !c.is_ascii_alphanumeric()) {
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            return Some(series + word);
        } else if word.contains(|c: char| c.is_ascii_digit()) {
            return Some(word.to_owned());
        } else if !matches!(word, "nvidia" | "geforce" | "quadro" | "tesla") {
            series.push_str(word);
        }
    }
    None
}
