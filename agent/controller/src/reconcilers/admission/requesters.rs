//! Who makes a JoinRequest, and which names that entitles them to.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::member::{Assigned, MemberSpec};
use sna_api::names::{DAEMON_SET_PREFIX, FINALIZER, PRODUCT, SIDECAR_PREFIX, TOKEN_PREFIX, account_username};
use sna_api::request::RequestSpec;
use sna_api::{JoinRequest, NodeSetMember};
use sna_plan::CORDON;

use crate::shared::context::Context;
use crate::shared::identity::annotation;
use crate::shared::nodes::{self, HOSTNAME_OVERRIDE};
use crate::shared::pods::Pod;
use crate::shared::{removed_nodes, slinky, tokens};

/// Why a JoinRequest is not granted.
pub enum JoinError {
    /// The cause and the fix, for the person at the host.
    Refused(String),
    /// For this many seconds more, unless that agent still runs.
    LeaseIsLive(u32),
    /// Like `Refused`, for a cause that may pass.
    Outage(String),
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for JoinError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub fn refuse<T>(message: impl Into<String>) -> Result<T, JoinError> {
    Err(JoinError::Refused(message.into()))
}

pub enum Requester {
    /// A join token's holder, or whoever an administrator's own RBAC lets create JoinRequests.
    Person {
        declared_only: bool,
        login: bool,
    },
    DaemonSet(Box<nodes::NodeCordon>),
    /// With its pod's name.
    Sidecar(String),
}

impl Requester {
    pub async fn check(context: &Context, request: &JoinRequest) -> Result<Self, JoinError> {
        let spec = &request.spec;
        let account = |prefix| spec.requester.strip_prefix(&account_username(context.namespace(), prefix));
        if let Some(id) = account(TOKEN_PREFIX) {
            return check_token(context, spec, id).await;
        }
        check_policy(context).await?;
        match (account(DAEMON_SET_PREFIX), account(SIDECAR_PREFIX)) {
            (Some(pool), _) | (_, Some(pool)) if pool != spec.pool => {
                refuse(format!("The pod's account is for the NodeSet {pool}, not {}.", spec.pool))
            }
            (Some(_), _) | (_, Some(_)) if spec.login => refuse("A pod cannot join a login host."),
            (Some(_), _) => check_node(context, spec).await,
            (_, Some(_)) => check_pod(context, spec).await,
            _ => Ok(Self::Person { declared_only: false, login: spec.login }),
        }
    }

    /// Whether a DaemonSet's pod is on the very host that has the member.
    pub fn runs_on_host_of(&self, member: &NodeSetMember, request: &RequestSpec) -> bool {
        let Self::DaemonSet(node) = self else { return false };
        match member.kubernetes_node() {
            Some(bound) => bound == node.name_any(),
            None => member.mirror().is_some_and(|mirror| request.addresses.contains(&mirror.address)),
        }
    }

    /// A cordon is copied now, so that the host never opens under it.
    pub fn new_member(&self, node: &str, pool: &str) -> NodeSetMember {
        let mut member =
            NodeSetMember::new(node, MemberSpec { node_set: pool.to_owned(), ..MemberSpec::default() });
        member.finalizers_mut().push(FINALIZER.to_owned());
        match self {
            Self::Person { login, .. } => {
                member.spec.assigned = login.then(|| Assigned { login: true, ..Assigned::default() }.into());
            }
            Self::DaemonSet(node) => {
                member.spec.assigned =
                    Some(Assigned { kubernetes_node: Some(node.name_any()), ..Assigned::default() }.into());
                let cordon = nodes::drain_request(node).map(|request| (CORDON.to_owned(), request));
                member.spec.drain.extend(cordon);
            }
            Self::Sidecar(pod) => {
                member.spec.assigned =
                    Some(Assigned { pod: Some(pod.clone()), ..Assigned::default() }.into());
                member.annotations_mut().insert(annotation::MADE_FOR_POD.to_owned(), "true".to_owned());
            }
        }
        member
    }

