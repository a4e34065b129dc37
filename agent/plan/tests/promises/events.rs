//! What people, jobs and accidents do.

use sna_plan::node::{
    ActionQueue, ConfigProblem, HostCommand, KubeContact, Leave, Mode, NodeLookup, Shutdown, Slurmd, Wake,
    machine_mark,
};
use sna_plan::{Hold, HoldSource};

use crate::checks::Checks;
use crate::daemon::Disk;
use crate::execute::Mishap;
use crate::host::address;
use crate::repairs::Fitness;
use crate::slurm::{Node, Stage, TheirDrain, Theirs};
use crate::world::{Due, Ms, Setup, World, wall};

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
    /// The next action of this name.
    Refuse(&'static str),
    PowerSave,
    SlurmTakesKey,
    GresUnknown(bool),
    ClaimsUnreadable(bool),
    DetailsUnreadable(bool),

    AdminDrains(u32),
    AdminSetsDown(u32),
    AdminResumes,
    AdminDeletesReservation,
    AdminDeletesRecord,
    AdminNotes(u32),
    /// With `true`, `ASAP nextstate=resume`.
    AdminReboots(bool),
    AdminPowersDown,

    Reboots,
    PowerCut,
    PowerOn,
    ContainerStops,
    AgentRestarts,
    AgentDies,
    SlurmdCrashes,
    /// By an administrator.
    SlurmdRestarts,
    SlurmdHangs,
    AddressChanges,
    Nat(bool),
    Storage(Disk),
    HostBroken(bool),
    HostSlow(bool),
    StepsUnreadable(bool),
    SystemdUnreadable(bool),
    SystemdRefuses(bool),
    AddressesUnreadable(bool),
    BadConfig(Option<ConfigProblem>),
    HookEdited,
    WindowInvalid(bool),
    WrongVersion(bool),
    WrongUser(bool),
    LacksProlog(bool),
    UnknownKey(bool),
    Objection(bool),
    WindowShut(bool),
    RebootRequired,
    ClockSkew(i64),
    LacksGpu(bool),
    /// These five happen to a host that is off.
    LacksCores(bool),
    LacksMemory(bool),
    NewBoard,
    Replaced,
    Cloned,

    Xid(u32),
    MountLost(bool),
    LinkDown(bool),
    ExpectsMore(bool),
    ChecksHang(bool),
    Local(HostCommand),

    Kubernetes(KubeContact),
    ControllerDown(bool),
    Uninstalled(bool),
    BudgetSpent(bool),
    SpecHold(u32, bool),
    Standby(bool),
    Lent(bool),
    Paused(bool),
    /// In so many seconds; of the pool, or else of the host.
    OrderReboot(u64, bool),
    OrderUrgentReboot,
    InMaintenance(bool),
    OrderRestart(u64, bool),
    Remove(Leave),
    PoolKey(u32),
    ReservedMemory(u64),
    Feature(u32),
    MoveToPool(u32),

    Tests(Fitness),
    /// Whether the request names its test.
    OrderTest(bool),
    IdleTests(bool),
    Median(u64),
    ResetFails(bool),
    BmcBroken(bool),
    OffInStandby(bool),
    HostHangs,
    /// In a host that is off.
    NewGpu,
    FailedElsewhere(u32),
    CalledRepaired,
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
            self.happen_in_slurm(event);
            self.happen_on_host(event);
            self.happen_in_kubernetes(event);
            self.happen_in_repairs(event);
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
            // The rival's own agent, which would mend its record, is not modelled.
            Event::SlurmCrashes if !slurm.is_away && !self.has_rival => {
                let is_lost = std::mem::replace(&mut slurm.live, slurm.saved.clone()) != slurm.saved;
                slurm.started = now;
                let node = slurm.live.node.as_mut();
                let powering_up = node.as_ref().map(|node| node.powering_up);
                slurm.jobs.retain(|job| powering_up == Some(job.stage == Stage::Booting));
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
            Event::Refuse(action) => self.refused = Some(action),
            Event::RoutesCut(cut) => self.routes_are_cut = cut,
            Event::Next(queue, mishap) => drop(self.mishaps.insert(queue, mishap)),
            Event::SlurmTakesKey if slurm.key != self.kubernetes.spec.key => {
                (slurm.key, self.host.taken_away) = (self.kubernetes.spec.key, false);
            }
            Event::GresUnknown(unknown) => slurm.lacks_gres = unknown,
            Event::ClaimsUnreadable(unreadable) => slurm.claims_unreadable = unreadable,
            Event::DetailsUnreadable(unreadable) => slurm.details_unreadable = unreadable,
            Event::Submit(count) => slurm.queued = count,
            Event::SubmitWithReboot => slurm.queued_with_reboot = self.setup.boots_nodes && !self.has_rival,
            Event::Claim(claimed) => slurm.claimed = slurm.claimed.or(Some(now)).filter(|_| claimed),
            _ if !slurm.is_away && slurm.live.node.is_some() => self.happen_to_record(event),
            _ => {}
        }
    }

    fn happen_to_record(&mut self, event: &Event) {
        let (now, keeps_reason) = (self.now, self.keeps_reason());
        let epilog_fails = *event == Event::EpilogFails && self.has_steps() && self.setup.runs_epilog;
        if epilog_fails {
            self.note_failed_epilog();
        } else if *event == Event::AdminResumes && !self.node().invalid {
            self.note_shown(true);
        }
        let (tables, jobs) = (&mut self.slurm.live, &mut self.slurm.jobs);
        let (node, before) = (tables.node.as_mut().unwrap(), jobs.len());
        let (is_up, boots_nodes) = (self.host.is_on && !node.is_cycling(), self.setup.boots_nodes);
        match *event {
            Event::JobsEnd | Event::EpilogFails => {
                if epilog_fails {
                    node.drain_for_epilog(now);
                }
                jobs.retain(|job| matches!(job.stage, Stage::Booting | Stage::Gone));
            }
            Event::Suspend => {
                let running = jobs.iter_mut().filter(|job| job.stage == Stage::Running);
                running.for_each(|job| job.stage = Stage::Suspended);
            }
            Event::AdminDrains(ticket) | Event::AdminSetsDown(ticket) => {
                let reason = format!("ticket {ticket}");
                match event {
                    Event::AdminDrains(_) => (node.drain, node.fail) = (true, false),
                    _ => (node.down, self.checker.admin_has_set_down) = (true, true),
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
            Event::AdminReboots(asap) if is_up && !node.down => {
                (node.reboot_requested, node.resume_after_reboot) = (true, asap);
                if asap && !node.closed() {
                    node.set_reason("Reboot ASAP", false, now);
                }
                node.drain |= asap;
            }
            Event::AdminPowersDown if boots_nodes && is_up => node.power_down_requested = true,
            Event::PowerSave if boots_nodes && is_up && jobs.is_empty() && !node.closed() => {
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
            Event::ContainerStops if self.setup.mode == Mode::Child && self.agent.is_some() => {
                host.shutdown = Some(Shutdown::Container);
                self.turn(Wake::Input);
            }
            Event::AgentDies if host.shutdown.is_none() => self.stop_agent(),
            Event::AgentRestarts if host.shutdown.is_none() => {
                self.stop_agent();
                self.start_agent();
            }
            Event::SlurmdCrashes if host.slurmd.is_running() => {
                host.taken_away = false;
                self.set_slurmd(Slurmd::Failed);
            }
            Event::SlurmdRestarts if host.slurmd.is_running() && !is_sidecar => {
                self.set_slurmd(Slurmd::Changing);
                self.after(500, Due::SlurmdStarts);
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
            Event::SystemdUnreadable(unreadable) => host.systemd_unreadable = unreadable,
            Event::SystemdRefuses(refuses) => host.systemd_refuses = refuses,
            Event::AddressesUnreadable(unreadable) => host.addresses_unreadable = unreadable,
            Event::WrongVersion(wrong) => host.wrong_version = wrong,
            Event::WindowInvalid(invalid) => host.window_invalid = invalid,
            Event::BadConfig(problem) => {
                self.config_problem = problem;
                self.turn(Wake::Input);
            }
            Event::HookEdited => {
                host.hook_edits += 1;
                self.wake_soon(Wake::Host);
            }
            Event::WrongUser(wrong) => host.wrong_user = wrong,
            Event::LacksProlog(lacks) => host.lacks_prolog = lacks,
            Event::UnknownKey(unknown) => host.cannot_read_conf = unknown,
            Event::Objection(objects) => host.objects = objects,
            Event::WindowShut(shut) => host.window_shut = shut,
            Event::RebootRequired if self.setup.mode == Mode::Systemd => {
                host.reboot_marker = Some(self.now as i64);
                self.wake_soon(Wake::Host);
            }
            Event::ClockSkew(skew) => host.clock_skew = skew,
            Event::LacksMemory(lacks) if !host.is_on => host.lacks_memory = lacks,
            Event::LacksCores(lacks) if !host.is_on => host.lacks_cores = lacks,
            Event::NewBoard if !host.is_on && !self.has_rival && self.setup.id_from_firmware => {
                host.machine += 1
            }
            Event::Replaced | Event::Cloned if !host.is_on && !is_sidecar => self.admit_rival(event),
            Event::Xid(code) if self.agent.is_some() => {
                self.checks.latch(code, wall(self.now).saturating_add_signed(host.clock_skew));
                self.turn(Wake::Input);
            }
            Event::MountLost(lost) => self.recheck_after(|checks| checks.mount_is_lost = lost),
            Event::LinkDown(down) => self.recheck_after(|checks| checks.link_is_down = down),
            Event::ExpectsMore(more) => self.recheck_after(|checks| checks.expects_more = more),
            Event::ChecksHang(hang) => self.recheck_after(|checks| checks.hang = hang),
            Event::LacksGpu(lacks) => {
                // A GPU that has fallen off the bus returns only with a boot.
                host.lacks_gpu = lacks || host.lacks_gpu && host.is_on;
                self.run_checks();
            }
            Event::Local(ref request) if self.agent.is_some() => {
                let is_resume = matches!(request, HostCommand::Resume { requester } if requester == "admin");
                if is_resume || *request == HostCommand::Repaired {
                    self.checks.latches.iter_mut().for_each(|latch| latch.forgiven = true);
                }
                self.unanswered += 1;
                self.turn(Wake::Request(self.now, request.clone()));
            }
            _ => {}
        }
    }

    fn recheck_after(&mut self, change: impl FnOnce(&mut Checks)) {
        change(&mut self.checks);
        self.run_checks();
    }

    /// Either another machine joins under the name, or the original goes on and this host is its copy.
    fn admit_rival(&mut self, how: &Event) {
        if self.has_rival || self.slurm.is_away || !self.on_disk.plan.joined || self.on_disk.plan.claiming {
            return;
        }
        // Only Slurm tells such a container from its copy, and it cannot read Slurm before slurmd has started.
        let Setup { mode, id_from_firmware, lacks_rest_api, .. } = self.setup;
        if *how == Event::Cloned && mode == Mode::Child && !id_from_firmware && lacks_rest_api {
            return;
        }
        let (mut machine, mut own_address) = ("rival".to_owned(), 250);
        if *how == Event::Cloned {
            (machine, own_address) = (self.machine_id(), self.host.address);
            self.host.machine += u32::from(id_from_firmware);
            self.host.address += 1;
        }
        let mut node = Node { slurmd_started: Some(wall(self.now)), ..Node::default() };
        node.attributes.address = address(own_address).to_string();
        if !machine.is_empty() {
            node.attributes.instance_id = machine_mark(&machine);
        }
        (self.slurm.live, self.slurm.jobs, self.slurm.queued_with_reboot) = Default::default();
        (self.slurm.live.node, self.kubernetes.member.machine, self.has_rival) = (Some(node), machine, true);
    }

    fn happen_in_kubernetes(&mut self, event: &Event) {
        let (now, is_sidecar, kube) = (wall(self.now), self.is_sidecar(), &mut self.kubernetes);
        let (before, orders) = (kube.spec.clone(), &mut kube.spec.orders);
        match *event {
            Event::Kubernetes(contact) => kube.contact = contact,
            Event::ControllerDown(down) => kube.controller_is_down = down || kube.is_uninstalled,
            Event::Uninstalled(gone) if gone != kube.is_uninstalled => {
                (kube.is_uninstalled, kube.controller_is_down, kube.mirror) =
                    (gone, gone, NodeLookup::Unknown);
                orders.rollout = (!gone).then(|| self.setup.rollout());
            }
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
            Event::Paused(paused) => orders.rollout.iter_mut().for_each(|rollout| rollout.paused = paused),
            Event::OrderReboot(delay, true) => orders.pool.reboot = now + delay,
            Event::OrderReboot(delay, false) => orders.own.reboot = now + delay,
            Event::OrderUrgentReboot => orders.urgent_reboot = now,
            Event::InMaintenance(held) => {
                orders.holds.retain(|hold| hold.maintenance().is_none());
                orders.holds.extend(held.then(|| Hold::new(HoldSource::Spec, "maintenance/tue", "work")));
                orders.next_maintenance = (!held).then(|| "next.".to_owned());
            }
            Event::OrderRestart(delay, true) => orders.pool.restart = now + delay,
            Event::OrderRestart(delay, false) => orders.own.restart = now + delay,
            Event::Remove(how) => (kube.member.leave, kube.member.deleted) = (Some(how), true),
            Event::PoolKey(key) => kube.spec.key = key,
            Event::ReservedMemory(mib) => kube.spec.reserved_mib = mib,
            Event::Feature(feature) => kube.spec.feature = feature,
            Event::MoveToPool(pool) if !is_sidecar => kube.spec.pool = pool,
            _ => return,
        }
        kube.note_change(&before);
        self.hear_kubernetes();
    }
}
