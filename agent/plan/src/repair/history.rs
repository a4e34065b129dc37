//! A host's incidents, and whether they have put it in quarantine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Incident;
use crate::{RequestTime, Seconds, UtcTime};

const MAX_INCIDENTS: usize = 32;
const MAX_TOTALS: usize = 32;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct History {
    /// The latest incidents, oldest first.
    #[schemars(length(max = 32))]
    pub incidents: Vec<Incident>,
    /// The sums of the incidents that are no longer listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 33))]
    pub earlier: Vec<FaultTotal>,
    /// Present while the host is quarantined.
    pub quarantine: Option<Quarantine>,
    /// The incidents up to this number were repaired, and no longer count against the host.
    pub repaired_up_to: u32,
    /// The latest repairedAt that the host has acted on.
    pub repaired_for: Option<RequestTime>,
    /// The last boot that ended in a hang.
    #[schemars(length(max = 12))]
    pub hung_boot: Option<String>,
}

/// The host stays out until someone says that it was repaired, or the part is replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Quarantine {
    /// Since when.
    pub since: UtcTime,
    /// Why.
    #[schemars(length(max = 240))]
    pub cause: String,
    /// The site's hook has run.
    pub hook_ran: bool,
}

/// The incidents of one check and part, added up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FaultTotal {
    /// The check.
    #[schemars(length(max = 16))]
    pub check: String,
    /// The part's UUID or serial number, if it is known.
    #[schemars(length(max = 160))]
    pub part: String,
    /// Incidents.
    pub faults: u32,
    /// The host's GPUs, times the seconds for which it was out.
    pub gpu_seconds: u64,
}

/// Past `limit`, the rest share one entry that names nothing.
fn add(totals: &mut Vec<FaultTotal>, incident: &Incident, now: Seconds, limit: usize) {
    let cause = incident.cause();
    let named = cause.map(|cause| (cause.check.as_str(), cause.identity().unwrap_or_default()));
    let find = |key: (&str, &str)| totals.iter().position(|total| (&*total.check, &*total.part) == key);
    let (check, part) = named.filter(|key| find(*key).is_some() || totals.len() < limit).unwrap_or_default();
    let index = find((check, part)).unwrap_or_else(|| {
        totals.push(FaultTotal { check: check.to_owned(), part: part.to_owned(), ..FaultTotal::default() });
        totals.len() - 1
    });
    if let Some(total) = totals.get_mut(index) {
        total.faults = total.faults.saturating_add(1);
        total.gpu_seconds = total.gpu_seconds.saturating_add(incident.gpu_seconds(now));
    }
}

impl History {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The incident from which the host has not returned.
    pub fn open(&self) -> Option<&Incident> {
        self.incidents.last().filter(|incident| incident.returned.is_none())
    }

    pub(crate) fn open_mut(&mut self) -> Option<&mut Incident> {
        self.incidents.last_mut().filter(|incident| incident.returned.is_none())
    }

    /// At the limit, the oldest that is not the hardware's makes room, so that a flapping mount erases no Xid.
    pub(crate) fn begin(&mut self, began: Seconds, gpus: u32) {
        let number = self.incidents.last().map_or(0, |last| last.number).saturating_add(1);
        if self.incidents.len() >= MAX_INCIDENTS {
            let least = self.incidents.iter().position(|incident| !incident.is_about_hardware());
            add(&mut self.earlier, &self.incidents.remove(least.unwrap_or(0)), began, MAX_TOTALS);
        }
        self.incidents.push(Incident { number, began: UtcTime(began), gpus, ..Incident::default() });
    }

    /// Over all that the host has ever recorded.
    pub fn totals(&self, now: Seconds) -> Vec<FaultTotal> {
        let mut totals = self.earlier.clone();
        self.incidents.iter().for_each(|incident| add(&mut totals, incident, now, usize::MAX));
        totals
    }

    /// The incidents since `start` that count against the host.
    pub(crate) fn counted(&self, start: Seconds) -> impl Iterator<Item = &Incident> {
        let counts =
            move |it: &&Incident| it.counts && it.number > self.repaired_up_to && it.began.0 >= start;
        self.incidents.iter().filter(counts)
    }

    /// A removal erases the latched faults, and a part that has to be replaced shows no symptom after a boot.
    pub fn note_rejoin(&mut self, now: Seconds) {
        let unrepaired = self.open().filter(|open| open.number > self.repaired_up_to);
        if unrepaired.is_some_and(|open| open.faults.iter().any(|fault| fault.needs_part)) {
            let cause = "the host was removed with a fault that calls for a new part".to_owned();
            self.quarantine.get_or_insert(Quarantine { since: UtcTime(now), cause, hook_ran: false });
        }
    }

    /// The host has been repaired, or is another machine.
    pub fn forgive(&mut self) {
        (self.quarantine, self.repaired_up_to) = (None, self.incidents.last().map_or(0, |last| last.number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repair::IncidentFault;

    #[test]
    fn the_list_is_bounded_while_the_totals_and_the_hardwares_incidents_stay() {
        let mut history = History::default();
        for at in 0..500 {
            history.begin(at * 100, 8);
            let part = format!("serial {}", at % 50);
            let fault =
                IncidentFault { check: "xid".into(), part, hardware: at < 3, ..IncidentFault::default() };
            let incident = history.open_mut().unwrap();
            incident.add_fault(fault);
            incident.returned = Some(UtcTime(at * 100 + 10));
        }
        assert_eq!((history.incidents.len(), history.earlier.len()), (MAX_INCIDENTS, MAX_TOTALS + 1));
        assert_eq!(history.incidents.iter().map(|it| it.number).take(4).collect::<Vec<_>>(), [1, 2, 3, 472]);
        let sum = |part: fn(&FaultTotal) -> u64| history.totals(0).iter().map(part).sum::<u64>();
        assert_eq!((sum(|total| total.faults.into()), sum(|total| total.gpu_seconds)), (500, 500 * 80));
    }
}
