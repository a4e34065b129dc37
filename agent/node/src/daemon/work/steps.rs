//! Takes the next step of planned work, once the node is ready for it.

use std::time::Duration;

use sna_api::events::Event;
use sna_plan::Owner;
use sna_plan::agenda::Standby;
use sna_plan::fleet::Work;
use tokio::time::Instant;

use super::needs::{REGISTRATION, SLURMD};
use crate::daemon::Daemon;
use crate::host::hooks::{Call, Hook, Outcome};
use crate::host::machine;

/// A host without a disk learns of its reboot only from its member's status.
const STATUS_PATIENCE: Duration = Duration::from_secs(3);
const ASK_AGAIN: Duration = Duration::from_secs(60);

impl Daemon {
    /// Returns whether anything has changed, which makes the facts stale.
    pub(in crate::daemon) async fn advance_work(&mut self) -> bool {
        let facts = &self.seen.facts;
        if facts.findings.is_none() || facts.leave.is_some() || facts.shutting_down {
            return false;
        }
        if self.follow_claims().await {
            return true;
        }
        let before = self.state.progress.agenda.clone();
        (self.planned.running_hook, self.planned.failed_step) = (None, None);
        let outcome = async {
            self.step_standby().await?;
            self.step_restart();
            self.step_reboot().await
        };
        if let Err(error) = outcome.await {
            self.planned.failed_step = Some(format!("{error:#}"));
        }
        if self.state.progress.agenda == before {
            self.give_back_when_due();
        }
        let changed = self.state.progress.agenda != before;
        if changed {
            self.pace.stir();
        }
        changed
    }

    async fn run_hook(&mut self, hook: Hook, occasion: u64) -> Outcome {
        let seconds = self.rollout().and_then(|rollout| rollout.hook_timeout_seconds).unwrap_or(3600);
        let timeout = Duration::from_secs(seconds.max(1).into());
        let outcome =
            self.planned.hooks.drive(&Call { hook, node: self.state.node.as_str(), timeout, occasion }).await;
        match &outcome {
            Outcome::Running => self.planned.running_hook = Some(hook),
            Outcome::Failed(cause) => self.planned.failed_step = Some(cause.clone()),
            Outcome::NotBegun | Outcome::Done => {}
        }
        outcome
    }

    /// A hook that has begun always ends before the other begins.
    async fn step_standby(&mut self) -> anyhow::Result<()> {
        let told = self.state.progress.standby;
        loop {
            let next = match self.state.progress.agenda.standby {
                Standby::Outside
                    if told
                        && self.seen.facts.drained()
                        && !self.state.progress.agenda.has_begun_reboot() =>
                {
                    self.planned.hooks.reset(Hook::EnterStandby).await?;
                    Standby::Entering
                }
                Standby::Entering => match self.run_hook(Hook::EnterStandby, 0).await {
                    Outcome::Done => Standby::Inside,
                    Outcome::Failed(_) if !told => Standby::Inside,
                    _ => return Ok(()),
                },
                Standby::Inside if !told => {
                    self.planned.hooks.reset(Hook::LeaveStandby).await?;
                    self.planned.failed_return = None;
                    Standby::Leaving
                }
                Standby::Leaving => match self.run_hook(Hook::LeaveStandby, 0).await {
                    Outcome::Done => Standby::Outside,
                    Outcome::Failed(cause) if told => {
                        self.planned.failed_return = Some((Instant::now(), cause));
                        Standby::Outside
                    }
                    _ => return Ok(()),
                },
                Standby::Outside | Standby::Inside => return Ok(()),
            };
            match (next, told) {
                (Standby::Inside, true) => self.note(Event::normal("Standby", "The host stands by.")),
                (Standby::Outside, false) => {
                    self.note(Event::normal("CalledBack", "The host has left standby."))
                }
                _ => {}
            }
            (self.state.progress.agenda.standby, self.planned.failed_step) = (next, None);
            self.save();
            // The facts do not yet show that the node is drained again.
            if next == Standby::Outside {
                return Ok(());
            }
        }
    }

    /// The node is closed so that no job is launched while slurmd is away. Running jobs go on.
    fn step_restart(&mut self) {
        let (facts, agenda) = (&self.seen.facts, &mut self.state.progress.agenda);
        let closed = facts.reading.record().is_some_and(|record| record.closed());
        if agenda.is_doing(Work::Restart, &self.planned.needs)
            && closed
            && !facts.rebuild
            && !agenda.has_begun_reboot()
        {
            agenda.begin_restart(self.planned.due);
        }
    }

