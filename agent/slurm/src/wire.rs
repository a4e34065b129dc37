//! The JSON that slurmrestd and `scontrol --json` share, v0.0.42 to v0.0.45.

use serde::Deserialize;
use sna_api::member::{RecordPresence, SlurmMirror};
use sna_plan::node::{AttributeUpdate, Attributes, ReservedBy};
use sna_plan::{Seconds, SlurmNode, one_line};

use crate::limits::{ListItem, held};
use crate::number::Number;
use crate::partitions::{PartitionInfo, Qos};
use crate::{Job, Partitions, Reservation, SlurmError};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub nodes: Option<Vec<Node>>,
    pub jobs: Option<Vec<Job>>,
    pub reservations: Option<Vec<Reservation>>,
    pub(crate) partitions: Option<Vec<PartitionInfo>>,
    pub(crate) qos: Option<Vec<Qos>>,
    pub(crate) errors: Vec<ReplyError>,
    pub(crate) meta: Option<ReplyMeta>,
    /// slurmctld's clock as it answered.
    pub(crate) last_update: Number,
    pub(crate) statistics: Option<Statistics>,
    /// "Status" when the Kubernetes API server answered in slurmrestd's place.
    pub(crate) kind: String,
    pub(crate) message: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ReplyMeta {
    pub slurm: SlurmMeta,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Statistics {
    /// slurmctld's start, or else the last midnight or `sdiag --reset`.
    pub req_time_start: Number,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct SlurmMeta {
    pub release: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ReplyError {
    description: String,
    error: String,
    pub error_number: i64,
}

impl Reply {
    pub(crate) fn release(&self) -> String {
        self.meta.as_ref().map(|meta| meta.slurm.release.clone()).unwrap_or_default()
    }

    pub fn into_partitions(self) -> Result<Partitions, SlurmError> {
        let release = self.release();
        let shown = required(self.partitions, "partitions")?.into_iter().map(PartitionInfo::shown);
        Ok(Partitions { shown: shown.collect::<Result<_, _>>()?, release })
    }

    /// Slurm reports failures in the body, at times under HTTP 200.
    pub fn checked(mut self) -> Result<Self, SlurmError> {
        let now = self.last_update.get().unwrap_or_else(sna_api::now);
        self.nodes.iter_mut().flatten().for_each(|node| node.read_at = now);
        self.jobs.iter_mut().flatten().for_each(|job| job.read_at = now);
        self.reservations.iter_mut().flatten().for_each(|reservation| reservation.read_at = now);
        let Some(ReplyError { description, error, error_number }) = self.errors.first() else {
            return Ok(self);
        };
        let text = one_line(&format!("{error} ({description})"), 300);
        Err(match error_number {
            2018 => SlurmError::NoSuchNode,
            2053 if description.starts_with("Error deleting") => SlurmError::NoSuchReservation,
            // The second is how a lookup ends when Slurm has no reservation at all.
            _ if description.starts_with("Unable to find reservation") => SlurmError::NoSuchReservation,
            0 if description == "Unable to query reservations" => SlurmError::NoSuchReservation,
            // slurmrestd turns the creation of a name that exists into an update.
            _ if description.starts_with("Error updating reservation") => SlurmError::ReservationExists,
            _ if error == "Duplicate reservation name" => SlurmError::ReservationExists,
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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub state: Vec<String>,
    pub reason: String,
    pub reason_set_by_user: String,
    pub reason_changed_at: Number,
    pub comment: String,
    pub extra: String,
    pub instance_id: String,
    /// One of the reservations that are in force.
    pub reservation: String,
    pub weight: u32,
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
    /// Slurm clears it to ask for a registration.
    pub boot_time: Number,
    /// When its last job ended.
    pub last_busy: Number,
    #[serde(skip)]
    pub read_at: Seconds,
}

impl ListItem for Node {
    const NAME: &str = "nodes";
    const MAX: usize = 100_000;

    fn weight(&self, _: &[u8]) -> usize {
        let Self { name, reason, reason_set_by_user: user, comment, address, gres, version, .. } = self;
        let topology = self.topology.as_deref().unwrap_or_default();
        let Self { extra, instance_id, reservation, state, features, partitions, .. } = self;
        let texts =
            [name, reason, user, comment, address, gres, version, topology, extra, instance_id, reservation];
        held(texts, &[state, features, partitions])
    }
}

impl ListItem for Reservation {
    const NAME: &str = "reservations";
    const MAX: usize = 100_000;
}

impl Node {
    /// Without its attributes.
    pub fn record(&self) -> SlurmNode {
        SlurmNode {
            reserved_by: ReservedBy::of(&self.reservation, &self.name),
            reason_at: self.reason_changed_at.get().unwrap_or_default(),
            read_at: self.read_at,
            awaits_registration: self.boot_time.get().is_none(),
            last_busy: self.last_busy.get().unwrap_or_default(),
            slurmd_started: self.slurmd_start_time.get(),
            ..SlurmNode::new(&self.state, &self.reason, self.reason_set_by_user == "slurm")
        }
    }

    pub fn whole_record(&self) -> SlurmNode {
        let attributes = Attributes {
            features: self.features.clone(),
            weight: self.weight,
            topology: self.topology.clone(),
            address: self.address.clone(),
            comment: self.comment.clone(),
            extra: self.extra.clone(),
            instance_id: self.instance_id.clone(),
            cpus: self.cpus,
            gpus: self.gpu_count(),
            real_memory_mib: self.real_memory,
        };
        SlurmNode { attributes, ..self.record() }
    }

    /// Bounded, and safe to print.
    pub fn mirror(&self) -> SlurmMirror {
        let bounded = |list: &[String]| list.iter().take(256).map(|item| one_line(item, 64)).collect();
        SlurmMirror {
            record: RecordPresence::Found,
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
        // A comma in the list of sockets only cuts off what follows the count.
        let gpus = self.gres.split(',').filter_map(|gres| gres.strip_prefix("gpu:"));
        gpus.filter_map(|gres| gres.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok())
            .fold(0, u32::saturating_add)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum StateChange {
    Drain,
    Fail,
    Undrain,
    Resume,
    Down,
}

/// A change to one node. What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeUpdate {
    pub state: Option<StateChange>,
    pub reason: Option<String>,
    pub attributes: AttributeUpdate,
}

impl NodeUpdate {
    pub fn state(state: StateChange, reason: Option<&str>) -> Self {
        Self { state: Some(state), reason: reason.map(str::to_owned), ..Self::default() }
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        use serde_json::json;
        let AttributeUpdate { features, weight, topology, address, comment, extra, .. } = &self.attributes;
        let text = |text: &Option<String>| text.as_ref().map(|text| json!(text));
        let fields = [
            ("state", self.state.map(|state| json!([state.to_string()]))),
            ("reason", text(&self.reason)),
            ("features", features.as_ref().map(|features| json!(features))),
            // The active features must stay a subset, so both are always sent.
            ("features_act", features.as_ref().map(|features| json!(features))),
            ("weight", weight.map(|weight| json!({"set": true, "number": weight}))),
            ("topology_str", text(topology)),
            ("address", address.as_ref().map(|address| json!([address]))),
            ("comment", text(comment)),
            ("extra", text(extra)),
        ];
        fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::Limits;
    use crate::reader::ReplyReader;

    fn parse(body: &[u8]) -> Reply {
        let mut reader = ReplyReader::new(Limits::ONE);
        reader.feed(body);
        reader.finish().unwrap()
    }

    #[test]
    fn an_error_in_the_body_fails_the_call() {
        let outcome = |number: u32| {
            let body = format!(r#"{{"nodes":[],"errors":[{{"error":"e","error_number":{number}}}]}}"#);
            parse(body.as_bytes()).checked().unwrap_err()
        };
        assert!(matches!(outcome(0), SlurmError::Refused(_)));
        assert!(matches!(outcome(1007), SlurmError::Unauthenticated(_)));
        assert!(matches!(outcome(1800), SlurmError::ControllerDown(_)));
        assert!(matches!(outcome(2018), SlurmError::NoSuchNode));
    }

    #[test]
    fn a_reason_that_is_not_utf8_does_not_hide_the_node() {
        let reply = parse(b"{\"nodes\":[{\"name\":\"n1\",\"reason\":\"caf\xe9\"}]}");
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
