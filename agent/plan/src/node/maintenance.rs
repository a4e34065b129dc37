//! One host's planned work: what it asks the budget for, and each step until it is back.

use serde::{Deserialize, Serialize};

use crate::Seconds;
use crate::fleet::{Grant, Work};

/// Repairs are counted anew once the host has gone this long without one.
const REPAIRS_FORGOTTEN: Seconds = 24 * 3600;

/// The newest request of each kind, by its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Requests {
    pub reboot: Seconds,
    pub restart: Seconds,
}

/// What there is to do, whether or not the budget allows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NeededWork {
    pub record: bool,
    pub reboot: bool,
    pub restart: bool,
    /// A reboot for a fault. The host is out already, so this needs no share of the disruption budget.
    pub repair: bool,
    /// Outside the reboot windows.
    pub window_shut: bool,
    /// Pods may run here, so no reboot begins.
    pub lent: bool,
    /// A drain would not get the record made, and would keep the budget from others.
    pub record_blocked: bool,
}

/// Saved before each step, so that a restart of the agent neither loses nor repeats one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Maintenance {
    pub served: Requests,
    /// Counts the restarts that were asked for.
    pub restarts: u32,
    /// When the reboot-required file that outlived our reboot was written.
    pub stale_marker: Option<i64>,
    repairs: u32,
    last_repair: Seconds,
    /// The last grant that was given back, which is never used again.
    pub finished: Option<String>,
    #[serde(rename = "turn")]
    active_grant: Option<ActiveGrant>,
    reboot: Option<RebootInProgress>,
    pub standby: Standby,
}

