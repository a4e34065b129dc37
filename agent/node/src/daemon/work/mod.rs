//! Planned work: record changes, moves, restarts, reboots, repairs and standby.
//!
//! `needs` works out what there is to do and adds its holds to the facts, so that the ordinary rules
//! drain the node. `steps` then takes each step for which the node is ready.

mod needs;
mod record;
mod status;
mod steps;

use std::path::PathBuf;
use std::time::Duration;

use sna_api::member::Mode;
use sna_api::rollout::Rollout;
use sna_plan::Seconds;
use sna_plan::agenda::{Needs, Requests};
use tokio::time::Instant;

use self::record::{Claims, Destination};
use super::Daemon;
use crate::host::hooks::{Hook, Hooks};
use crate::host::installed::Installed;
use crate::host::programs;
use crate::host::systemd::Systemd;
use crate::paths::HOOKS_DIR;

/// How often a shut reboot window is looked at.
const WINDOW_POLL: Duration = Duration::from_secs(60);

/// What a restart of the agent may forget. The rest is the saved `Agenda`.
pub struct Planned {
    pub needs: Needs,
    /// The newest requests whose time has come.
    due: Requests,
    /// The earliest request whose time has not.
    next_due: Option<Seconds>,
    /// A site check fails, and the node stays open until the budget has room.
    pub deferred: bool,
    /// What keeps the host out, as a name and a message.
    troubles: Vec<(String, String)>,
    /// Why a reboot or restart that was asked for is not made.
    pub refusal: Option<String>,
    gave_up_repair: bool,
    pub installed: Installed,
    destination: Option<Destination>,
    hooks: Hooks,
    running_hook: Option<Hook>,
    failed_step: Option<String>,
    /// The hook out of standby failed, and the host was sent back. It must not look fit at once.
    failed_return: Option<(Instant, String)>,
    claims: Option<Claims>,
    reboot_asked: Option<Instant>,
    back_since: Option<Instant>,
}

impl Planned {
    pub fn new(mode: Mode, systemd: &Systemd) -> Self {
        Self {
            needs: Needs::default(),
            due: Requests::default(),
            next_due: None,
            deferred: false,
            troubles: Vec::new(),
            refusal: None,
            gave_up_repair: false,
            installed: Installed::default(),
            destination: None,
            hooks: Hooks::new((mode == Mode::Systemd).then(|| systemd.clone())),
            running_hook: None,
            failed_step: None,
            failed_return: None,
            claims: None,
            reboot_asked: None,
            back_since: None,
        }
    }
}

impl Daemon {
    /// `None` under a controller that hands out no budget.
    fn rollout(&self) -> Option<&Rollout> {
        self.supply.as_ref()?.bundle.rollout.as_ref()
    }

    /// Not once the controller has been uninstalled, or the member has gone with its CRD.
    fn has_budget(&self) -> bool {
        let abandoned = self
            .cluster
            .member
            .as_ref()
            .is_some_and(|member| !member.as_ref().is_some_and(|member| member.has_joined()));
        self.rollout().is_some() && self.state.progress.joined && !abandoned
    }

    fn reboot_required_file(&self) -> Option<PathBuf> {
        self.rollout()?.reboot_required_file.as_ref().filter(|_| self.can_reboot()).map(Into::into)
    }

    fn can_reboot(&self) -> bool {
        self.state.progress.mode == Mode::Systemd
    }

    /// Pods may be running here, which Slurm knows nothing of.
    pub(super) fn is_lent(&self) -> bool {
        let lends = self.supply.as_ref().is_some_and(|supply| supply.bundle.lends);
        lends
            && self.state.progress.standby
            && self.cluster.member().is_none_or(|member| member.kubernetes_node().is_some())
    }

    pub(super) fn paths_of_work(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let slurmd = programs::slurmd(&self.state.progress.settings).ok();
        let programs = slurmd.and_then(|path| Some(path.parent()?.to_owned()));
        [Some(HOOKS_DIR.into()), programs, self.reboot_required_file()].into_iter().flatten()
    }

    /// Something under way that wakes nobody when it ends.
    pub(super) fn work_is_in_flux(&self) -> bool {
        let (planned, agenda) = (&self.planned, &self.state.progress.agenda);
        planned.running_hook.is_some()
            || agenda.is_going_down()
            || agenda.is_through(&planned.needs) && self.failure().is_none()
            || self.move_refusal().is_some()
    }

    pub(super) fn work_due_in(&self) -> Option<Duration> {
        let planned = &self.planned;
        let request =
            planned.next_due.map(|at| Duration::from_secs(at.saturating_sub(sna_api::now()).max(1)));
        let window = (planned.needs.reboot && planned.needs.window_shut).then_some(WINDOW_POLL);
        request.into_iter().chain(window).chain(planned.claims.as_ref().map(Claims::due_in)).min()
    }
}
