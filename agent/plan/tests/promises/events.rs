//! What people, jobs and accidents do.

use sna_plan::node::{
    ActionQueue, HostCommand, KubeContact, Leave, Shutdown, Slurmd, Supervisor, Wake, machine_mark,
};
use sna_plan::{Hold, HoldSource};

use crate::daemon::Disk;
use crate::execute::Mishap;
use crate::host::address;
use crate::slurm::{Node, Stage, TheirDrain, Theirs};
use crate::world::{Ms, World, wall};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Wait(Ms),

    Submit(u32),
    SubmitWithReboot,
    JobsEnd,
    EpilogFails,
    Suspend,
    Claim(bool),
    SlurmAway(bool),
    SlurmCrashes,
    RoutesCut(bool),
    Next(ActionQueue, Mishap),
    PowerSave,
    SlurmTakesKey,

    AdminDrains(u32),
    AdminSetsDown(u32),
    AdminResumes,
    AdminDeletesReservation,
    AdminDeletesRecord,
    AdminNotes(u32),
    /// With `true`, `ASAP nextstate=resume`.
    AdminReboots(bool),

    Reboots,
    PowerCut,
    PowerOn,
    ContainerStops,
    AgentRestarts,
    AgentDies,
    SlurmdCrashes,
    SlurmdHangs,
    AddressChanges,
    Nat(bool),
    Storage(Disk),
    HostBroken(bool),
    HostSlow(bool),
    StepsUnreadable(bool),
    WrongUser(bool),
    Objection(bool),
    WindowShut(bool),
    RebootRequired,
    ClockSkew(i64),
    /// These four happen to a host that is off.
    LacksMemory(bool),
    NewBoard,
    Replaced,
    Cloned,

    Xid(u32),
    MountLost(bool),
    LinkDown(bool),
    ChecksHang(bool),
    Local(HostCommand),

    Kubernetes(KubeContact),
    ControllerDown(bool),
    BudgetSpent(bool),
    SpecHold(u32, bool),
    Standby(bool),
    Lent(bool),
    Paused(bool),
    /// In so many seconds; of the pool, or else of the host.
    OrderReboot(u64, bool),
    OrderRestart(u64, bool),
    Remove(Leave),
    PoolKey(u32),
    ReservedMemory(u64),
    Feature(u32),
    MoveToPool(u32),
}

impl World {
    pub fn play(&mut self, events: &[Event]) {
        for event in events {
            if self.checker.broken.is_some() {
                return;
            }
            if let Event::Wait(time) = event {
                self.wait(*time);
                continue;
            }
            self.note(|| format!("{event:?}"));
            self.note_shown(false);
            self.happen_in_slurm(event);
            self.happen_on_host(event);
            self.happen_in_kubernetes(event);
            self.react();
        }
    }

    fn happen_in_slurm(&mut self, event: &Event) {
        let (now, slurm) = (self.now, &mut self.slurm);
        match *event {
            Event::SlurmAway(true) => slurm.is_away = true,
            Event::SlurmAway(false) if slurm.is_away => {
                (slurm.is_away, slurm.started, slurm.saved) = (false, now, slurm.live.clone());
            }
            // The rival's own agent, which would mend its record, is not modelled. A start takes a second.
            Event::SlurmCrashes if !slurm.is_away && !self.has_rival && now >= slurm.started + 1000 => {
                let is_lost = std::mem::replace(&mut slurm.live, slurm.saved.clone()) != slurm.saved;
                slurm.started = now;
                let node = slurm.live.node.as_mut();
                slurm.jobs.retain(|job| {
                    node.as_ref().is_some_and(|it| it.powering_up == (job.stage == Stage::Booting))
                });
                if let Some(node) = node.filter(|_| self.host.has_registered) {
                    // slurmctld asks every slurmd to register anew.
                    self.host.has_registered = false;
                    node.not_responding = true;
                }
                // What it takes back is not ours to keep.
                slurm.live.theirs.drain.take_if(|theirs| theirs.lost);
                slurm.live.theirs.drain.iter_mut().for_each(|theirs| (theirs.seen, theirs.at) = (false, now));
                slurm.live.theirs.notes.take_if(|_| is_lost);
                if is_lost {
                    self.note_opened_by_another();
                }
                self.steps_changed();
            }
            Event::RoutesCut(cut) => self.routes_are_cut = cut,
            Event::Next(lane, mishap) => drop(self.mishaps.insert(lane, mishap)),
            Event::SlurmTakesKey if slurm.key != self.kubernetes.spec.key => {
                (slurm.key, self.host.taken_away) = (self.kubernetes.spec.key, false);
            }
            Event::Submit(count) => slurm.queued = count,
            Event::SubmitWithReboot => slurm.queued_with_reboot = self.setup.boots_nodes && !self.has_rival,
            Event::Claim(claimed) => slurm.claimed = slurm.claimed.or(Some(now)).filter(|_| claimed),
            _ if !slurm.is_away && slurm.live.node.is_some() => self.happen_to_record(event),
            _ => {}
        }
    }

