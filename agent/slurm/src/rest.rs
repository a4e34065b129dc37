//! slurmrestd's API.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::{HeaderValue, Method, Request};
use serde_json::{Value as Json, json};
use sna_api::bundle::RestRoute;
use sna_api::names::NodeName;
use sna_plan::Seconds;
use sna_plan::partition::PartitionUpdate;

use crate::reader::Limits;
use crate::transport::Transport;
use crate::wire::{Reply, required};
use crate::{Job, Node, NodeUpdate, Partitions, Reservation, SlurmError, partitions, reservation};

const VERSIONS: [&str; 4] = ["v0.0.45", "v0.0.44", "v0.0.43", "v0.0.42"];
const FIRST_WITH_RESERVATIONS: &str = "v0.0.44";
/// Slinky's operator calls this port, whatever the Service says.
const SLURMRESTD_PORT: u16 = 6820;
/// slurmrestd takes 10 s to report a dead slurmctld, and that answer is worth waiting for.
const DEADLINE: Duration = Duration::from_secs(15);
const LIST_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Rest {
    transports: Vec<Transport>,
    /// The transport that answered last.
    preferred: Arc<AtomicUsize>,
    token: HeaderValue,
    version: Arc<AtomicUsize>,
}

/// Every node, from one read.
pub struct Overview {
    pub nodes: Vec<Node>,
    /// slurmrestd's release, which Slinky keeps equal to slurmctld's.
    pub release: String,
}

impl Rest {
    pub fn new(route: &RestRoute, kube: &kube::Client, token: &str) -> Result<Self, SlurmError> {
        let mut token = HeaderValue::from_str(token)
            .map_err(|_| SlurmError::Unauthenticated("the pool's Slurm token is malformed".to_owned()))?;
        token.set_sensitive(true);
        let transports = vec![Transport::new(route, kube)?];
        Ok(Self { transports, preferred: Arc::default(), token, version: Arc::default() })
    }

    /// For a pod of the cluster that `kube` leads to. It calls slurmrestd's Service itself, because the API
    /// server may be unable to. The proxy stays for a network policy that lets only the API server in.
    pub fn in_cluster(route: &RestRoute, kube: &kube::Client, token: &str) -> Result<Self, SlurmError> {
        let mut rest = Self::new(route, kube, token)?;
        if let RestRoute::Proxy { service, .. } = route {
            let url = format!("http://{service}.{}.svc:{SLURMRESTD_PORT}", kube.default_namespace());
            rest.transports.insert(0, Transport::new(&RestRoute::Direct { url, ca: String::new() }, kube)?);
        }
        Ok(rest)
    }

    pub async fn node(&self, name: &NodeName) -> Result<Option<Node>, SlurmError> {
        let path = format!("node/{name}");
        let get = async || {
            let nodes = self.call(Method::GET, &path, None).await?.nodes.unwrap_or_default();
            let node = nodes.into_iter().find(|node| node.name == name.as_str());
            node.ok_or_else(|| SlurmError::Refused("it sent neither the node nor an error".to_owned()))
        };
        match get().await {
            Err(SlurmError::Refused(_) | SlurmError::NoSuchNode) => {}
            outcome => return outcome.map(Some),
        }
        // A GET reports a missing node and other failures alike, with a leftover errno. An empty
        // update changes nothing, and slurmctld itself answers it with "no such node".
        match self.call(Method::POST, &path, Some(json!({}))).await {
            Err(SlurmError::NoSuchNode) => Ok(None),
            // It may have registered between the two calls.
            _ => get().await.map(Some),
        }
    }

    pub async fn update(&self, name: &NodeName, update: &NodeUpdate) -> Result<(), SlurmError> {
        if update.attributes.instance_id.is_some() {
            return Err(SlurmError::Unsupported("slurmrestd cannot set an InstanceId"));
        }
        self.call(Method::POST, &format!("node/{name}"), Some(update.to_json())).await.map(drop)
    }

    pub async fn delete(&self, name: &NodeName) -> Result<(), SlurmError> {
        self.call(Method::DELETE, &format!("node/{name}"), None).await.map(drop)
    }

