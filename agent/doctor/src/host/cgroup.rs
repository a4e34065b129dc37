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
    let Some(mut slurm_conf) = saved.fetched("slurm.conf") else {
        return Verdict::skipped("slurmd has not fetched the cluster's configuration yet");
    };
    let included: Vec<_> = slurm_conf.all("include").filter_map(|name| saved.fetched(name)).collect();
    included.into_iter().for_each(|file| slurm_conf.append(file));
    let conf = saved.fetched("cgroup.conf").unwrap_or_default();
    let mount = Path::new(conf.get("cgroupmountpoint").unwrap_or("/sys/fs/cgroup"));
    let kernel = Kernel {
        unified_mount: mount.join("cgroup.controllers").exists(),
        membership: &std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
    };
    evaluate(&conf, &slurm_conf, &kernel, saved.host.mode)
}

fn evaluate(conf: &Conf, slurm_conf: &Conf, kernel: &Kernel, mode: Mode) -> Verdict {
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
    let needs_systemd = !is_on(conf, "ignoresystemd");
    let mismatch = format!("slurmd does not start with {plugin} on this host, which has {layout}");
    match plugin.as_str() {
        "cgroup/v1" if kernel.unified_mount || !has(false) => {
            Verdict::failed(mismatch, format!("set CgroupPlugin=autodetect {SET}, and mount /sys/fs/cgroup"))
        }
        "cgroup/v2" if !kernel.unified_mount || has(false) => Verdict::failed(
            mismatch,
            "boot the host with systemd.unified_cgroup_hierarchy=1 and cgroup_no_v1=all on the kernel's command line",
        ),
        // Slurm gives up on a missing D-Bus before it looks at IgnoreSystemdOnFailure.
        "cgroup/v2" if needs_systemd && mode == Mode::Child => Verdict::failed(
            "cgroup/v2 asks systemd for a scope, and this host has no systemd",
            format!("set IgnoreSystemd=yes {SET}"),
        ),
        "cgroup/v2" if needs_systemd && is_on(conf, "ignoresystemdonfailure") => Verdict::warning(
            "the cluster sets IgnoreSystemdOnFailure=yes, with which slurmd does not start in Slinky's worker pods",
            format!("replace it with IgnoreSystemd=yes {SET}, which suits pods and hosts"),
        ),
        "cgroup/v1" | "cgroup/v2" => limits(&plugin, conf, slurm_conf),
        _ => Verdict::skipped(format!("doctor does not know the plugin {plugin}")),
    }
}

/// Whether jobs have limits is the site's choice. Asking for limits that nothing enforces is a mistake.
fn limits(plugin: &str, conf: &Conf, slurm_conf: &Conf) -> Verdict {
    let kinds =
        [("constraincores", "cores"), ("constrainramspace", "memory"), ("constraindevices", "devices")];
    let asked: Vec<_> = kinds.into_iter().filter(|(key, _)| is_on(conf, key)).map(|(_, kind)| kind).collect();
    let asked = asked.join(", ");
    if asked.is_empty() {
        Verdict::ok(format!("{plugin} suits this host, and cgroup.conf sets no limits on jobs"))
    } else if slurm_conf.get("taskplugin").is_some_and(|plugins| plugins.contains("cgroup")) {
        Verdict::ok(format!("{plugin} suits this host, and limits jobs' {asked}"))
    } else {
        Verdict::warning(
            format!("cgroup.conf limits jobs' {asked}, which has no effect without task/cgroup"),
            "add task/cgroup to controller.extraConfMap.TaskPlugin in Slinky's values",
        )
    }
}

fn is_on(conf: &Conf, key: &str) -> bool {
    conf.get(key).is_some_and(|value| ["yes", "true", "up", "1"].contains(&&*value.to_ascii_lowercase()))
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
            (SLINKY, V2, Mode::Systemd, CheckStatus::Ok, "no limits"),
            (SLINKY, V2, Mode::Child, CheckStatus::Ok, "cgroup/v2"),
            (SLINKY, HYBRID, Mode::Systemd, CheckStatus::Failed, "hybrid"),
            (SLINKY, V1, Mode::Systemd, CheckStatus::Failed, "has cgroup v1"),
            ("CgroupPlugin=cgroup/v1", V2, Mode::Systemd, CheckStatus::Failed, "has cgroup v2"),
            ("", HYBRID, Mode::Systemd, CheckStatus::Ok, "cgroup/v1"),
            ("", V2, Mode::Systemd, CheckStatus::Ok, "cgroup/v2"),
            ("", V2, Mode::Child, CheckStatus::Failed, "no systemd"),
            ("IgnoreSystemdOnFailure=yes", V2, Mode::Child, CheckStatus::Failed, "no systemd"),
            ("IgnoreSystemdOnFailure=yes", V2, Mode::Systemd, CheckStatus::Warning, "worker pods"),
            (
                "IgnoreSystemdOnFailure=yes\nIgnoreSystemd=yes",
                V2,
                Mode::Systemd,
                CheckStatus::Ok,
                "cgroup/v2",
            ),
        ] {
            let verdict = evaluate(&Conf::parse(conf), &Conf::default(), &kernel, mode);
            assert!(verdict.status == status && verdict.message().contains(part), "{conf}: {verdict:?}");
        }
    }

    #[test]
    fn limits_need_the_task_plugin() {
        let conf =
            Conf::parse(&format!("{SLINKY}ConstrainCores=yes\nConstrainRAMSpace=Yes\nConstrainDevices=no"));
        for (slurm_conf, status, part) in [
            ("TaskPlugin=task/affinity,task/cgroup", CheckStatus::Ok, "limits jobs' cores, memory"),
            ("TaskPlugin=task/affinity", CheckStatus::Warning, "cores, memory, which has no effect"),
            ("", CheckStatus::Warning, "without task/cgroup"),
        ] {
            let verdict = evaluate(&conf, &Conf::parse(slurm_conf), &V2, Mode::Systemd);
            assert!(
                verdict.status == status && verdict.message().contains(part),
                "{slurm_conf}: {verdict:?}"
            );
        }
    }
}