/// The use of a grant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ActiveGrant {
    grant: Grant,
    /// What kept the host out before, and so is not the change's doing.
    #[serde(rename = "troublesBefore")]
    problems_before: Vec<String>,
    changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    rebooted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RebootInProgress {
    from_boot: String,
    serves: Seconds,
    repair: bool,
    /// The site's hook is through, and there is no way back.
    prepared: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Standby {
    /// The hook on the way in may have begun, so the one on the way out must follow.
    Entering,
    Inside,
    Leaving,
    #[default]
    #[serde(other)]
    Outside,
}

impl Maintenance {
    /// Follows the controller's order. `problems` are what keeps the host out now.
    pub fn take(&mut self, grant: Option<&Grant>, problems: impl FnOnce() -> Vec<String>) {
        let Some(grant) = grant.filter(|grant| self.finished.as_ref() != Some(&grant.id)).cloned() else {
            return self.active_grant = None;
        };
        match &mut self.active_grant {
            Some(active) if active.grant == grant || active.grant.id == grant.id && active.changed => {
                active.grant.work = grant.work
            }
            // A grant that grows before any change is as good as new.
            active => {
                *active = Some(ActiveGrant { grant, problems_before: problems(), ..Default::default() })
            }
        }
    }

    pub fn allows(&self, work: Work) -> bool {
        self.active_grant.as_ref().is_some_and(|active| active.grant.work.contains(&work))
    }

    /// A host that has drained for a reboot keeps its place when the window shuts.
    pub fn wants(&self, needs: &NeededWork) -> Vec<Work> {
        let in_time = !needs.window_shut || self.allows(Work::Reboot);
        let all = [
            (Work::Record, needs.record && !needs.record_blocked),
            (Work::Reboot, needs.reboot && in_time && (!needs.lent || self.has_begun_reboot())),
            (Work::Restart, needs.restart),
        ];
        all.into_iter().filter_map(|(work, needed)| needed.then_some(work)).collect()
    }

    pub fn is_doing(&self, work: Work, needs: &NeededWork) -> bool {
        self.allows(work) && self.wants(needs).contains(&work)
    }

    pub fn drains_to_reboot(&self, needs: &NeededWork) -> bool {
        needs.repair || self.is_doing(Work::Reboot, needs)
    }

    pub fn has_begun_reboot(&self) -> bool {
        self.reboot.is_some()
    }

    pub fn is_going_down(&self) -> bool {
        self.reboot.as_ref().is_some_and(|reboot| reboot.prepared)
    }

    /// Going down, or changed and not yet back.
    pub fn is_away(&self) -> bool {
        self.reboot.as_ref().map_or(self.has_changed(), |reboot| reboot.prepared)
    }

    /// From here on the host has to prove itself.
    pub fn mark_changed(&mut self) {
        self.active_grant.iter_mut().for_each(|active| active.changed = true);
    }

    pub fn has_changed(&self) -> bool {
        self.active_grant.as_ref().is_some_and(|active| active.changed)
    }

    /// In the present turn.
    pub fn has_rebooted(&self) -> bool {
        self.active_grant.as_ref().is_some_and(|active| active.rebooted)
    }

    pub fn begin_restart(&mut self, requests: Requests) {
        self.served.restart = requests.restart;
        self.restarts = self.restarts.wrapping_add(1).max(1);
        self.mark_changed();
    }

    /// Any boot from here on counts, since the site's hook may itself reboot the host.
    pub fn begin_reboot(&mut self, needs: &NeededWork, requests: Requests, boot_id: &str) {
        let serves = if needs.repair { 0 } else { requests.reboot };
        let from_boot = boot_id.to_owned();
        self.reboot = Some(RebootInProgress { from_boot, serves, repair: needs.repair, prepared: false });
        self.mark_changed();
    }

    pub fn commit_reboot(&mut self) {
        self.reboot.iter_mut().for_each(|reboot| reboot.prepared = true);
    }

    pub fn abandon_reboot(&mut self) {
        self.reboot = None;
    }

    /// Returns whether this is the first look since a reboot of ours.
    pub fn notice_boot(&mut self, boot_id: &str, now: Seconds) -> bool {
        let Some(reboot) = self.reboot.take_if(|reboot| reboot.from_boot != boot_id) else { return false };
        self.served.reboot = self.served.reboot.max(reboot.serves);
        self.active_grant.iter_mut().for_each(|active| active.rebooted |= !reboot.repair);
        if reboot.repair {
            (self.repairs, self.last_repair) = (self.repairs.saturating_add(1), now);
        }
        true
    }

    /// Repair reboots in a row.
    pub fn repairs(&self) -> u32 {
        self.repairs
    }

    /// With the one under way, which a host without a disk could not count afterwards.
    pub fn repairs_begun(&self) -> u32 {
        self.repairs.saturating_add(self.reboot.as_ref().is_some_and(|reboot| reboot.repair).into())
    }

    /// An administrator has said "fixed".
    pub fn forget_repairs(&mut self) {
        self.repairs = 0;
    }

    /// Call while no fault asks for a repair.
    pub fn forget_old_repairs(&mut self, now: Seconds) {
        if now.abs_diff(self.last_repair) >= REPAIRS_FORGOTTEN {
            self.repairs = 0;
        }
    }

    /// For a host without a disk, from what its member says. `grant` is the one that it rebooted with.
    pub fn inherited(repairs: u32, finished: Option<String>, grant: Option<&Grant>, now: Seconds) -> Self {
        let changed = |grant: Grant| {
            let rebooted = grant.work.contains(&Work::Reboot);
            ActiveGrant { grant, problems_before: Vec::new(), changed: true, rebooted }
        };
        let active_grant = grant.cloned().map(changed);
        Self { repairs, last_repair: now, finished, active_grant, ..Self::default() }
    }

    /// Whether the change has brought on `problem`.
    pub fn has_caused(&self, problem: &str) -> bool {
        let is_new = |active: &ActiveGrant| active.problems_before.iter().all(|old| old != problem);
        self.active_grant.as_ref().is_some_and(|active| active.changed && is_new(active))
    }

    /// Nothing that the grant allows is left to do.
    pub fn is_done(&self, needs: &NeededWork) -> bool {
        let has_work = self.wants(needs).into_iter().any(|work| self.allows(work));
        self.active_grant.is_some() && !self.has_begun_reboot() && !has_work
    }

    pub fn release_grant(&mut self) {
        self.finished = self.active_grant.take().map(|active| active.grant.id).or(self.finished.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reboot() -> NeededWork {
        NeededWork { reboot: true, ..NeededWork::default() }
    }

    fn granted(work: Work) -> (Maintenance, Grant) {
        let (mut maintenance, grant) = (Maintenance::default(), Grant { id: "g1".into(), work: vec![work] });
        maintenance.take(Some(&grant), || vec!["memory".into()]);
        (maintenance, grant)
    }

    fn saved(maintenance: &Maintenance) -> Maintenance {
        serde_json::from_value(serde_json::to_value(maintenance).unwrap()).unwrap()
    }

    #[test]
    fn a_reboot_counts_only_once_the_boot_has_changed() {
        let (mut maintenance, _) = granted(Work::Reboot);
        maintenance.begin_reboot(&reboot(), Requests { reboot: 7, restart: 0 }, "old");
        let mut maintenance = saved(&maintenance);
        assert!(!maintenance.notice_boot("old", 100) && !maintenance.is_done(&NeededWork::default()));
        assert!(maintenance.has_begun_reboot());
        assert!(maintenance.notice_boot("new", 100) && !maintenance.notice_boot("new", 100));
        assert!(maintenance.served.reboot == 7 && maintenance.is_done(&NeededWork::default()));
        assert!(maintenance.has_caused("mount") && !maintenance.has_caused("memory"));
    }

    #[test]
    fn a_grant_allows_only_its_own_work_and_only_until_it_is_given_back() {
        let (maintenance, _) = granted(Work::Record);
        assert!(!maintenance.drains_to_reboot(&reboot()));
        let (mut maintenance, grant) = granted(Work::Reboot);
        assert!(maintenance.drains_to_reboot(&reboot()));
        maintenance.release_grant();
        let mut maintenance = saved(&maintenance);
        maintenance.take(Some(&grant), Vec::new);
        assert!(!maintenance.drains_to_reboot(&reboot()));
        assert_eq!(maintenance.wants(&reboot()), [Work::Reboot]);
    }

    #[test]
    fn a_shut_window_keeps_a_host_from_asking_but_not_from_its_place() {
        let needs = NeededWork { window_shut: true, ..reboot() };
        assert_eq!(Maintenance::default().wants(&needs), []);
        assert!(!granted(Work::Reboot).0.is_done(&needs));
    }

    #[test]
    fn work_that_cannot_go_on_gives_its_place_up() {
        assert!(granted(Work::Reboot).0.is_done(&NeededWork { lent: true, ..reboot() }));
        let blocked = NeededWork { record: true, record_blocked: true, ..NeededWork::default() };
        assert!(granted(Work::Record).0.is_done(&blocked));
    }

    #[test]
    fn the_fault_that_a_host_was_drained_for_is_not_blamed_on_later_work() {
        let (mut maintenance, grant) = granted(Work::Record);
        maintenance
            .take(Some(&Grant { work: vec![Work::Record, Work::Restart], ..grant }), || vec!["mount".into()]);
        maintenance.begin_restart(Requests::default());
        assert!(!maintenance.has_caused("mount") && maintenance.has_caused("slurmd"));
    }

    #[test]
    fn a_repair_serves_no_request_and_is_counted_for_a_day() {
        let (mut maintenance, _) = granted(Work::Reboot);
        let repair = NeededWork { repair: true, ..reboot() };
        maintenance.begin_reboot(&repair, Requests { reboot: 7, restart: 0 }, "old");
        maintenance.notice_boot("new", 100);
        maintenance.forget_old_repairs(99 + REPAIRS_FORGOTTEN);
        assert_eq!((maintenance.served.reboot, maintenance.repairs), (0, 1));
        maintenance.forget_old_repairs(100 + REPAIRS_FORGOTTEN);
        assert_eq!(maintenance.repairs, 0);
    }
}
