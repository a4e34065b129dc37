//! What can be wrong with a HostPool, and the reasons of its conditions.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use sna_api::client::KubeError;

/// Each is written as it is spelt here.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolReason {
    Alike,
    Answered,
    Applied,
    AtWindowEdge,
    BelowMaxNodeCount,
    BmcUnusable,
    ClusterAddressOnly,
    Confirmed,
    ControllerNotFound,
    Found,
    Halted,
    HostsDiffer,
    HostsSilent,
    InWindow,
    InvalidConfig,
    KeyNotFound,
    KeyNotUsable,
    LoadBalancerPending,
    MaxNodeCountReached,
    NoAddress,
    NoBmcs,
    NoFailure,
    NoRestApi,
    NodeSetNotFound,
    NodesNotTainted,
    NotChecked,
    NotCompared,
    Open,
    OutsideWindow,
    Paused,
    Published,
    RefusedByHosts,
    RollingOut,
    SlurmConfNotFound,
    SlurmUnreachable,
    Waiting,
}

impl PoolReason {
    /// The reason decides whether the condition is true, false or unknown.
    pub fn condition(self, kind: sna_plan::ConditionType, message: impl AsRef<str>) -> Condition {
        use PoolReason::*;
        let is_true = matches!(
            self,
            Alike
                | NotCompared
                | Answered
                | Applied
                | BelowMaxNodeCount
                | Confirmed
                | Found
                | NoBmcs
                | InWindow
                | NoFailure
                | Open
                | Published
        );
        sna_api::conditions::new(kind, (self != NotChecked).then_some(is_true), &format!("{self:?}"), message)
    }
}

/// What is missing or wrong in the cluster. The message names the setting that fixes it.
#[derive(Clone, Debug)]
pub struct PoolProblem {
    pub reason: PoolReason,
    pub message: String,
    /// The object that was edited wrongly, unless that is the pool.
    pub source: Option<Box<ObjectReference>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("{}", .0.message)]
    PoolProblem(PoolProblem),
    #[error(transparent)]
    Kube(#[from] KubeError),
}

pub fn problem(reason: PoolReason, message: String) -> ResolveError {
    ResolveError::PoolProblem(PoolProblem { reason, message, source: None })
}

pub fn no_room(limit: u32) -> String {
    format!(
        "Slurm's MaxNodeCount={limit} is used up. Raise MaxNodeCount in Slinky's values, under \
         controller.extraConfMap, or under controller.extraConf if you set it there."
    )
}
