//! When slurmd starts, restarts and stops.

use std::net::IpAddr;
use std::time::Duration;

use super::NodeReconciler;
use crate::node::holds::HoldCause;
use crate::node::{Action, ActionQueue, Jobs, KubeContact, NodeLookup, Power, Shutdown, SlurmNode, Slurmd};

/// slurmd has to stay registered this long before its restart backoff is forgotten.
const STABLE_AFTER: Duration = Duration::from_secs(30);
const REGISTRATION_OVERDUE: Duration = Duration::from_secs(60);
/// slurmd normally registers, and answers a ping, well within this.
const SUSPECT_AFTER: Duration = Duration::from_secs(4);
/// A firewall looks the same as a hang, and lasts.
const PROBE_INTERVAL: Duration = Duration::from_secs(120);
/// A drain or a stricter policy may have been set while the host was off.
pub const KUBERNETES_TIMEOUT: Duration = Duration::from_secs(3);

impl NodeReconciler<'_> {
    pub fn awaits_kubernetes(&self) -> bool {
        self.observed.kubernetes.contact == KubeContact::Connecting && self.now.uptime < KUBERNETES_TIMEOUT
    }

    /// Whether the record's address is one of this host's; `None` if that cannot be told.
    pub fn has_address(&self, record: &SlurmNode) -> Option<bool> {
        let recorded = record.attributes.address.parse::<IpAddr>().ok()?.to_canonical();
        let network = &self.observed.network;
        (!network.addresses.is_empty())
            .then(|| network.addresses.contains(&recorded) || network.pinned == Some(recorded))
    }

    /// Until this slurmd has registered, the address may be that of the machine that it replaces.
    pub fn is_misaddressed(&self) -> bool {
        let elsewhere = self.record().is_some_and(|record| self.has_address(record) == Some(false));
        elsewhere && self.registered() && self.observed.network.pinned.is_none() && !self.is_sidecar()
    }

    /// Slurm takes the address from each registration, so one from the present address mends a change.
    fn has_moved(&self) -> bool {
        let source = self.observed.network.source;
        self.is_misaddressed() && source.is_some() && source != self.transient.slurmd.started_from
    }

    pub fn address_fault(&self) -> Option<String> {
        let translated =
            self.is_misaddressed() && !self.has_moved() && self.observed.network.source.is_some();
        let recorded = &self.record().filter(|_| translated)?.attributes.address;
        Some(format!(
            "Slurm recorded the address {recorded}, which is not this host's, so something on the way to slurmctld \
             translates it (remove that source NAT, such as with externalTrafficPolicy: Local on its Service, or \
             use `join --accept-translated-address`)"
        ))
    }

    /// slurmd runs with a key or a controller's address that has since changed, or a restart was asked for.
    pub fn is_outdated(&self) -> bool {
        let inputs = &self.observed.config.start_inputs;
        inputs.is_some() && self.observed.host.started_with != *inputs
    }

    pub fn restart_is_due(&self) -> bool {
        let runs = self.observed.host.slurmd.is_running() && self.host_is_known() && !self.is_sidecar();
        // Its jobs would be lost with a slurmd that does not come back.
        runs && self.is_configured()
            && self.observed.config.unreadable_conf.is_none()
            && (self.is_outdated() || self.has_moved() || self.transient.slurmd.hangs)
    }

    /// slurmd's key and options are in place.
    pub fn is_configured(&self) -> bool {
        let config = &self.observed.config;
        // Registering short of hardware would put Slurm's complaint in place of our finding.
        let has_hardware = self.admitted() || !self.lacks_declared_hardware() || self.checks_passed();
        // The options may be those of an earlier record.
        let is_stale = config.write_error.is_some() && self.record_is_missing();
        let has_files = config.start_inputs.is_some() && !is_stale;
        self.is_sidecar() || has_files && has_hardware && self.observed.shutdown != Some(Shutdown::Host)
    }

    /// Takes in a fresh reading.
    pub fn observe_slurmd(&mut self) {
        let (registered, now) = (self.registered(), self.now.uptime);
        let waiting = self.observed.host.slurmd.is_running() && !registered && !self.slurm_is_away();
        let slurmd = &mut self.transient.slurmd;
        if registered && slurmd.started_at.is_none_or(|at| now.saturating_sub(at) >= STABLE_AFTER) {
            slurmd.starts = 0;
        }
        slurmd.unregistered_since = waiting.then(|| slurmd.unregistered_since.unwrap_or(now));
        if registered {
            slurmd.registered = Some(self.observed.host.slurmd);
        }
    }

    /// A restart would wait for HealthCheckProgram, lose the registration and run the program again.
    pub fn may_be_in_health_check(&self) -> bool {
        let (state, slurmd) = (&self.transient.slurmd, self.observed.host.slurmd);
        let limit = Duration::from_secs(self.observed.config.cluster.health_check_seconds.into());
        let is_new = slurmd.is_running() && state.registered != Some(slurmd) && !self.registered();
        let since = state.unregistered_since.max(state.started_at);
        is_new && !limit.is_zero() && since.is_none_or(|at| self.since(at) < limit + SUSPECT_AFTER)
    }

    /// Whether slurmd's first registration since the boot can bring no job to a host that must not have one.
    fn may_admit(&self) -> bool {
        let record = match &self.observed.slurm.node {
            // A new record is created drained.
            NodeLookup::Missing => return true,
            NodeLookup::Unknown => return self.holds.is_empty() && self.checks_passed(),
            NodeLookup::Found(record) => record,
        };
        // The job that Slurm boots the node for starts whatever we do, so it waits for a healthy host.
        if record.busy && record.power == Power::Cycling {
            return self.checks_passed();
        }
        // Slurm may lift a drain when the host that it has rebooted registers.
        let is_power_saving = record.power == Power::Cycling && !record.down;
        let drain_holds =
            self.cannot_reserve() && record.drain && (record.power == Power::On || is_power_saving);
        // Without a reservation, nothing closes a node that Slurm thinks is off. Planned work would wait for ever.
        let work_can_wait =
            self.cannot_reserve() && is_power_saving && !self.saved.maintenance.has_begun_reboot();
        let unheld = self.holds.iter().all(|cause| match cause {
            HoldCause::Reboot | HoldCause::Restart | HoldCause::NewRecord => work_can_wait,
            cause => *cause == HoldCause::SlurmdAway,
        });
        unheld && self.checks_passed() || self.is_reserved() || drain_holds
    }

    pub fn run_slurmd(&mut self) -> Option<Action> {
        let missing = self.record_is_missing();
        let is_going = self.saved.leave.is_some() || self.observed.shutdown.is_some();
        let stays_out = missing && (is_going || self.observed.kubernetes.contact == KubeContact::Rejected);
        let may_run = self.admitted() || self.may_admit() && !self.awaits_kubernetes();
        if self.is_sidecar() || !self.is_configured() || stays_out || !may_run {
            return None;
        }
        let state = &self.transient.slurmd;
        let waited = |first: u64, most: u64| {
            let pause = state.starts.checked_sub(1).map_or(0, |earlier| (first << earlier.min(10)).min(most));
            state.started_at.is_none_or(|at| self.since(at).as_secs() >= pause)
        };
        let overdue = state.unregistered_since.is_some_and(|since| self.since(since) >= REGISTRATION_OVERDUE);
        // A job that is launched while slurmd is away would be requeued.
        let no_job_comes = self.is_closed() || self.cannot_reserve() || self.record().is_none();
        // Slurm shows a start in whole seconds, so it could not show which of two in one second has registered.
        let may_restart = state.start_ended_at.is_none_or(|at| self.since(at).as_secs() >= 1);
        let action = match self.observed.host.slurmd {
            Slurmd::Stopped | Slurmd::Failed if waited(1, 60) => Action::StartSlurmd,
            Slurmd::Changing if self.is_outdated() => Action::RestartSlurmd,
            Slurmd::Running { .. } if self.restart_is_due() && no_job_comes && may_restart => {
                Action::RestartSlurmd
            }
            Slurmd::Running { .. } if self.may_be_in_health_check() => return None,
            Slurmd::Running { .. } if self.observed.config.unreadable_conf.is_some() => return None,
            // Only a new slurmd process creates a record.
            Slurmd::Running { .. } if (missing || overdue) && waited(5, 300) => Action::RestartSlurmd,
            _ => return None,
        };
        let (admitted, lifts_down) = (self.admitted(), self.observed.config.cluster.registration_lifts_down);
        // The registration would lift another party's DOWN, which cannot be kept without reaching Slurm.
        let is_bare_down = |it: &SlurmNode| it.closed_by_another() && !it.drain && !it.fail;
        let mirror = self.observed.kubernetes.mirror.record();
        if lifts_down && self.slurm_is_away() && mirror.is_some_and(is_bare_down) {
            return None;
        }
        // A node that power saving has off, and that is DOWN, has no job which DRAIN could end.
        let may_write = self.record().is_some_and(|record| {
            !record.power.is_changing() || record.power == Power::Cycling && record.down && !record.busy
        });
        let ownership = &mut self.saved.ownership;
        match &mut ownership.foreign {
            Some(foreign) if foreign.down_only && lifts_down && may_write => {
                return Some(Action::KeepForeign { reason: foreign.reason.clone() });
            }
            Some(foreign) => foreign.at_risk |= foreign.down_only && lifts_down,
            None => {}
        }
        // A reboot under jobs sets the node DOWN and leaves our reason as it was.
        ownership.outage |= !admitted;
        Some(action)
    }

    pub fn once_stopped(&self, then: Action) -> Option<Action> {
        match self.observed.host.slurmd {
            Slurmd::Stopped | Slurmd::Failed => Some(then),
            Slurmd::Running { .. } | Slurmd::Changing => Some(Action::StopSlurmd),
            Slurmd::Unknown => None,
        }
    }

    /// Its next registration would take the name back.
    pub fn stop_slurmd_if_name_is_taken(&self) -> Option<Action> {
        let runs = self.observed.host.slurmd.is_running() || self.observed.host.slurmd == Slurmd::Changing;
        (self.name_is_taken() && runs && self.observed.steps == Jobs::None).then_some(Action::StopSlurmd)
    }

    /// Looks into a slurmd that does not register, or that Slurm would set DOWN for its silence.
    pub fn probe_slurmd(&mut self) {
        if self.is_sidecar() || !self.name_is_ours() || self.is_running(ActionQueue::Probe) {
            return;
        }
        let (now, slurmd) = (self.now.uptime, self.observed.host.slurmd);
        let silent = self.registered()
            && self.record().is_some_and(|record| record.not_responding && !record.power.is_changing());
        let unregistered = self.admitted()
            && !self.registered()
            && self.saved.leave.is_none()
            && !self.may_be_in_health_check();
        // While Slurm cannot be read, a running slurmd may well be registered.
        let is_certain = self.observed.slurm.error.is_none() || !slurmd.is_running();
        let state = &mut self.transient.slurmd;
        state.probe_at = silent.then(|| state.probe_at.unwrap_or(now + SUSPECT_AFTER));
        let first = if slurmd == Slurmd::Failed { now } else { now + SUSPECT_AFTER };
        state.diagnose_at = (unregistered && is_certain).then(|| state.diagnose_at.unwrap_or(first));
        if state.diagnose_at.is_none() {
            state.diagnosis = None;
        }
        if state.probe_at.is_some_and(|at| at <= now) {
            state.probe_at = Some(now + PROBE_INTERVAL);
            self.start(Action::ProbeSlurmd);
        } else if state.diagnose_at.is_some_and(|at| at <= now) {
            state.diagnose_at = Some(now + SUSPECT_AFTER);
            self.start(Action::Diagnose);
        }
    }
}