    async fn step_reboot(&mut self) -> anyhow::Result<()> {
        let (needs, due) = (self.planned.needs, self.planned.due);
        let agenda = &self.state.progress.agenda;
        let ready = self.seen.facts.drained() && !self.seen.facts.rebuild;
        if agenda.is_going_down() {
            return if ready { self.reboot().await } else { Ok(()) };
        }
        let (wanted, begun) = (agenda.drains_to_reboot(&needs), agenda.has_begun_reboot());
        let between_states = matches!(agenda.standby, Standby::Entering | Standby::Leaving);
        if !wanted || !ready || between_states || needs.window_shut && !needs.repair {
            // Half a patch is worse than a whole one, so the node stays drained until the hook ends.
            if begun && self.planned.hooks.outcome(Hook::BeforeReboot).await? == Outcome::Running {
                self.planned.running_hook = Some(Hook::BeforeReboot);
            } else if !wanted {
                self.state.progress.agenda.abandon_reboot();
            }
            return Ok(());
        }
        if !begun {
            self.planned.hooks.reset(Hook::BeforeReboot).await?;
        }
        self.state.progress.agenda.begin_reboot(&needs, due, &machine::boot_id());
        self.require_saved()?;
        // The wait makes the reading stale, so the hook starts in the next round.
        if !begun {
            self.await_status().await;
            return Ok(());
        }
        if self.run_hook(Hook::BeforeReboot, due.reboot).await != Outcome::Done {
            return Ok(());
        }
        self.planned.installed.refresh(&self.state.progress.settings).await;
        if let Some(objection) = self.slurmd_objection() {
            anyhow::bail!("the host is not rebooted, because {objection}");
        }
        self.state.progress.agenda.commit_reboot();
        self.note(Event::normal(
            "Rebooting",
            if needs.repair { "Rebooting to repair a fault." } else { "Rebooting." },
        ));
        self.await_status().await;
        Ok(())
    }

    /// A host that forgot its reboot would make it again and again.
    fn require_saved(&mut self) -> anyhow::Result<()> {
        anyhow::ensure!(self.save(), "the host is not rebooted while its state cannot be saved");
        Ok(())
    }

    async fn await_status(&mut self) {
        self.publish();
        let (mut cluster, ours) = (self.news.clone(), self.work_status());
        let shown =
            cluster.wait_for(|cluster| cluster.member().and_then(|member| member.work()) == Some(&ours));
        let _ = tokio::time::timeout(STATUS_PATIENCE, shown).await;
    }

    async fn reboot(&mut self) -> anyhow::Result<()> {
        if self.planned.reboot_asked.is_some_and(|at| at.elapsed() < ASK_AGAIN) {
            return Ok(());
        }
        self.require_saved()?;
        self.systemd.reboot().await?;
        self.planned.reboot_asked = Some(Instant::now());
        Ok(())
    }

    fn give_back_when_due(&mut self) {
        let agenda = &self.state.progress.agenda;
        if !(agenda.is_through(&self.planned.needs) && self.failure().is_none() && self.is_back()) {
            self.planned.back_since = None;
            return;
        }
        let settling =
            self.rollout().and_then(|rollout| rollout.min_ready_seconds).filter(|_| agenda.has_changed());
        let back_for = self.planned.back_since.get_or_insert_with(Instant::now).elapsed();
        if back_for.as_secs() >= settling.unwrap_or(0).into() {
            self.planned.back_since = None;
            self.state.progress.agenda.give_back();
        }
    }

    /// As well as it was before, and open unless something other than the work holds it.
    fn is_back(&self) -> bool {
        let (facts, troubles) = (&self.seen.facts, &self.planned.troubles);
        let Some(record) = facts.reading.record() else { return false };
        let cannot_answer = troubles
            .iter()
            .any(|(name, _)| !facts.admitted_this_boot || [REGISTRATION, SLURMD].contains(&name.as_str()));
        let answers = facts.registered && !facts.slurmd_outdated && !record.not_responding;
        let ours_alone = self.state.progress.memory.owner(record) == Owner::Agent && facts.holds().is_empty();
        cannot_answer || answers && !ours_alone
    }
}
