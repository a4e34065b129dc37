//! Turns what the probes answer into the tracker's observations.

use sna_plan::health::{Action, Coverage, Fault};

use super::{Engine, LOG};
use crate::{
    judge,
    mounts::{self, Change},
    probe::{HARDWARE, Hardware, LINKS, NVML, Outcome, Probe, SCRIPT_PREFIX},
    schedule::Answer,
    scripts::Listing,
};

impl Engine {
    fn observe(&mut self, source: &str, faults: Vec<Fault>, coverage: Coverage, damp: bool) {
        self.tracker.observe(source, faults, coverage, damp, &self.inputs.policy, self.epoch.elapsed());
    }

    pub(super) fn take_answer(&mut self, Answer { probe, outcome, awaited }: Answer) {
        let (source, damp) = (probe.source(), !awaited);
        match outcome {
            Outcome::Faults(faults, coverage) => {
                if matches!(probe, Probe::Script(_)) && coverage == Coverage::Complete {
                    self.tracker.set_has_run(&source, true);
                }
                self.observe(&source, faults, coverage, damp);
            }
            Outcome::Refused(fault) => {
                let fault = fault.serious_if(self.tracker.has_run(|ran| ran == source));
                self.observe(&source, vec![fault], Coverage::Partial, damp);
            }
            Outcome::Scripts(listing) => self.take_listing(listing),
            Outcome::Mount(fault, point) => {
                self.observe(&source, Vec::from_iter(fault), Coverage::Complete, damp);
                if let (Probe::Mount(path), Some(point)) = (&probe, point)
                    && self.context.mounts.update(path, point)
                {
                    // Either may have read the table first.
                    self.schedule.restart(&Probe::MountTable);
                }
            }
            Outcome::MountTable(reading) => self.take_mount_table(reading),
            Outcome::Network(network) => {
                self.observe(&source, Vec::new(), Coverage::Complete, damp);
                self.flaps.update(&network.downs, self.epoch.elapsed());
                if let Some(inventory) = &mut self.inventory {
                    network.store(inventory);
                    self.judge_links(damp);
                }
            }
            Outcome::Hardware(hardware) => {
                let answered = hardware.is_some();
                match hardware {
                    Some(hardware) => self.take_hardware(*hardware, damp),
                    None => self.observe(HARDWARE, vec![judge::hardware::hung()], Coverage::Partial, damp),
                }
                self.accepted.extend(self.accepts.drain(..).map(|reply| (reply, answered)));
            }
        }
        self.schedule.rest(&probe, &self.tracker, &self.inputs.policy);
    }

    fn take_listing(&mut self, listing: Result<Listing, Box<Fault>>) {
        let source = Probe::Scripts.source();
        let listing = match listing {
            Ok(listing) => listing,
            Err(fault) => {
                let fault = fault.serious_if(self.tracker.has_run(|ran| ran.starts_with(SCRIPT_PREFIX)));
                return self.observe(&source, vec![fault], Coverage::Partial, false);
            }
        };
        let judge = |(name, fault): &(String, Fault)| {
            let source = Probe::Script(name.clone()).source();
            fault.clone().serious_if(self.tracker.has_run(|ran| ran == source))
        };
        let faults = listing.refused.iter().map(judge).collect();
        self.observe(&source, faults, Coverage::Complete, false);
        self.scripts = Some(listing);
        self.plan_probes();
    }

    fn take_mount_table(&mut self, reading: mounts::Reading) {
        for (path, change) in self.context.mounts.compare(reading) {
            let probe = Probe::Mount(path.clone());
            if matches!(change, Change::Lost) {
                let damp = !self.schedule.awaits(&probe);
                self.observe(&probe.source(), vec![mounts::not_mounted(&path)], Coverage::Complete, damp);
            }
            self.schedule.start_afresh(&probe);
        }
    }

    fn take_hardware(&mut self, hardware: Hardware, damp: bool) {
        if !self.accepts.is_empty() {
            self.tracker.baseline = None;
            self.tracker.set_has_run(LOG, false);
            [HARDWARE, NVML, LINKS].iter().for_each(|source| self.tracker.undamp(source));
        }
        let baseline =
            self.tracker.baseline.get_or_insert_with(|| judge::baseline::take(&hardware.inventory));
        judge::baseline::complete(baseline, &hardware);
        let mut faults = judge::hardware::faults(&hardware, baseline, &self.inputs.expect);
        faults.extend(judge::gpu::availability(&hardware, baseline, &self.inputs.expect));
        let (states, coverage) = judge::gpu::states(&hardware, baseline, &self.inputs.expect);
        self.observe(HARDWARE, faults, Coverage::Complete, damp);
        self.observe(NVML, states, coverage, damp);
        self.inventory = Some(hardware.inventory);
        self.judge_links(damp);
        // Following up a link needs no full discovery.
        self.schedule.rest(&Probe::Network, &self.tracker, &self.inputs.policy);
    }

    fn judge_links(&mut self, damp: bool) {
        let Some((inventory, baseline)) = self.inventory.as_ref().zip(self.tracker.baseline.as_ref()) else {
            return;
        };
        let faults = judge::network::faults(inventory, baseline, &self.inputs.expect, &self.flaps);
        self.observe(LINKS, faults, Coverage::Complete, damp);
    }

    /// A log that never could be read is no fault, as in most containers, unless the policy says so.
    pub(super) fn judge_log(&mut self) {
        let faults = match self.log.clone() {
            None => return,
            Some(Ok(())) => {
                self.tracker.set_has_run(LOG, true);
                Vec::new()
            }
            Some(Err(fault)) if self.tracker.has_run(|source| source == LOG) => vec![fault],
            Some(Err(fault)) => {
                let Some(has) = &self.inventory else { return };
                let fault = fault.serious_if(self.inputs.policy.checks.log == Some(Action::Drain));
                Vec::from_iter((!has.gpus.is_empty() || !has.rdma.is_empty()).then_some(fault))
            }
        };
        self.observe(LOG, faults, Coverage::Complete, false);
    }
}
