//! The BMC's event log, and its sensors for power and cooling.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sna_hardware::bmc::{self, Bmc, SelEntry, SensorList, sensor_kind};
use sna_plan::health::{Check, Fault, FaultTracker, Policy, ProbeVerdict, SelPosition};

use crate::check::HealthCheck;
use crate::discovery::ACCEPT;
use crate::probe::{DEADLINE, Probe, ProbeEffect};
use crate::setup::{Devices, ProbeContext};

/// The name under which it is remembered that the host has a BMC that answers.
pub const BMC: &str = "BMC";
/// For the log, and again for the sensors. What is left is read in the next run.
const TURN: Duration = Duration::from_secs(3);
/// Sensors are read only in every fifth poll, since each takes the BMC milliseconds.
const POLLS_PER_ROUND: u32 = 5;
/// Longer than a BMC takes to update its firmware.
const PATIENCE: Duration = Duration::from_secs(1800);

/// Apart from the sensors, because a thread that hangs keeps those locked.
#[derive(Default)]
struct LogState {
    position: Option<SelPosition>,
    silent_since: Option<tokio::time::Instant>,
}

#[derive(Default)]
struct SensorRound {
    list: SensorList,
    /// The place in the list of the next sensor to read.
    next: usize,
    finished_at: Option<Instant>,
    /// By place in the list.
    faults: BTreeMap<usize, Fault>,
}

struct BmcReading {
    events: Vec<Fault>,
    position: SelPosition,
    standing: ProbeVerdict,
}

#[derive(Clone, Default)]
pub struct BmcCheck {
    log: Arc<Mutex<LogState>>,
    sensors: Arc<Mutex<SensorRound>>,
}

impl HealthCheck for BmcCheck {
    fn probes(&self, context: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let position = &mut locked(&self.log).position;
        *position = position.or(context.bmc_log);
        let (reader, judge, devices) = (self.clone(), self.clone(), context.devices.clone());
        let pause = policy.interval() * POLLS_PER_ROUND;
        let read = move || reader.read(&*devices, pause);
        vec![Probe::on_thread("bmc", 2 * DEADLINE, read, move |reading, tracker| {
            judge.judge(reading.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())), tracker)
        })]
    }
}

fn locked<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl BmcCheck {
    fn read(&self, devices: &dyn Devices, pause: Duration) -> io::Result<BmcReading> {
        let (mut bmc, since) = (devices.bmc()?, locked(&self.log).position);
        let (entries, position) = bmc::new_entries(&mut *bmc, since, Instant::now() + TURN)?;
        let mut faults = Vec::new();
        if bmc::is_log_full(&mut *bmc)? {
            let (what, step) =
                ("has a full event log, and drops new events", "save it, and run `ipmitool sel clear`");
            faults.push(Fault::new(Check::Bmc, BMC, what, step).kind("full").minor().immediate());
        }
        let mut round = locked(&self.sensors);
        let is_resting = round.finished_at.is_some_and(|at| at.elapsed() < pause) && round.next == 0;
        let outcome = if is_resting && entries.is_empty() && round.faults.is_empty() {
            Ok(())
        } else {
            round.go_on(&mut *bmc)
        };
        faults.extend(round.faults.values().cloned());
        faults.extend(outcome.as_ref().err().map(|error| {
            let fault = Fault::new(Check::Bmc, BMC, "does not report its sensors", "run `ipmitool sdr`");
            fault.kind("sensors").minor().evidence(&error.to_string())
        }));
        Ok(BmcReading {
            events: entries.iter().filter_map(|entry| event(entry, &round.list)).collect(),
            position,
            standing: if round.finished_at.is_some() {
                ProbeVerdict::Complete(faults)
            } else {
                ProbeVerdict::Partial(faults)
            },
        })
    }

    fn judge(&self, reading: io::Result<BmcReading>, tracker: &FaultTracker) -> Vec<ProbeEffect> {
        let (mut log, has_answered) = (locked(&self.log), tracker.has_worked(BMC));
        match reading {
            Ok(BmcReading { events, position, standing }) => {
                *log = LogState { position: Some(position), silent_since: None };
                vec![
                    ProbeEffect::Worked(BMC.into()),
                    ProbeEffect::BmcEvents(events, position),
                    ProbeEffect::Verdict(standing),
                ]
            }
            // The host has none, or the agent runs in a container that may not use it.
            Err(error)
                if !has_answered
                    && matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) =>
            {
                vec![ProbeEffect::Verdict(None.into()), ProbeEffect::Rest]
            }
            Err(error) => {
                let is_overdue =
                    log.silent_since.get_or_insert_with(tokio::time::Instant::now).elapsed() >= PATIENCE;
                let step = format!("reset it, or load ipmi_devintf; {ACCEPT}");
                let fault =
                    Fault::new(Check::Bmc, BMC, "does not answer", &step).evidence(&error.to_string());
                let faults = vec![fault.serious_if(has_answered && is_overdue)];
                vec![ProbeEffect::Verdict(if has_answered {
                    ProbeVerdict::Partial(faults)
                } else {
                    ProbeVerdict::Complete(faults)
                })]
            }
        }
    }
}

impl SensorRound {
    /// A redundant part covers for all of these, and a GPU or CPU that they slow has its own check.
    fn go_on(&mut self, bmc: &mut dyn Bmc) -> io::Result<()> {
        let deadline = Instant::now() + TURN;
        self.list.read_on(bmc, deadline)?;
        while self.list.is_complete() && Instant::now() < deadline {
            let Some(sensor) = self.list.sensors.get(self.next) else {
                (self.next, self.finished_at) = (0, Some(Instant::now()));
                break;
            };
            let state = if sensor.is_about_power_or_cooling() { sensor.condition(bmc)? } else { None };
            self.faults.remove(&self.next);
            if let Some((condition, answer)) = state {
                let device = format!("{} {}", sensor_kind(sensor.sensor_type), sensor.name);
                let evidence = format!("sensor {:#04x} reads {}", sensor.number, hex(&answer));
                let fault = Fault::new(Check::Bmc, &device, condition.what, "see `ipmitool sdr elist`");
                self.faults.insert(self.next, fault.minor().immediate().evidence(&evidence));
            }
            self.next += 1;
        }
        Ok(())
    }
}

fn event(entry: &SelEntry, list: &SensorList) -> Option<Fault> {
    let (condition, number) = (entry.condition()?, entry.sensor_number());
    let sensor = list
        .sensors
        .iter()
        .find(|sensor| (sensor.number, sensor.sensor_type) == (number, entry.sensor_type()));
    let name = sensor.map_or(format!("#{number:#04x}"), |sensor| sensor.name.clone());
    let device = format!("{} {name}", sensor_kind(entry.sensor_type()));
    let what = format!("{}, says the BMC's event log", condition.what);
    let fault = Fault::new(Check::Bmc, &device, &what, "see `ipmitool sel elist`").kind(condition.what);
    Some(fault.serious_if(condition.ends_jobs).evidence(&format!(
        "entry {:#x}: {}",
        entry.position().id,
        hex(&entry.0)
    )))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x} ")).collect()
}
