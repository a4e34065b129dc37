//! Slinky's release, and its pods.

use std::ops::Deref;
use std::time::Duration;

use serde_json::Value;
use sna_tests::{Host, Lab, SlurmNode, wait_for_within};

use crate::support::{Site, condition, text};

/// Slinky's probes run every 10 s, and its operator looks at a NodeSet every 30 s.
pub const PATIENCE: Duration = Duration::from_secs(240);
pub const WORKER_POD: &str = "slurm-worker-cpu-0";
pub const POD_NODE: &str = "cpu-0";
/// `helm` is Helm 4, which installed the release.
pub const UPGRADE: &str = "upgrade slurm /lab/slinky/chart --reuse-values";
const DAEMONS: [&str; 4] = ["login", "slurmctld", "slurmd", "slurmrestd"];

pub struct Release(pub Site);

impl Deref for Release {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

/// Waits until the script succeeds and prints `part`.
#[track_caller]
pub fn wait_for_output(host: &Host, script: &str, part: &str) -> String {
    wait_for_within(PATIENCE, &format!("`{script}` to show {part:?}"), || {
        let output = host.try_sh(script);
        if output.success() && output.stdout.contains(part) {
            Ok(output.stdout)
        } else {
            Err(output.to_string())
        }
    })
}

/// Reads from the namespace. Polling with kubectl would take a whole core.
#[track_caller]
pub fn get(lab: &Lab, group: &str, path: &str) -> Value {
    lab.kube().json(format!(
        "curl -sS --user-agent lab --cacert /lab/ca.crt -H @/lab/admin.header \
         'https://10.77.0.1:6443/{group}/namespaces/slurm/{path}'"
    ))
}

fn selector(daemons: &[&str]) -> String {
    format!("app.kubernetes.io/name in ({})", daemons.join(","))
}

/// Waits until each daemon has one pod, which is ready and none of `old`. Returns their uids.
#[track_caller]
fn wait_for_pods(lab: &Lab, daemons: &[&str], old: &[String]) -> Vec<String> {
    let path = format!("pods?labelSelector={}", selector(daemons).replace(' ', "+"));
    wait_for_within(PATIENCE, "Slinky's pods to be ready", || {
        let list = get(lab, "api/v1", &path);
        let pods = list["items"].as_array().unwrap();
        let uid = |pod: &Value| text(&pod["metadata"]["uid"]);
        let is_late = |pod: &&Value| {
            condition(pod, "Ready")["status"] != "True"
                || !pod["metadata"]["deletionTimestamp"].is_null()
                || old.contains(&uid(pod))
        };
        let late: Vec<_> = pods.iter().filter(is_late).map(|pod| text(&pod["metadata"]["name"])).collect();
        if pods.len() == daemons.len() && late.is_empty() {
            Ok(pods.iter().map(uid).collect())
        } else {
            Err(format!("{} pods, of which these are not new and ready: {late:?}", pods.len()))
        }
    })
}

/// Waits until slurmctld runs with the values that were last applied, and answers.
#[track_caller]
pub fn wait_until_settled(lab: &Lab) -> Vec<String> {
    wait_for_within(PATIENCE, "slurmctld's pod to be up to date", || {
        let set = get(lab, "apis/apps/v1", "statefulsets/slurm-controller");
        let status = &set["status"];
        let is_current = status["observedGeneration"] == set["metadata"]["generation"]
            && status["currentRevision"] == status["updateRevision"];
        if is_current { Ok(()) } else { Err(status.to_string()) }
    });
    let pods = wait_for_pods(lab, &DAEMONS, &[]);
    wait_for_output(&lab.ctl(), "scontrol ping", "is UP");
    pods
}

impl Release {
    /// Runs a script where users do, in the login pod.
    #[track_caller]
    pub fn in_login_pod(&self, script: &str) -> String {
        self.kubectl(&format!("exec deployment/slurm-login-lab -c login -- sh -c '{script}'"))
    }

    /// Waits through restarts of slurmctld, unlike [`Lab::wait_for_node`].
    #[track_caller]
    pub fn await_node(&self, name: &str, what: &str, test: impl Fn(&SlurmNode) -> bool) -> SlurmNode {
        wait_for_within(PATIENCE, &format!("{name} {what}"), || {
            let reply = self.ctl().try_sh(format!("scontrol --json show node {name}"));
            let nodes: Value = serde_json::from_str(&reply.stdout).map_err(|_| reply.to_string())?;
            let node = SlurmNode::parse(&nodes["nodes"][0]);
            if node.name == name && test(&node) { Ok(node) } else { Err(format!("{node:?}")) }
        })
    }

    /// Deletes all of Slinky's pods at once, and checks that each comes back and does its work.
    #[track_caller]
    pub fn replace_every_pod(&self) {
        let old = wait_until_settled(self);
        self.kubectl(&format!("delete pods --wait=false --grace-period 10 -l '{}'", selector(&DAEMONS)));
        wait_for_pods(self, &["login", "slurmctld", "slurmrestd"], &old);
        wait_for_output(&self.ctl(), "scontrol ping", "is UP");
        let ping = r#"curl -fsS -H "X-SLURM-USER-TOKEN: $(cat /lab/slinky/root.jwt)" \
                      http://slurm-restapi.slurm:6820/slurm/v0.0.44/nodes/"#;
        wait_for_output(&self.kube(), ping, POD_NODE);
        // Without slurmrestd the operator makes no worker pod, and it doubles its pause at each try, up to
        // 17 minutes. Any change to this Secret has it try at once, though its client may still remember the error.
        let wake = format!(
            "kubectl annotate secret slurm-auth-jwt --overwrite lab/woken=$EPOCHSECONDS
            kubectl wait --for create --timeout 5s pod/{WORKER_POD}"
        );
        wait_for_output(&self.kube(), &wake, "");
        wait_for_pods(self, &DAEMONS, &old);

        // Slinky's preStop hook sets the node DOWN, and with stock settings nothing lifts that.
        let node = self.await_node(POD_NODE, "to register", |node| node.is_available() || node.is("DOWN"));
        if node.is("DOWN") {
            assert!(node.reason.starts_with("slurm-operator: Pod is terminating"), "{node:?}");
            self.ctl().try_sh(format!("scontrol update nodename={POD_NODE} state=resume"));
        }
        self.await_node(POD_NODE, "to be open", SlurmNode::is_available);
        assert_eq!(self.in_login_pod(&format!("srun --mem 1 -w {POD_NODE} hostname")), POD_NODE);
    }
}
