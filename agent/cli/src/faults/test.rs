//! `test`: asks hosts for tests, and shows the results.

use std::cell::Cell;
use std::process::ExitCode;

use anyhow::ensure;
use kube::ResourceExt;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_host::control::StatusReport;
use sna_plan::RequestTime;
use sna_plan::burn_in::{MAX_TESTS, TestRequest, TestStatus, TestVerdict};
use sna_plan::node::HostCommand;

use crate::args::{KubeArgs, TestArgs};
use crate::cluster::wait::{self, Gone, WaitState};
use crate::cluster::{self, members};
use crate::{host, outcome, output};

#[derive(Default)]
struct TestTally {
    has_failed: Cell<bool>,
    is_untested: Cell<bool>,
}

impl TestTally {
    /// What follows the host's name.
    fn sum_up(&self, tests: &TestStatus) -> String {
        let results: Vec<_> = tests.requested.iter().filter_map(|name| tests.result(name)).collect();
        let has = |verdicts: &[TestVerdict]| results.iter().any(|result| verdicts.contains(&result.verdict));
        let (has_failed, is_untested) = (
            has(&[TestVerdict::Failed, TestVerdict::Slow]),
            has(&[TestVerdict::CannotRun]) || !has(&[TestVerdict::Passed]),
        );
        self.has_failed.set(self.has_failed.get() || has_failed);
        self.is_untested.set(self.is_untested.get() || is_untested);
        let each: Vec<_> =
            results.iter().map(|result| format!("{} {}", result.name, result.describe())).collect();
        match each.join("; ") {
            none if none.is_empty() => "ran no test, because it has none of the tools.".to_owned(),
            each if has_failed => format!("has failed, and stays closed: {each}."),
            each if is_untested => format!("is not fully tested: {each}."),
            each => format!("has passed: {each}."),
        }
    }

    fn exit_code(&self) -> ExitCode {
        super::exit_code(self.has_failed.get(), self.is_untested.get())
    }
}

pub async fn run(kube: &KubeArgs, args: &TestArgs) -> anyhow::Result<ExitCode> {
    ensure!(args.tests.len() <= MAX_TESTS, "one request takes at most {MAX_TESTS} tests");
    if args.between.fabric {
        return super::fabric::run(args).await;
    }
    let tally = TestTally::default();
    if args.targets.is_empty() {
        ensure!(!args.cancel, "--cancel needs the names of members");
        on_this_host(kube, args, &tally).await?;
    } else {
        on_members(kube, args, &tally).await?;
    }
    Ok(tally.exit_code())
}

async fn on_this_host(kube: &KubeArgs, args: &TestArgs, tally: &TestTally) -> anyhow::Result<()> {
    let before = host::ask_about_this_host(kube).await?;
    let (mut session, report, _) =
        host::send(HostCommand::Test { names: args.tests.clone() }, &before).await?;
    if !args.wait.wait {
        output::line(&format!("{} is set to run its tests.", report.node));
        return Ok(());
    }
    let is_done = |report: &StatusReport| report.tests.served() > before.tests.served();
    let report = outcome::within(
        args.wait.timeout,
        Some(report.node.clone()),
        host::follow(&mut session, report, is_done),
    )
    .await?;
    output::line(&format!("{} {}", report.node, tally.sum_up(&report.tests)));
    Ok(())
}

async fn on_members(kube: &KubeArgs, args: &TestArgs, tally: &TestTally) -> anyhow::Result<()> {
    let client = cluster::connect(kube).await?;
    let mut chosen = members::choose_nodes(&client, &args.targets).await?;
    for other in chosen.extract_if(.., |member| member.pod().is_some() || member.agent().is_none()) {
        let what = format!("{} is a Slinky pod, or no host has joined under that name", other.name_any());
        ensure!(args.targets.names.is_empty(), "{what}, so nothing was changed");
        output::progress(&format!("{what}, so it is left out."));
    }
    let served = |member: &NodeSetMember| member.tests().map_or(0, TestStatus::served);
    let members = members::change_each(&client, chosen, async |member| {
        let pending = member.spec.test.as_ref().filter(|request| request.seconds() > served(member));
        if !args.cancel && pending.is_some_and(|request| request.names == args.tests) {
            return Ok(member.clone());
        }
        let latest = served(member).max(member.spec.test.as_ref().map_or(0, TestRequest::seconds));
        let request = json!({"at": RequestTime::at(sna_api::now().max(latest + 1)), "names": args.tests});
        members::patch_spec(&client, member, json!({"test": (!args.cancel).then_some(request)})).await
    })
    .await?;
    if !args.wait.wait {
        let is = if args.cancel { "is no longer set" } else { "is set" };
        members
            .iter()
            .for_each(|member| output::line(&format!("{} {is} to run its tests.", member.name_any())));
        return Ok(());
    }
    let progress = |member: &NodeSetMember| {
        let (name, request) = (member.name_any(), member.spec.test.as_ref());
        ensure!(request.is_some(), "someone cancelled the request for {name} while this command was waiting");
        let activity = member.work().map(|work| work.message.clone()).filter(|message| !message.is_empty());
        Ok(match member.tests().filter(|tests| Some(tests.served()) >= request.map(TestRequest::seconds)) {
            Some(tests) => WaitState::Done(tally.sum_up(tests)),
            None if member.is_silent() => WaitState::Waiting(wait::silence(member).to_owned()),
            None => activity.map_or_else(WaitState::unanswered, WaitState::Waiting),
        })
    };
    wait::follow(&client, &members, Gone::IsFailure, args.wait.timeout, progress).await
}
