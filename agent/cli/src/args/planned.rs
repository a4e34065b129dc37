//! The arguments of the commands that plan work.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use jiff::civil::{DateTime, Time, Weekday};
use jiff::tz::AmbiguousOffset;
use jiff::{Timestamp, ToSpan, Zoned};
use sna_api::maintenance::{MAX_MINUTES, MAX_NAME_CHARS};
use sna_api::names::check_reason;
use sna_plan::Seconds;

use super::common::{OutputArgs, Targets, duration, object_name};

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["names", "selector", "all"])))]
pub struct RolloutArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// Not before this time. A host that has done it for this time or a later one does not do it again [default: now]
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "cancel")]
    pub at: Option<Seconds>,
    /// Return at once, while the work continues in the background
    #[arg(long, conflicts_with = "timeout")]
    pub no_wait: bool,
    /// Wait until it is done, which is the default
    #[arg(long, hide = true, conflicts_with = "no_wait")]
    pub wait: bool,
    /// Stop waiting after this long, and fail. The work continues in the background
    #[arg(long, value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Cancel the request on hosts that have not carried it out yet
    #[arg(long, conflicts_with_all = ["no_wait", "wait", "timeout"])]
    pub cancel: bool,
    #[command(flatten)]
    pub format: OutputArgs,
}

#[derive(Args)]
pub struct RebootArgs {
    #[command(flatten)]
    pub rollout: RolloutArgs,
    /// Pass over the pool's rebootWindows. The hosts still go a few at a time, and wait for their jobs
    #[arg(long)]
    pub urgent: bool,
}

#[derive(Subcommand)]
pub enum MaintenanceCommand {
    /// Reserve hosts for a period, and list the running jobs that may overlap it
    Create(MaintenanceArgs),
    /// Change when it begins or how long it lasts
    #[command(group(ArgGroup::new("change").required(true).multiple(true).args(["start", "minutes"])))]
    Move {
        /// The maintenance's name
        #[arg(value_parser = maintenance_name)]
        name: String,
        /// When it begins
        #[arg(long, value_name = "TIME", value_parser = time)]
        start: Option<Seconds>,
        /// How long it lasts
        #[arg(long = "duration", value_name = "LENGTH", value_parser = minutes)]
        minutes: Option<u32>,
        #[command(flatten)]
        format: OutputArgs,
    },
    /// Cancel it, or end it early. Its hosts run their checks and return
    Cancel {
        /// The maintenance's name
        #[arg(value_parser = maintenance_name)]
        name: String,
        #[command(flatten)]
        format: OutputArgs,
    },
    /// List every maintenance, with the jobs that may overlap it
    List(OutputArgs),
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["names", "selector", "all"])))]
#[command(
    override_usage = "slurm-node-agent maintenance create [OPTIONS] --start <TIME> --duration <LENGTH> <TITLE> <NAME...|--selector <SELECTOR>|--all>"
)]
pub struct MaintenanceArgs {
    /// A name for it, such as firmware
    #[arg(value_name = "TITLE", value_parser = maintenance_name)]
    pub name: String,
    #[command(flatten)]
    pub targets: Targets,
    /// When it begins: now, 'tuesday 08:00' or '2027-01-12 08:00' in this machine's time zone, or 2027-01-12T08:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub start: Seconds,
    /// How long it lasts, such as 4h
    #[arg(long = "duration", value_name = "LENGTH", value_parser = minutes)]
    pub minutes: u32,
    /// Why, in one line; Slurm shows it
    #[arg(long, value_name = "TEXT", value_parser = check_reason, allow_hyphen_values = true)]
    pub reason: Option<String>,
    /// When it begins, each host runs its before-reboot hook and reboots, all at once
    #[arg(long)]
    pub reboot: bool,
    #[command(flatten)]
    pub format: OutputArgs,
}

fn maintenance_name(text: &str) -> Result<String, String> {
    let name = object_name(text).ok().filter(|name| name.len() <= MAX_NAME_CHARS);
    name.ok_or_else(|| {
        format!("the maintenance's own name has at most {MAX_NAME_CHARS} lower-case letters, digits and '-'")
    })
}

fn minutes(text: &str) -> Result<u32, String> {
    let minutes = duration(text).ok().and_then(|length| u32::try_from(length.as_secs().div_ceil(60)).ok());
    minutes
        .filter(|it| *it <= MAX_MINUTES)
        .ok_or_else(|| "give a length from 1m to 90d, such as 4h".to_owned())
}

fn time(text: &str) -> Result<Seconds, String> {
    time_after(text, &Zoned::now())?.as_second().try_into().map_err(|_| "that is before 1970".to_owned())
}

/// A day of the week, or a bare time of day, is the next one to come.
fn time_after(text: &str, now: &Zoned) -> Result<Timestamp, String> {
    const USAGE: &str = "give now, 'tuesday 08:00', '2027-01-12 08:00' or 2027-01-12T08:00Z";
    let words = text.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let on = |day: &str, clock: &str| {
        let time = Time::strptime("%H:%M", clock).ok()?;
        let mut days = now.date().series(1.day()).take(8).map(|date| date.to_datetime(time));
        match day {
            "today" => days.next(),
            "tomorrow" => days.nth(1),
            _ => days.find(|it| *it > now.datetime() && (day.is_empty() || is_named(it.weekday(), day))),
        }
    };
    let local = match words[..] {
        ["now"] => return Ok(now.timestamp()),
        _ if let Ok(exact) = text.trim().parse() => return Ok(exact),
        // A date alone would be read as its midnight.
        _ if let (Ok(local), true) = (words.join(" ").parse::<DateTime>(), text.contains(':')) => Some(local),
        [clock] => on("", clock),
        [day, clock] => on(day, clock),
        ["next", day, clock] if !is_named(now.weekday(), day) => on(day, clock),
        _ => None,
    };
    let instant = now.time_zone().to_ambiguous_timestamp(local.ok_or(USAGE)?);
    match instant.offset() {
        AmbiguousOffset::Unambiguous { .. } => instant.unambiguous().map_err(|_| USAGE.to_owned()),
        _ => {
            Err("the clocks change at that time, so give it with its offset, such as 2027-10-31T02:30+02:00"
                .to_owned())
        }
    }
}

fn is_named(day: Weekday, word: &str) -> bool {
    word.len() >= 3 && format!("{day:?}").to_lowercase().starts_with(word)
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let thursday = "2027-01-07T11:00:00Z".parse::<Timestamp>().unwrap().to_zoned(berlin);
        let read = |text| time_after(text, &thursday).map(|at| at.to_string());
        for text in [
            "tue 8:00",
            "next  Tuesday 08:00",
            "2027-01-12 08:00",
            "2027-01-12T07:00Z",
            "2027-01-12T02:00:00-05:00",
        ] {
            assert_eq!(read(text).as_deref(), Ok("2027-01-12T07:00:00Z"), "{text}");
        }
        assert_eq!(read("thursday 08:00").as_deref(), Ok("2027-01-14T07:00:00Z"));
        assert_eq!(read("thursday 13:00").as_deref(), Ok("2027-01-07T12:00:00Z"));
        assert_eq!((read("08:00"), read("now")), (read("tomorrow 08:00"), read("today 12:00")));
        for text in ["", "t 08:00", "tuesday", "2027-01-12", "next thursday 13:00", "tue 25:00", "1/12 08:00"]
        {
            assert!(read(text).unwrap_err().starts_with("give now"), "{text}");
        }
        assert!(read("2027-10-31 02:30").unwrap_err().contains("the clocks change"));
    }
}