    pub async fn overview(&self) -> Result<Overview, SlurmError> {
        let reply = self.call(Method::GET, "nodes/", None).await?;
        Ok(Overview { release: reply.release(), nodes: required(reply.nodes, "nodes")? })
    }

    pub async fn jobs(&self) -> Result<Vec<Job>, SlurmError> {
        required(self.call(Method::GET, "jobs/", None).await?.jobs, "jobs")
    }

    /// With the rest of its array.
    pub(crate) async fn job(&self, id: u32) -> Result<Vec<Job>, SlurmError> {
        required(self.call(Method::GET, &format!("job/{id}"), None).await?.jobs, "jobs")
    }

    pub(crate) async fn set_admin_comment(&self, job: u32, text: &str) -> Result<(), SlurmError> {
        self.call(Method::POST, &format!("job/{job}"), Some(json!({"admin_comment": text}))).await.map(drop)
    }

    pub async fn reservations(&self) -> Result<Vec<Reservation>, SlurmError> {
        required(self.call(Method::GET, "reservations/", None).await?.reservations, "reservations")
    }

    pub(crate) async fn reservation(&self, name: &str) -> Result<Option<Reservation>, SlurmError> {
        match self.call(Method::GET, &format!("reservation/{name}"), None).await {
            Err(SlurmError::NoSuchReservation) => Ok(None),
            reply => Ok(required(reply?.reservations, "reservations")?.pop()),
        }
    }

    pub(crate) async fn create_reservation(
        &self,
        name: &str,
        node: &NodeName,
        start: Seconds,
    ) -> Result<(), SlurmError> {
        self.reserve(name, node.as_str(), reservation::COMMENT, start, None).await
    }

    /// Keeps new jobs off every node of the cluster. Returns false if it had to act, since a job may have
    /// started just before.
    pub async fn keep_all_reserved(&self, name: &str, comment: &str) -> Result<bool, SlurmError> {
        let (nodes, found) = (self.overview().await?.nodes, self.reservation(name).await?);
        let is_open = |node: &&Node| found.as_ref().is_none_or(|found| !found.is_in_force_for(&node.name));
        let Some(open) = nodes.iter().find(is_open) else { return Ok(true) };
        // slurmrestd cannot add a node that has joined since.
        self.release(name).await?;
        self.reserve(name, "ALL", comment, open.read_at.saturating_sub(1), None).await.map(|()| false)
    }

    pub async fn release(&self, name: &str) -> Result<(), SlurmError> {
        match self.delete_reservation(name).await {
            Err(SlurmError::NoSuchReservation) => Ok(()),
            outcome => outcome,
        }
    }

    /// Keeps every job off the nodes that would run in the period, and leaves running ones alone.
    pub async fn reserve(
        &self,
        name: &str,
        nodes: &str,
        comment: &str,
        start: Seconds,
        end: Option<Seconds>,
    ) -> Result<(), SlurmError> {
        let end = end.unwrap_or(start + Seconds::from(reservation::MINUTES) * 60);
        let body = json!({
            "name": name,
            "node_list": [nodes],
            "users": [reservation::USER],
            "flags": ["MAINT", "IGNORE_JOBS"],
            "start_time": {"set": true, "number": start},
            "end_time": {"set": true, "number": end},
            "comment": comment,
        });
        self.change_reservation(Method::POST, "reservation", Some(body)).await
    }

    pub(crate) async fn delete_reservation(&self, name: &str) -> Result<(), SlurmError> {
        self.change_reservation(Method::DELETE, &format!("reservation/{name}"), None).await
    }

    async fn change_reservation(
        &self,
        method: Method,
        path: &str,
        body: Option<Json>,
    ) -> Result<(), SlurmError> {
        // Slurm is read before it is changed, so the version is known.
        let version = VERSIONS.get(self.version.load(Ordering::Relaxed));
        if version.is_some_and(|known| *known < FIRST_WITH_RESERVATIONS) {
            return Err(SlurmError::Unsupported("slurmrestd changes reservations only from Slurm 25.11 on"));
        }
        self.call(method, path, body).await.map(drop)
    }

