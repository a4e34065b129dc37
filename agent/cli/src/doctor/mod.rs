//! `doctor`: chooses what to examine, and reports it.

mod report;

use std::process::ExitCode;

use anyhow::ensure;
use sna_controller::key_request::KeyRequest;
use sna_doctor::{CheckName, CheckResult, CheckStatus, Verdict, cluster, host, job};

use self::report::{DoctorReport, DoctorScope};
use crate::args::{DoctorArgs, KubeArgs, OutputFormat};
use crate::output;

pub async fn run(kube: &KubeArgs, args: DoctorArgs) -> anyhow::Result<ExitCode> {
    let format = args.format.output;
    let (scope, (subject, checks)) = examine(kube, args).await?;
    let subject = subject.map(|subject| sna_plan::one_line(&subject, 64));
    let report = DoctorReport { version: env!("CARGO_PKG_VERSION"), scope, subject, checks };
    match format {
        OutputFormat::Json => output::json(&report)?,
        OutputFormat::Text => output::print(&report::render(&report, output::wants_colour())),
    }
    let has_failed = report.count(CheckStatus::Failed) > 0;
    Ok(if has_failed { ExitCode::FAILURE } else { output::exit_code(report.is_inconclusive()) })
}

async fn examine(
    kube: &KubeArgs,
    args: DoctorArgs,
) -> anyhow::Result<(DoctorScope, (Option<String>, Vec<CheckResult>))> {
    if let Some(user) = args.user {
        ensure!(!kube.is_given(), "--job uses Slurm's commands on this machine, and no kubeconfig");
        let nodes = args.targets.expanded_names()?;
        let options = job::JobOptions { user, nodes, partition: args.partition, account: args.account };
        let checks = job::examine(&options, &output::progress).await?;
        return Ok((DoctorScope::Job, (Some(options.user), checks)));
    }
    let asked_for = kube.is_given() || !args.targets.is_empty();
    if asked_for || !host::is_host() {
        let config = crate::cluster::config(kube).await;
        if asked_for || config.is_ok() || std::env::var_os("KUBECONFIG").is_some() {
            let namespace = config.as_ref().ok().map(|config| config.default_namespace.clone());
            let choose =
                async |client: &kube::Client| crate::cluster::members::choose(client, &args.targets).await;
            let is_everything = args.targets.is_empty() || args.targets.all;
            let client =
                config.as_ref().ok().and_then(|config| sna_api::client::connect(config.clone()).ok());
            let (checks, of_release) =
                tokio::join!(cluster::examine(config, choose, is_everything), of_release(client));
            let mut checks = checks?;
            checks.extend(sna_doctor::gather(
                of_release.into_iter().map(|(name, verdict)| (name, None, verdict)),
            ));
            checks.sort_by_key(|check| check.name);
            return Ok((DoctorScope::Cluster, (namespace, checks)));
        }
    }
    Ok((DoctorScope::Host, host::examine().await?))
}

/// The checks that need the controller's knowledge of Slinky's objects.
async fn of_release(client: Option<kube::Client>) -> Vec<(CheckName, Verdict)> {
    let Some(client) = client else {
        return vec![(CheckName::Exposure, Verdict::needs(CheckName::Kubernetes))];
    };
    let (exposure, change) = tokio::join!(exposure(&client), KeyRequest::under_way(&client));
    let fix = "follow it with `slurm-node-agent rotate-key`, or stop it with `rotate-key --cancel`";
    let change = change.ok().flatten().map(|cause| (CheckName::Key, Verdict::warning(cause, fix)));
    [(CheckName::Exposure, exposure)].into_iter().chain(change).collect()
}

async fn exposure(client: &kube::Client) -> Verdict {
    match sna_controller::setup::public_services(client).await {
        Ok(names) if names.is_empty() => Verdict::ok("no load balancer of Slurm's is open to the internet"),
        Ok(names) => Verdict::warning(
            format!("the load balancer of {} may be open to the internet", names.join(" and of ")),
            "apply the values that `slurm-node-agent setup` prints",
        ),
        Err(error) => Verdict::skipped(error.to_string()),
    }
}
