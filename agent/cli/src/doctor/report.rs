//! Doctor's report, as JSON and as people read it.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use sna_doctor::{CheckName, CheckResult, CheckStatus};
use sna_plan::one_line;
use sna_slurm::hostlist;

/// Different verdicts shown for one check and status.
const MAX_VERDICTS: usize = 5;
const MAX_LIST_CHARS: usize = 120;
const INDENT: usize = 25;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DoctorScope {
    Host,
    Cluster,
    Job,
}

/// The output of `doctor -o json`. Fields are only ever added.
#[derive(Serialize)]
pub struct DoctorReport {
    pub version: &'static str,
    pub scope: DoctorScope,
    /// The node, the namespace or the user.
    pub subject: Option<String>,
    pub checks: Vec<CheckResult>,
}

impl DoctorReport {
    pub fn count(&self, status: CheckStatus) -> usize {
        self.checks.iter().filter(|check| check.verdict.status == status).count()
    }

    /// A job that was asked for did not run, so the lack of a failure proves nothing.
    pub fn is_inconclusive(&self) -> bool {
        let mut skipped = self.checks.iter().filter(|check| check.verdict.status == CheckStatus::Skipped);
        skipped.any(|check| check.name == CheckName::Srun)
    }
}

fn label(status: CheckStatus) -> (&'static str, Style) {
    match status {
        CheckStatus::Ok => ("ok", AnsiColor::Green.on_default()),
        CheckStatus::Skipped => ("skipped", Style::new().dimmed()),
        CheckStatus::Warning => ("warning", AnsiColor::Yellow.on_default().bold()),
        CheckStatus::Failed => ("FAILED", AnsiColor::Red.on_default().bold()),
    }
}

fn listed<'a>(subjects: impl Iterator<Item = &'a String> + Clone) -> String {
    let list = one_line(&hostlist::compress(subjects.clone().map(String::as_str)), MAX_LIST_CHARS);
    match subjects.count() {
        0 => String::new(),
        1 => format!("{list}: "),
        count => format!("{list} ({count}): "),
    }
}

pub fn render(report: &DoctorReport, colour: bool) -> String {
    let mut text = String::new();
    if let Some(subject) = &report.subject {
        let kind = match report.scope {
            DoctorScope::Host => "Host",
            DoctorScope::Cluster => "Namespace",
            DoctorScope::Job => "Jobs of",
        };
        let _ = writeln!(text, "{kind} {subject}\n");
    }
    for group in report.checks.chunk_by(|a, b| (a.name, a.verdict.status) == (b.name, b.verdict.status)) {
        let (shown, rest) = group.split_at(group.len().min(MAX_VERDICTS));
        shown.iter().for_each(|check| row(&mut text, check, colour));
        if !rest.is_empty() {
            let subjects = listed(rest.iter().flat_map(|check| &check.subjects));
            let hint = "these have similar results; to see them, give their names or use -o json";
            let _ = writeln!(text, "{:INDENT$}{subjects}{hint}", "");
        }
    }
    let names = |status| {
        let checks = report.checks.iter().filter(|check| check.verdict.status == status);
        let mut names: Vec<String> = checks.map(|check| check.name.to_string()).collect();
        names.dedup();
        names.join(", ")
    };
    let mut summary = match report.count(CheckStatus::Failed) {
        0 if report.is_inconclusive() => "No check failed, but not every job was tried.".to_owned(),
        0 => "No check failed.".to_owned(),
        _ => format!("Failed: {}.", names(CheckStatus::Failed)),
    };
    if report.count(CheckStatus::Warning) > 0 {
        let _ = write!(summary, " Warnings: {}.", names(CheckStatus::Warning));
    }
    format!("{text}\n{summary}\n")
}

fn row(text: &mut String, CheckResult { name, verdict, subjects }: &CheckResult, colour: bool) {
    let (word, style) = label(verdict.status);
    let style = if colour { style } else { Style::new() };
    let list = listed(subjects.iter());
    let _ = writeln!(text, "{style}{word:<7}{style:#}  {name:<14}  {list}{}", verdict.message());
    if let Some(fix) = verdict.fix() {
        let _ = writeln!(text, "{:INDENT$}{style}fix:{style:#} {fix}", "");
    }
}

#[cfg(test)]
mod tests {
    use sna_doctor::{Verdict, gather};

    use super::*;

    #[test]
    fn a_thousand_members_fit_on_a_screen() {
        let verdicts = (1..=1000).flat_map(|number| {
            let health = match number {
                ..=200 => Verdict::failed(format!("GPU {number} fell off the bus"), "reboot"),
                _ => Verdict::ok("nothing found"),
            };
            let node = Some(format!("gpu{number:04}"));
            [(CheckName::Health, node.clone(), health), (CheckName::Agent, node, Verdict::ok("alive"))]
        });
        let checks = gather(verdicts);
        let report = DoctorReport { version: "", scope: DoctorScope::Cluster, subject: None, checks };
        let text = render(&report, false);
        assert_eq!(text.lines().count(), 15, "{text}");
        assert!(text.starts_with("ok       agent           gpu[0001-1000] (1000): alive\n"), "{text}");
        assert!(text.contains("(195): these have similar") && text.ends_with("Failed: health.\n"), "{text}");
        assert!(!text.contains('\x1b') && render(&report, true).contains('\x1b'));
    }
}
