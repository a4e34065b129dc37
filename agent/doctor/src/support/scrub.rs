//! Keeps users' data out of a support bundle. Only what is known to be about hardware gets in.

use sna_health::kernel;
use sna_plan::health::Check;
use sna_plan::repair::{History, TEST};

/// The first words of drivers' messages, without any number.
const DRIVERS: &str = "ACPI AER APEI Buffer DMAR DMI EDAC ERST GHES Hardware I/O Linux MCE Memory NVRM XFS EXT-fs \
    amdgpu ata blk_update_request bnxt_en bnxt_re critical drm efa hfi ice ie infiniband ipmi_si ixgbe kfd mce \
    md md/raid megaraid_sas mlx_core mlx_ib mptsas nouveau nvidia nvidia-nvlink nvidia-nvswitch nvidia-peermem \
    nvidia-uvm nvme nvmen pci pcieport scsi sd thermal";
/// A process's name, a file's name or a command line may follow these.
const BEFORE_USERS_TEXT: [&str; 9] =
    ["process", "comm ", "comm:", "comm=", "task ", "sigbus", "killing", "pathname", "pid:"];
/// A process's name has at most 15 bytes, and may hold commas.
const NAME_BYTES: usize = 15;
/// The parts of nvidia-bug-report that are kept. The others have logs, command lines and environments.
const NVIDIA_SECTIONS: [&str; 9] = [
    "/proc/driver/nvidia",
    "nvidia-smi",
    "nvidia-debugdump",
    "lspci",
    "dmidecode",
    "modinfo",
    "/proc/cpuinfo",
    "/sys/",
    "ibstat",
];

fn without_names(text: &str) -> String {
    let mut text = text.to_owned();
    if let Some((before, name)) = text.split_once("pid=") {
        let name = name.split_once("name=").map_or("", |(_, name)| name);
        let window = name.get(..name.floor_char_boundary(NAME_BYTES + ", ".len())).unwrap_or_default();
        let after = window.rfind(", ").and_then(|end| name.get(end..)).unwrap_or_default();
        text = format!("{before}(a job){after}");
    }
    let lower = text.to_ascii_lowercase();
    let is_users =
        |(at, _): &(usize, &str)| !lower.get(*at..).is_some_and(|rest| rest.starts_with("processor"));
    let cuts = BEFORE_USERS_TEXT.iter().filter_map(|word| lower.match_indices(word).find(is_users));
    if let Some((at, _)) = cuts.min() {
        text.replace_range(at.., "(left out)");
    }
    text
}

