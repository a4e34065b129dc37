//! What doctor reports. The names and the JSON are a promise: add, but never rename or remove.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use sna_plan::one_line;

const MAX_CHARS: usize = 800;
/// How a join token and a JWT begin.
const SECRET_MARKS: [&str; 2] = ["sna1.", "eyJ"];

/// In the order of the chain, which is the order of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CheckName {
    State,
    Kubernetes,
    Crds,
    Policy,
    Controller,
    Exposure,
    Pool,
    Partitions,
    Bundle,
    Slurmrestd,
    Credential,
    Agent,
    Settings,
    Key,
    Uid,
    Clock,
    Versions,
    Cgroup,
    Names,
    ToSlurmctld,
    Slurmd,
    Sackd,
    Address,
    FromSlurmctld,
    Paths,
    Gres,
    Slurmdbd,
    SlurmConf,
    Health,
    Node,
    Prolog,
    Job,
    User,
    Home,
    Srun,
    Cleanup,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    /// It does not apply, or could not be told.
    Skipped,
    Warning,
    Failed,
}

/// Its texts are private, so that none escapes [`clean`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Verdict {
    pub status: CheckStatus,
    message: String,
    fix: Option<String>,
}

impl Verdict {
    fn new(status: CheckStatus, message: &str, fix: Option<&str>) -> Self {
        Self { status, message: clean(message), fix: fix.map(clean) }
    }

    pub fn ok(message: impl AsRef<str>) -> Self {
        Self::new(CheckStatus::Ok, message.as_ref(), None)
    }

    pub fn skipped(why: impl AsRef<str>) -> Self {
        Self::new(CheckStatus::Skipped, why.as_ref(), None)
    }

    /// Skipped for another check's sake.
    pub fn needs(other: CheckName) -> Self {
        Self::skipped(format!("needs the check `{other}` to pass"))
    }

    pub fn warning(message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(CheckStatus::Warning, message.as_ref(), Some(fix.as_ref()))
    }

    pub fn failed(message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(CheckStatus::Failed, message.as_ref(), Some(fix.as_ref()))
    }

    /// From an error of ours that is worded "fault: remedy".
    pub fn from_advice(text: &str) -> Self {
        let (message, fix) = text.split_once(": ").unwrap_or((text, "see the agent's log"));
        Self::failed(message, fix)
    }

    pub fn is_failed(&self) -> bool {
        self.status == CheckStatus::Failed
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn fix(&self) -> Option<&str> {
        self.fix.as_deref()
    }
}

/// The verdicts on one host or node so far.
#[derive(Default)]
pub struct Verdicts(pub BTreeMap<CheckName, Verdict>);

impl Verdicts {
    pub fn set(&mut self, name: CheckName, verdict: Verdict) {
        self.0.insert(name, verdict);
    }

    /// The first of these that has failed.
    pub fn broken(&self, among: &[CheckName]) -> Option<CheckName> {
        among.iter().copied().find(|name| self.0.get(name).is_some_and(Verdict::is_failed))
    }
}

/// One line without credentials, which error pages echo and people paste into settings and reasons.
fn clean(text: &str) -> String {
    let word = |word: &str| {
        let secret = SECRET_MARKS.iter().filter_map(|mark| word.find(mark)).min();
        let shown = secret.and_then(|at| word.get(..at)).map(|head| format!("{head}[redacted]"));
        let shown = shown.unwrap_or_else(|| word.to_owned());
        match shown.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
            Some((scheme, host)) => format!("{scheme}://[redacted]@{host}"),
            None => shown,
        }
    };
    one_line(text, MAX_CHARS).trim_end_matches('.').split(' ').map(word).collect::<Vec<_>>().join(" ")
}

#[derive(Clone, Debug, Serialize)]
pub struct CheckResult {
    pub name: CheckName,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The nodes or pools that this verdict is about, in a report that may cover several.
    pub subjects: Vec<String>,
}

pub fn about(
    subject: String,
    verdicts: impl IntoIterator<Item = (CheckName, Verdict)>,
) -> impl Iterator<Item = (CheckName, Option<String>, Verdict)> {
    verdicts.into_iter().map(move |(name, verdict)| (name, Some(subject.clone()), verdict))
}

/// Puts subjects with the same verdict together: by name, the worst first, then the most common.
pub fn gather(verdicts: impl IntoIterator<Item = (CheckName, Option<String>, Verdict)>) -> Vec<CheckResult> {
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for (name, subject, verdict) in verdicts {
        groups.entry((name, verdict)).or_default().extend(subject.map(|subject| one_line(&subject, 64)));
    }
    let check = |((name, verdict), mut subjects): (_, Vec<String>)| {
        subjects.sort();
        CheckResult { name, verdict, subjects }
    };
    let mut checks: Vec<CheckResult> = groups.into_iter().map(check).collect();
    checks.sort_by_key(|check| (check.name, Reverse(check.verdict.status), Reverse(check.subjects.len())));
    checks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_loses_credentials_and_control_characters() {
        let verdict = Verdict::failed(
            "HTTP 400:\n\x1b[2J X-SLURM-USER-TOKEN=eyJhbGc.eyJzdW4.c2ln and \"sna1.eyJpZCI.c3494ca1\".",
            "check https://admin:hunter2@k8s:6443/api",
        );
        assert_eq!(verdict.message(), "HTTP 400: [2J X-SLURM-USER-TOKEN=[redacted] and \"[redacted]");
        assert_eq!(verdict.fix(), Some("check https://[redacted]@k8s:6443/api"));
    }
}
