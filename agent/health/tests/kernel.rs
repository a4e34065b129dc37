//! The kernel log's parser.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sna_health::kernel::Parser;
use sna_plan::health::Fault;
use sna_plan::one_line;

/// A message, and its verdict: `!` is serious, `.` is minor, and nothing is no fault.
const CASES: &[(&str, &str)] = &[
    ("NVRM: Xid (PCI:0000:3b:00): 13, pid='<unknown>', name=<unknown>, Graphics Exception", ".xid"),
    ("NVRM: Xid (PCI:0000:3b:00): 45, pid=7, name=a, Ch 00000002 caused by previous Xid 79", ".xid"),
    ("NVRM: Xid (PCI:0000:3b:00): 63, pid=7, Row Remapper: New row marked for remapping", ".xid"),
    ("NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, pid=7, Contained: SM (0x1). RST: No", ".xid"),
    ("NVRM: Xid (0000:3b:00): 14, Channel 00000001", ".xid"),
    ("NVRM: Xid (PCI:0009:01:00): 79, GPU has fallen off the bus.", "!xid"),
    ("NVRM: Xid (PCI:0000:3b:00): 119, pid=7, name=a, Timeout after 6s of waiting", "!xid"),
    ("NVRM: Xid (PCI:0009:01:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link -1 (0x0)", ".xid"),
    ("NVRM: Xid (PCI:0009:01:00): 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 01 (0x0)", "!xid"),
    ("NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (Reset)", "!xid"),
    ("NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)", ""),
    ("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", "!gpu"),
    (
        r"NVRM: The NVIDIA GPU 0000:3b:00.0\x0aNVRM: (PCI ID: 10de:20b2) has\x0aNVRM: fallen off the bus",
        "!gpu",
    ),
    ("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x1:0x2:3)", ".gpu"),
    ("NVRM: API mismatch: the client has the version 1.2, but", ".gpu"),
    ("NVRM: GPU at PCI:0000:3b:00: GPU-12ab", ""),
    ("nvidia-nvswitch0: SXid (PCI:0000:a1:00.0): 20034, Fatal, Link 3 LTSSM Fault Up", "!sxid"),
    ("nvidia-nvswitch0: SXid (PCI:0000:a1:00.0): 20034, Severity 1 Engine instance 3", ""),
    ("nvidia-nvswitch0: SXid (PCI:0000:a1:00.0): 22013, Non-fatal, Link 3 interrupt", ".sxid"),
    (
        "mlx5_core 0000:c1:00.0: poll_health:1:(pid 0): device's health compromised - reached miss count",
        "!nic",
    ),
    ("mlx5_core 0000:c1:00.0: poll_health:2:(pid 0): Fatal error 3 detected", "!nic"),
    (
        "mlx5_core 0000:c1:00.0: wait_func:3:(pid 7): X(0x1) timeout. Will cause a leak of a command resource",
        "!nic",
    ),
    (
        "mlx5_core 0000:c1:00.0: mlx5_pcie_event:4:(pid 7): Detected insufficient power on the PCIe slot (25W).",
        ".nic",
    ),
    ("mlx5_core 0000:c1:00.1: Port module event: module 0, Cable unplugged", ""),
    ("EDAC MC2: 1 UE memory read error on DIMM_A1 (channel:0 slot:0)", "!memory"),
    ("EDAC MC2: 300 CE memory read error on UE (channel:0 slot:0)", ""),
    ("EDAC MC0: Giving out device to module skx_edac", ""),
    ("mce: [Hardware Error]: Machine check events logged", ""),
    ("mce: [Hardware Error]: CPU 3: Machine Check: 0 Bank 7: 8c00", ""),
    ("mce: [Hardware Error]: CPU 3: Machine Check Exception: f Bank 1: bd80", "!memory"),
    ("mce: Uncorrected hardware memory error in user-access at 1000", "!memory"),
    ("Memory failure: 0x1000: recovery action for dirty LRU page: Recovered", "!memory"),
    ("Out of memory: Killed process 7 (train)", ""),
];

