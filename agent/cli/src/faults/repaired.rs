//! `repaired`.

use std::process::ExitCode;

use kube::ResourceExt;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_plan::RequestTime;
use sna_plan::node::HostCommand;

use crate::args::{KubeArgs, ReopenArgs};
use crate::cluster::{self, drain, members};
use crate::{host, output};

fn served(member: &NodeSetMember) -> u64 {
    RequestTime::seconds(member.work().and_then(|work| work.repaired_for.as_ref()))
}

pub async fn run(kube: &KubeArgs, args: &ReopenArgs) -> anyhow::Result<ExitCode> {
    if args.targets.is_empty() {
        return host::reopen(kube, HostCommand::Repaired, &args.wait).await;
    }
    let client = cluster::connect(kube).await?;
    let chosen = members::choose_nodes(&client, &args.targets).await?;
    let members = members::change_each(&client, chosen, async |member| {
        if RequestTime::seconds(member.spec.repaired_at.as_ref()) > served(member) {
            return Ok(member.clone());
        }
        let at = RequestTime::at(sna_api::now().max(served(member) + 1));
        members::patch_spec(&client, member, json!({"repairedAt": at})).await
    })
    .await?;
    if args.wait.wait {
        let has_acted =
            |member: &NodeSetMember| served(member) >= RequestTime::seconds(member.spec.repaired_at.as_ref());
        return drain::wait_until_open(&client, &members, args.wait.timeout, has_acted).await;
    }
    for member in &members {
        output::line(&format!(
            "{} is marked as repaired, and returns once its checks and tests pass.",
            member.name_any()
        ));
    }
    Ok(ExitCode::SUCCESS)
}
