//! Takes one host through the stages of a power order.
//!
//! The order is in the member before anything is sent to the BMC. The host then stays closed, by its agent or
//! else by the controller's reservation, and the next leader can finish what this one has begun.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use sna_api::conditions::is_true;
use sna_api::events::Event;
use sna_api::member::BmcStatus;
use sna_api::pool::PoolSpec;
use sna_api::{NodeSetMember, now};
use sna_plan::ConditionType::{Drained, Ready};
use sna_plan::burn_in::{TestRequest, TestStatus};
use sna_plan::node::ReservedBy;
use sna_plan::repair::{PowerCause, PowerOrder, PowerStage};
use sna_plan::{HoldSource, Seconds, UtcTime};
use sna_slurm::{Slurm, SlurmError};
use tokio::time::Instant;

use super::login::BmcLogin;
use super::problem::BmcReason::{Confirmed, NotSwitched};
use super::redfish::{ConfirmedSystem, ResetType};
use super::schema::PowerState;
use crate::shared::context::Context;
use crate::shared::hung::{is_hung, slurm_has_lost};

/// A running host gets this long to shut down by itself, and as long again to go off by force.
const SHUTDOWN_SECONDS: Seconds = 300;
const RESEND: Duration = Duration::from_secs(30);

/// What there is to do for a host, by its member alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PowerTask {
    Probe,
    Order(PowerCause),
    Advance(PowerStage),
    Stop,
    Start,
    EndOrder,
    ReportNoReturn,
}

fn wanted(member: &NodeSetMember, pool: &PoolSpec) -> Option<PowerCause> {
    let (repair, bmc) = (pool.repair.unwrap_or_default(), pool.bmc.as_ref()?);
    let asked = member.work().and_then(|work| work.wants_power).filter(|_| !member.is_silent());
    let may_sleep = bmc.power_off_standby && member.stands_by() && member.kubernetes_node().is_none();
    match asked {
        Some(PowerCause::Standby) if may_sleep => asked,
        Some(PowerCause::Repair) if repair.power_cycle && member.may_repair() => asked,
        _ => (member.may_repair() && is_hung(member, &repair, now())).then_some(PowerCause::Hung),
    }
}

/// `None` while the host is to be left as it is.
pub fn task(member: &NodeSetMember, pool: &PoolSpec) -> Option<PowerTask> {
    let Some(order) = member.spec.power_order() else {
        return pool.bmc.as_ref().map(|_| wanted(member, pool).map_or(PowerTask::Probe, PowerTask::Order));
    };
    let (age, is_alive) = (now().saturating_sub(order.since.0), !member.is_silent());
    let is_overdue = age > pool.rollout.clone().unwrap_or_default().return_timeout();
    if member.pending_power_order().is_none() {
        // Until it serves again, the order tells its agent and the pool that its being DOWN is our doing.
        let is_down =
            member.mirror().is_some_and(|it| it.reading().record().is_some_and(|record| record.down));
        let is_held =
            member.status.iter().flat_map(|it| &it.holds).any(|hold| hold.source != HoldSource::Agent);
        let is_settled = member.current(Ready).is_some() && (!is_down || is_held || member.stands_by());
        return (is_alive && is_settled || is_overdue).then_some(PowerTask::EndOrder);
    }
    let stays_off = order.cause == PowerCause::Standby
        && member.stands_by()
        && member.spec.test.as_ref().map_or(0, TestRequest::seconds)
            <= member.tests().map_or(0, TestStatus::served)
        && pool.bmc.as_ref().is_some_and(|bmc| bmc.power_off_standby);
    match order.stage {
        PowerStage::Ordered if wanted(member, pool) != Some(order.cause) => Some(PowerTask::EndOrder),
        PowerStage::Ordered => Some(PowerTask::Advance(PowerStage::Stopping)),
        PowerStage::Stopping | PowerStage::Started if is_alive && age > 2 * SHUTDOWN_SECONDS => {
            Some(PowerTask::EndOrder)
        }
        PowerStage::Stopping => Some(PowerTask::Stop),
        PowerStage::Off if stays_off => Some(PowerTask::Probe),
        PowerStage::Off => Some(PowerTask::Advance(PowerStage::Starting)),
        PowerStage::Starting => Some(PowerTask::Start),
        PowerStage::Started => is_overdue.then_some(PowerTask::ReportNoReturn),
    }
}

pub struct PowerSwitch<'a> {
    pub context: &'a Context,
    pub member: &'a NodeSetMember,
    pub login: Result<BmcLogin, BmcStatus>,
    /// The last request to the BMC.
    pub sent: Option<(ResetType, Instant)>,
}

