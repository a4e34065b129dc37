//! The reservations that keep jobs from running into a maintenance or a turn.
//!
//! slurmrestd cannot change a reservation's nodes safely, so a new one is made before the old one is deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_plan::fleet::Work;
use sna_plan::{Phase, Seconds};
use sna_slurm::{Job, MAX_CLOCK_SKEW, PLANNED_PREFIX, Reservation, Rest, SlurmError, hostlist};
use tokio::time::Instant;

use crate::shared::election::Term;
use crate::shared::maintenance::ExpandedMaintenance;
use crate::shared::throttle::Throttle;

const REREAD: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// The job list is large, and a window may lie weeks ahead.
const REREAD_JOBS: Duration = Duration::from_secs(30);
const HOUR: Seconds = 3600;
const COMMENT: &str = "Keeps jobs from running into planned work. See `slurm-node-agent members`.";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum BookingKey {
    #[strum(to_string = "maintenance.{0}")]
    Maintenance(String),
    #[strum(to_string = "turn.{0}")]
    Turn(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Booking {
    start: Seconds,
    end: Seconds,
    /// Hosts whose jobs are of interest.
    watched: BTreeSet<String>,
    nodes: BTreeSet<String>,
    /// Hosts whose record is missing, or was a moment ago. The reservation may have them or not.
    unrecorded: BTreeSet<String>,
    /// Some agent may be replacing its record, and then waits for the node to be reserved again.
    is_changing: bool,
}

impl Booking {
    fn new(start: Seconds, end: Seconds, members: &[&NodeSetMember], now: Seconds) -> Self {
        let mut booking = Self { start, end, ..Self::default() };
        for member in members {
            let has_record = member.mirror().is_some_and(|mirror| mirror.reading().record().is_some());
            let is_leaving = member.is_deleted() || member.phase() == Phase::Leaving;
            // A reservation that has begun would keep the agent from changing the record.
            let is_held =
                start <= now && member.spec.active_maintenance().is_some() && member.is_closed_by_agent();
            booking.watched.insert(member.name_any());
            if is_leaving || is_held {
                continue;
            }
            (if has_record { &mut booking.nodes } else { &mut booking.unrecorded }).insert(member.name_any());
            booking.is_changing |= member.grant().is_some_and(|grant| grant.work.contains(&Work::Record))
                || member.phase() == Phase::Joining;
        }
        booking
    }

    fn is_met_by(&self, found: &Reservation) -> bool {
        let nodes: BTreeSet<String> = found.nodes().into_iter().collect();
        found.spans(self.start, self.end)
            && nodes.symmetric_difference(&self.nodes).all(|node| self.unrecorded.contains(node))
    }

    fn hostlist(&self) -> String {
        hostlist::compress(self.nodes.iter().map(String::as_str))
    }
}

/// `members` are those of one Slurm cluster.
pub fn wanted(
    windows: &[Rc<ExpandedMaintenance>],
    members: &[&NodeSetMember],
    now: Seconds,
) -> BTreeMap<BookingKey, Booking> {
    let of_windows = windows.iter().filter(|window| window.end > now).filter_map(|window| {
        let own: Vec<_> = members.iter().copied().filter(|member| window.has(member)).collect();
        let booking = Booking::new(window.start, window.end, &own, now);
        (!own.is_empty()).then(|| (BookingKey::Maintenance(window.name.clone()), booking))
    });
    let of_turns = members.iter().filter_map(|member| {
        let start = member.turn_at()?;
        // It ends by itself, should the controller go for good.
        let end = start.max(now / HOUR * HOUR) + 2 * HOUR;
        Some((BookingKey::Turn(member.name_any()), Booking::new(start, end, &[member], now)))
    });
    of_windows.chain(of_turns).collect()
}

/// What Slurm said of one maintenance.
#[derive(Clone, Default)]
pub struct BookingState {
    pub problem: Option<String>,
    /// The jobs that may run into it, each with its share of the hosts.
    pub overlaps: Vec<(Job, Vec<String>)>,
}

/// One Slurm cluster's.
#[derive(Default)]
pub struct ClusterBookings {
    wanted: BTreeMap<BookingKey, Booking>,
    pub states: BTreeMap<BookingKey, BookingState>,
    /// `None` before the first read.
    read_due: Option<Instant>,
    jobs_due: Option<Instant>,
    /// Slurm had none of ours, and none was wanted.
    is_clear: bool,
    last_error: String,
    throttle: Throttle,
}

impl ClusterBookings {
    /// Without `term` it only reads, for a maintenance whose other hosts are in a cluster that is led.
    pub async fn sync(
        &mut self,
        rest: Option<&Rest>,
        term: Option<&Term>,
        namespace: &str,
        mut wanted: BTreeMap<BookingKey, Booking>,
    ) {
        wanted.retain(|key, _| term.is_some() || matches!(key, BookingKey::Maintenance(_)));
        let windows = |all: &BTreeMap<BookingKey, Booking>| {
            let own = all.iter().filter(|(key, _)| matches!(key, BookingKey::Maintenance(_)));
            own.map(|(key, booking)| (key.clone(), booking.start, booking.watched.clone()))
                .collect::<Vec<_>>()
        };
        if windows(&wanted) != windows(&self.wanted) {
            self.jobs_due = None;
        }
        let is_due = self.read_due.is_none_or(|due| due <= Instant::now());
        if wanted == self.wanted && (self.is_clear || !is_due) || term.is_none() && wanted.is_empty() {
            return;
        }
        self.wanted = wanted;
        self.states.retain(|key, _| self.wanted.contains_key(key));
        let outcome = match rest {
            Some(rest) => self.update(rest, term, &format!("{PLANNED_PREFIX}{namespace}.")).await,
            None => Err(SlurmError::NoRoute("there is no route to slurmrestd".into())),
        };
        if let Err(error) = &outcome {
            for key in self.wanted.keys() {
                self.states.entry(key.clone()).or_default().problem =
                    Some(format!("Slurm cannot be read: {error}."));
            }
        }
        let has_problem = outcome.is_err() || self.states.values().any(|state| state.problem.is_some());
        self.is_clear &= !has_problem;
        let is_unsettled = self.wanted.values().any(|booking| has_problem || booking.is_changing);
        self.read_due = Some(Instant::now() + if is_unsettled { RETRY } else { REREAD });
    }

    async fn update(&mut self, rest: &Rest, term: Option<&Term>, prefix: &str) -> Result<(), SlurmError> {
        let mut ours = rest.reservations().await?;
        ours.retain(|found| found.name.starts_with(prefix));
        self.is_clear = ours.is_empty() && self.wanted.is_empty();
        for (key, booking) in &self.wanted {
            let stem = format!("{prefix}{key}");
            let is_own =
                |found: &Reservation| found.name.rsplit_once('.').is_some_and(|(head, _)| head == stem);
            let problem = match ours.iter().position(|found| is_own(found) && booking.is_met_by(found)) {
                Some(kept) => {
                    ours.swap_remove(kept);
                    None
                }
                None if booking.nodes.is_empty() => None,
                None => reserve(rest, term, &stem, booking).await.err(),
            };
            if let Some(problem) = &problem {
                // An outdated reservation is better than none.
                ours.retain(|found| !is_own(found));
                if term.is_some() && std::mem::replace(&mut self.last_error, problem.clone()) != *problem {
                    tracing::warn!(%key, "{problem}");
                }
            }
            self.states.entry(key.clone()).or_default().problem = problem;
        }
        for outdated in &ours {
            let Some(term) = term else { break };
            if let Some(Err(error)) = term.run(rest.release(&outdated.name)).await {
                tracing::debug!(reservation = outdated.name, %error, "Cannot delete a reservation.");
            }
        }
        self.find_overlaps(rest).await
    }

    /// After the reservations, so that no job can start unseen in between.
    async fn find_overlaps(&mut self, rest: &Rest) -> Result<(), SlurmError> {
        let windows: Vec<_> =
            self.wanted.iter().filter(|(key, _)| matches!(key, BookingKey::Maintenance(_))).collect();
        if windows.is_empty() || self.jobs_due.is_some_and(|due| due > Instant::now()) {
            return Ok(());
        }
        let (started, now) = (Instant::now(), sna_api::now());
        let jobs = rest.jobs().await?;
        self.jobs_due = Some(Instant::now() + self.throttle.pause_after(started.elapsed()).max(REREAD_JOBS));
        for (key, booking) in windows {
            let late = jobs
                .iter()
                .filter(|job| job.ends_by().is_none_or(|end| end > booking.start) || booking.start <= now);
            let overlaps = late.filter_map(|job| {
                let mut hosts = hostlist::expand(job.running_on()).ok()?;
                hosts.retain(|host| booking.watched.contains(host));
                (!hosts.is_empty()).then(|| (job.clone(), hosts))
            });
            self.states.entry(key.clone()).or_default().overlaps = overlaps.collect();
        }
        Ok(())
    }
}

async fn reserve(rest: &Rest, term: Option<&Term>, stem: &str, booking: &Booking) -> Result<(), String> {
    const NOT_LED: &str = "The leader of its Slurm cluster has not reserved it yet.";
    let (name, nodes) = (format!("{stem}.{:06x}", fastrand::u32(..1 << 24)), booking.hostlist());
    let start = booking.start.max(sna_api::now().saturating_sub(MAX_CLOCK_SKEW));
    let made = term.ok_or(NOT_LED)?.run(rest.reserve(&name, &nodes, COMMENT, start, Some(booking.end))).await;
    made.ok_or(NOT_LED)?.map_err(|error| match error {
        SlurmError::Unsupported(cause) => {
            let [start, end] = [booking.start, booking.end].map(|at| sna_api::format_time(at).replace('Z', ""));
            format!(
                "Jobs may run into it, because {cause}. Run `TZ=UTC scontrol create reservation={stem}.0 users=root \
                 flags=maint,ignore_jobs starttime={start} endtime={end} nodes={nodes}`."
            )
        }
        error => format!("Jobs may run into it, because Slurm made no reservation: {error}."),
    })
}
