//! The JSON that slurmrestd and `scontrol --json` share, v0.0.42 to v0.0.45.

use serde::{Deserialize, Serialize};
use sna_api::member::{Presence, SlurmMirror};
use sna_plan::partition::{self, Value};
use sna_plan::{Record, one_line};

use crate::partitions::{Partition, Qos, words};
use crate::{SlurmError, hostlist};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Reply {
    pub nodes: Option<Vec<Node>>,
    pub jobs: Option<Vec<Job>>,
    pub reservations: Option<Vec<Reservation>>,
    pub partitions: Option<Vec<Partition>>,
    pub qos: Option<Vec<Qos>>,
    pub errors: Vec<Failure>,
    pub meta: Option<Meta>,
    /// "Status" when the Kubernetes API server answered in slurmrestd's place.
    pub kind: String,
    pub message: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Meta {
    pub slurm: Release,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Release {
    pub release: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Failure {
    description: String,
    error: String,
    pub error_number: i64,
}

impl Reply {
    pub fn parse(body: &[u8]) -> Result<Self, SlurmError> {
        // Slurm passes on whatever bytes people typed into reasons and job names.
        serde_json::from_str(&String::from_utf8_lossy(body))
            .map_err(|error| SlurmError::Malformed(one_line(&error.to_string(), 200)))
    }

    /// Slurm reports failures in the body, at times under HTTP 200.
    pub fn checked(self) -> Result<Self, SlurmError> {
        let Some(failure) = self.errors.first() else { return Ok(self) };
        let text = one_line(&format!("{} ({})", failure.error, failure.description), 300);
        Err(match failure.error_number {
            2018 => SlurmError::NoSuchNode,
            1007 | 6000..=6999 => SlurmError::Unauthenticated(text),
            1001..=1004 | 1800..=1803 | 5004 => SlurmError::ControllerDown(text),
            _ => SlurmError::Refused(text),
        })
    }
}

/// A list that the reply must have; its absence is not the same as an empty one.
pub(crate) fn required<T>(list: Option<Vec<T>>, name: &str) -> Result<Vec<T>, SlurmError> {
    list.ok_or_else(|| SlurmError::Malformed(format!("it has no {name}")))
}

/// Slurm's number that may be unset or infinite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Number {
    set: bool,
    infinite: bool,
    number: i64,
}

impl Number {
    /// The value, unless it is unset, infinite or zero.
    pub fn get(self) -> Option<u64> {
        u64::try_from(self.number).ok().filter(|number| self.set && !self.infinite && *number > 0)
    }

    pub(crate) fn value(self) -> Value {
        match u64::try_from(self.number) {
            _ if self.infinite => Value::Unlimited,
            Ok(number) if self.set => Value::Count(number),
            _ => Value::Unset,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub state: Vec<String>,
    pub reason: String,
    pub reason_set_by_user: String,
    pub comment: String,
    pub address: String,
    pub port: u16,
    pub features: Vec<String>,
    /// Absent before v0.0.43.
    pub topology: Option<String>,
    pub partitions: Vec<String>,
    pub gres: String,
    pub cpus: u32,
    pub real_memory: u64,
    pub alloc_memory: u64,
    pub version: String,
    pub slurmd_start_time: Number,
}

impl Node {
    pub fn record(&self) -> Record {
        Record::new(&self.state, &self.reason, self.reason_set_by_user == "slurm")
    }

    /// Bounded, and safe to print.
    pub fn mirror(&self) -> SlurmMirror {
        let bounded = |list: &[String]| list.iter().take(256).map(|item| one_line(item, 64)).collect();
        SlurmMirror {
            record: Presence::Found,
            state: bounded(&self.state),
            reason: one_line(&self.record().reason, 512),
            partitions: bounded(&self.partitions),
            features: bounded(&self.features),
            topology: one_line(self.topology.as_deref().unwrap_or_default(), 512),
            address: one_line(&self.address, 253),
            version: one_line(&self.version, 32),
            ..SlurmMirror::default()
        }
    }

    /// Slinky's operator describes a node's pod in its comment.
    pub fn is_slinky_pod(&self) -> bool {
        self.comment.contains("\"podName\"")
    }

    /// The GPUs in a GRES text such as `gpu:a100:4(S:0-1),shard:8`.
    pub fn gpu_count(&self) -> u32 {
        let gpus = hostlist::split_outside(&self.gres, '(', ')').filter_map(|gres| gres.strip_prefix("gpu:"));
        gpus.filter_map(|gres| gres.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok())
            .fold(0, u32::saturating_add)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub job_id: u32,
    pub user_name: String,
    pub job_state: Vec<String>,
    nodes: String,
    required_nodes: String,
    partition: String,
    node_count: Number,
    time_limit: Number,
    end_time: Number,
}

impl Job {
    fn in_state(&self, states: &[&str]) -> bool {
        self.job_state.iter().any(|state| states.contains(&state.as_str()))
    }

    pub fn runs_on(&self, node: &str) -> bool {
        self.in_state(&["RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING"])
            && hostlist::contains(&self.nodes, node)
    }

    /// Runs on the node, or has it in `--nodelist`.
    pub fn names(&self, node: &str) -> bool {
        self.runs_on(node)
            || self.in_state(&["PENDING", "RUNNING", "SUSPENDED"])
                && hostlist::contains(&self.required_nodes, node)
    }

    /// What the job needs of its partitions. `None` once it has ended for good.
    pub fn claim(&self) -> Option<partition::Job> {
        const ENDED: [&str; 9] = [
            "COMPLETED",
            "CANCELLED",
            "FAILED",
            "TIMEOUT",
            "NODE_FAIL",
            "PREEMPTED",
            "BOOT_FAIL",
            "DEADLINE",
            "OUT_OF_MEMORY",
        ];
        if self.in_state(&ENDED) && !self.in_state(&["COMPLETING", "REQUEUED", "STAGE_OUT"]) {
            return None;
        }
        let nodes =
            [&self.nodes, &self.required_nodes].map(|list| hostlist::expand(list).unwrap_or_default());
        let needs = if self.in_state(&["PENDING"]) { self.node_count.get().unwrap_or(1) } else { 0 };
        Some(partition::Job {
            id: self.job_id,
            partitions: words(&self.partition),
            nodes: nodes.into_iter().flatten().collect(),
            needs: usize::try_from(needs).unwrap_or(usize::MAX),
        })
    }

    /// When the time limit ends the job, in Unix seconds.
    pub fn ends_by(&self) -> Option<u64> {
        self.time_limit.get().and(self.end_time.get())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub name: String,
    node_list: String,
    end_time: Number,
}

impl Reservation {
    /// Slurm goes on listing a reservation for some minutes after its end.
    pub fn names(&self, node: &str) -> bool {
        self.end_time.get().is_none_or(|end| end >= sna_api::now())
            && hostlist::contains(&self.node_list, node)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum StateChange {
    Drain,
    Undrain,
    Resume,
    Down,
}

/// A change to one node. What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeUpdate {
    pub state: Option<StateChange>,
    pub reason: Option<String>,
    pub features: Option<Vec<String>>,
    pub weight: Option<u32>,
    pub topology: Option<String>,
    pub address: Option<String>,
}

impl NodeUpdate {
    pub fn state(state: StateChange, reason: Option<&str>) -> Self {
        Self { state: Some(state), reason: reason.map(str::to_owned), ..Self::default() }
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        use serde_json::json;
        let fields = [
            ("state", self.state.map(|state| json!([state]))),
            ("reason", self.reason.as_ref().map(|reason| json!(reason))),
            ("features", self.features.as_ref().map(|features| json!(features))),
            // The active features must stay a subset, so both are always sent.
            ("features_act", self.features.as_ref().map(|features| json!(features))),
            ("weight", self.weight.map(|weight| json!({"set": true, "number": weight}))),
            ("topology_str", self.topology.as_ref().map(|topology| json!(topology))),
            ("address", self.address.as_ref().map(|address| json!([address]))),
        ];
        fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_in_the_body_fails_the_call() {
        let outcome = |number: u32| {
            let body = format!(r#"{{"nodes":[],"errors":[{{"error":"e","error_number":{number}}}]}}"#);
            Reply::parse(body.as_bytes()).unwrap().checked().unwrap_err()
        };
        assert!(matches!(outcome(0), SlurmError::Refused(_)));
        assert!(matches!(outcome(1007), SlurmError::Unauthenticated(_)));
        assert!(matches!(outcome(1800), SlurmError::ControllerDown(_)));
        assert!(matches!(outcome(2018), SlurmError::NoSuchNode));
    }

    #[test]
    fn a_reason_that_is_not_utf8_does_not_hide_the_node() {
        let reply = Reply::parse(b"{\"nodes\":[{\"name\":\"n1\",\"reason\":\"caf\xe9\"}]}").unwrap();
        assert_eq!(reply.nodes.unwrap()[0].reason, "caf\u{fffd}");
    }

    #[test]
    fn gpus_are_counted_across_types() {
        let count = |gres: &str| Node { gres: gres.into(), ..Node::default() }.gpu_count();
        assert_eq!(count(""), 0);
        assert_eq!(count("gpu:2"), 2);
        assert_eq!(count("gpu:a100:4(S:0,1),shard:8,gpu:a100_1g.5gb:7(S:0-1)"), 11);
    }
}
