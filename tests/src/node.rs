//! Slurm's node records, read with scontrol so that tests do not rely on the product's own view.

use serde_json::Value;

use crate::host::Host;
use crate::lab::Lab;
use crate::wait::wait_for;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlurmNode {
    pub name: String,
    /// The base state and its flags, such as `IDLE`, `DRAIN`, `DYNAMIC_NORM`.
    pub state: Vec<String>,
    pub reason: String,
    pub comment: String,
    pub address: String,
    pub features: Vec<String>,
    pub partitions: Vec<String>,
    pub gres: String,
    pub cpus: u64,
    pub real_memory: u64,
    pub weight: u64,
    /// Seconds since the epoch. It wavers by one between registrations, so a rise proves no reboot.
    pub boot_time: u64,
    pub slurmd_start_time: u64,
}

impl SlurmNode {
    /// Whether `state` is the base state or one of the flags.
    pub fn is(&self, state: &str) -> bool {
        self.state.iter().any(|have| have == state)
    }

    /// Idle, with no flag that would keep a job away.
    pub fn is_available(&self) -> bool {
        self.is("IDLE") && self.state.iter().all(|state| state == "IDLE" || state == "DYNAMIC_NORM")
    }

    /// One entry of `nodes` in the output of `scontrol --json`.
    pub fn parse(node: &Value) -> Self {
        let text = |key: &str| node[key].as_str().unwrap_or_default().to_owned();
        let list = |key: &str| serde_json::from_value(node[key].clone()).unwrap_or_default();
        // Numbers that can be unset come as {"set": ..., "number": ...}.
        let number = |key: &str| node[key].as_u64().or(node[key]["number"].as_u64()).unwrap_or_default();
        Self {
            name: text("name"),
            state: list("state"),
            reason: text("reason"),
            comment: text("comment"),
            address: text("address"),
            features: list("features"),
            partitions: list("partitions"),
            gres: text("gres"),
            cpus: number("cpus"),
            real_memory: number("real_memory"),
            weight: number("weight"),
            boot_time: number("boot_time"),
            slurmd_start_time: number("slurmd_start_time"),
        }
    }
}

impl Lab {
    #[track_caller]
    pub fn nodes(&self) -> Vec<SlurmNode> {
        let reply = self.ctl().json("scontrol --json show nodes");
        // A failed read must not pass for a deleted node.
        assert!(reply["errors"].as_array().is_some_and(Vec::is_empty), "scontrol failed: {reply}");
        reply["nodes"].as_array().into_iter().flatten().map(SlurmNode::parse).collect()
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Option<SlurmNode> {
        self.nodes().into_iter().find(|node| node.name == name)
    }

    /// Slurm now and then misses a reboot as quick as the lab's, so this repeats it until one is seen.
    #[track_caller]
    pub fn reboot_unexpectedly(&self, host: &Host) {
        let seen = (0..5).any(|_| {
            let before = self.wait_for_node(host.name(), "to be open", SlurmNode::is_available);
            host.reboot();
            self.wait_for_node(host.name(), "to register", |node| {
                node.slurmd_start_time > before.slurmd_start_time
            });
            let log = self.ctl().sh("journalctl --sync; journalctl -u slurmctld");
            log.contains(&format!("Node {} unexpectedly rebooted", host.name()))
        });
        assert!(seen, "Slurm noticed none of five reboots");
    }

    /// Waits until the node has a record that passes `test`.
    #[track_caller]
    pub fn wait_for_node(&self, name: &str, what: &str, test: impl Fn(&SlurmNode) -> bool) -> SlurmNode {
        wait_for(&format!("{name} {what}"), || match self.node(name) {
            Some(node) if test(&node) => Ok(node),
            other => Err(format!("{other:?}")),
        })
    }
}
