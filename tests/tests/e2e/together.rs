//! The scenarios that share a lab, by what they need of the cluster. The longest of a group come first,
//! and a group has twelve workers to give out.
//!
//! These keep both cores busy, so the module's name sorts late: by then `make test` is done with the rest.

use crate::packages::{deb, rpm};
use crate::support::gpu_host::INCLUDE;
use crate::support::{Route, Site};
use crate::{bad_input, core, foreign, gpus, health, identity, joining, modes, outages, removal, watching};

fn with_slurm_conf(key: &str, value: &str) -> Site {
    let site = Site::new();
    site.set_slurm_conf(&[(key, value)]);
    site
}

fn with_gres_conf() -> Site {
    let site = Site::new();
    site.set_gres_conf(INCLUDE);
    site
}

side_by_side!(
    by_proxy,
    || Site::only_by(Route::Proxy),
    core::{
        a_rebooted_host_returns_by_itself,
        killing_the_agent_mid_drain_loses_nothing,
        leaving_waits_for_jobs_and_restores_the_host,
        an_administrators_drain_survives_ours,
        the_job_finishes_and_only_then_is_the_member_drained,
        deleting_the_member_takes_the_host_out,
        leaving_waits_for_a_reservation,
    },
    identity::{
        a_host_can_touch_only_its_own_objects_and_only_while_a_member,
    },
);

side_by_side!(
    by_direct,
    || Site::only_by(Route::Direct),
    removal::{
        a_host_removed_while_cut_off_from_kubernetes_takes_no_job,
    },
    core::{
        a_rebooted_host_returns_by_itself,
        killing_the_agent_mid_drain_loses_nothing,
        leaving_waits_for_jobs_and_restores_the_host,
        an_administrators_drain_survives_ours,
        the_job_finishes_and_only_then_is_the_member_drained,
        deleting_the_member_takes_the_host_out,
        leaving_waits_for_a_reservation,
    },
    identity::{
        a_host_can_touch_only_its_own_objects_and_only_while_a_member,
    },
);

side_by_side!(
    with_gpus,
    with_gres_conf,
    gpus::{
        a_late_device_file_is_waited_for_at_the_join_and_at_boot,
        a_mig_change_is_told_from_a_lost_gpu_and_an_invalid_node_is_not_resumed,
        gpus_reach_slurm_through_an_included_file,
        a_lost_gpu_drains_and_rewrites_no_record_until_it_is_accepted,
    },
    health::{
        a_fault_from_before_the_agent_started_counts_once_and_a_clean_reboot_ends_it,
        a_hung_driver_is_a_fault_and_hangs_only_one_child,
        xid_79_drains_and_xid_13_does_not_and_a_restart_forgets_and_repeats_nothing,
        a_latched_fault_survives_a_reinstall_with_the_baseline,
        a_driver_mismatch_drains_with_that_reason_and_keeps_the_gpus_and_the_job,
    },
);

// Only for scenarios without a job, which a late answer from slurmd would kill.
side_by_side!(
    with_short_timeout,
    || with_slurm_conf("SlurmdTimeout", "3"),
    foreign::{
        a_drained_host_that_slurm_set_down_for_silence_is_resumed_when_released,
    },
    bad_input::{
        bad_tokens,
    },
    joining::{
        slurmd_must_be_present_and_of_a_usable_version,
        a_wrong_clock_is_refused,
        slurmctld_must_be_reachable_by_address_and_by_name,
        a_dry_run_lists_every_change_and_makes_none,
        join_installs_its_own_unit_where_there_is_none,
    },
    identity::{
        a_join_token_can_only_ask_and_cannot_pose_as_another,
        a_kubeconfig_works_in_place_of_a_token_and_is_not_kept,
    },
    modes::{
        join_takes_over_from_an_agent_whose_token_is_bad,
    },
);

side_by_side!(
    with_cores_only,
    || with_slurm_conf("SelectTypeParameters", "CR_Core"),
    health::{
        site_scripts_units_users_and_expectations_drain_and_recover,
        a_slurm_uid_that_changes_after_the_join_drains,
    },
    modes::{
        a_container_runs_a_job_that_outlives_its_agent_its_slurmd_and_the_order_to_stop,
        a_daemon_sets_pod_joins_only_its_own_node_and_never_opens_it_under_a_cordon,
    },
    bad_input::{
        names_that_slurm_would_expand_or_that_are_taken,
    },
    foreign::{
        a_deleted_record_comes_back_with_the_drain_that_it_had,
        restarting_the_agent_repeats_no_action,
        a_suspended_job_keeps_the_node_from_counting_as_drained,
        a_resume_in_slurm_is_answered_with_how_to_lift_the_hold,
    },
    outages::{
        a_crashed_slurmd_is_started_again_under_its_job,
    },
);

// A node that does not answer holds up slurmctld's calls to the others, so such nodes are kept together.
side_by_side!(
    unreachable,
    Site::new,
    outages::{
        a_hung_slurmd_is_restarted,
    },
    joining::{
        a_closed_port_on_the_host_backs_the_join_out,
        with_several_interfaces_the_address_is_the_routes_or_the_configured_one,
        a_host_of_another_cluster_is_refused_or_migrated_and_put_back,
        a_host_joined_by_hand_is_taken_over_without_losing_its_job,
        an_interrupted_join_is_undone_and_a_killed_one_can_be_run_again,
        the_wrong_slurm_uid_is_refused_then_fixed_then_restored,
    },
    watching::{
        metrics_follow_a_drain_and_stay_on_loopback_until_told_otherwise,
    },
);

side_by_side!(
    leaving,
    Site::new,
    identity::{
        a_name_in_use_is_refused_until_its_machine_returns_or_it_is_readmitted,
        a_deleted_lease_or_role_is_mended,
    },
    removal::{
        a_dead_host_is_removed_and_does_not_come_back_to_take_jobs,
        with_only_the_agent_dead_removal_still_waits_for_the_job,
        a_leave_that_cannot_undo_a_file_says_so_and_finishes_after_a_reboot,
        a_declared_member_is_joined_as_declared_and_deleting_an_unjoined_one_touches_no_node,
        leaving_waits_for_a_pending_job_that_names_the_node_and_can_be_cancelled,
        force_kills_the_job,
    },
    outages::{
        a_silent_host_is_unknown_and_not_drained,
    },
);

side_by_side!(
    with_packages,
    Site::new,
    modes::{
        a_token_file_is_enough_at_every_boot_of_a_diskless_host,
    },
    foreign::{
        an_unexpected_reboot_stays_down_where_the_policy_says_so,
    },
    outages::{
        only_the_agent_starts_slurmd_at_boot,
    },
    gpus::{
        a_little_less_memory_is_no_fault_but_a_lost_dimm_is,
    },
    deb::{
        a_job_outlives_upgrade_and_removal,
        a_host_joins_at_boot_leaves_and_purges_clean,
        a_binary_from_elsewhere_keeps_its_own_unit,
    },
    rpm::{
        a_job_outlives_upgrade_and_removal,
        a_host_joins_at_boot_leaves_and_purges_clean,
        a_binary_from_elsewhere_keeps_its_own_unit,
    },
);
