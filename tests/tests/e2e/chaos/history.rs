//! What happened, by slurmctld's log, Slurm's job records and the jobs' own marks.

use std::collections::BTreeMap;

use serde_json::Value;
use sna_tests::Host;

use super::injector::{StepRecord, Time};

/// Each job appends a line to this file as it starts, and another as it ends.
pub const MARKS: &str = "/lab/tmp/marks";
/// A test or a reset appends a line to this file five times a second.
pub const WORK: &str = "/lab/tmp/work";

pub struct Log(Vec<(Time, String)>);

impl Log {
    fn of(host: &Host, unit: &str) -> Self {
        let text = host.sh(format!("journalctl --sync; journalctl -q -u {unit} -o short-unix --no-hostname"));
        let line = |line: &str| {
            let (time, rest) = line.split_once(' ')?;
            Some((time.parse().ok()?, rest.split_once(": ")?.1.to_owned()))
        };
        Self(text.lines().filter_map(line).collect())
    }

    /// The lines that hold `text`, each with what follows that.
    pub fn after<'a>(&'a self, text: &str) -> impl Iterator<Item = (Time, &'a str)> + use<'a> {
        let text = text.to_owned();
        self.0.iter().filter_map(move |(time, line)| Some((*time, line.split_once(&text)?.1)))
    }

    pub fn lines(&self) -> impl Iterator<Item = (Time, &str)> {
        self.after("")
    }
}

/// A line of an agent's journal.
pub struct Entry {
    pub time: Time,
    /// Tells one run of the agent from the next.
    pub process: String,
    /// The Event's reason, if it is one.
    pub event: String,
    pub message: String,
}

fn entries(host: &Host) -> Vec<Entry> {
    let text = host
        .sh("journalctl -q _SYSTEMD_UNIT=slurm-node-agent.service _TRANSPORT=journal -o json --all \
            --output-fields MESSAGE,SNA_EVENT,_PID");
    let entry = |line: &str| {
        let fields: Value = serde_json::from_str(line).unwrap();
        let field = |name: &str| fields[name].as_str().unwrap_or_default().to_owned();
        Entry {
            time: field("__REALTIME_TIMESTAMP").parse::<Time>().unwrap() / 1e6,
            process: field("_BOOT_ID") + &field("_PID"),
            event: field("SNA_EVENT"),
            message: field("MESSAGE"),
        }
    };
    text.lines().map(entry).collect()
}

#[derive(Debug, Default)]
pub struct Job {
    pub state: String,
    pub restarts: u32,
    /// When and where Slurm started it.
    pub allocations: Vec<(Time, String)>,
    pub starts: Vec<Time>,
    pub ends: Vec<Time>,
}

impl Job {
    pub fn is_whole(&self) -> bool {
        self.state == "COMPLETED" && (self.restarts, self.starts.len(), self.ends.len()) == (0, 1, 1)
    }
}

pub struct History {
    pub slurmctld: Log,
    pub slurmrestd: Log,
    /// By node. An agent's log shows what it had seen, and what it claimed.
    pub agents: BTreeMap<String, Log>,
    pub entries: BTreeMap<String, Vec<Entry>>,
    /// As the run left them.
    pub comments: BTreeMap<String, String>,
    pub slurmds: BTreeMap<String, Log>,
    pub jobs: BTreeMap<u32, Job>,
    /// When a test or a reset was running, and where.
    pub work: Vec<(Time, String)>,
}

