//! Reads from Slurm's files what a host must have, for slurmd to start and for jobs to run.

use sna_api::bundle::HostNeeds;

use crate::conf::Conf;

/// Of each kind of need, so that all fit into the bundle.
const MAX_ITEMS: usize = 512;
/// A job fails without these. Slurm only logs that it lacks TaskEpilog or HealthCheckProgram.
const PROGRAMS: [&str; 3] = ["Prolog", "Epilog", "TaskProlog"];
/// The plugins that slurmd and slurmstepd load, and that a build or a package of Slurm may lack.
const PLUGINS: [(&str, &str); 12] = [
    ("AcctGatherEnergyType", "acct_gather_energy"),
    ("AcctGatherFilesystemType", "acct_gather_filesystem"),
    ("AcctGatherInterconnectType", "acct_gather_interconnect"),
    ("AcctGatherProfileType", "acct_gather_profile"),
    ("JobAcctGatherType", "jobacct_gather"),
    ("JobContainerType", "job_container"),
    ("MpiDefault", "mpi"),
    ("NamespaceType", "namespace"),
    ("PrepPlugins", "prep"),
    ("ProctrackType", "proctrack"),
    ("SwitchType", "switch"),
    ("TaskPlugin", "task"),
];

/// `read` gives the other files that slurmctld sends, by name.
pub fn of(conf: &Conf, read: &dyn Fn(&str) -> Option<String>) -> HostNeeds {
    let is_key =
        |key: &&String| key.len() < 128 && key.chars().all(|c| c.is_ascii_alphanumeric() || "_ ".contains(c));
    let includes = conf.all("include").filter(|path| path.starts_with('/') && !path.contains('%'));
    let has_own_plugstack = conf.get("plugstackconfig").is_some_and(|path| path.starts_with('/'));
    let plugstack = read("plugstack.conf").filter(|_| !has_own_plugstack).unwrap_or_default();
    let mut needs = HostNeeds {
        keys: conf.keys.iter().filter(is_key).take(MAX_ITEMS).cloned().collect(),
        includes: includes.take(MAX_ITEMS).map(str::to_owned).collect(),
        plugin_dir: conf.get("plugindir").map(str::to_owned),
        plugstack: plugstack_lines(&plugstack),
        log_file: conf.get("slurmdlogfile").map(str::to_owned),
        ..HostNeeds::default()
    };
    for key in PROGRAMS {
        for path in conf.all(&key.to_ascii_lowercase()).take(MAX_ITEMS) {
            // slurmctld sends a script that has no folder, but not what runs it.
            let program = match path {
                _ if path.starts_with('/') => Some(path.to_owned()),
                _ => read(path).and_then(|script| interpreter(&script)),
            };
            needs.programs.extend(program.map(|program| (key.to_owned(), program)));
        }
    }
    for (key, kind) in PLUGINS {
        let lower = key.to_ascii_lowercase();
        let names =
            conf.get(&lower).unwrap_or_default().split(',').filter_map(|name| name.rsplit('/').next());
        let names = names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("none"));
        needs.plugins.extend(names.take(MAX_ITEMS).map(|name| (key.to_owned(), format!("{kind}/{name}"))));
    }
    needs
}

pub fn interpreter(script: &str) -> Option<String> {
    let program = script.lines().next()?.strip_prefix("#!")?.split_whitespace().next()?;
    program.starts_with('/').then(|| program.to_owned())
}

/// The lines that a job depends on. A plugin's arguments may be secret, and are left out.
pub fn plugstack_lines(text: &str) -> Vec<String> {
    let line = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let kind = words.next().filter(|kind| ["required", "include"].contains(kind))?;
        Some(format!("{kind} {}", words.next()?))
    };
    text.trim_start_matches('\u{feff}').lines().filter_map(line).take(MAX_ITEMS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_are_found_through_includes_and_hold_no_other_value() {
        let read = |name: &str| {
            let text = match name {
                "slurm.conf" => {
                    "Include more\nProlog=/opt/a/*\nJobCompPass=secret\nTaskPlugin=affinity,task/none"
                }
                "more" => "include more\nEpilog=sent\nMpiDefault=pmix\nPartitionName=p MaxTime=1",
                "sent" => "#! /bin/zsh -e\n",
                _ => "optional a.so\nrequired b.so key=secret # c\r\ninclude /d/*",
            };
            Some(text.to_owned())
        };
        let needs = of(&Conf::load("slurm.conf", &read).unwrap(), &read);
        let values = |pairs: &std::collections::BTreeSet<(String, String)>| {
            pairs.iter().map(|(_, value)| value.clone()).collect::<Vec<_>>()
        };
        assert_eq!(values(&needs.programs), ["/bin/zsh", "/opt/a/*"]);
        assert_eq!(values(&needs.plugins), ["mpi/pmix", "task/affinity"]);
        assert_eq!(needs.plugstack, ["required b.so", "include /d/*"]);
        assert!(needs.keys.contains("PartitionName MaxTime") && !format!("{needs:?}").contains("secret"));
    }
}