    /// Does the same to a member that exists. A token's join keeps the tie to a Node, and so its cordon.
    pub async fn bind_member(
        &self,
        context: &Context,
        member: NodeSetMember,
    ) -> Result<NodeSetMember, KubeError> {
        let spec = match self {
            Self::DaemonSet(node) => json!({
                "assigned": {"kubernetesNode": node.name_any(), "pod": null, "login": null},
                "drain": {CORDON: nodes::drain_request(node)},
            }),
            Self::Sidecar(pod) => json!({"assigned": {"pod": pod, "login": null}}),
            Self::Person { login, .. } if member.pod().is_some() || member.is_login() != *login => {
                json!({"assigned": {"pod": null, "login": login.then_some(true)}})
            }
            Self::Person { .. } => return Ok(member),
        };
        let patch = Patch::Merge(json!({"spec": spec}));
        call(context.api::<NodeSetMember>().patch(&member.name_any(), &PatchParams::default(), &patch)).await
    }
}

/// Only the admission policy keeps a token or a pod from lying about who asks.
async fn check_policy(context: &Context) -> Result<(), JoinError> {
    let kind =
        GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", "ValidatingAdmissionPolicyBinding");
    let bindings = Api::<DynamicObject>::all_with(context.client.clone(), &ApiResource::from_gvk(&kind));
    match call_opt(bindings.get(PRODUCT)).await? {
        Some(_) => Ok(()),
        None => refuse(
            "The admission policy is missing. Run `slurm-node-agent crds | kubectl apply --server-side -f \
             -`.",
        ),
    }
}

async fn check_token(context: &Context, spec: &RequestSpec, id: &str) -> Result<Requester, JoinError> {
    let pool = &spec.pool;
    let again = format!("Create a new one with `slurm-node-agent token create --nodeset {pool}`.");
    match tokens::get(&context.client, id).await? {
        None => refuse(format!("The join token was revoked. {again}")),
        Some(token) if token.expired() => {
            refuse(format!("The join token expired at {}. {again}", token.expires))
        }
        Some(token) if token.node_set != *pool => {
            refuse(format!("The join token is for the NodeSet {}, not {pool}. {again}", token.node_set))
        }
        Some(token) => Ok(Requester::Person { declared_only: token.declared_only, login: spec.login }),
    }
}

async fn check_node(context: &Context, spec: &RequestSpec) -> Result<Requester, JoinError> {
    let (wanted, Some(name)) = (&spec.node, &spec.kubernetes_node) else {
        return refuse(
            "The pod's token does not name its Node. Joining through a DaemonSet needs Kubernetes 1.30 or \
             later.",
        );
    };
    let node = match call_opt(nodes::api(context).get(name)).await {
        Ok(Some(node)) => node,
        Ok(None) => return refuse(format!("The Kubernetes Node {name} does not exist.")),
        Err(error) if error.code() == Some(403) => return refuse(nodes::NO_RIGHTS),
        Err(error) => return Err(error.into()),
    };
    let renamed = node.annotations().get(HOSTNAME_OVERRIDE).map(String::as_str);
    if ![Some(name.as_str()), name.split('.').next(), renamed].contains(&Some(wanted)) {
        return refuse(format!(
            "A DaemonSet joins a host under its Node's name. To allow another name, run `kubectl annotate \
             node {name} {HOSTNAME_OVERRIDE}={wanted}`."
        ));
    }
    if removed_nodes::contains(context, wanted, &node).await? {
        return refuse(format!(
            "The host {wanted} was removed from Slurm, so the DaemonSet does not join it again. To bring it \
             back, run `slurm-node-agent readmit {wanted}`."
        ));
    }
    Ok(Requester::DaemonSet(Box::new(node)))
}

async fn check_pod(context: &Context, spec: &RequestSpec) -> Result<Requester, JoinError> {
    let (pool, node, Some(name)) = (&spec.pool, &spec.node, &spec.pod) else {
        return refuse(
            "The sidecar's token does not name its pod. Use the ServiceAccount token that Kubernetes mounts \
             in the pod.",
        );
    };
    let pod = context.get::<Pod>(name).await?;
    let Some(pod) = pod.filter(|pod| slinky::node_set_of_pod(pod) == Some(pool)) else {
        return refuse(format!("The pod {name} is not a worker of the NodeSet {pool}. Correct `--nodeset`."));
    };
    // Its successor may run already, and the two would take the name from each other.
    if pod.metadata.deletion_timestamp.is_some() {
        return refuse(format!("The pod {name} is being deleted."));
    }
    match slinky::slurm_name_of_pod(&pod).unwrap_or_default() {
        own if own == *node => Ok(Requester::Sidecar(name.clone())),
        own => refuse(format!("The pod's name in Slurm is {own}, not {node}. Pass that name with `--name`.")),
    }
}
