//! Checks a Partition's options, and turns them into settings.

use super::names::is_plain;
use super::options::{LARGE, SMALL};
use super::{Key, NameSet, OptionMap, PartitionOptions, Value};

impl PartitionOptions {
    /// The options that are given. Fails on any that Slurm would refuse, or take as something else.
    pub fn settings(&self) -> Result<OptionMap, String> {
        let flag = |set: Option<bool>| set.map(Value::Flag);
        let count = |name: &str, given: Option<u32>, least: u32, most: u32| match given {
            Some(count) if !(least..=most).contains(&count) => {
                Err(format!("{name} must be from {least} to {most}"))
            }
            _ => Ok(given.map(u64::from)),
        };
        let mebibytes = |name, given| count(name, given, 1, LARGE);
        let memory = |name, per_cpu, per_node| match (mebibytes(name, per_cpu)?, mebibytes(name, per_node)?) {
            (Some(_), Some(_)) => Err(format!("give {name}PerCPU or {name}PerNode, not both")),
            (per_cpu, per_node) => Ok(per_cpu.map(Value::PerCpu).or(per_node.map(Value::PerNode))),
        };
        let number =
            |name, given, least, most| count(name, given, least, most).map(|count| count.map(Value::Count));
        let given = [
            (Key::Default, flag(self.default)),
            (Key::Hidden, flag(self.hidden)),
            (Key::RootOnly, flag(self.root_only)),
            (Key::ReqResv, flag(self.req_resv)),
            (Key::Lln, flag(self.lln)),
            (Key::DisableRootJobs, flag(self.disable_root_jobs)),
            (Key::ExclusiveUser, flag(self.exclusive_user)),
            (Key::OverSubscribe, self.over_subscribe.as_deref().map(sharing).transpose()?),
            (Key::MaxTime, time("maxTime", self.max_time.as_deref())?),
            (Key::DefaultTime, time("defaultTime", self.default_time.as_deref())?),
            (Key::OverTimeLimit, number("overTimeLimit", self.over_time_limit, 0, SMALL)?),
            (Key::GraceTime, number("graceTime", self.grace_time, 0, LARGE)?),
            (Key::MinNodes, number("minNodes", self.min_nodes, 0, self.max_nodes.unwrap_or(LARGE))?),
            (Key::MaxNodes, number("maxNodes", self.max_nodes, 0, LARGE)?),
            (Key::MaxCpusPerNode, number("maxCPUsPerNode", self.max_cpus_per_node, 0, LARGE)?),
            (Key::DefMem, memory("defMem", self.def_mem_per_cpu, self.def_mem_per_node)?),
            (Key::MaxMem, memory("maxMem", self.max_mem_per_cpu, self.max_mem_per_node)?),
            (Key::DefCpuPerGpu, number("defCPUPerGPU", self.def_cpu_per_gpu, 1, SMALL)?),
            (Key::DefMemPerGpu, number("defMemPerGPU", self.def_mem_per_gpu, 1, LARGE)?),
            (Key::PriorityTier, number("priorityTier", self.priority_tier, 0, SMALL)?),
            (Key::PriorityJobFactor, number("priorityJobFactor", self.priority_job_factor, 0, SMALL)?),
            (Key::PreemptMode, self.preempt_mode.map(|mode| Value::Word(format!("{mode:?}").to_uppercase()))),
            (Key::AllowGroups, list("allowGroups", self.allow_groups.iter().flatten().cloned())?),
            (Key::AllowAccounts, list("allowAccounts", lowered(self.allow_accounts.iter().flatten()))?),
            (Key::DenyAccounts, list("denyAccounts", lowered(self.deny_accounts.iter().flatten()))?),
            (Key::AllowQos, list("allowQos", lowered(self.allow_qos.iter().flatten()))?),
            (Key::DenyQos, list("denyQos", lowered(self.deny_qos.iter().flatten()))?),
            (Key::Qos, list("qos", lowered(&self.qos))?),
            (Key::Topology, self.topology.map(|name| Value::Word(format!("{name:?}").to_lowercase()))),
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
    let overlong = match (settings.get(&Key::DefaultTime), settings.get(&Key::MaxTime)) {
        (Some(Value::Count(default)), Some(Value::Count(most))) => default > most,
        (Some(Value::Unlimited), Some(Value::Count(_))) => true,
        _ => false,
    };
    let by_user = settings.get(&Key::ExclusiveUser) == Some(&Value::Flag(true));
    let whole_nodes = settings.get(&Key::OverSubscribe) == Some(&Value::Word("EXCLUSIVE".to_owned()));
    [
        (overlong, "defaultTime must not exceed maxTime"),
        (both(Key::AllowAccounts, Key::DenyAccounts), "give allowAccounts or denyAccounts, not both"),
        (both(Key::AllowQos, Key::DenyQos), "give allowQos or denyQos, not both"),
        (whole_nodes && by_user, "give exclusiveUser or overSubscribe EXCLUSIVE, not both"),
    ]
    .into_iter()
    .find_map(|(found, fault)| found.then_some(fault))
}

fn lowered<'a>(names: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = String> {
    names.into_iter().map(|name| name.to_ascii_lowercase())
}

fn list(field: &str, names: impl Iterator<Item = String>) -> Result<Option<Value>, String> {
    let names: NameSet = names.collect();
    if names.iter().any(|name| !is_plain(name) || name.eq_ignore_ascii_case("all")) {
        return Err(format!("{field} takes names of letters, digits and . _ -; for ALL, leave it out"));
    }
    Ok((!names.is_empty()).then_some(Value::List(names)))
}

fn sharing(text: &str) -> Result<Value, String> {
    let count = |kind, least| {
        let count: u16 = text.strip_prefix(kind)?.parse().ok()?;
        (least..10_000).contains(&count).then(|| format!("{kind}{count}"))
    };
    let word = matches!(text, "NO" | "EXCLUSIVE").then(|| text.to_owned());
    word.or(count("YES:", 2))
        .or(count("FORCE:", 1))
        .map(Value::Word)
        .ok_or_else(|| "overSubscribe is NO, EXCLUSIVE, YES:2 or more, or FORCE:1 or more".to_owned())
}

/// In minutes, rounded up as Slurm does.
fn time(field: &str, text: Option<&str>) -> Result<Option<Value>, String> {
    let read = |text: &str| {
        if text == "UNLIMITED" {
            return Some(Value::Unlimited);
        }
        let (days, clock) = text.split_once('-').unwrap_or(("0", text));
        let parts =
            [days].into_iter().chain(clock.split(':')).map(|part| part.parse::<u16>().ok().map(u64::from));
        let [days, hours, minutes, seconds] = parts.collect::<Option<Vec<_>>>()?[..] else { return None };
        let minutes = (days * 24 + hours) * 60 + minutes + seconds.div_ceil(60);
        (1..=2_000_000).contains(&minutes).then_some(Value::Count(minutes))
    };
    let wrong = || format!("{field} is [days-]hours:minutes:seconds and more than zero, or UNLIMITED");
    text.map(|text| read(text).ok_or_else(wrong)).transpose()
}
