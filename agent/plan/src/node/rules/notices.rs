//! Tells the jobs and the site's hook of an incident.

use std::time::Duration;

use super::NodeReconciler;
use crate::node::{Action, ActionQueue, JobNotice, ProbeResult, Ticket};
use crate::{Event, REASON_PREFIX, Seconds};

const NOTICE_RETRY: Duration = Duration::from_secs(15);
const TICKET_RETRY: Duration = Duration::from_secs(300);
/// What could not be told for this long is given up.
const NEWS_LIFETIME: Seconds = 3600;

impl NodeReconciler<'_> {
    fn is_news(&self, since: Seconds) -> bool {
        // An old incident may have a new cause, and the clock may have been set since.
        let is_recent = |at| self.since(at).as_secs() < NEWS_LIFETIME;
        self.now.wall.abs_diff(since) < NEWS_LIFETIME
            || self.transient.incident.cause_found_at.is_some_and(is_recent)
    }

    fn job_notice(&self) -> Option<JobNotice> {
        let incident = self.saved.history.incidents.last().filter(|it| !it.jobs_told)?;
        let has_failed = self.transient.incident.notice_failed_at.is_some();
        let cause = incident.cause().filter(|_| !has_failed || self.is_news(incident.began.0))?;
        let kind = if cause.hardware { "hardware" } else { "host" };
        Some(JobNotice {
            incident: incident.number,
            text: format!("{REASON_PREFIX}{kind} fault on {}: {}", self.observed.node, cause.describe()),
            began: incident.began.0,
            returned: incident.returned.map(|at| at.0),
            search: cause.hardware,
        })
    }

    fn ticket(&self) -> Option<Ticket> {
        let (history, has_failed) = (&self.saved.history, self.transient.incident.ticket_failed_at.is_some());
        let incident = history.incidents.last()?;
        let is_due = |has_run: bool, since| !has_run && (!has_failed || self.is_news(since));
        let quarantine = match &history.quarantine {
            _ if is_due(incident.hook_ran, incident.began.0) => None,
            Some(quarantine) if is_due(quarantine.hook_ran, quarantine.since.0) => {
                Some(quarantine.cause.clone())
            }
            _ => return None,
        };
        let (fault, jobs) = (incident.cause()?.clone(), incident.jobs.clone());
        Some(Ticket { incident: incident.number, fault, jobs, quarantine })
    }

    pub fn send_notices(&mut self) {
        let is_out = self.saved.leave.is_some() || self.observed.shutdown.is_some();
        if !self.name_is_ours()
            || is_out
            || self.drain_has_head_start()
            || self.is_running(ActionQueue::Notice)
        {
            return;
        }
        let state = &self.transient.incident;
        let has_rested = |failed: Option<Duration>, pause| failed.is_none_or(|at| self.since(at) >= pause);
        let notice = self.job_notice().filter(|_| has_rested(state.notice_failed_at, NOTICE_RETRY));
        let may_file =
            has_rested(state.ticket_failed_at, TICKET_RETRY) && !self.is_running(ActionQueue::Ticket);
        // The ticket follows the notice, so that it can name the jobs.
        let ticket = || self.ticket().filter(|_| may_file).map(|ticket| Action::FileTicket(Box::new(ticket)));
        if let Some(action) = notice.map(Action::TellJobs).or_else(ticket) {
            self.start(action);
        }
    }

    pub fn jobs_were_told(&mut self, notice: &JobNotice, result: &Result<ProbeResult, String>) {
        self.transient.incident.notice_failed_at = result.is_err().then_some(self.now.uptime);
        let incident = self.saved.history.incidents.iter_mut().find(|it| it.number == notice.incident);
        if let (Some(incident), Ok(ProbeResult::Jobs(jobs))) = (incident, result) {
            incident.add_jobs(jobs);
            incident.jobs_told = notice.search == incident.is_about_hardware();
        }
    }

    pub fn ticket_was_filed(&mut self, ticket: &Ticket, error: Option<&String>) {
        self.transient.incident.ticket_failed_at = error.map(|_| self.now.uptime);
        let history = &mut self.saved.history;
        match (error, &mut history.quarantine) {
            (Some(error), _) => {
                self.events.push(Event::warning("HookFailed", super::conditions::sentence(error)))
            }
            (None, Some(quarantine)) if ticket.quarantine.is_some() => quarantine.hook_ran = true,
            (None, _) => {
                let about = history.incidents.iter_mut().filter(|it| it.number == ticket.incident);
                about.for_each(|it| it.hook_ran |= ticket.fault.hardware == it.is_about_hardware());
            }
        }
    }
}
