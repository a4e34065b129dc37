//! Names that users choose, and the names of the objects derived from them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

pub const PRODUCT: &str = "slurm-node-agent";
pub const GROUP: &str = "slurm-node-agent.io";
pub const FINALIZER: &str = "slurm-node-agent.io/leave";
/// On a member: its removal may kill jobs. The value is the member's uid, so that a copy is harmless.
pub const FORCE_ANNOTATION: &str = "slurm-node-agent.io/force-removal";
/// On a member that lost its finalizer with the controller. The value is its uid.
pub const RELEASED_ANNOTATION: &str = "slurm-node-agent.io/released";
/// On a member: at its join, the host could not reach some of the cluster's pods.
pub const NO_ROUTE_TO_PODS_ANNOTATION: &str = "slurm-node-agent.io/no-route-to-pods";
/// On a member: a command waits for its host's answer. The value is new for each request.
pub const MAILBOX_ANNOTATION: &str = "slurm-node-agent.io/mailbox";
/// On a host's ServiceAccount: the host uses the lasting credential of its account in [`hosts_namespace`].
pub const LASTING_ANNOTATION: &str = "slurm-node-agent.io/lasting-credential";
/// On a host's Lease: it lasts longer than usual, because the fleet is large.
pub const PACED_ANNOTATION: &str = "slurm-node-agent.io/paced";
/// The Role and the RoleBinding that all hosts share.
pub const HOST_GROUP: &str = "sna-hosts";
/// The admission policy, and its binding, that confine each host of that group to its own objects.
pub const HOST_GROUP_POLICY: &str = "slurm-node-agent-hosts";
pub const POOL_LABEL: &str = "slurm-node-agent.io/pool";
pub const MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
/// The controller renews it, so that `doctor` can tell that one runs.
pub const CONTROLLER_LEASE: &str = "sna-controller";
/// The admission policy recognises the agents' accounts by these prefixes.
pub const HOST_PREFIX: &str = "sna-host-";
pub const TOKEN_PREFIX: &str = "sna-join-";
/// The chart's accounts for a pool's DaemonSet and sidecars. The pool's name follows.
pub const DAEMON_SET_PREFIX: &str = "sna-node-";
pub const SIDECAR_PREFIX: &str = "sna-sidecar-";

/// What an object that we create is for.
#[derive(Clone, Copy, Debug, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Component {
    Bundle,
    Host,
    #[strum(to_string = "join-token")]
    Token,
}

impl Component {
    pub fn selector(self) -> String {
        format!("{MANAGER_LABEL}={PRODUCT},{COMPONENT_LABEL}={self}")
    }

    pub fn meta(self, name: &str, pool: &str) -> ObjectMeta {
        let labels = [(MANAGER_LABEL, PRODUCT), (COMPONENT_LABEL, self.into()), (POOL_LABEL, pool)];
        ObjectMeta {
            name: Some(name.to_owned()),
            labels: Some(BTreeMap::from(labels.map(|(key, value)| (key.to_owned(), value.to_owned())))),
            ..ObjectMeta::default()
        }
    }
}

/// The pool's ConfigMap and Secret.
pub fn bundle_object(pool: &str) -> String {
    format!("sna-pool-{pool}")
}

/// It holds nothing but the hosts' accounts, because Kubernetes groups accounts only by their namespace.
pub fn hosts_namespace(namespace: &str) -> String {
    format!("{HOST_GROUP}-{namespace}")
}

/// The host's ServiceAccounts and Lease, and any Secret, Role or RoleBinding of its own.
pub fn host_object(node: &str) -> String {
    format!("{HOST_PREFIX}{node}")
}

/// The ConfigMap through which a command talks to the host, for as long as that takes.
pub fn mailbox_object(node: &str) -> String {
    format!("sna-mailbox-{node}")
}

