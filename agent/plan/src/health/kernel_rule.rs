//! A rule for the kernel log, as a site writes it and as the agent has it built in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pattern::matches;
use super::{BUILT_IN_RULES, Check, CheckAction, Fault};

/// A rule for the kernel log.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KernelRule {
    /// A name of your own, or that of the built-in rule to change.
    #[schemars(length(max = 32), pattern(r"^[A-Za-z0-9_][A-Za-z0-9_-]*$"))]
    pub name: String,
    /// How the message starts. * stands for a word, {device} for the word that names the device, and ** for any text.
    #[serde(rename = "match")]
    #[schemars(length(min = 1, max = 255), pattern(r"^[^\x00-\x1f\x7f]*$"))]
    pub pattern: Option<String>,
    /// drain, report or ignore.
    pub action: CheckAction,
    /// What the finding says, after the device's name.
    #[schemars(length(min = 1, max = 255), pattern(r"^[^\x00-\x1f\x7f]*$"))]
    pub message: Option<String>,
}

pub struct BuiltInRule {
    pub name: &'static str,
    pub check: Check,
    pub effect: RuleEffect,
    /// `{device}` is replaced.
    pub device: &'static str,
    pub what: &'static str,
    pub next_step: &'static str,
    pub patterns: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleEffect {
    /// An exception to the rules below it.
    Ignore,
    Report,
    Drain,
    /// It drains, and a reboot may mend it.
    Reboot,
}

impl BuiltInRule {
    fn fault(&self, device: &str) -> Fault {
        let mut name = self.device.replace("{device}", device);
        if device.is_empty() && name != self.device {
            // Some of a driver's messages name no device.
            name = format!("a {}", name.trim_end());
        }
        // As the counters name it, so that one memory error is one finding.
        let kind = if self.name == "edac-ue" { "" } else { self.name };
        let fault = Fault::new(self.check, &name, self.what, self.next_step).kind(kind);
        let fault = fault
            .serious_if(matches!(self.effect, RuleEffect::Drain | RuleEffect::Reboot))
            .repairable_if(self.effect == RuleEffect::Reboot);
        Fault { rule: self.name.into(), ..fault }
    }
}

impl KernelRule {
    fn fault(&self, device: &str) -> Fault {
        if let Some(built_in) = BUILT_IN_RULES.iter().find(|known| known.name == self.name) {
            return built_in.fault(device);
        }
        let device = if device.is_empty() { "the kernel" } else { device };
        let what = format!("logged a message that matches the rule {}", self.name);
        let fault = Fault::new(Check::Kernel, device, &what, "see `dmesg`").kind(&self.name);
        Fault { rule: self.name.clone(), ..fault.serious_if(self.action == CheckAction::Drain) }
    }

    /// The fault of the first rule that matches. The site's come first, and its `match` replaces a built-in one.
    pub fn apply(site: &[Self], message: &str) -> Option<Fault> {
        let own = |name: &str| site.iter().find(|rule| rule.name == name);
        let of_site = |rule: &Self| Some(rule.fault(matches(rule.pattern.as_ref()?, message)?));
        let built_in = |rule: &BuiltInRule| {
            let device = rule.patterns.iter().find_map(|pattern| matches(pattern, message))?;
            // These patterns start with any driver's name. Only the address tells them from a job's file name.
            let is_genuine = rule.check != Check::Pcie
                || device.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c));
            (is_genuine && own(rule.name).is_none_or(|own| own.pattern.is_none())).then(|| rule.fault(device))
        };
        let fault = site.iter().find_map(of_site).or_else(|| BUILT_IN_RULES.iter().find_map(built_in))?;
        let is_exception = |rule: &BuiltInRule| rule.name == fault.rule && rule.effect == RuleEffect::Ignore;
        if own(&fault.rule).is_none() && BUILT_IN_RULES.iter().any(is_exception) {
            return None;
        }
        Some(match own(&fault.rule).and_then(|rule| rule.message.as_ref()) {
            Some(what) => fault.clone().message(&format!("{} {what}", fault.device)),
            None => fault,
        })
    }
}
