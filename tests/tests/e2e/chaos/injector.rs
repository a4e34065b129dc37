//! Plays a schedule, and notes when each step really happened.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::{Duration, UNIX_EPOCH};

use sna_tests::{Host, poll};

use super::commands::{FaultCommands, Place, commands_for};
use super::machines;
use super::step::{Kind, Step};
use crate::support::Site;

/// A step that other faults keep out for this long is left out, and not counted.
const CAUSE_PATIENCE: Duration = Duration::from_secs(6);
const CURE_PATIENCE: Duration = Duration::from_secs(180);

/// Unix seconds. All hosts share the clock.
pub type Time = f64;

pub fn now() -> Time {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[derive(Clone, Debug)]
pub struct StepRecord {
    pub step: Step,
    pub began: Time,
    /// When its command succeeded, if it did.
    pub landed: Option<Time>,
    /// From the first try at its cure to that cure's success. Infinite while it stands.
    pub cured: (Time, Time),
}

pub fn attempt(host: &Host, script: &str, patience: Duration) -> Result<(), String> {
    poll(patience, || {
        let output = host.try_sh(script);
        if output.success() { Ok(()) } else { Err(output.to_string()) }
    })
}

fn host_of(site: &Site, step: &Step, place: Place) -> Host {
    match place {
        Place::Kube => site.kube(),
        Place::Ctl => site.ctl(),
        Place::Node => site.hosts().iter().find(|host| host.name() == step.node).unwrap().clone(),
    }
}

/// Returns once all is cured but the drains that are to stand.
pub fn play(site: &Site, steps: &[Step]) -> Vec<StepRecord> {
    let lanes_of = |step: &Step| -> Vec<_> {
        commands_for(step).lanes.into_iter().map(|lane| (lane, step.node.clone())).collect()
    };
    let lanes: BTreeMap<_, _> = steps.iter().flat_map(lanes_of).map(|lane| (lane, Mutex::new(()))).collect();
    let play_one = |step: &Step| {
        sleep(step.at);
        let _turns: Vec<_> = lanes_of(step).iter().map(|lane| lanes[lane].lock()).collect();
        let mut played = cause(site, step);
        match (played.landed, step.lasts) {
            (Some(_), None) => return played,
            (Some(_), Some(lasts)) if !commands_for(step).cure.is_empty() => sleep(lasts),
            _ => {}
        }
        cure(site, &mut played);
        played
    };
    scope(|scope| {
        let threads: Vec<_> = steps.iter().map(|step| scope.spawn(|| play_one(step))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn cause(site: &Site, step: &Step) -> StepRecord {
    let FaultCommands { place, cause, .. } = commands_for(step);
    let (host, began) = (host_of(site, step, place), now());
    let outcome = attempt(&host, &cause, CAUSE_PATIENCE);
    match step.kind {
        Kind::PowerCut => host.poweroff(),
        Kind::Twin if outcome.is_ok() => machines::boot_twin(site, step),
        _ => {}
    }
    StepRecord {
        step: step.clone(),
        began,
        landed: outcome.ok().map(|()| now()),
        cured: (Time::INFINITY, Time::INFINITY),
    }
}

pub fn cure(site: &Site, played: &mut StepRecord) {
    let FaultCommands { place, cure, .. } = commands_for(&played.step);
    let host = host_of(site, &played.step, place);
    let is_repair = matches!(played.step.kind, Kind::RepairedXid | Kind::FailingTest);
    if is_repair && played.landed.is_some() {
        machines::attend_repair(&host);
    }
    let began = now();
    let is_reboot = matches!(played.step.kind, Kind::ScontrolReboot | Kind::RebootForJob);
    match played.step.kind {
        Kind::PowerCut => host.boot(),
        Kind::Twin if played.landed.is_some() => machines::remove_twin(site),
        _ if is_repair => drop(poll(CURE_PATIENCE, || {
            host.boot();
            attempt(&host, &cure, Duration::ZERO)
        })),
        _ if is_reboot => machines::await_reboot_order(site, &played.step),
        _ => {}
    }
    // A join needs the whole control plane at once, so `rejoin_removed` may have to finish it.
    if let Some(Err(failure)) = (!cure.is_empty()).then(|| attempt(&host, &cure, CURE_PATIENCE))
        && played.step.kind != Kind::ExpiredCredential
    {
        panic!("{} could not be ended: {failure}", played.step);
    }
    // The cure has withdrawn an order that still waited.
    if is_reboot && !machines::reboot_if_ordered(site, &host_of(site, &played.step, Place::Node)) {
        played.landed = None;
    }
    played.cured = (began, now());
}
