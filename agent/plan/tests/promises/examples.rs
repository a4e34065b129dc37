//! Single stories. The checker watches every step of these too.

use sna_plan::{
    Action, Facts, Hold, HoldSource, Leave, MAX_RECOVERIES, Memory, NodeLookup, Notice, Owner, Phase, Policy,
    SlurmNode, Slurmd, decide,
};

use crate::agent::Mishap;
use crate::events::Event::{self, *};
use crate::events::Run;
use crate::slurm::Node;

const STEP: Event = Step(Mishap::None);

fn serving(return_to_service: u8) -> Run {
    let mut run = Run::new(return_to_service, true);
    run.settle();
    run.agent.actions.clear();
    run
}

fn node(run: &Run) -> &Node {
    run.world.node.as_ref().unwrap()
}

fn after(run: &mut Run, events: &[Event]) -> Node {
    run.play(events);
    run.settle();
    node(run).clone()
}

fn healthy(record: SlurmNode) -> Facts {
    Facts {
        reading: NodeLookup::Found(record),
        slurmd: Slurmd::Running,
        configured: true,
        registered: true,
        admitted_this_boot: true,
        findings: Some(Vec::new()),
        policy: Policy { resume_after_outage: true, registration_lifts_down: false },
        ..Facts::default()
    }
}

/// The owner of a record on a healthy host, and what is done about it.
fn verdict(states: &[&str], reason: &str) -> (Owner, Option<Action>) {
    let record = SlurmNode::new(states, reason, true);
    let facts = healthy(record.clone());
    let mut memory = Memory::default();
    memory.observe(&facts, 0);
    (memory.owner(&record), decide(&mut memory, &facts, 0))
}

#[test]
fn a_drain_that_was_never_saved_is_lifted_only_once_kubernetes_is_back() {
    let reason = "slurm-node-agent: admin: replace DIMM";
    for external in [false, true] {
        let drained = healthy(SlurmNode::new(&["IDLE", "DRAIN"], reason, true));
        let after_restart = |memory: &mut Memory, cut_off| {
            let facts = Facts { cut_off, external, ..drained.clone() };
            *memory = serde_json::from_value(serde_json::to_value(&*memory).unwrap()).unwrap();
            memory.observe(&facts, 0);
            decide(&mut memory.clone(), &facts, 0)
        };
        let mut unsaved = Memory::default();
        let actions = [true, true, false].map(|cut_off| after_restart(&mut unsaved, cut_off));
        assert_eq!(actions, [None, None, Some(Action::Undrain)]);

        let mut saved = Memory::default();
        saved.performed(&Action::Drain { reason: reason.to_owned() }, 0);
        assert_eq!(after_restart(&mut saved, true), Some(Action::Undrain));
    }
}

#[test]
fn a_host_that_keeps_going_down_waits_for_a_person() {
    let mut run = serving(0);
    let outage = [Reboot, ChecksRun, STEP, Registers, STEP, Ping, STEP, Wait(60)];
    for _ in 0..MAX_RECOVERIES {
        run.play(&outage);
        assert!(node(&run).open());
    }
    run.play(&outage);
    assert!(after(&mut run, &[Wait(7200), AgentKilled]).down);
    assert_eq!(run.agent.notices, [Notice::GaveUp]);
    assert!(after(&mut run, &[AdminResumes]).open());
    assert!(after(&mut run, &outage).open());
}

#[test]
fn the_policy_can_forbid_resuming() {
    let mut run = serving(0);
    run.world.resume_after_outage = false;
    assert_eq!(after(&mut run, &[Reboot]).reason, "Node unexpectedly rebooted");
    assert_eq!(after(&mut run, &[Hold(0, true)]).reason, "Node unexpectedly rebooted");
    assert_eq!(run.agent.actions, [Action::StartSlurmd]);
}

#[test]
fn scontrol_reboot_is_left_to_finish() {
    let ours = "slurm-node-agent: admin";
    assert_eq!(verdict(&["IDLE", "DRAIN"], ours), (Owner::Agent, Some(Action::Undrain)));
    assert_eq!(verdict(&["MIXED", "DRAIN", "REBOOT_REQUESTED"], ours).1, None);
    assert_eq!(verdict(&["DOWN", "REBOOT_ISSUED"], "Not responding").1, None);
    assert_eq!(verdict(&["IDLE", "DRAIN", "REBOOT_REQUESTED"], "Reboot ASAP"), (Owner::Foreign, None));
    assert_eq!(verdict(&["DOWN"], &format!("{ours} : reboot complete")), (Owner::Foreign, None));
}

#[test]
fn a_failed_read_does_not_hide_an_administrators_drain() {
    let mut run = serving(0);
    run.play(&[AdminDrains(1), Faulty(true), Step(Mishap::ReadFails), STEP]);
    assert_eq!(after(&mut run, &[Faulty(false)]).reason, "ticket 1");
    assert_eq!(run.agent.actions, []);
}