    /// Or a later time, if its statistics have been reset since.
    pub async fn slurmctld_started(&self) -> Result<Option<Seconds>, SlurmError> {
        let statistics = self.call(Method::GET, "diag/", None).await?.statistics;
        Ok(statistics.and_then(|statistics| statistics.req_time_start.get()))
    }

    /// Hidden ones too, since the token is SlurmUser's.
    pub async fn partitions(&self) -> Result<Partitions, SlurmError> {
        self.call(Method::GET, "partitions/", None).await?.into_partitions()
    }

    /// Needs Slurm 26.05.
    pub async fn update_partition(&self, update: &PartitionUpdate) -> Result<(), SlurmError> {
        self.call(Method::POST, "partitions/", Some(partitions::to_json(update))).await.map(drop)
    }

    /// Every QOS that slurmdbd has, and whether it is relative.
    pub async fn qos(&self) -> Result<BTreeMap<String, bool>, SlurmError> {
        let listed = self.call_in("slurmdb", Method::GET, "qos/", None).await?.qos;
        // slurmdbd always has one, so an empty list is a failure and no proof that the others are gone.
        let listed = required(listed.filter(|listed| !listed.is_empty()), "QOS")?;
        let entry = |qos: partitions::Qos| {
            (qos.name.to_ascii_lowercase(), qos.flags.iter().any(|flag| flag == "RELATIVE"))
        };
        Ok(listed.into_iter().map(entry).collect())
    }

    async fn call(&self, method: Method, path: &str, body: Option<Json>) -> Result<Reply, SlurmError> {
        self.call_in("slurm", method, path, body).await
    }

    /// A read that finds no way tries the next transport. A write does not, since it may have arrived.
    async fn call_in(
        &self,
        api: &str,
        method: Method,
        path: &str,
        body: Option<Json>,
    ) -> Result<Reply, SlurmError> {
        let tries = if method == Method::GET { self.transports.len() } else { 1 };
        let first = self.preferred.load(Ordering::Relaxed);
        let mut causes = Vec::new();
        for (index, transport) in self.transports.iter().enumerate().cycle().skip(first).take(tries) {
            match self.call_by(transport, api, &method, path, body.as_ref()).await {
                Err(SlurmError::NoRoute(cause)) => causes.push(cause),
                answer => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return answer;
                }
            }
        }
        causes.sort();
        Err(SlurmError::NoRoute(causes.join("; ")))
    }

    /// Tries the API version that last worked, then the others.
    async fn call_by(
        &self,
        transport: &Transport,
        api: &str,
        method: &Method,
        path: &str,
        body: Option<&Json>,
    ) -> Result<Reply, SlurmError> {
        let (deadline, limits) = if path.ends_with('/') || *method == Method::GET && path.starts_with("job/")
        {
            (LIST_DEADLINE, Limits::LIST)
        } else {
            (DEADLINE, Limits::ONE)
        };
        let first = self.version.load(Ordering::Relaxed);
        for (index, version) in VERSIONS.iter().enumerate().cycle().skip(first).take(VERSIONS.len()) {
            let request = Request::builder()
                .method(method)
                .uri(format!("{}/{api}/{version}/{path}", transport.base))
                .header("X-SLURM-USER-TOKEN", &self.token)
                .header(http::header::ACCEPT, "application/json")
                .header(http::header::CONTENT_TYPE, "application/json")
                .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
                .map_err(|error| transport.no_route(&error.to_string()))?;
            let sent = tokio::time::timeout(deadline, transport.send(request, limits)).await;
            let (status, body) =
                sent.map_err(|_| transport.no_route(&format!("no answer in {} s", deadline.as_secs())))??;
            if let Some(reply) = transport.interpret(status, body).transpose() {
                self.version.store(index, Ordering::Relaxed);
                return reply;
            }
        }
        Err(transport.no_route(
            "it serves none of the API versions v0.0.42 to v0.0.45; Slurm 24.11 or later is needed",
        ))
    }
}
