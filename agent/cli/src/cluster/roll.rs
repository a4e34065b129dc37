//! `reboot` and `restart`: write the order into each member, and follow it.

use anyhow::{bail, ensure};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::client::call_opt;
use sna_api::conditions::is_false;
use sna_api::member::{Mode, WORK_REFUSED};
use sna_api::rollout::{RequestTime, SKIP};
use sna_api::{HostPool, NodeSetMember};
use sna_plan::ConditionType::{ConfigApplied, Ready};
use sna_plan::Phase;
use sna_slurm::version::{self, Release};

use super::wait::{self, Gone, WaitState};
use super::{listing, members};
use crate::args::{KubeArgs, RolloutArgs};
use crate::output;

#[derive(Clone, Copy, PartialEq)]
pub enum RolloutKind {
    Reboot,
    UrgentReboot,
    Restart,
}

impl RolloutKind {
    fn field(self) -> &'static str {
        match self {
            Self::Reboot => "rebootAt",
            Self::UrgentReboot => "urgentRebootAt",
            Self::Restart => "restartAt",
        }
    }

    fn verb(self) -> &'static str {
        if self == Self::Restart { "restart slurmd" } else { "reboot" }
    }

    /// The times of the member's order, and of the last one that it served.
    fn times(self, member: &NodeSetMember) -> (u64, u64) {
        let asked = member.spec.requests();
        match self {
            Self::Reboot => (asked.reboot, member.rebooted_for()),
            Self::UrgentReboot => {
                (RequestTime::seconds(member.spec.urgent_reboot_at.as_ref()), member.rebooted_for())
            }
            Self::Restart => (
                asked.restart,
                RequestTime::seconds(member.work().and_then(|work| work.restarted_for.as_ref())),
            ),
        }
    }

    /// Why the member can never do this kind of work.
    fn exemption(self, member: &NodeSetMember) -> Option<&'static str> {
        match (member.agent().map(|agent| agent.mode), self) {
            (None, _) => Some("no host has joined under this name"),
            (Some(Mode::External), _) => Some("it is a Slinky pod"),
            (Some(Mode::Child), Self::Reboot | Self::UrgentReboot) => Some("it is a container"),
            _ => None,
        }
    }

    /// Why the member cannot do it now. Its agent checks again.
    fn objection(self, member: &NodeSetMember, slurmctld: Option<Release>) -> Option<String> {
        let wrong_version =
            || version::check(Release::find(&member.agent()?.installed_slurmd)?, slurmctld).err();
        self.exemption(member).map(str::to_owned).or_else(wrong_version)
    }
}

pub async fn run(kube: &KubeArgs, args: &RolloutArgs, kind: RolloutKind) -> anyhow::Result<()> {
    let client = super::connect(kube).await?;
    let mut chosen = members::choose_nodes(&client, &args.targets).await?;
    chosen.retain(|member| {
        let Some(cause) = kind.exemption(member).filter(|_| args.targets.all) else { return true };
        output::progress(&format!("{} is left out, because {cause}.", member.name_any()));
        false
    });
    if !args.cancel {
        check_all_can(&client, &chosen, kind).await?;
    }
    let now = sna_api::now();
    let members = members::change_each(&client, chosen, async |member| {
        let (asked, served) = kind.times(member);
        let is_pending = asked > served && asked <= now.max(served + 1);
        let at = args.at.unwrap_or(match member.work().is_some_and(|work| work.failure.is_some()) {
            // A later time has the host try again at once.
            true if is_pending => now.max(asked + 1),
            false if is_pending => asked,
            _ => now.max(served + 1),
        });
        let spec = match (args.cancel, kind) {
            (false, _) => json!({kind.field(): RequestTime::at(at)}),
            (true, RolloutKind::Restart) => json!({kind.field(): null}),
            (true, _) => json!({RolloutKind::Reboot.field(): null, RolloutKind::UrgentReboot.field(): null}),
        };
        members::patch_spec(&client, member, spec).await
    })
    .await?;
    if args.cancel || args.no_wait {
        let is = if args.cancel { "is no longer set" } else { "is set" };
        for member in &members {
            let still = member
                .spec
                .maintenance()
                .filter(|order| args.cancel && order.reboot && kind != RolloutKind::Restart);
            let but = still.map(|order| format!(" The maintenance {} still asks for a reboot.", order.name));
            output::line(&format!(
                "{} {is} to {}.{}",
                member.name_any(),
                kind.verb(),
                but.unwrap_or_default()
            ));
        }
        return Ok(());
    }
    let _bar = output::Bar::start(members.len());
    wait::follow(&client, &members, Gone::IsFailure, args.timeout, |member| progress(member, kind)).await
}

async fn check_all_can(client: &Client, members: &[NodeSetMember], kind: RolloutKind) -> anyhow::Result<()> {
    let pools = call_opt(Api::<HostPool>::default_namespaced(client.clone()).list(&Default::default())).await;
    let pools = pools.ok().flatten();
    for member in members {
        let pool = pools.iter().flatten().find(|pool| pool.name_any() == *member.pool());
        let lacks_pool = (pools.is_some() && pool.is_none()).then(|| {
            let pool = member.pool();
            format!("it has no HostPool to give it a turn (`token create --nodeset {pool}` creates one)")
        });
        let slurmctld = pool.and_then(|pool| Release::find(&pool.status.as_ref()?.fleet.slurmctld_version));
        if let Some(cause) = kind.objection(member, slurmctld).or(lacks_pool) {
            bail!("{} cannot {}, so nothing was changed: {cause}", member.name_any(), kind.verb());
        }
    }
    Ok(())
}

fn progress(member: &NodeSetMember, kind: RolloutKind) -> anyhow::Result<WaitState> {
    let (name, (asked, served)) = (member.name_any(), kind.times(member));
    ensure!(asked > 0, "someone cancelled the request for {name} while this command was waiting");
    if member.spec.drain.contains_key(SKIP) && served < asked {
        return Ok(WaitState::PassedOver(
            "is skipped, because it is drained by the requester `skip`. It carries out the request once \
             that drain is lifted."
                .to_owned(),
        ));
    }
    let Some(work) = member.work().filter(|_| member.current(Ready).is_some()) else {
        return Ok(WaitState::unanswered());
    };
    if let Some(failure) = work.failure.as_ref().filter(|_| member.grant().is_some()) {
        bail!("{name} has failed, which halts its pool's rollout until that is fixed: {failure}");
    }
    let refusal = member.current(ConfigApplied).filter(|it| is_false(it) && it.reason == WORK_REFUSED);
    if let Some(refusal) = refusal.filter(|_| served < asked) {
        bail!("{name}: {}", refusal.message);
    }
    let done = if kind == RolloutKind::Restart { "has restarted slurmd" } else { "has rebooted" };
    Ok(match wait::for_jobs(member) {
        _ if served >= asked && !work.away && member.phase() == Phase::Ready => {
            WaitState::Done(format!("{done}, and takes jobs."))
        }
        _ if served >= asked && !work.away => WaitState::Done(format!("{done}, and is {}.", member.phase())),
        Some(waiting)
            if kind != RolloutKind::Restart && (member.grant().is_some() || member.turn_at().is_some()) =>
        {
            waiting
        }
        _ if member.is_silent() && !work.away => WaitState::Waiting(wait::silence(member).to_owned()),
        _ if work.message.is_empty() => WaitState::unanswered(),
        _ => WaitState::Waiting(listing::activity(member)),
    })
}
