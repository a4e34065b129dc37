//! No job is lost through us, no sick host is open, and what others set in Slurm survives.
//!
//! `make test-promises` runs these, and those of the Makefile's `ALSO_ON_24_11` on that Slurm too. The
//! longest scenarios of a group come first, and a group has twelve workers to give out.

mod blind_spots;
mod epilog;
mod holds;
mod key;
mod latches;
mod machines;
mod records;
mod rollouts;
mod scripts;
mod site_faults;
mod slurm_reboots;

use crate::support::{QUICK_BACKFILL, Site};

const EPILOG: &str = "/usr/local/sbin/epilog";
const REBOOT_PROGRAM: &str = "/usr/local/sbin/reboot-host";

fn with_slurm_conf(settings: &[(&str, &str)]) -> Site {
    let site = Site::new();
    site.set_slurm_conf(&[&[QUICK_BACKFILL], settings].concat());
    site
}

side_by_side!(
    closing,
    || with_slurm_conf(&[]),
    holds::{
        a_resume_in_slurm_never_lets_a_job_onto_a_held_node,
        a_deleted_reservation_comes_back_while_the_hold_stands,
        a_users_socket_does_not_pass_for_a_job,
    },
    site_faults::{
        a_stopped_unit_closes_its_host_at_once,
        a_full_disk_closes_its_host_by_default,
    },
    latches::{
        a_resume_does_not_clear_a_fault_that_came_after_it,
        an_xid_under_an_administrators_drain_outlasts_that_drain,
    },
    blind_spots::{
        an_xid_does_not_wait_for_a_slow_script_after_a_restart,
        a_fault_closes_the_host_while_packets_to_kubernetes_are_dropped,
        a_host_whose_state_is_damaged_is_closed,
        a_hold_that_could_not_be_saved_outlasts_the_agent,
    },
    records::{
        a_new_record_keeps_the_comment_the_extra_and_a_hand_set_weight,
    },
);

// Where memory is scheduled, a suspended job still shows in the node's record.
side_by_side!(
    checking,
    || with_slurm_conf(&[("SelectTypeParameters", "CR_Core")]),
    scripts::{
        an_idle_script_stops_for_a_job_and_stays_stopped,
        an_idle_script_does_not_run_beside_a_suspended_job,
        a_failing_script_that_is_killed_still_fails,
        a_failing_script_that_is_made_group_writable_still_fails,
        a_failing_script_that_is_saved_with_crlf_still_fails,
        a_passing_script_that_can_no_longer_run_is_a_fault,
        a_finding_follows_its_script_to_another_fault,
        a_hung_script_takes_all_its_children_with_it,
        a_script_does_not_inherit_the_agents_oom_score,
    },
);

side_by_side!(
    with_epilog,
    || with_slurm_conf(&[("Epilog", EPILOG)]),
    epilog::{
        a_failure_outlasts_planned_work,
        a_failure_outlasts_a_fault_that_mends_itself,
        a_failure_outlasts_a_hold_that_is_lifted,
        a_hold_shows_as_fail_under_a_job_and_as_drain_after_it,
    },
);

side_by_side!(
    rebooting,
    || with_slurm_conf(&[("RebootProgram", REBOOT_PROGRAM)]),
    slurm_reboots::{
        a_job_that_asks_for_a_reboot_runs_after_it,
        a_host_that_slurm_resumes_without_its_mount_takes_no_job,
    },
    rollouts::{
        a_unit_that_stops_for_an_ordered_reboot_does_not_halt_the_rollout,
    },
    machines::{
        a_swapped_board_rejoins_and_is_recorded,
        a_swapped_board_rejoins_without_kubernetes,
    },
    holds::{
        a_host_drained_while_off_takes_no_job_after_a_boot_without_kubernetes,
    },
    latches::{
        a_fault_that_needs_a_new_part_outlives_a_power_cut,
    },
    records::{
        a_job_survives_a_change_of_the_hosts_address,
    },
);

side_by_side!(
    one_name,
    || with_slurm_conf(&[]),
    machines::{
        a_removed_machine_leaves_its_successor_alone,
        a_removed_machine_leaves_its_successor_alone_without_kubernetes,
        a_replaced_machine_leaves_its_successor_alone,
        a_replaced_machine_leaves_its_successor_alone_without_kubernetes,
        a_clone_leaves_the_original_alone,
        a_clone_leaves_the_original_alone_without_kubernetes,
    },
);
