//! `dcgmi diag`, whose JSON has one shape up to DCGM 3 and another from 4 on.

use serde::Deserialize;
use sna_plan::burn_in::TestOutcome;

use crate::session::{Session, ToolOutput, tool};

/// From `dcgm_errors.h`.
const SEVERITY_CONFIG: u32 = 5;
const SOFTWARE_CATEGORIES: [u32; 6] = [3, 4, 6, 7, 8, 16];

#[derive(Deserialize)]
struct DiagOutput {
    #[serde(rename = "DCGM Diagnostic", alias = "DCGM GPU Diagnostic")]
    diagnostic: Diagnostic,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Diagnostic {
    test_categories: Vec<DiagCategory>,
    runtime_error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DiagCategory {
    category: String,
    tests: Vec<DiagTest>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DiagTest {
    name: String,
    results: Vec<DiagResult>,
    test_summary: Option<DiagResult>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DiagResult {
    status: String,
    warnings: Option<DiagWarnings>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum DiagWarnings {
    Text(String),
    List(Vec<DiagWarning>),
    One(DiagWarning),
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct DiagWarning {
    warning: String,
    error_category: u32,
    error_severity: u32,
}

impl DiagResult {
    fn warnings(&self) -> Vec<DiagWarning> {
        match &self.warnings {
            Some(DiagWarnings::List(all)) if !all.is_empty() => all.clone(),
            Some(DiagWarnings::One(one)) => vec![one.clone()],
            Some(DiagWarnings::Text(text)) => {
                vec![DiagWarning { warning: text.clone(), ..DiagWarning::default() }]
            }
            _ => vec![DiagWarning::default()],
        }
    }
}

/// The checks of the deployment fail a healthy GPU for a setting, such as its persistence mode.
fn blames_hardware(category: &str, test: &str, warning: &DiagWarning) -> bool {
    let text = format!("{test} {}", warning.warning).to_lowercase();
    let is_setting =
        warning.error_severity == SEVERITY_CONFIG || SOFTWARE_CATEGORIES.contains(&warning.error_category);
    let is_about_memory = ["retire", "remap", "inforom"].iter().any(|word| text.contains(word));
    if category == "Deployment" { is_about_memory } else { !is_setting }
}

pub fn verdict(output: &ToolOutput) -> TestOutcome {
    let Some(DiagOutput { diagnostic }) = output.json() else { return output.no_result() };
    let (mut has_passed, mut obstacle) = (false, diagnostic.runtime_error);
    for DiagCategory { category, tests } in &diagnostic.test_categories {
        for DiagTest { name, results, test_summary } in tests {
            let has_failed = |result: &&DiagResult| result.status.eq_ignore_ascii_case("fail");
            has_passed |= results.iter().any(|result| result.status.eq_ignore_ascii_case("pass"));
            // The summary repeats the results' status, and has only those warnings that are about no one GPU.
            let summary = test_summary.iter().filter(|_| !results.iter().any(|result| has_failed(&result)));
            for warning in results.iter().chain(summary).filter(has_failed).flat_map(DiagResult::warnings) {
                let text = format!("DCGM's {name} failed: {}", warning.warning);
                if blames_hardware(category, name, &warning) {
                    return TestOutcome::failed(text.trim_end_matches([':', ' ']));
                }
                obstacle.get_or_insert(text.trim_end_matches([':', ' ']).to_owned());
            }
        }
    }
    match obstacle {
        Some(cause) => TestOutcome::cannot_run(&cause),
        None if has_passed => TestOutcome::passed(None),
        None => TestOutcome::cannot_run("DCGM skipped every test"),
    }
}

pub(crate) async fn run(session: &Session, level: &str) -> Result<TestOutcome, TestOutcome> {
    Ok(verdict(&session.run(tool("dcgmi")?.args(["diag", "--run", level, "--json"])).await?))
}