#[test]
fn a_failed_or_empty_lookup_is_not_drained() {
    let mut run = serving(0);
    after(&mut run, &[Hold(0, true)]);
    run.play(&[Step(Mishap::ReadFails), AdminDeletes, STEP]);
    assert!(run.agent.phases.ends_with(&[Phase::Drained, Phase::Unknown, Phase::Joining]));
}

#[test]
fn an_administrators_resume_of_their_own_drain_stands() {
    for close in [AdminDrains(0), AdminSetsDown(0)] {
        assert!(after(&mut serving(2), &[close, STEP, AdminResumes]).open());
    }
}

#[test]
fn a_down_set_while_slurmd_starts_is_put_back() {
    let events = [KeyChanged, STEP, AdminSetsDown(1), STEP, Registers];
    assert_eq!(after(&mut serving(2), &events).reason, "ticket 1");
}

#[test]
fn a_lost_reply_leaves_no_stale_reason() {
    let events = [Hold(0, true), STEP, Hold(1, true), Step(Mishap::ReplyLost), Hold(1, false)];
    assert_eq!(after(&mut serving(0), &events).reason, "slurm-node-agent: team0: work");
}

#[test]
fn a_resume_is_noticed_after_a_lost_reply() {
    let mut run = serving(0);
    run.play(&[Faulty(true), Step(Mishap::ReplyLost), STEP, AdminResumes, STEP]);
    assert_eq!(run.agent.notices, [Notice::ResumedInSlurm]);
}

#[test]
fn a_complaint_is_known_after_slurm_appends_to_it() {
    assert!(
        after(&mut serving(0), &[LowMemory(true), Registers, STEP, Silence, LowMemory(false), Registers])
            .open()
    );
}

#[test]
fn dying_in_a_drain_does_not_disown_an_outage() {
    let events = [Silence, Hold(0, true), Step(Mishap::KilledAfter), Hold(0, false)];
    assert!(after(&mut serving(0), &events).open());
}

#[test]
fn a_reboot_under_a_lifted_foreign_drain_is_still_an_outage() {
    let mut run = serving(0);
    run.play(&[AdminDrains(1), Reboot, STEP, STEP, AdminResumes, Hold(0, true), STEP, Registers, STEP]);
    assert!(after(&mut run, &[Hold(0, false)]).open());
}

#[test]
fn a_leave_through_scontrol_alone_finishes() {
    let mut run = serving(0);
    run.play(&[RestAway(true), Leaves(Leave::Graceful)]);
    run.settle();
    assert!(run.world.left && run.world.node.is_none());
}

#[test]
fn a_forced_leave_lets_no_new_job_in() {
    let mut run = serving(2);
    let started = run.world.history.jobs_started;
    run.play(&[Leaves(Leave::Force)]);
    run.settle();
    assert!(run.world.left);
    assert_eq!(run.world.history.jobs_started, started);
}

#[test]
fn a_record_recreated_unseen_gets_the_holds_reason() {
    let mut run = serving(0);
    after(&mut run, &[Hold(0, true)]);
    let events = [AdminDeletes, KeyChanged, Step(Mishap::ReadFails), Registers, Silence];
    assert_eq!(after(&mut run, &events).reason, "slurm-node-agent: team0: work");
}

#[test]
fn resuming_a_complaint_does_not_lift_the_drain_that_it_replaced() {
    let mut run = serving(0);
    run.play(&[AdminDrains(1), STEP, LowMemory(true), Registers, STEP]);
    assert_eq!(after(&mut run, &[LowMemory(false), Registers, AdminResumes]).reason, "ticket 1");
}

#[test]
fn a_sidecar_only_sets_and_lifts_its_own_drain() {
    let flags = ["DRAIN", "FAIL", "NOT_RESPONDING", "INVALID_REG"];
    let reasons =
        ["", "slurm-node-agent: old", "slurm-operator: cordoned", "Not responding", "Low RealMemory"];
    let findings = [None, Some(vec![]), Some(vec![Hold::new(HoldSource::Health, "xid", "79")])];
    let mut acted = [0, 0];
    for (base, chosen) in
        ["IDLE", "MIXED", "DOWN"].into_iter().flat_map(|base| (0..16).map(move |bits| (base, bits)))
    {
        let set = flags.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1).map(|(_, flag)| *flag);
        let states: Vec<&str> = set.chain([base]).collect();
        for (reason, findings) in
            reasons.iter().flat_map(|reason| findings.iter().map(move |found| (reason, found)))
        {
            let record = SlurmNode::new(&states, reason, true);
            let ours = !record.closed() || reason.starts_with("slurm-node-agent: ");
            let facts = Facts {
                external: true,
                reading: NodeLookup::Found(record),
                findings: findings.clone(),
                ..Facts::default()
            };
            let mut memory = Memory::default();
            memory.observe(&facts, 0);
            match decide(&mut memory, &facts, 0) {
                Some(Action::Drain { .. }) if ours && !facts.holds().is_empty() => acted[0] += 1,
                Some(Action::Undrain) if ours && facts.checks_passed() => acted[1] += 1,
                other => assert_eq!(other, None, "{facts:?}"),
            }
        }
    }
    assert!(acted.iter().all(|count| *count > 0), "{acted:?}");
}
