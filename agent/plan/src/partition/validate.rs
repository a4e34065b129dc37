//! Checks a Partition's options, and turns them into settings.

use super::names::is_plain;
use super::options::{LARGE, SMALL};
use super::{NameSet, OptionKey, OptionMap, OptionValue, PartitionOptions};

impl PartitionOptions {
    /// The options that are given. Fails on any that Slurm would refuse, or take as something else.
    pub fn settings(&self) -> Result<OptionMap, String> {
        let flag = |set: Option<bool>| set.map(OptionValue::Flag);
        let count = |name: &str, given: Option<u32>, least: u32, most: u32| match given {
            Some(count) if !(least..=most).contains(&count) => {
                Err(format!("{name} must be from {least} to {most}"))
            }
            _ => Ok(given.map(u64::from)),
        };
        let memory = |name: &str, per_cpu, per_node| match (
            count(name, per_cpu, 1, LARGE)?,
            count(name, per_node, 1, LARGE)?,
        ) {
            (Some(_), Some(_)) => Err(format!("give {name}PerCPU or {name}PerNode, not both")),
            (per_cpu, per_node) => {
                Ok(per_cpu.map(OptionValue::PerCpu).or(per_node.map(OptionValue::PerNode)))
            }
        };
        let number = |name, given, least, most| {
            count(name, given, least, most).map(|count| count.map(OptionValue::Count))
        };
        let given = [
            (OptionKey::Default, flag(self.default)),
            (OptionKey::Hidden, flag(self.hidden)),
            (OptionKey::RootOnly, flag(self.root_only)),
            (OptionKey::ReqResv, flag(self.req_resv)),
            (OptionKey::Lln, flag(self.lln)),
            (OptionKey::DisableRootJobs, flag(self.disable_root_jobs)),
            (OptionKey::ExclusiveUser, flag(self.exclusive_user)),
            (OptionKey::OverSubscribe, self.over_subscribe.as_deref().map(sharing).transpose()?),
            (OptionKey::MaxTime, time("maxTime", self.max_time.as_deref())?),
            (OptionKey::DefaultTime, time("defaultTime", self.default_time.as_deref())?),
            (OptionKey::OverTimeLimit, number("overTimeLimit", self.over_time_limit, 0, SMALL)?),
            (OptionKey::GraceTime, number("graceTime", self.grace_time, 0, LARGE)?),
            (OptionKey::MinNodes, number("minNodes", self.min_nodes, 0, self.max_nodes.unwrap_or(LARGE))?),
            (OptionKey::MaxNodes, number("maxNodes", self.max_nodes, 0, LARGE)?),
            (OptionKey::MaxCpusPerNode, number("maxCPUsPerNode", self.max_cpus_per_node, 0, LARGE)?),
            (OptionKey::DefMem, memory("defMem", self.def_mem_per_cpu, self.def_mem_per_node)?),
            (OptionKey::MaxMem, memory("maxMem", self.max_mem_per_cpu, self.max_mem_per_node)?),
            (OptionKey::DefCpuPerGpu, number("defCPUPerGPU", self.def_cpu_per_gpu, 1, SMALL)?),
            (OptionKey::DefMemPerGpu, number("defMemPerGPU", self.def_mem_per_gpu, 1, LARGE)?),
            (OptionKey::PriorityTier, number("priorityTier", self.priority_tier, 0, SMALL)?),
            (OptionKey::PriorityJobFactor, number("priorityJobFactor", self.priority_job_factor, 0, SMALL)?),
            (
                OptionKey::PreemptMode,
                self.preempt_mode.map(|mode| OptionValue::Word(format!("{mode:?}").to_uppercase())),
            ),
            (OptionKey::AllowGroups, list("allowGroups", self.allow_groups.iter().flatten().cloned())?),
            (OptionKey::AllowAccounts, list("allowAccounts", lowered(self.allow_accounts.iter().flatten()))?),
            (OptionKey::DenyAccounts, list("denyAccounts", lowered(self.deny_accounts.iter().flatten()))?),
            (OptionKey::AllowQos, list("allowQos", lowered(self.allow_qos.iter().flatten()))?),
            (OptionKey::DenyQos, list("denyQos", lowered(self.deny_qos.iter().flatten()))?),
            (OptionKey::Qos, list("qos", lowered(&self.qos))?),
            (
                OptionKey::Topology,
                self.topology.map(|topology| OptionValue::Word(format!("{topology:?}").to_lowercase())),
            ),
        ];
        let settings = given.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        contradiction(&settings).map_or(Ok(settings), |fault| Err(fault.to_owned()))
    }

