//! The kernel log's parser.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sna_health::kernel::Parser;
use sna_plan::health::{BUILT_IN_RULES, Fault, RuleEffect};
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
    ("[Hardware Error]: System Fatal error.", "!memory"),
    ("[Hardware Error]: Uncorrected, software containable error.", "!memory"),
    ("[Hardware Error]: Deferred error, no action required.", ".memory"),
    ("[Hardware Error]: CPU:3 (19:11:1) MC21_STATUS[-|CE|MiscV|AddrV|-|-|SyndV|CECC|-|-|-]: 0x9c", ""),
    ("CPU7: Package temperature is above threshold, cpu clock is throttled (total events = 9)", ".cpu"),
    ("Out of memory: Killed process 7 (train)", ".kernel"),
    ("Memory cgroup out of memory: Killed process 7 (train)", ""),
    ("watchdog: BUG: soft lockup - CPU#1 stuck for 23s! [a b:7]", ".kernel"),
    ("watchdog: CPU3: Watchdog detected hard LOCKUP on cpu 4", ".kernel"),
    ("INFO: task a b:7 blocked for more than 122 seconds.", ".kernel"),
    ("pcieport 0000:00:02.0: AER: Uncorrected (Fatal) error received: 0000:01:00.0", "!pcie"),
    (
        "pcieport 0000:00:02.0: AER: Multiple Uncorrectable (Fatal) error message received from 0000:01:00.0",
        "!pcie",
    ),
    (
        "nvme 0000:01:00.0: AER: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible, (Unregistered Agent ID)",
        "!pcie",
    ),
    (
        "nvme 0000:01:00.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer, (Requester ID)",
        ".pcie",
    ),
    ("pcieport 0000:00:02.0: AER: Corrected error received: 0000:01:00.0", ""),
    ("nvidia 0000:01:00.0: AER: can't recover (no error_detected callback)", "!pcie"),
    ("xhci_hcd 0000:01:00.0: AER: can't recover (no error_detected callback)", ""),
    ("pcieport 0000:00:02.0: AER: device recovery failed", ".pcie"),
    (
        "pcieport 0000:00:02.0: DPC: containment event, status:0x1f01: unmasked uncorrectable error detected",
        "!pcie",
    ),
    ("pcieport 0000:00:02.0: DPC: enabled with IRQ 30", ""),
    ("pcieport 0000:00:02.0: pciehp: Slot(3-1): Link Down", ".pcie"),
    (
        "mlx5_core 0000:01:00.0: 63.008 Gb/s available PCIe bandwidth, limited by 8.0 GT/s PCIe x8 link",
        ".pcie",
    ),
    ("pci 0000:01:00.0: 32.000 Gb/s available PCIe bandwidth, limited by 2.5 GT/s PCIe x16 link", ""),
    ("nvme nvme1: Removing after probe failure status: -19", "!storage"),
    ("nvme nvme1: Device not ready; aborting shutdown, CSTS=0x1", ""),
    ("block nvme1n1: no available path - failing I/O", "!storage"),
    ("nvme nvme1: I/O tag 7 (1007) QID 3 timeout, completion polled", ""),
    ("nvme nvme1: I/O 7 QID 3 timeout, aborting", ".storage"),
    ("blk_update_request: critical medium error, dev sda, sector 8 op 0x0:(READ)", "!storage"),
    ("blk_update_request: I/O error, dev sda, sector 8 op 0x1:(WRITE)", ".storage"),
    ("operation not supported error, dev sda, sector 8 op 0x9:(WRITE_ZEROES)", ""),
    (
        "EXT4-fs error (device sda1): ext4_lookup:1853: inode #2: comm a b: deleted inode referenced",
        ".storage",
    ),
    ("BTRFS info (device sda1 state EA): forced readonly", "!storage"),
    ("BTRFS info (device sda1: state EA): forced readonly", "!storage"),
    ("XFS (dm-3): Please unmount the filesystem and rectify the problem(s)", "!storage"),
    ("md/raid:md0: Cannot continue operation (2/4 failed).", "!storage"),
    ("md/raid0md0: Disk failure on nvme1n1 detected, failing array.", "!storage"),
    ("nfs: server home not responding, still trying", ".mount"),
    (
        "LustreError: fs-OST0001-osc-ff: This client was evicted by fs-OST0001; in progress operations",
        ".mount",
    ),
    (
        "Lustre: fs-OST0001-osc-ff: Connection to fs-OST0001 (at 192.0.2.1@tcp) was lost; in progress",
        ".mount",
    ),
    ("ceph: [12ab 4321]: mds0 session blocklisted", ".mount"),
    ("ceph: mds0 caps stale", ".mount"),
    (
        "mlx5_core 0000:c1:00.0: print_health_info:1:(pid 0): Health issue observed, High temperature, severity(4) WARNING:",
        "",
    ),
    ("mlx5_core 0000:c1:00.0: temp_warn:1:(pid 0): High temperature on sensors with bit set 0 1", ".nic"),
    (
        "mlx5_core 0000:c1:00.0: Port module event[error]: module 0, Cable error, Bad or shorted cable/module",
        ".nic",
    ),
    ("amdgpu 0000:2a:00.0: {1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!", "!amd"),
    (
        "amdgpu 0000:2a:00.0: amdgpu: socket: 1, die: 0, 2 new uncorrectable hardware errors detected in umc block",
        "!amd",
    ),
    ("amdgpu 0000:2a:00.0: amdgpu: socket: 4, die: 0, 0 uncorrectable hardware errors detected in total", ""),
    ("amdgpu 0000:2a:00.0: {7}0 uncorrectable hardware errors detected in umc block", ""),
    (
        "amdgpu 0000:2a:00.0: amdgpu: socket: 4, die: 0, 10 uncorrectable hardware errors detected in total",
        "!amd",
    ),
    ("BERT: Error records from previous boot:", ".memory"),
    ("amdgpu 0000:2a:00.0: amdgpu: 2 correctable hardware errors detected in umc block", ""),
    ("amdgpu 0000:2a:00.0: Saved bad pages 130 reaches threshold value 128", "!amd"),
    ("amdgpu 0000:2a:00.0: amdgpu: GPU reset(3) failed", "!amd"),
    ("amdgpu 0000:2a:00.0: amdgpu: ring sdma0 timeout, signaled seq=1, emitted seq=2", ".amd"),
    ("amdgpu 0000:2a:00.0: {3}[Hardware Error]: Accelerator Check Architecture events logged", ".amd"),
    ("amdgpu 0000:2a:00.0: amdgpu: [gfxhub0] no-retry page fault (src_id:0 ring:0 vmid:3 pasid:9)", ".amd"),
    ("amdgpu 0000:2a:00.0: amdgpu: WARN: GPU is throttled, expect performance decrease. HBM.", ".amd"),
    ("nvidia-peermem nv_get_p2p_free_callback:1 ERROR detected invalid context", ".gpu"),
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
    assert_eq!(apei("fatal", "general processor error"), "!memory");
}

