//! What the actions bring back.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use sna_api::bundle::HostNeeds;
use sna_host::changes::HostChanges;
use sna_host::needs::{NeedsCheck, Shortfalls};
use sna_host::network::ClusterAddresses;
use sna_host::pool_config::PoolConfig;
use sna_host::programs::InstalledSlurmd;
use sna_host::user::UserChange;
use sna_plan::Seconds;
use sna_plan::node::{Action, ClusterTraits, HostAddresses, HostView, Jobs, ProbeResult, SlurmView};
use sna_slurm::{Node, Rest, Slurm};
use tokio::time::Instant;

use crate::actions::signer::Signer;

/// The last answer to each kind of question.
#[derive(Default)]
pub struct Answers {
    pub slurm: SlurmAnswer,
    pub routes: SlurmRoutes,
    pub steps: Jobs,
    pub host: Inspection,
    pub network: HostAddresses,
    pub lookups: Lookups,
    pub files: WrittenFiles,
}

pub enum ActionOutput {
    Reply(ProbeResult),
    Slurm(Box<SlurmAnswer>),
    Host(Box<Inspection>),
    Lookups(Box<Lookups>),
    Files(Box<WrittenFiles>),
    /// What slurmd was started with.
    Started(String),
}

pub struct FinishedAction {
    pub action: Action,
    pub output: anyhow::Result<ActionOutput>,
    pub took: Duration,
}

pub type RunningAction = LocalBoxFuture<'static, FinishedAction>;
pub type ActionFuture = LocalBoxFuture<'static, anyhow::Result<ActionOutput>>;

/// For work that brings nothing back.
pub fn without_output(work: impl Future<Output = anyhow::Result<()>> + 'static) -> ActionFuture {
    work.map(|outcome| outcome.map(|()| ActionOutput::Reply(ProbeResult::Done))).boxed_local()
}

#[derive(Default)]
pub struct WrittenFiles {
    /// A fingerprint of what slurmd reads only at its start; `None` while files are missing.
    pub start_inputs: Option<String>,
    pub error: Option<String>,
    /// Paths that must be noted in the state before they are touched. Nothing has been written then.
    pub claims: Option<HostChanges>,
}

#[derive(Clone, Default)]
pub struct Inspection {
    pub view: HostView,
    pub installed: InstalledSlurmd,
    /// What slurmd was last started with, in case the gate could not be written.
    pub started_with: Option<String>,
    pub physical_memory_mib: Option<u64>,
    pub fetched_conf: ClusterTraits,
    pub fetched: FetchedConf,
    pub needs_check: NeedsCheck,
    pub shortfalls: Shortfalls,
    /// When the folder of the fetched files last changed.
    pub fetched_at: Option<(i64, i64)>,
}

/// From the files that slurmd has fetched. Only they tell of an external cluster.
#[derive(Clone, Default, PartialEq)]
pub struct FetchedConf {
    pub needs: HostNeeds,
    /// Empty unless there are several.
    pub controllers: Vec<String>,
}

#[derive(Default)]
pub struct Lookups {
    /// `None` leaves the last ones in place.
    pub names: Option<ClusterAddresses>,
    /// The `slurm` user is not as the cluster needs it.
    pub wrong_user: Option<UserChange>,
    pub error: Option<String>,
    /// The pool that `spec.nodeSet` names, read before anything is drained for it.
    pub destination: Option<(String, Result<Arc<PoolConfig>, String>)>,
}

/// One read, and the route that it came by.
#[derive(Default)]
pub struct SlurmAnswer {
    pub view: SlurmView,
    pub node: Option<Node>,
    /// A write takes no other, so that it never follows a reading made stale by a long failure.
    pub route: Option<Slurm>,
    pub tried_rest_first: bool,
}

#[derive(Default)]
pub struct SlurmRoutes {
    /// With the bundle and the Kubernetes session that it was made from.
    pub rest: Option<(Rest, Arc<PoolConfig>, u64)>,
    pub rest_failed: Option<Instant>,
    /// Slurm's clock, and when it showed that.
    pub clock: Option<(Seconds, Instant)>,
    pub signer: Option<Signer>,
}
