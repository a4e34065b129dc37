//! The lab's stand-in for Slinky's operator, and Partitions. It does nothing until a test asks.

use serde_json::{Value, json};
use sna_tests::{Job, wait_for};

use super::{CORE, Site, condition, text};

/// An option for `kubectl`.
pub const OUR_NODE_SETS: &str = "-l app.kubernetes.io/managed-by=slurm-node-agent";
/// For `set_slurm_conf`.
pub const SLINKY_1_3_NAMES: [(&str, &str); 2] = [
    ("SlurmctldHost", "slurm-controller-0(slurm-controller-0.slurm-controller-internal.slurm)"),
    ("SlurmctldAddr", "slurm-controller.slurm"),
];

pub fn partition_manifest(name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: slurm-node-agent.io/v1alpha1, kind: Partition, metadata: {{name: {name}}}, spec: {spec}}}"
    )
}

impl Site {
    /// From now on, each change of a NodeSet, of `extraConf` or of a ConfigMap reaches Slurm by itself.
    #[track_caller]
    pub fn run_slinky(&self) {
        self.ctl().sh("systemd-run --quiet --unit slinky bash /lab/slinky.sh follow");
    }

    /// Has slurm.conf written into its ConfigMap until it passes the test. slurmctld does not get it.
    #[track_caller]
    pub fn wait_for_slurm_conf(&self, test: impl Fn(&str) -> bool) -> String {
        wait_for("slurm.conf", || {
            let written = self.ctl().try_sh("bash /lab/slinky.sh write");
            let conf = text(&self.get(&format!("{CORE}/configmaps/slurm-config"))["data"]["slurm.conf"]);
            if written.success() && test(&conf) { Ok(conf) } else { Err(format!("{written}\n{conf}")) }
        })
    }

    /// Gives slurmctld's host the files of the Controller's ConfigMaps. Slurm does not load them.
    #[track_caller]
    pub fn mount_files(&self) {
        self.ctl().sh("bash /lab/slinky.sh mount");
    }

    #[track_caller]
    pub fn edit_extra_conf(&self, edit: impl FnOnce(&str) -> String) {
        let conf = edit(&self.kubectl("get controller slurm -o 'jsonpath={.spec.extraConf}'"));
        self.kubectl(&format!(
            "patch controller slurm --type merge -p '{}'",
            json!({"spec": {"extraConf": conf}})
        ));
    }

    /// Restarts slurmctld and slurmrestd, and waits until both listen.
    #[track_caller]
    pub fn restart_slurm(&self) {
        self.ctl().sh("systemctl reset-failed slurmctld slurmrestd; systemctl restart slurmctld slurmrestd; scontrol ping");
        wait_for("slurmrestd to listen", || {
            let output = self.ctl().try_sh(": </dev/tcp/10.77.0.2/6820");
            if output.success() { Ok(()) } else { Err(output.to_string()) }
        });
    }

    #[track_caller]
    pub fn set_partition(&self, name: &str, spec: &str) {
        self.apply(&partition_manifest(name, spec));
    }

    /// Waits for a condition that answers the present spec, and returns its message.
    #[track_caller]
    pub fn wait_for_partition(&self, name: &str, kind: &str, reason: &str) -> String {
        wait_for(&format!("{kind} of the Partition {name} to say {reason}"), || {
            let partition: Value = self.get(&format!("{}/partitions/{name}", super::PRODUCT));
            let found = condition(&partition, kind);
            let current = found["observedGeneration"] == partition["metadata"]["generation"];
            (current && found["reason"] == reason)
                .then(|| text(&found["message"]))
                .ok_or(partition["status"].to_string())
        })
    }

    /// `shown` is the state and the nodes.
    #[track_caller]
    pub fn wait_for_sinfo(&self, name: &str, shown: &str) {
        wait_for(&format!("sinfo to show {name} as {shown:?}"), || {
            let output = self.ctl().try_sh(format!("sinfo -hp {name} -o '%a %N'"));
            if output.success() && output.stdout.trim() == shown { Ok(()) } else { Err(output.to_string()) }
        });
    }

    #[track_caller]
    pub fn start_job_in(&self, partition: &str, node: &str) -> Job {
        let job = self.submit_job_with(&format!("-p {partition} -w {node}"));
        job.wait_until_running();
        job
    }
}