pub fn account_username(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum NameError {
    #[error(
        "{0:?} is not a usable node name: use at most 63 lower-case letters, digits, '-' and '.', \
         with a letter or digit at each end"
    )]
    Node(String),
    #[error("{0:?} is not a usable node name: Slurm gives that word a meaning of its own")]
    Reserved(String),
    #[error(
        "{0:?} is not a usable feature: use at most 63 letters, digits and . _ : / -, starting with a letter or digit"
    )]
    Feature(String),
    #[error(
        "{0:?} is not a usable requester: use at most 63 letters, digits and . _ / -, starting with a letter or digit"
    )]
    Requester(String),
    #[error("the reason must be one line of 1 to 256 characters, without control characters")]
    Reason,
}

fn is_word(text: &str, punctuation: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// A name that Kubernetes takes for an object and that needs no quoting anywhere.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 63
        && !text.contains(|c: char| c.is_ascii_uppercase())
        && text.split('.').all(|label| is_word(label, "-") && !label.ends_with('-'))
}

fn is_reserved(name: &str) -> bool {
    ["all", "default", "localhost"].iter().any(|word| name.eq_ignore_ascii_case(word))
}

fn shortened(text: &str) -> String {
    text.chars().take(80).collect()
}

/// A name that is both a Kubernetes object's and exactly one Slurm node's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeName(String);

impl NodeName {
    /// A name in a cluster that is not ours, where it need only be exactly one Slurm node's.
    pub fn foreign(name: &str) -> Option<Self> {
        (is_word(name, "._-") && !is_reserved(name)).then(|| Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for NodeName {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        if is_reserved(&name) {
            Err(NameError::Reserved(name))
        } else if is_object_name(&name) {
            Ok(Self(name))
        } else {
            Err(NameError::Node(shortened(&name)))
        }
    }
}

impl std::str::FromStr for NodeName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        name.to_owned().try_into()
    }
}

impl std::fmt::Display for NodeName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A Slurm feature that is plain text in slurmd's options, a unit file and a job's constraint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, description = "", extend("maxLength" = 63, "pattern" = "^[A-Za-z0-9][A-Za-z0-9._:/-]*$"))]
pub struct Feature(String);

impl Feature {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Feature {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        if is_word(&name, "._:/-") { Ok(Self(name)) } else { Err(NameError::Feature(shortened(&name))) }
    }
}

pub fn check_requester(name: &str) -> Result<String, NameError> {
    if is_word(name, "._/-") { Ok(name.to_owned()) } else { Err(NameError::Requester(shortened(name))) }
}

pub fn check_reason(reason: &str) -> Result<String, NameError> {
    let reason = reason.trim();
    let usable = (1..=256).contains(&reason.chars().count()) && !reason.contains(char::is_control);
    if usable { Ok(reason.to_owned()) } else { Err(NameError::Reason) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_slurm_would_expand_are_refused() {
        for name in
            ["all", "ALL", "default", "n[1-2]", "a,b", "feature{x}", "", "-N", "a b", "gpu_01", "a..b", "é"]
        {
            assert!(name.parse::<NodeName>().is_err(), "{name}");
        }
        for name in ["n1", "gpu-01.example.org", "7up"] {
            assert_eq!(name.parse::<NodeName>().unwrap().as_str(), name);
        }
    }

    #[test]
    fn features_hold_no_syntax() {
        for name in ["a b", "a,b", "a\"", "100%", "$x", "a\n", "Gres=x", "é", "a&b", ""] {
            assert!(Feature::try_from(name.to_owned()).is_err(), "{name}");
        }
        assert!(Feature::try_from("k8s/Rack_7".to_owned()).is_ok());
    }

    #[test]
    fn reasons_are_one_line_of_any_text() {
        assert_eq!(check_reason(" \"50%\" $é ").unwrap(), "\"50%\" $é");
        for reason in ["", " ", "a\nb", "\x1b[2J", &"x".repeat(257)] {
            assert_eq!(check_reason(reason), Err(NameError::Reason));
        }
    }
}
