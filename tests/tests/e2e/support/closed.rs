//! Whether a node is closed, by Slurm's own account.

use sna_tests::{Job, SlurmNode, wait_for};

use super::{Site, assert_has};

impl Site {
    /// The reservations of the product that hold this node. Its flags would show them only seconds later.
    #[track_caller]
    pub fn reservations(&self, name: &str) -> Vec<String> {
        let listing = self.scontrol("--oneliner show reservation");
        let ours = listing.lines().filter(|line| {
            line.starts_with("ReservationName=slurm-node-agent_") && line.contains(&format!(" Nodes={name} "))
        });
        ours.map(str::to_owned).collect()
    }

    /// Waits for the agent's reservation.
    #[track_caller]
    pub fn wait_until_reserved(&self, name: &str) {
        self.wait_for_reservation(name, &format!("slurm-node-agent_{name}"));
    }

    /// Waits until the controller, which plans work by it, has this state for the node.
    #[track_caller]
    pub fn wait_until_seen(&self, name: &str, state: &str) {
        self.wait_for_member(name, "to be seen so", |member| member["status"]["slurm"]["state"][0] == state);
    }

    /// Planned work on a host whose jobs have time limits waits for a turn at their end, once they have been seen.
    #[track_caller]
    pub fn wait_until_booked(&self, name: &str) {
        wait_for(&format!("the turn of {name} to be booked"), || {
            let all = self.scontrol("--oneliner show reservation");
            if all.contains(&format!(".turn.{name}.")) { Ok(()) } else { Err(all) }
        });
    }

    #[track_caller]
    pub fn wait_for_reservation(&self, name: &str, reservation: &str) {
        let found = wait_for(&format!("the reservation {reservation}"), || {
            let all = self.reservations(name);
            let found = all.iter().find(|line| line.starts_with(&format!("ReservationName={reservation} ")));
            found.cloned().ok_or_else(|| format!("{all:?}"))
        });
        assert_has(&found, &["MAINT", "IGNORE_JOBS", "State=ACTIVE"]);
    }

    #[track_caller]
    pub fn wait_until_unreserved(&self, name: &str) {
        wait_for(&format!("the reservations of {name} to go"), || {
            let all = self.reservations(name);
            if all.is_empty() { Ok(()) } else { Err(format!("{all:?}")) }
        });
    }

    /// Waits for a slurmd that started after the one in `before`.
    #[track_caller]
    pub fn wait_for_new_slurmd(&self, before: &SlurmNode) -> SlurmNode {
        self.wait_for_node(&before.name, "to register again", |node| {
            node.slurmd_start_time > before.slurmd_start_time
        })
    }

    /// Waits until the scheduler has made a whole pass that began after this call.
    #[track_caller]
    pub fn let_slurm_schedule(&self) {
        let passes = || -> u64 {
            self.ctl().sh("sdiag | sed -n 's/^\\s*Total cycles: *//p' | head -1").parse().unwrap()
        };
        let before = passes();
        wait_for("the scheduler", || {
            Some(passes()).filter(|now| *now >= before + 2).ok_or_else(|| format!("{before} passes"))
        });
    }

    /// The job has never started, though the scheduler had its chance.
    #[track_caller]
    pub fn assert_kept_waiting(&self, job: &Job) {
        self.let_slurm_schedule();
        let found = (job.state(), job.restarts());
        assert_eq!(
            found,
            ("PENDING".to_owned(), 0),
            "job {} started on a node that should be closed",
            job.id()
        );
    }
}