    pub fn qos_names(&self) -> NameSet {
        lowered([&self.allow_qos, &self.deny_qos].into_iter().flatten().flatten().chain(&self.qos)).collect()
    }
}

/// Slurm would drop one of the two, and say so only in its log.
fn contradiction(settings: &OptionMap) -> Option<&'static str> {
    let both = |one, other| settings.contains_key(&one) && settings.contains_key(&other);
    let overlong = match (settings.get(&OptionKey::DefaultTime), settings.get(&OptionKey::MaxTime)) {
        (Some(OptionValue::Count(default)), Some(OptionValue::Count(most))) => default > most,
        (Some(OptionValue::Unlimited), Some(OptionValue::Count(_))) => true,
        _ => false,
    };
    let whole_nodes =
        settings.get(&OptionKey::OverSubscribe) == Some(&OptionValue::Word("EXCLUSIVE".to_owned()));
    [
        (overlong, "defaultTime must not exceed maxTime"),
        (
            both(OptionKey::AllowAccounts, OptionKey::DenyAccounts),
            "give allowAccounts or denyAccounts, not both",
        ),
        (both(OptionKey::AllowQos, OptionKey::DenyQos), "give allowQos or denyQos, not both"),
        (
            whole_nodes && settings.get(&OptionKey::ExclusiveUser) == Some(&OptionValue::Flag(true)),
            "give exclusiveUser or overSubscribe EXCLUSIVE, not both",
        ),
    ]
    .into_iter()
    .find_map(|(found, fault)| found.then_some(fault))
}

fn lowered<'a>(names: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = String> {
    names.into_iter().map(|name| name.to_ascii_lowercase())
}

fn list(field: &str, names: impl Iterator<Item = String>) -> Result<Option<OptionValue>, String> {
    let names: NameSet = names.collect();
    if names.iter().any(|name| !is_plain(name) || name.eq_ignore_ascii_case("all")) {
        return Err(format!("{field} takes names of letters, digits and . _ -; for ALL, leave it out"));
    }
    Ok((!names.is_empty()).then_some(OptionValue::List(names)))
}

fn sharing(text: &str) -> Result<OptionValue, String> {
    let count = |kind, least| {
        let count: u16 = text.strip_prefix(kind)?.parse().ok()?;
        (least..10_000).contains(&count).then(|| format!("{kind}{count}"))
    };
    let word = matches!(text, "NO" | "EXCLUSIVE").then(|| text.to_owned());
    word.or(count("YES:", 2))
        .or(count("FORCE:", 1))
        .map(OptionValue::Word)
        .ok_or_else(|| "overSubscribe is NO, EXCLUSIVE, YES:2 or more, or FORCE:1 or more".to_owned())
}

/// In minutes, rounded up as Slurm does.
fn time(field: &str, text: Option<&str>) -> Result<Option<OptionValue>, String> {
    let read = |text: &str| {
        if text == "UNLIMITED" {
            return Some(OptionValue::Unlimited);
        }
        let (days, clock) = text.split_once('-').unwrap_or(("0", text));
        let parts =
            [days].into_iter().chain(clock.split(':')).map(|part| part.parse::<u16>().ok().map(u64::from));
        let [days, hours, minutes, seconds] = parts.collect::<Option<Vec<_>>>()?[..] else { return None };
        let minutes = (days * 24 + hours) * 60 + minutes + seconds.div_ceil(60);
        (1..=2_000_000).contains(&minutes).then_some(OptionValue::Count(minutes))
    };
    let wrong = || format!("{field} is [days-]hours:minutes:seconds and more than zero, or UNLIMITED");
    text.map(|text| read(text).ok_or_else(wrong)).transpose()
}
