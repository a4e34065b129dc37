//! Where things lie on a host.

pub const CONFIG_DIR: &str = "/etc/slurm-node-agent";
pub const HOOKS_DIR: &str = "/etc/slurm-node-agent/hooks.d";
pub const TESTS_DIR: &str = "/etc/slurm-node-agent/tests.d";
/// The output of the last run of each test.
pub const TEST_LOGS: &str = "/var/lib/slurm-node-agent/tests";
/// What the agent and the process that runs a test tell each other.
pub const TEST_ORDER: &str = "/run/slurm-node-agent/test.json";
pub const TEST_OUTCOME: &str = "/run/slurm-node-agent/test-outcome.json";
pub const STATE_DIR: &str = "/var/lib/slurm-node-agent";
/// Emptied by a reboot, and by nothing else.
pub const RUN_DIR: &str = "/run/slurm-node-agent";
pub const CONTROL_SOCKET: &str = "/run/slurm-node-agent/agent.sock";
/// slurmd's unit starts only while this exists. It holds a fingerprint of what slurmd started with.
pub const GATE: &str = "/run/slurm-node-agent/slurmd-may-start";
/// Named to be read after the `override.conf` of `systemctl edit`.
pub const DROP_IN: &str = "/etc/systemd/system/slurmd.service.d/zz-slurm-node-agent.conf";
/// Without systemd: slurmd's command line, a word a line.
pub const ARGUMENTS: &str = "/var/lib/slurm-node-agent/slurmd.args";
/// Without systemd: which process slurmd is.
pub const SLURMD_PROCESS: &str = "/run/slurm-node-agent/slurmd.json";
/// Without systemd: exists once the container has been told to stop.
pub const SHUTTING_DOWN: &str = "/run/slurm-node-agent/shutting-down";
/// Why the agent has not managed to join by itself.
pub const JOIN_PROBLEM: &str = "/run/slurm-node-agent/join-problem";
/// The agent could not read its state in this boot, and has closed the node for that.
pub const CLOSED_UNWATCHED: &str = "/run/slurm-node-agent/closed-unwatched";
/// Exists while the state on disk is behind, for the next agent to know.
pub const STATE_UNSAVED: &str = "/run/slurm-node-agent/state-unsaved";
/// Signs for `scontrol` while slurmd is stopped.
pub const SACK_SOCKET: &str = "/run/slurm-node-agent/sack.socket";
pub const HOSTS: &str = "/etc/hosts";
/// slurmd's link to the configuration that it fetched.
pub const FETCHED_SLURM_CONF: &str = "/run/slurm/conf/slurm.conf";

pub const AGENT_UNIT: &str = "slurm-node-agent.service";
pub const SLURMD_UNIT: &str = "slurmd.service";