impl PowerSwitch<'_> {
    /// Returns what has been learnt of the BMC.
    pub async fn perform(&mut self, task: PowerTask) -> Option<BmcStatus> {
        let order = self.member.spec.power_order().cloned().unwrap_or_default();
        match task {
            PowerTask::Advance(PowerStage::Stopping) if !self.has_no_job(&order).await => None,
            PowerTask::Advance(stage) => self.write(Some(PowerOrder { stage, ..order })).await,
            PowerTask::EndOrder => {
                self.write(None).await;
                let was_sent =
                    self.member.pending_power_order().is_some_and(|it| it.stage != PowerStage::Ordered);
                was_sent.then(|| {
                    NotSwitched.status("The host went on running when its BMC was told to switch it off.")
                })
            }
            PowerTask::ReportNoReturn => Some(
                NotSwitched
                    .status("The host has not come back since it was switched on. Look at its console."),
            ),
            _ => Some(self.with_bmc(task, order).await.unwrap_or_else(|problem| problem)),
        }
    }

    async fn with_bmc(&mut self, task: PowerTask, order: PowerOrder) -> Result<BmcStatus, BmcStatus> {
        let (login, agent) = (self.login.clone()?, self.member.agent().cloned().unwrap_or_default());
        let system = ConfirmedSystem::find(&login, &agent.machine).await?;
        let is_hurried =
            order.cause == PowerCause::Hung || now().saturating_sub(order.since.0) >= SHUTDOWN_SECONDS;
        match (task, system.power()) {
            (PowerTask::Order(PowerCause::Hung), PowerState::Off) => {
                let text = "The host is silent because it is off. The controller did not switch it off, and leaves it so.";
                return Err(NotSwitched.status(text));
            }
            (PowerTask::Order(cause), PowerState::On) => {
                self.write(Some(PowerOrder { cause, boot: agent.boot, stage: PowerStage::Ordered, ..order }))
                    .await;
            }
            (PowerTask::Stop, PowerState::Off) => {
                _ = self.write(Some(PowerOrder { stage: PowerStage::Off, ..order })).await
            }
            (PowerTask::Stop, _) => {
                let how = if is_hurried { ResetType::ForceOff } else { ResetType::GracefulShutdown };
                if self.is_due(how) && self.has_no_job(&order).await {
                    self.send(&system, how, order.cause).await?;
                }
            }
            (PowerTask::Start, PowerState::On) => {
                self.write(Some(PowerOrder { stage: PowerStage::Started, ..order })).await;
            }
            (PowerTask::Start, _) if self.is_due(ResetType::On) => {
                self.send(&system, ResetType::On, order.cause).await?
            }
            _ => {}
        }
        let known = self.member.bmc().filter(|known| known.usable && task != PowerTask::Probe);
        if let Some(known) = known {
            return Ok(known.clone());
        }
        Ok(Confirmed.status(match &system.unhealthy_parts().await[..] {
            [] => "The BMC is this machine's.".to_owned(),
            parts => format!("The BMC is this machine's. It says that {}.", parts.join(", and that ")),
        }))
    }

    fn is_due(&self, how: ResetType) -> bool {
        self.sent.is_none_or(|(last, at)| last != how || at.elapsed() >= RESEND)
    }

    async fn send(
        &mut self,
        system: &ConfirmedSystem<'_>,
        how: ResetType,
        cause: PowerCause,
    ) -> Result<(), BmcStatus> {
        system.reset(how).await?;
        if self.sent.replace((how, Instant::now())).is_some_and(|(last, _)| last == how) {
            return Ok(());
        }
        let event = match (how, cause) {
            (ResetType::On, _) => Event::normal("PowerOn", "The controller is switching the host on."),
            (_, PowerCause::Standby) => {
                Event::normal("PowerOff", "The controller is switching the host off for standby.")
            }
            (_, PowerCause::Repair) => {
                Event::normal("PowerOff", "The controller is cycling the power to repair a fault.")
            }
            (_, PowerCause::Hung) => {
                Event::warning("PowerOff", "The host is hung, so the controller is cycling its power.")
            }
        };
        self.context.publish_event(self.member, event).await;
        Ok(())
    }

    /// Holds only for the version of the member that it was decided from. A failure is made up for by the next pass.
    async fn write(&self, order: Option<PowerOrder>) -> Option<BmcStatus> {
        let order = order.map(|order| PowerOrder { since: UtcTime(now()), ..order });
        let patch = json!({
            "metadata": {"resourceVersion": self.member.resource_version()},
            "spec": {"assigned": {"power": order}},
        });
        if let Some(error) =
            self.context.patch(self.member, patch).await.err().filter(|it| it.code() != Some(409))
        {
            tracing::warn!(node = self.member.name_any(), %error, "Cannot write the member's spec.assigned.power.");
        }
        None
    }

    /// By Slurm at this moment, and by the host too unless it is silent. Any doubt is a no.
    async fn has_no_job(&self, order: &PowerOrder) -> bool {
        let (member, rest) = (self.member, self.context.rest(self.member.pool()));
        // A condition that is current was written by an agent that has seen the order, and so keeps the node closed.
        let agent_agrees = match member.is_silent() {
            true => order.cause == PowerCause::Hung || order.stage == PowerStage::Stopping,
            false => member.current(Drained).is_some_and(is_true),
        };
        let (Some(rest), Ok(node), true) = (rest, member.name_any().parse(), agent_agrees) else {
            return false;
        };
        let ask = async {
            let slurm = Slurm::Rest(rest.clone());
            let is_reserved = slurm.is_reserved(&node, ReservedBy::Controller).await?;
            let is_listed = rest.jobs().await?.iter().any(|job| job.runs_on(node.as_str()));
            let record = slurm.node(&node).await?.map(|found| found.record()).unwrap_or_default();
            let is_out = match order.cause {
                PowerCause::Hung if member.is_silent() => {
                    slurm_has_lost(&record) && (is_reserved || record.drain)
                }
                _ => record.drained(),
            };
            Ok::<_, SlurmError>(is_out && !is_listed)
        };
        ask.await.unwrap_or(false)
    }
}
