//! `doctor`: chooses what to examine, and reports it.

mod cluster;
mod leases;
mod members;
mod pools;
mod text;

use std::process::ExitCode;

use anyhow::ensure;
use serde::Serialize;
use sna_doctor::{CheckName, CheckResult, CheckStatus, host, job};

use crate::args::{DoctorArgs, KubeArgs, OutputFormat};
use crate::output;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Host,
    Cluster,
    Job,
}

/// The output of `doctor -o json`. Fields are only ever added.
#[derive(Serialize)]
struct Report {
    version: &'static str,
    scope: Scope,
    /// The node, the namespace or the user.
    subject: Option<String>,
    checks: Vec<CheckResult>,
}

impl Report {
    fn count(&self, status: CheckStatus) -> usize {
        self.checks.iter().filter(|check| check.verdict.status == status).count()
    }

    /// A job that was asked for did not run, so the lack of a failure proves nothing.
    fn is_inconclusive(&self) -> bool {
        self.checks
            .iter()
            .any(|check| check.name == CheckName::Srun && check.verdict.status == CheckStatus::Skipped)
    }
}

pub async fn run(kube: &KubeArgs, args: DoctorArgs) -> anyhow::Result<ExitCode> {
    let format = args.format.output;
    let (scope, (subject, checks)) = examine(kube, args).await?;
    let subject = subject.map(|subject| sna_plan::one_line(&subject, 64));
    let report = Report { version: env!("CARGO_PKG_VERSION"), scope, subject, checks };
    match format {
        OutputFormat::Json => output::json(&report)?,
        OutputFormat::Text => output::print(&text::render(&report, output::wants_colour())),
    }
    Ok(if report.count(CheckStatus::Failed) > 0 {
        ExitCode::FAILURE
    } else {
        output::exit_code(report.is_inconclusive())
    })
}

async fn examine(
    kube: &KubeArgs,
    args: DoctorArgs,
) -> anyhow::Result<(Scope, (Option<String>, Vec<CheckResult>))> {
    if let Some(user) = args.user {
        ensure!(!kube.is_given(), "--job uses Slurm's commands on this machine, and no kubeconfig");
        let nodes = args.targets.expanded_names()?;
        let options = job::JobOptions { user, nodes, partition: args.partition, account: args.account };
        let checks = job::examine(&options, &output::progress).await?;
        return Ok((Scope::Job, (Some(options.user), checks)));
    }
    let asked_for = kube.is_given() || !args.targets.is_empty();
    if asked_for || !host::is_host() {
        let config = crate::cluster::config(kube).await;
        if asked_for || config.is_ok() || std::env::var_os("KUBECONFIG").is_some() {
            let namespace = config.as_ref().ok().map(|config| config.default_namespace.clone());
            return Ok((Scope::Cluster, (namespace, cluster::examine(config, &args.targets).await?)));
        }
    }
    Ok((Scope::Host, host::examine().await?))
}