impl History {
    pub fn read(ctl: &Host, workers: &[Host]) -> Self {
        let logs = |unit| workers.iter().map(|host| (host.name().to_owned(), Log::of(host, unit))).collect();
        let (slurmctld, mut jobs) = (Log::of(ctl, "slurmctld"), BTreeMap::<u32, Job>::new());
        // A job that sbatch took and Slurm has forgotten is left without a state.
        for id in ctl.sh("touch /lab/tmp/submitted; cat /lab/tmp/submitted").lines() {
            jobs.entry(id.parse().unwrap()).or_default();
        }
        for line in ctl.sh("squeue -h -t all -O JobID,State,RestartCnt").lines() {
            let [id, state, restarts] = words(line);
            let job = jobs.entry(id.parse().unwrap()).or_default();
            (job.state, job.restarts) = (state.to_owned(), restarts.parse().unwrap());
        }
        for line in ctl.sh(format!("touch {MARKS}; cat {MARKS}")).lines() {
            let [id, mark, time] = words(line);
            let job = jobs.entry(id.parse().unwrap()).or_default();
            let marks = if mark == "start" { &mut job.starts } else { &mut job.ends };
            marks.push(time.parse().unwrap());
        }
        for (start, node_follows) in [("Allocate JobId=", "NodeList="), ("Started JobId=", " on ")] {
            for (time, rest) in slurmctld.after(start) {
                let ([id], [node]) = (words(rest), words(rest.split_once(node_follows).unwrap().1));
                jobs.entry(id.parse().unwrap()).or_default().allocations.push((time, node.to_owned()));
            }
        }
        let (agents, slurmds): (_, BTreeMap<_, Log>) = (logs("slurm-node-agent"), logs("slurmd"));
        // slurmctld does not log every start, and then slurmd's line is the first trace.
        for (node, log) in &slurmds {
            for (time, rest) in log.after("Launching batch JobId=") {
                let [id] = words(rest);
                let known = &mut jobs.entry(id.parse().unwrap()).or_default().allocations;
                if !known.iter().any(|(_, on)| on == node) {
                    known.push((time, node.clone()));
                }
            }
        }
        jobs.values_mut().for_each(|job| job.allocations.sort_by(|a, b| a.0.total_cmp(&b.0)));
        // The test withdraws a job that waits too long for its reboot.
        for line in ctl.sh("squeue -h -t cancelled -O JobID,Name").lines() {
            let [id, name] = words(line);
            let id = id.parse().unwrap();
            if name.starts_with("reboot-") && jobs.get(&id).is_some_and(|job| job.allocations.is_empty()) {
                jobs.remove(&id);
            }
        }
        let comments = ctl.sh("sinfo -hN -O NodeList,Comment:200");
        let comments =
            comments.lines().map(words).map(|[node, text]| (node.to_owned(), text.to_owned())).collect();
        let work = ctl.sh(format!("touch {WORK}; cat {WORK}"));
        let work =
            work.lines().map(words).map(|[node, _, time]| (time.parse().unwrap(), node.to_owned())).collect();
        let entries = workers.iter().map(|host| (host.name().to_owned(), entries(host))).collect();
        Self {
            slurmctld,
            slurmrestd: Log::of(ctl, "slurmrestd"),
            agents,
            entries,
            comments,
            slurmds,
            jobs,
            work,
        }
    }

    pub fn count_events(&self, event: &str) -> usize {
        self.entries.values().flatten().filter(|entry| entry.event == event).count()
    }

    /// Every log and every step, in order of time, for a person to read.
    pub fn timeline(&self, kube: &Host, played: &[StepRecord]) -> String {
        let controller = Log::of(kube, "sna-controller");
        let mut logs =
            vec![("slurmctld".to_owned(), &self.slurmctld), ("controller".to_owned(), &controller)];
        for (unit, of_hosts) in [("agent", &self.agents), ("slurmd", &self.slurmds)] {
            logs.extend(of_hosts.iter().map(|(node, log)| (format!("{node} {unit}"), log)));
        }
        let mut lines = Vec::new();
        for (source, log) in logs {
            lines.extend(log.lines().map(|(time, line)| format!("{time:.4} {source}: {line}\n")));
        }
        for StepRecord { step, began, landed, cured } in played {
            let times = [
                ("begins", Some(*began)),
                ("has landed", *landed),
                ("ends", Some(cured.0)),
                ("is over", Some(cured.1)),
            ];
            lines.extend(
                times.iter().filter_map(|(what, time)| Some(format!("{:.4} TEST {step} {what}\n", (*time)?))),
            );
        }
        lines.sort();
        lines.concat()
    }
}

fn words<const N: usize>(line: &str) -> [&str; N] {
    let mut words = line.split_whitespace();
    [(); N].map(|()| words.next().unwrap_or_else(|| panic!("too few words in {line:?}")))
}