    fn happen_to_record(&mut self, event: &Event) {
        let (now, keeps_reason, has_steps) = (self.now, self.keeps_reason(), self.has_steps());
        match event {
            Event::EpilogFails if has_steps && self.setup.runs_epilog => self.note_failed_epilog(),
            Event::AdminResumes if !self.slurm.live.node.as_ref().unwrap().invalid => self.note_shown(true),
            _ => {}
        }
        let (tables, jobs) = (&mut self.slurm.live, &mut self.slurm.jobs);
        let (node, before) = (tables.node.as_mut().unwrap(), jobs.len());
        match *event {
            Event::JobsEnd | Event::EpilogFails => {
                if *event == Event::EpilogFails && has_steps && self.setup.runs_epilog {
                    node.drain_for_epilog(now);
                }
                jobs.retain(|job| matches!(job.stage, Stage::Booting | Stage::Gone));
            }
            Event::Suspend => jobs
                .iter_mut()
                .filter(|job| job.stage == Stage::Running)
                .for_each(|job| job.stage = Stage::Suspended),
            Event::AdminDrains(ticket) | Event::AdminSetsDown(ticket) => {
                let reason = format!("ticket {ticket}");
                match event {
                    Event::AdminDrains(_) => (node.drain, node.fail) = (true, false),
                    _ => node.down = true,
                }
                // Some administrators act as SlurmUser.
                node.set_reason(&reason, ticket == 0, now);
                jobs.retain(|_| !node.down && !node.is_cycling());
                tables.theirs.drain =
                    Some(TheirDrain { reason: Some(reason), at: now, seen: false, lost: false });
            }
            Event::AdminResumes => {
                let is_taken = node.resume(keeps_reason);
                tables.theirs.drain.take_if(|_| is_taken);
                if is_taken && tables.ours.is_none() && (!self.setup.can_reserve || !self.knows_hold()) {
                    self.note_opened_by_another();
                }
            }
            Event::AdminNotes(note) => {
                let set = &mut node.attributes;
                (set.comment, set.extra, set.weight) =
                    (format!("comment {note}"), format!("extra {note}"), note);
                tables.theirs.notes = Some((note, now));
            }
            _ if self.has_rival => {}
            Event::AdminDeletesReservation if tables.ours.take().is_some() => self.note_opened_by_another(),
            Event::AdminDeletesRecord if jobs.is_empty() && tables.ours.or(tables.controllers).is_none() => {
                (tables.node, tables.theirs) = (None, Theirs::default());
                self.note_opened_by_another();
            }
            Event::AdminReboots(asap) if self.host.is_on && !node.is_cycling() && !node.down => {
                (node.reboot_requested, node.resume_after_reboot) = (true, asap);
                if asap && !node.closed() {
                    node.set_reason("Reboot ASAP", false, now);
                }
                node.drain |= asap;
            }
            Event::PowerSave
                if self.setup.boots_nodes && jobs.is_empty() && self.host.is_on && !node.closed() =>
            {
                node.powered_down = true;
                self.shut_down(true);
            }
            _ => {}
        }
        if self.slurm.jobs.len() != before {
            self.steps_changed();
        }
    }

