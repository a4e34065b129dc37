//! Switches hosts off and on through Redfish, and checks beforehand that it could.

mod login;
mod problem;
mod redfish;
mod schema;
mod switch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ApiResource;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::events::Event;
use sna_api::member::BmcStatus;
use tokio::time::{Instant, interval};

use self::login::BmcLogin;
use self::problem::BmcReason;
use self::redfish::ResetType;
use self::switch::{PowerSwitch, PowerTask};
use crate::shared::context::Context;
use crate::shared::watching;

const TICK: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const RETRY: Duration = Duration::from_secs(60);
/// A BMC locks a user out after a few wrong passwords.
const SLOW_RETRY: Duration = Duration::from_secs(900);
const PROBES_AT_ONCE: usize = 16;
const TASKS_AT_ONCE: usize = 64;

/// What a restart may forget of one BMC.
#[derive(Default)]
struct BmcSchedule {
    is_busy: bool,
    /// A change of these makes everything due at once.
    tried_with: Option<(Result<BmcLogin, BmcStatus>, String)>,
    probe_at: Option<Instant>,
    retry_at: Option<Instant>,
    was_silent: bool,
    is_locked_out: bool,
    sent: Option<(ResetType, Instant)>,
}

pub async fn run(context: &Context) {
    let mut secret_changes = watching::changes(&context.client, &ApiResource::erase::<Secret>(&()));
    let mut secrets = BTreeMap::<String, Option<Secret>>::new();
    let mut schedules = HashMap::<String, BmcSchedule>::new();
    let (mut running, mut ticks) = (FuturesUnordered::new(), interval(TICK));
    loop {
        tokio::select! {
            Some((name, sent, learnt)) = running.next() => {
                schedules.entry(name).or_default().note(sent, learnt);
                continue;
            }
            _ = ticks.tick() => {}
        }
        while let Some(Some(())) = secret_changes.next().now_or_never() {
            secrets.clear();
        }
        let mut pools = context.host_pools.borrow().clone().unwrap_or_default();
        pools.retain(|pool| context.leads_pool(&pool.name_any()));
        for name in pools.iter().filter_map(|pool| Some(&pool.spec.bmc.as_ref()?.secret_name)) {
            if !secrets.contains_key(name)
                && let Ok(found) = context.get(name).await
            {
                secrets.insert(name.clone(), found);
            }
        }
        schedules.retain(|name, schedule| schedule.is_busy || context.member(name).is_some());
        for member in context.members.state() {
            let pool = pools.iter().find(|pool| pool.metadata.name.as_ref() == Some(member.pool()));
            let has_host = member.agent().is_some() && member.pod().is_none() && !member.is_login();
            let Some(pool) = pool.filter(|_| has_host) else { continue };
            let Some(task) = switch::task(&member, &pool.spec) else { continue };
            let login =
                match pool.spec.bmc.as_ref().map(|bmc| (&bmc.secret_name, secrets.get(&bmc.secret_name))) {
                    Some((name, Some(secret))) => BmcLogin::of(&member.name_any(), name, secret.as_ref()),
                    Some((_, None)) => continue,
                    None => {
                        Err(BmcReason::NotConfigured
                            .status("The pool has no spec.bmc any more. Put it back."))
                    }
                };
            let (schedule, most) = (schedules.entry(member.name_any()).or_default(), limit(task));
            if running.len() < most && schedule.begin(task, &login, &member) {
                running.push(perform(context, member, task, login, schedule.sent));
            }
        }
    }
}

/// BMCs that hang must not hold up a host that is to be switched.
fn limit(task: PowerTask) -> usize {
    if task == PowerTask::Probe { PROBES_AT_ONCE } else { TASKS_AT_ONCE }
}

impl BmcSchedule {
    /// Returns whether the task is due.
    fn begin(
        &mut self,
        task: PowerTask,
        login: &Result<BmcLogin, BmcStatus>,
        member: &NodeSetMember,
    ) -> bool {
        if self.is_busy {
            return false;
        }
        let inputs = (login.clone(), member.agent().map(|agent| agent.machine.clone()).unwrap_or_default());
        if self.tried_with.replace(inputs.clone()) != Some(inputs) {
            (self.probe_at, self.retry_at) = (None, None);
        }
        let due = match task {
            PowerTask::Advance(_) | PowerTask::EndOrder => None,
            // The host has come back, or someone has switched it on.
            PowerTask::Probe if self.was_silent && !member.is_silent() && !self.is_locked_out => None,
            PowerTask::Probe => self.probe_at.filter(|_| member.bmc().is_some()).or(self.retry_at),
            _ => self.retry_at,
        };
        self.was_silent = member.is_silent();
        self.is_busy = due.is_none_or(|at| at <= Instant::now());
        self.is_busy
    }

    fn note(&mut self, sent: Option<(ResetType, Instant)>, learnt: Option<BmcStatus>) {
        (self.is_busy, self.sent) = (false, sent);
        let Some(status) = learnt else { return };
        self.is_locked_out = status.reason == BmcReason::Unauthorized.to_string();
        let is_slow = self.is_locked_out || status.reason == BmcReason::NotSwitched.to_string();
        self.retry_at = (!status.usable).then(|| Instant::now() + if is_slow { SLOW_RETRY } else { RETRY });
        self.probe_at = self.retry_at.or(Some(Instant::now() + PROBE_INTERVAL));
    }
}

async fn perform(
    context: &Context,
    member: Arc<NodeSetMember>,
    task: PowerTask,
    login: Result<BmcLogin, BmcStatus>,
    sent: Option<(ResetType, Instant)>,
) -> (String, Option<(ResetType, Instant)>, Option<BmcStatus>) {
    let mut switch = PowerSwitch { context, member: &member, login, sent };
    let work = async {
        let learnt = switch.perform(task).await?;
        if member.bmc() != Some(&learnt) {
            context.patch_status(&*member, json!({"status": {"bmc": learnt}})).await.ok()?;
            if !learnt.usable {
                context.publish_event(&member, Event::warning("BmcUnusable", &learnt.message)).await;
            }
        }
        Some(learnt)
    };
    let learnt = context.led().run_for_pool(member.pool(), work).await.flatten();
    (member.name_any(), switch.sent, learnt)
}
