//! slurmrestd, directly or through the API server's Service proxy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::BodyExt;
use serde_json::{Value as Json, json};
use sna_api::bundle::RestRoute;
use sna_api::client::root_cause;
use sna_api::names::NodeName;
use sna_plan::partition::PartitionUpdate;
use sna_plan::{Seconds, one_line};

use crate::reader::{Limits, ReplyReader};
use crate::wire::{Reply, required};
use crate::{Job, Node, NodeUpdate, Partitions, Reservation, SlurmError, partitions, reservation};

const VERSIONS: [&str; 4] = ["v0.0.45", "v0.0.44", "v0.0.43", "v0.0.42"];
const FIRST_WITH_RESERVATIONS: &str = "v0.0.44";
/// slurmrestd takes 10 s to report a dead slurmctld, and that answer is worth waiting for.
const DEADLINE: Duration = Duration::from_secs(15);
const LIST_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Rest {
    transport: Transport,
    base: String,
    token: HeaderValue,
    version: Arc<AtomicUsize>,
}

#[derive(Clone)]
enum Transport {
    Proxy(kube::Client),
    Direct(reqwest::Client),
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
        let (transport, base) = match route {
            RestRoute::Proxy { service, port } => (
                Transport::Proxy(kube.clone()),
                format!("/api/v1/namespaces/{}/services/{service}:{port}/proxy", kube.default_namespace()),
            ),
            RestRoute::Direct { url, ca } => {
                (Transport::Direct(direct(url, ca)?), url.trim_end_matches('/').to_owned())
            }
        };
        Ok(Self { transport, base, token, version: Arc::default() })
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
        let body = json!({
            "name": name,
            "node_list": [node.as_str()],
            "users": [reservation::USER],
            "flags": ["MAINT", "IGNORE_JOBS"],
            "start_time": {"set": true, "number": start},
            "duration": {"set": true, "number": reservation::MINUTES},
            "comment": reservation::COMMENT,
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
    pub(crate) async fn slurmctld_started(&self) -> Result<Option<Seconds>, SlurmError> {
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

    /// Tries the API version that last worked, then the others.
    async fn call_in(
        &self,
        api: &str,
        method: Method,
        path: &str,
        body: Option<Json>,
    ) -> Result<Reply, SlurmError> {
        let (deadline, limits) =
            if path.ends_with('/') { (LIST_DEADLINE, Limits::LIST) } else { (DEADLINE, Limits::ONE) };
        let first = self.version.load(Ordering::Relaxed);
        for (index, version) in VERSIONS.iter().enumerate().cycle().skip(first).take(VERSIONS.len()) {
            let request = Request::builder()
                .method(&method)
                .uri(format!("{}/{api}/{version}/{path}", self.base))
                .header("X-SLURM-USER-TOKEN", &self.token)
                .header(http::header::ACCEPT, "application/json")
                .header(http::header::CONTENT_TYPE, "application/json")
                .body(body.as_ref().map(|body| body.to_string().into_bytes()).unwrap_or_default())
                .map_err(|error| self.no_route(&error.to_string()))?;
            let sent = tokio::time::timeout(deadline, self.send(request, limits)).await;
            let (status, body) =
                sent.map_err(|_| self.no_route(&format!("no answer in {} s", deadline.as_secs())))??;
            if let Some(reply) = self.interpret(status, body).transpose() {
                self.version.store(index, Ordering::Relaxed);
                return reply;
            }
        }
        Err(self.no_route(
            "it serves none of the API versions v0.0.42 to v0.0.45; Slurm 24.11 or later is needed",
        ))
    }

    /// `None` when the server does not know this API version.
    fn interpret(&self, status: StatusCode, body: ReplyReader) -> Result<Option<Reply>, SlurmError> {
        let head = String::from_utf8_lossy(body.head()).into_owned();
        let text = || one_line(&format!("HTTP {}: {head}", status.as_u16()), 200);
        match body.finish() {
            Ok(reply) if reply.kind == "Status" => Err(self.no_route(&one_line(&reply.message, 300))),
            Ok(reply) if reply.meta.is_some() && (status.is_success() || !reply.errors.is_empty()) => {
                reply.checked().map(Some)
            }
            _ if status == StatusCode::NOT_FOUND => Ok(None),
            _ if matches!(status.as_u16(), 401 | 511) => Err(SlurmError::Unauthenticated(text())),
            Err(error) if status.is_success() => Err(error),
            _ => Err(self.no_route(&text())),
        }
    }

    async fn send(
        &self,
        request: Request<Vec<u8>>,
        limits: Limits,
    ) -> Result<(StatusCode, ReplyReader), SlurmError> {
        let failed = |error: &(dyn std::error::Error + 'static)| self.no_route(&root_cause(error));
        let mut reader = ReplyReader::new(limits);
        let status = match &self.transport {
            Transport::Proxy(client) => {
                let response = client.send(request.map(Into::into)).await.map_err(|error| failed(&error))?;
                let (head, mut body) = response.into_parts();
                while let Some(frame) = body.frame().await.transpose().map_err(|error| failed(&error))?
                    && frame.data_ref().is_none_or(|bytes| reader.feed(bytes))
                {}
                head.status
            }
            Transport::Direct(client) => {
                let request = request.try_into().map_err(|error: reqwest::Error| failed(&error))?;
                let mut response = client.execute(request).await.map_err(|error| failed(&error))?;
                while let Some(bytes) = response.chunk().await.map_err(|error| failed(&error))?
                    && reader.feed(&bytes)
                {}
                response.status()
            }
        };
        Ok((status, reader))
    }

    fn no_route(&self, cause: &str) -> SlurmError {
        SlurmError::NoRoute(match self.transport {
            Transport::Proxy(_) => format!("slurmrestd cannot be reached through the API server: {cause}"),
            Transport::Direct(_) => format!("slurmrestd cannot be reached at {}: {cause}", self.base),
        })
    }
}

fn direct(url: &str, ca: &str) -> Result<reqwest::Client, SlurmError> {
    let unusable =
        |error: reqwest::Error| SlurmError::NoRoute(format!("restApi is not usable: {}", root_cause(&error)));
    // A redirect or a proxy from the environment would be handed the token.
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(Duration::from_secs(4));
    if !ca.is_empty() || url.starts_with("http:") {
        let roots = reqwest::Certificate::from_pem_bundle(ca.as_bytes()).map_err(unusable)?;
        if roots.is_empty() && !ca.is_empty() {
            return Err(SlurmError::NoRoute("restApi.ca holds no PEM certificate".to_owned()));
        }
        builder = builder.tls_certs_only(roots);
    }
    builder.build().map_err(unusable)
}