/// `None` unless it is a driver's.
fn kernel_line(line: &str) -> Option<String> {
    let (_, text) = kernel::message(line)?;
    let first = text.trim_start_matches(['[', '{', '}', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9']);
    let first = first.split([' ', ':', ']']).next()?.replace(|c: char| c.is_ascii_digit() || c == '.', "");
    let is_drivers = DRIVERS.split(' ').any(|driver| driver == first) && !kernel::starts_with_a_name(text);
    let time = line.trim_end().strip_suffix(text)?;
    is_drivers.then(|| format!("{time}{}\n", without_names(text)))
}

pub fn kernel_log(log: &str) -> String {
    log.lines().filter_map(kernel_line).collect()
}

/// What a test or a reset has printed follows the first colon.
fn cut_off_output(outcome: &mut String) {
    outcome.truncate(outcome.find(": ").unwrap_or(outcome.len()));
}

/// Only the hardware's faults, and no output of the site's scripts.
pub fn history(mut history: History) -> History {
    for incident in &mut history.incidents {
        incident.faults.retain(|fault| fault.hardware);
        for fault in &mut incident.faults {
            // That check is about processes.
            fault.evidence = if fault.check == Check::Kernel.name() {
                String::new()
            } else {
                without_names(&fault.evidence)
            };
            if fault.check == TEST {
                cut_off_output(&mut fault.message);
            }
        }
        incident.tried.iter_mut().for_each(|attempt| cut_off_output(&mut attempt.outcome));
    }
    history.incidents.retain(|incident| !incident.faults.is_empty());
    history
}

/// Drops the lists of processes from the output of `nvidia-smi`, as a table and as a tree.
pub fn nvidia_smi(text: &str) -> String {
    let depth = |line: &str| line.len() - line.trim_start().len();
    let (mut list, mut kept) = (None::<&str>, String::new());
    for line in text.lines() {
        list = list.filter(|head| {
            if head.starts_with('|') { line.starts_with(['|', '+']) } else { depth(line) > depth(head) }
        });
        if list.is_none() {
            kept.extend([line, "\n"]);
            list = Some(line).filter(|line| line.contains("Processes"));
        }
    }
    kept
}

/// Each section follows a rule of underscores, and begins with its file or command.
pub fn nvidia_bug_report(text: &str) -> String {
    let section = |text: &str| {
        let title = text.lines().find(|line| !line.trim_matches(['_', ' ']).is_empty()).unwrap_or_default();
        let is_kept = NVIDIA_SECTIONS.iter().any(|known| title.contains(known)) && !title.contains("pmon");
        if is_kept { nvidia_smi(text) } else { "\n(a section is left out)\n".to_owned() }
    };
    let rule = "_".repeat(44);
    text.split(&rule).map(section).collect::<Vec<_>>().join(&rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_log_keeps_the_drivers_words_and_none_of_a_users() {
        let kept = [
            "[  12.5] NVRM: Xid (PCI:0000:12:00): 79, pid=4321, name=secret, a, GPU has fallen off the bus.",
            "2026-01-05T10:00:00+00:00 n1 kernel: pcieport 0000:00:01.0: AER: Uncorrectable (Fatal) error",
            "3,51,9,-;{1}[Hardware Error]: section_type: general processor error",
            "amdgpu 0000:03:00.0: amdgpu:  in process secret pid 7 thread secret",
            "EXT4-fs error (device sda1): ext4_lookup:1855: inode #2: comm secret: deleted inode",
            "mlx5_core 0000:3b:00.0: Port module event: module 0, Cable unplugged",
            "Memory failure: 0x1234: Sending SIGBUS to secret:77 due to hardware memory corruption",
            "NVRM: Xid (PCI:0000:12:00): 13, pid=1, name=secret",
        ];
        let dropped = [
            "secret[77]: segfault at 0 ip 1 sp 2 error 4 in secret",
            "nvme secret[77]: segfault at 0 ip 1",
            "Out of memory: Killed process 7 (secret)",
            "Command line: root=/dev/sda token=secret",
            "audit: type=1400 comm=secret",
            "14,52,9,-;NVRM: secret",
            "CPU: 3 UID: 1000 PID: 77 Comm: secret Tainted: G",
        ];
        let log = kernel_log(&[kept.join("\n"), dropped.join("\n")].join("\n"));
        assert!(
            !log.contains("secret") && !log.contains("1000") && log.lines().count() == kept.len(),
            "{log}"
        );
        for words in
            ["[  12.5] NVRM", "79, (a job), GPU has fallen off", "processor error", "Cable unplugged"]
        {
            assert!(log.contains(words), "no {words} in {log}");
        }
    }

    #[test]
    fn nvidias_report_keeps_the_gpus_and_loses_logs_and_processes() {
        let rule = "_".repeat(44);
        let report = nvidia_bug_report(&format!(
            "{rule}\n\n*** /proc/cmdline\ntoken=secret\n{rule}\n\n/usr/bin/nvidia-smi --query\n\nGPU 0\n    \
             Processes\n        Name : secret\n    Serial Number : 1322\n| Processes: |\n| 0 secret |\n+--+\n\
             {rule}\n\ndmesg:\nsecret\n"
        ));
        assert!(report.contains("Serial Number : 1322") && !report.contains("secret"), "{report}");
    }
}
