//! The cluster's cgroup.conf, which Slinky writes for pods, against this host's kernel.

use std::path::Path;

use sna_api::member::Mode;
use sna_slurm::conf::Conf;

use super::saved::SavedHost;
use crate::Verdict;

const SET: &str = "in configFiles.\"cgroup.conf\" of Slinky's values";

struct Kernel<'a> {
    /// cgroup2 is mounted at the top, by which Slurm's `autodetect` goes.
    unified_mount: bool,
    /// /proc/self/cgroup
    membership: &'a str,
}

pub fn check(saved: &SavedHost) -> Verdict {
    if saved.fetched("slurm.conf").is_none() {
        return Verdict::skipped("slurmd has not fetched the cluster's configuration yet");
    }
    let conf = saved.fetched("cgroup.conf").unwrap_or_default();
    let mount = Path::new(conf.get("cgroupmountpoint").unwrap_or("/sys/fs/cgroup"));
    let kernel = Kernel {
        unified_mount: mount.join("cgroup.controllers").exists(),
        membership: &std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
    };
    evaluate(&conf, &kernel, saved.host.mode)
}

fn evaluate(conf: &Conf, kernel: &Kernel, mode: Mode) -> Verdict {
    let plugin = match conf.get("cgroupplugin").unwrap_or("autodetect").to_ascii_lowercase().as_str() {
        "disabled" => return Verdict::ok("the cluster does not use cgroups"),
        "autodetect" => format!("cgroup/v{}", if kernel.unified_mount { 2 } else { 1 }),
        named => named.to_owned(),
    };
    let has = |v2: bool| kernel.membership.lines().any(|line| line.starts_with("0::") == v2);
    let layout = match (has(true), has(false)) {
        (true, true) => "hybrid cgroups",
        (true, false) => "cgroup v2",
        (false, true) => "cgroup v1",
        (false, false) => "no cgroups",
    };
    let is_on = |key| {
        conf.get(key).is_some_and(|value| ["yes", "true", "up", "1"].contains(&&*value.to_ascii_lowercase()))
    };
    let mismatch = format!("slurmd does not start with {plugin} on this host, which has {layout}");
    match plugin.as_str() {
        "cgroup/v1" if kernel.unified_mount || !has(false) => {
            Verdict::failed(mismatch, format!("set CgroupPlugin=autodetect {SET}, and mount /sys/fs/cgroup"))
        }
        "cgroup/v2" if !kernel.unified_mount || has(false) => Verdict::failed(
            mismatch,
            "boot the host with systemd.unified_cgroup_hierarchy=1 and cgroup_no_v1=all on the kernel's command line",
        ),
        "cgroup/v2" if mode == Mode::Systemd && is_on("ignoresystemd") => Verdict::warning(
            "the cluster sets IgnoreSystemd=yes, Slinky's default, so this host's systemd may undo jobs' cgroups",
            format!("replace it with IgnoreSystemdOnFailure=yes {SET}, which suits pods and hosts"),
        ),
        "cgroup/v2" if mode == Mode::Child && !is_on("ignoresystemd") && !is_on("ignoresystemdonfailure") => {
            Verdict::failed(
                "cgroup/v2 asks systemd for a scope, and this host has no systemd",
                format!("set IgnoreSystemdOnFailure=yes {SET}"),
            )
        }
        "cgroup/v1" | "cgroup/v2" => Verdict::ok(format!("{plugin} suits this host")),
        _ => Verdict::skipped(format!("doctor does not know the plugin {plugin}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CheckStatus;

    const SLINKY: &str = "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\n";
    const V2: Kernel = Kernel { unified_mount: true, membership: "0::/user.slice/session-3.scope\n" };
    const V1: Kernel =
        Kernel { unified_mount: false, membership: "4:memory:/user.slice\n1:name=systemd:/\n" };
    const HYBRID: Kernel =
        Kernel { unified_mount: false, membership: "4:memory:/\n1:name=systemd:/\n0::/\n" };

    #[test]
    fn the_plugin_must_suit_the_kernel_and_the_init_system() {
        for (conf, kernel, mode, status, part) in [
            (SLINKY, V2, Mode::Systemd, CheckStatus::Warning, "IgnoreSystemd=yes"),
            (SLINKY, V2, Mode::Child, CheckStatus::Ok, "cgroup/v2"),
            (SLINKY, HYBRID, Mode::Systemd, CheckStatus::Failed, "hybrid"),
            (SLINKY, V1, Mode::Systemd, CheckStatus::Failed, "has cgroup v1"),
            ("CgroupPlugin=cgroup/v1", V2, Mode::Systemd, CheckStatus::Failed, "has cgroup v2"),
            ("", HYBRID, Mode::Systemd, CheckStatus::Ok, "cgroup/v1"),
            ("", V2, Mode::Systemd, CheckStatus::Ok, "cgroup/v2"),
            ("", V2, Mode::Child, CheckStatus::Failed, "no systemd"),
            ("IgnoreSystemdOnFailure=yes", V2, Mode::Child, CheckStatus::Ok, "cgroup/v2"),
        ] {
            let verdict = evaluate(&Conf::parse(conf), &kernel, mode);
            assert!(verdict.status == status && verdict.message().contains(part), "{conf}: {verdict:?}");
        }
    }
}
