//! The schema's limits, for settings that no API server has checked.

use super::{BUILT_IN_RULES, CodeRule, KernelRule, Policy};
use crate::one_line;

impl Policy {
    /// Names the first setting that is out of bounds, as a host's file spells it. Call it on each
    /// layer: merged Xid rules may be more than one layer is allowed.
    pub fn validate(&self) -> Result<(), String> {
        range("max_clock_skew_seconds", self.max_clock_skew_seconds, 5, 86_400)?;
        range("interval_seconds", self.interval_seconds, 1, 86_400)?;
        range("damping_seconds", self.damping_seconds, 0, 3600)?;
        range("gpu_timeout_seconds", self.gpu_timeout_seconds, 1, 600)?;
        range("script_interval_seconds", self.script_interval_seconds, 1, 86_400)?;
        range("script_timeout_seconds", self.script_timeout_seconds, 1, 3600)?;
        rules("xids", self.xids.as_deref().unwrap_or_default())?;
        rules("sxids", self.sxids.as_deref().unwrap_or_default())?;
        kernel_rules(self.kernel_rules.as_deref().unwrap_or_default())?;
        list("ignore_devices", self.ignore_devices.iter().flatten(), "a device's name", is_text)?;
        for disk in self.disks.iter().flatten() {
            range("disks.min_free_mib", disk.min_free_mib, 0, 1_000_000_000)?;
            range("disks.min_free_percent", disk.min_free_percent, 0, 99)?;
        }
        list("disks", self.disks.iter().flatten().map(|disk| &disk.path), "an absolute path", is_path)?;
        list("mounts", self.mounts.iter().flatten(), "an absolute path", is_path)?;
        list("units", self.units.iter().flatten(), "a unit name", |name| is_name(name, 255, ":.@\\-"))?;
        list("users", self.users.iter().flatten(), "a user name", |name| is_name(name, 255, ".@$\\-"))?;
        list("idle_scripts", self.idle_scripts.iter().flatten(), "a script's file name", Self::is_script_name)
    }

    /// For settings as they are written. An older agent cannot tell which rules its controller knows.
    pub fn validate_rule_names(&self) -> Result<(), String> {
        let is_known = |rule: &&KernelRule| BUILT_IN_RULES.iter().any(|known| known.name == rule.name);
        match self.kernel_rules.iter().flatten().find(|rule| rule.pattern.is_none() && !is_known(rule)) {
            Some(KernelRule { name, .. }) => Err(format!(
                "health.kernel_rules: no built-in rule is named \"{}\". Correct the name, or give the rule \
                 a `match`, which a change to a pool's own rule needs too",
                one_line(name, 80)
            )),
            None => Ok(()),
        }
    }

    pub fn is_script_name(name: &str) -> bool {
        is_name(name, 64, ".-")
    }
}

fn range(key: &str, value: Option<impl Into<u64>>, min: u64, max: u64) -> Result<(), String> {
    match value.map(Into::into) {
        Some(value) if !(min..=max).contains(&value) => {
            Err(format!("health.{key} is {value}, but must be from {min} to {max}"))
        }
        _ => Ok(()),
    }
}

fn rules(key: &str, rules: &[CodeRule]) -> Result<(), String> {
    if rules.len() > 64 {
        return Err(format!("health.{key} has more than 64 entries"));
    }
    for rule in rules {
        range(&format!("{key}.code"), Some(rule.code), 0, 999_999)?;
        if rules.iter().any(|other| other.code == rule.code && other.action != rule.action) {
            return Err(format!("health.{key} gives code {} two actions", rule.code));
        }
    }
    Ok(())
}

fn kernel_rules(rules: &[KernelRule]) -> Result<(), String> {
    if rules.len() > 64 {
        return Err("health.kernel_rules has more than 64 entries".into());
    }
    for rule in rules {
        let pattern = rule.pattern.as_deref();
        let problem = if !is_name(&rule.name, 32, "-") {
            "needs a name of at most 32 letters, digits, '_' and '-'"
        } else if rules.iter().any(|other| other.name == rule.name && other != rule) {
            "is given twice"
        } else if !rule.pattern.iter().chain(&rule.message).all(|text| is_text(text)) {
            "has a `match` or a `message` that is not one line of 1 to 255 characters"
        } else if let Some(problem) = pattern.and_then(super::pattern::problem) {
            problem
        } else {
            continue;
        };
        return Err(format!("health.kernel_rules: the rule \"{}\" {problem}", one_line(&rule.name, 80)));
    }
    Ok(())
}

fn list<'a>(
    key: &str,
    items: impl Iterator<Item = &'a String>,
    what: &str,
    valid: impl Fn(&str) -> bool,
) -> Result<(), String> {
    for (index, item) in items.enumerate() {
        if index >= 32 {
            return Err(format!("health.{key} has more than 32 entries"));
        }
        if !valid(item) {
            return Err(format!("health.{key}: \"{}\" is not {what}", one_line(item, 80)));
        }
    }
    Ok(())
}

fn is_path(path: &str) -> bool {
    path.starts_with('/') && is_text(path)
}

fn is_text(text: &str) -> bool {
    (1..=255).contains(&text.chars().count()) && !text.contains(|c: char| c.is_ascii_control())
}

fn is_name(name: &str, max: usize, also: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    name.len() <= max && name.starts_with(word) && name.chars().all(|c| word(c) || also.contains(c))
}