    fn happen_on_host(&mut self, event: &Event) {
        let (is_sidecar, host) = (self.is_sidecar(), &mut self.host);
        match *event {
            Event::Reboots if host.is_on => self.shut_down(false),
            Event::PowerCut if host.is_on => {
                host.stays_off = true;
                self.power_off();
            }
            Event::PowerOn => self.boot(),
            Event::ContainerStops if self.setup.supervisor == Supervisor::Agent && self.agent.is_some() => {
                host.shutdown = Some(Shutdown::Container);
                self.turn(Wake::Input);
            }
            Event::AgentRestarts | Event::AgentDies if host.shutdown.is_none() => {
                self.stop_agent();
                if *event == Event::AgentRestarts {
                    self.start_agent();
                }
            }
            Event::SlurmdCrashes if host.slurmd.is_running() => {
                host.taken_away = false;
                self.set_slurmd(Slurmd::Failed);
            }
            Event::SlurmdHangs => host.hangs = host.slurmd.is_running() && !is_sidecar,
            Event::AddressChanges if !is_sidecar => {
                host.address += 1;
                self.read_addresses();
                self.turn(Wake::Input);
            }
            // Slurm learns the address from slurmd's next periodic registration.
            Event::Nat(nat) if host.behind_nat != nat && !is_sidecar => {
                host.behind_nat = nat;
                host.has_registered &= self.slurm.live.node.is_none();
            }
            Event::Storage(disk) => self.disk = disk,
            Event::HostBroken(broken) => host.is_broken = broken,
            Event::HostSlow(slow) => host.is_slow = slow,
            Event::StepsUnreadable(unreadable) => host.steps_unreadable = unreadable,
            Event::WrongUser(wrong) => host.wrong_user = wrong,
            Event::Objection(objects) => host.objects = objects,
            Event::WindowShut(shut) => host.window_shut = shut,
            Event::RebootRequired if self.setup.supervisor == Supervisor::Systemd => {
                host.reboot_marker = Some(self.now as i64);
                self.wake_soon(Wake::Host);
            }
            Event::ClockSkew(skew) => host.clock_skew = skew,
            Event::LacksMemory(lacks) if !host.is_on => host.lacks_memory = lacks,
            // Two swaps before the first is on record take a `readmit`.
            Event::NewBoard if !host.is_on && self.kubernetes.member.machine == host.machine_id() => {
                let is_on_record = !self.has_rival && !self.on_disk.plan.claiming;
                host.machine += u32::from(self.setup.id_from_firmware && is_on_record);
            }
            Event::Replaced | Event::Cloned if !host.is_on && !is_sidecar => self.admit_rival(event),
            Event::Xid(code) if self.agent.is_some() => {
                self.checks.latch(code);
                self.turn(Wake::Input);
            }
            Event::MountLost(on) | Event::LinkDown(on) | Event::ChecksHang(on) => {
                match event {
                    Event::MountLost(_) => self.checks.mount_is_lost = on,
                    Event::LinkDown(_) => self.checks.link_is_down = on,
                    _ => self.checks.hang = on,
                }
                self.run_checks();
            }
            Event::Local(ref request) if self.agent.is_some() => {
                if matches!(request, HostCommand::Resume { requester } if requester == "admin") {
                    self.checks.latches.iter_mut().for_each(|latch| latch.forgiven = true);
                }
                self.unanswered += 1;
                self.turn(Wake::Request(self.now, request.clone()));
            }
            _ => {}
        }
    }

    /// Either another machine joins under the name, or the original goes on and this host is its copy.
    fn admit_rival(&mut self, how: &Event) {
        if self.has_rival || self.slurm.is_away || !self.on_disk.plan.joined || self.on_disk.plan.claiming {
            return;
        }
        // Nothing but Slurm tells such a container from its copy, and it does not wait for Slurm.
        if *how == Event::Cloned && self.setup.supervisor == Supervisor::Agent && !self.setup.id_from_firmware
        {
            return;
        }
        let (machine, own_address) = match how {
            Event::Cloned => (self.host.machine_id(), self.host.address),
            _ => ("rival".to_owned(), 250),
        };
        if *how == Event::Cloned {
            self.host.machine += u32::from(self.setup.id_from_firmware);
            self.host.address += 1;
        }
        let mut node = Node { slurmd_started: Some(wall(self.now)), ..Node::default() };
        node.attributes.address = address(own_address).to_string();
        node.attributes.instance_id = machine_mark(&machine);
        (self.slurm.live, self.slurm.jobs, self.slurm.queued_with_reboot) = Default::default();
        (self.slurm.live.node, self.kubernetes.member.machine, self.has_rival) = (Some(node), machine, true);
    }

    fn happen_in_kubernetes(&mut self, event: &Event) {
        let (now, is_sidecar, kube) = (wall(self.now), self.is_sidecar(), &mut self.kubernetes);
        let (before, orders) = (kube.spec.clone(), &mut kube.spec.orders);
        match *event {
            Event::Kubernetes(contact) => kube.contact = contact,
            Event::ControllerDown(down) => kube.controller_is_down = down,
            Event::BudgetSpent(spent) => kube.budget_is_spent = spent,
            Event::SpecHold(team, held) => {
                let hold = Hold::new(HoldSource::Spec, &format!("team{team}"), "work");
                orders.holds.retain(|other| *other != hold);
                orders.holds.extend(held.then_some(hold));
            }
            Event::Standby(standby) => {
                (orders.standby, orders.lent) = (standby && !is_sidecar, orders.lent && standby)
            }
            Event::Lent(lent) => orders.lent = lent && orders.standby,
            Event::Paused(paused) => orders.rollout.as_mut().unwrap().paused = paused,
            Event::OrderReboot(delay, of_pool) => self.requests(of_pool).reboot = now + delay,
            Event::OrderRestart(delay, of_pool) => self.requests(of_pool).restart = now + delay,
            Event::Remove(how) => (kube.member.leave, kube.member.deleted) = (Some(how), true),
            Event::PoolKey(key) => kube.spec.key = key,
            Event::ReservedMemory(mib) => kube.spec.reserved_mib = mib,
            Event::Feature(feature) => kube.spec.feature = feature,
            Event::MoveToPool(pool) if !is_sidecar => kube.spec.pool = pool,
            _ => return,
        }
        let kube = &mut self.kubernetes;
        kube.member.generation = Some(kube.member.generation.unwrap_or(0) + i64::from(kube.spec != before));
        self.hear_kubernetes();
    }
}