#[test]
fn every_rule_has_a_case_and_a_row_in_the_manual() {
    let found: Vec<_> = CASES.iter().flat_map(|(message, _)| parse([message.as_bytes(), b"\n"])).collect();
    let manual = include_str!("../../../docs/reference/kernel-rules.md");
    for rule in BUILT_IN_RULES {
        let action = match rule.effect {
            RuleEffect::Ignore => "ignore",
            RuleEffect::Report => "report",
            RuleEffect::Drain | RuleEffect::Reboot => "drain",
        };
        assert_eq!(found.iter().any(|fault| fault.rule == rule.name), action != "ignore", "{}", rule.name);
        let row = format!("| `{}` | `{}` | {action} |", rule.name, rule.check);
        assert!(manual.contains(&row), "the manual lacks {row}");
        assert!(rule.name.len() <= 16, "the member keeps only 16 characters of {}", rule.name);
    }
}

/// A name is up to 15 bytes of a job's choice, and its program file's name is up to 255.
#[test]
fn no_name_that_a_job_chooses_drains() {
    let fatal = || CASES.iter().filter(|(_, verdict)| verdict.starts_with('!')).map(|(message, _)| *message);
    let pieces = fatal().flat_map(|message| (0..message.len()).map(|at| message.split_at(at).1));
    let pieces = pieces.chain(["EDAC MC0: 1 UE on a (b", "MCE: Killing a due to hardware memory corruption"]);
    for piece in pieces {
        let (name, file) = piece.split_at(piece.len().min(15));
        for line in [
            format!("{name}[7]: segfault at 0 ip 1 sp 2 error 4 in {file} on a (b)[1+2]"),
            format!("{name} invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0"),
            format!("traps: {name}[7] general protection fault ip:1 sp:2 error:0 in {piece}[1+2]"),
            format!("process '/{piece}' started with executable stack"),
            format!("Out of memory: Killed process 7 ({name}) total-vm:1kB"),
            format!("INFO: task {name}:7 blocked for more than 120 seconds."),
            format!(
                "amdgpu 0000:2a:00.0: amdgpu: [gfxhub] page fault (src_id:0, for process {name} pid 7 thread {name} pid 7)"
            ),
            format!("mlx5_core 0000:c1:00.0: mlx5_cmd_out_err:1:(pid 7): {name} failed"),
        ] {
            assert!(!verdict(&format!("4,1,1,-;{line}")).contains('!'), "{line}");
        }
    }
}

#[test]
#[ignore = "needs SNA_SHARED"]
fn shared_data_lines_get_their_verdicts() {
    let shared = std::env::var("SNA_SHARED").unwrap();
    let table = std::fs::read_to_string(format!("{shared}/health/kernel-lines.tsv")).unwrap();
    let rows: Vec<Vec<_>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert!(rows.len() > 70);
    for row in rows {
        let found = match verdict(row[2]).chars().next() {
            Some('!') => "fatal",
            Some(_) => "warning",
            None => "harmless",
        };
        assert_eq!(found, row[1], "{}", row[2]);
    }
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
        let found = |name| parse([line(name).as_bytes()]).into_iter().map(|fault| fault.evidence("")).collect::<Vec<_>>();
        prop_assert_eq!(found(name.as_str()), found("a"));
    }
}