const PREFIXES: &[&str] = &[
    "",
    "3,17,5000,-;",
    "4,17,5000,-,caller=T7;",
    "[    5.000000] ",
    "[    5.000000] [    T7] ",
    "[Tue Feb  3 04:05:06 2026] ",
    "kern  :warn  : 2026-02-03T04:05:06,000000+00:00 ",
    "Feb  3 04:05:06 gpu01 kernel: ",
    "2026-02-03T04:05:06+00:00 gpu01 kernel: [    5.000000] ",
];

fn parse<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<Fault> {
    let (mut parser, mut faults) = (Parser::default(), Vec::new());
    pieces.into_iter().for_each(|piece| parser.feed(piece, |fault, _| faults.push(fault)));
    faults
}

fn verdict(text: &str) -> String {
    let mark = |fault: &Fault| format!("{}{}", if fault.serious { '!' } else { '.' }, fault.check);
    parse([text.as_bytes(), b"\n"]).iter().map(mark).collect()
}

#[test]
fn each_message_has_its_verdict_under_every_prefix() {
    for (message, expected) in CASES {
        for prefix in PREFIXES {
            assert_eq!(verdict(&format!("{prefix}{message}")), *expected, "{prefix}{message}");
            assert_eq!(verdict(&format!("\u{feff}{prefix}{message}\r")), *expected, "{prefix}{message}");
        }
    }
}

#[test]
fn messages_of_several_lines_are_put_together() {
    let lost = "NVRM: The NVIDIA GPU 0000:3b:00.0\nNVRM: (PCI ID: 10de:20b2) installed in this system has\n \
                SUBSYSTEM=pci\nNVRM: fallen off the bus and is not responding to commands.";
    assert_eq!(verdict(lost), "!gpu");
    let apei = |severity, section| {
        verdict(&format!(
            "{{2}}[Hardware Error]: event severity: {severity}\n{{2}}[Hardware Error]:   section_type: {section}"
        ))
    };
    assert_eq!(apei("corrected", "memory error"), "");
    assert_eq!(apei("recoverable", "memory error"), "!memory");
    assert_eq!(apei("recoverable", "PCIe error"), ".memory");
}

#[test]
fn text_that_is_only_quoted_or_not_the_kernels_is_no_fault() {
    for (message, _) in CASES {
        for prefix in [
            "14,17,5000,-;",
            "6,17,5000,-;audit: x kernel: ",
            "Feb  3 04:05:06 gpu01 alice: kernel: ",
            "[ 5.0] a[7]: ",
        ] {
            assert_eq!(verdict(&format!("{prefix}{message}")), "", "{prefix}{message}");
        }
    }
}

fn log() -> impl Strategy<Value = Vec<u8>> {
    let known = (prop::sample::select(PREFIXES), prop::sample::select(CASES), 0..200usize)
        .prop_map(|(prefix, (message, _), cut)| format!("{prefix}{message}\n").bytes().take(cut).collect());
    let piece =
        prop_oneof![8 => known, 3 => prop::collection::vec(any::<u8>(), 0..40), 1 => Just(vec![b'9'; 9000])];
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(79), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_in_any_pieces_give_the_same_safe_faults(log in log(), size in 1..300usize) {
        let faults = parse([&log[..]]);
        prop_assert_eq!(&faults, &parse(log.chunks(size)));
        for fault in faults {
            prop_assert_eq!(&one_line(&fault.message, 240), &fault.message);
            prop_assert!(fault.message.starts_with(&fault.device));
        }
    }

    #[test]
    fn rubbish_never_hides_the_next_line(log in log()) {
        let faults = parse([&log[..], b"\nNVRM: Xid (PCI:0000:3b:00): 79, x\n"]);
        prop_assert_eq!(faults.last().and_then(|fault| fault.code), Some(79));
    }

    #[test]
    fn a_jobs_name_changes_nothing(
        name in r"( Fatal |\): 79, |\\x0a|NVRM: | kernel: |\] |;|[ -~]){0,6}",
        prefix in prop::sample::select(PREFIXES),
        code in prop::sample::select(&[13, 31, 43, 45, 145][..]),
    ) {
        let line = |name| format!("{prefix}NVRM: Xid (PCI:0000:3b:00): {code}, pid=7, name={name}, X Nonfatal XC0\n");
        prop_assert_eq!(parse([line(name.as_str()).as_bytes()]), parse([line("a").as_bytes()]));
    }
}
