//! Slurm's record of the node, by slurmrestd or else by `scontrol`.

use std::path::Path;
use std::time::Duration;

use kube::Client;
use sna_api::bundle::RestRoute;
use sna_host::paths::FETCHED_SLURM_CONF;
use sna_host::programs;
use sna_slurm::{Node, Rest, SlurmError};

use super::saved::SavedHost;
use crate::{CheckName, Verdict, Verdicts, in_time, within};

/// A node is NOT_RESPONDING for about a second after every resume.
const SETTLING: Duration = Duration::from_millis(1500);

pub struct SlurmLookup {
    /// `None` if there was no way to ask.
    rest: Option<Result<(), SlurmError>>,
    /// `Some(None)` if Slurm confirmed that it has no such node.
    pub record: Option<Option<Node>>,
}

pub async fn read(saved: &SavedHost, client: Option<&Client>) -> SlurmLookup {
    let view = read_once(saved, client).await;
    if !view.node().is_some_and(|node| node.record().not_responding) {
        return view;
    }
    tokio::time::sleep(SETTLING).await;
    read_once(saved, client).await
}

async fn read_once(saved: &SavedHost, client: Option<&Client>) -> SlurmLookup {
    let Some(node) = &saved.node else { return SlurmLookup { rest: None, record: None } };
    let by_rest = async {
        let (pool_config, client) = (saved.pool_config.as_ref().ok()?, client?);
        let route = pool_config.bundle.rest.as_ref()?;
        let read = async { Rest::new(route, client, &pool_config.secrets.token)?.node(node).await };
        let late = |cause| Err(SlurmError::NoRoute(format!("slurmrestd: {cause}")));
        Some(in_time(read).await.unwrap_or_else(late))
    };
    let by_scontrol = async {
        let scontrol = programs::scontrol(saved.settings(), Some(Path::new(FETCHED_SLURM_CONF)))?;
        within(scontrol.node(node)).await.ok()
    };
    tokio::pin!(by_rest, by_scontrol);
    // Both at once, so that two dead routes cost one deadline.
    let (rest, fallback) = tokio::select! {
        rest = &mut by_rest => match rest {
            Some(Ok(_)) => (rest, None),
            _ => (rest, by_scontrol.await),
        },
        fallback = &mut by_scontrol => (by_rest.await, fallback),
    };
    match rest {
        Some(Ok(record)) => SlurmLookup { rest: Some(Ok(())), record: Some(record) },
        rest => SlurmLookup { rest: rest.map(|failed| failed.map(drop)), record: fallback },
    }
}

impl SlurmLookup {
    pub fn node(&self) -> Option<&Node> {
        self.record.as_ref()?.as_ref()
    }

    pub fn route(&self, results: &Verdicts, saved: &SavedHost) -> Verdict {
        let Ok(pool_config) = &saved.pool_config else { return Verdict::needs(CheckName::Bundle) };
        let (way, rests_on) = match &pool_config.bundle.rest {
            Some(RestRoute::Direct { url, .. }) => (format!("at {url}"), &[][..]),
            Some(RestRoute::Proxy { .. }) => {
                ("through the API server".to_owned(), &[CheckName::Kubernetes, CheckName::Credential][..])
            }
            None => {
                let fix =
                    "restore the RestApi that Slinky's chart makes, or set the HostPool's spec.restApi.url";
                return Verdict::failed("the cluster has no RestApi", fix);
            }
        };
        let error = match &self.rest {
            None => return Verdict::needs(CheckName::Credential),
            Some(Ok(())) => return Verdict::ok(format!("answers {way}")),
            Some(Err(error)) => error,
        };
        match (error, results.broken(rests_on).or(results.broken(&[CheckName::ToSlurmctld]))) {
            (SlurmError::Unauthenticated(_), _) => Verdict::failed(
                error.to_string(),
                "the controller creates that token and the agent fetches it: check that both run, and \
                 that slurmctld has the jwt.key that is in Kubernetes",
            ),
            (_, Some(cause)) => Verdict::needs(cause),
            _ => Verdict::failed(
                error.to_string(),
                "check that slurmrestd runs (restapi.replicas in Slinky's values) and reaches slurmctld, and the \
                 HostPool's spec.restApi; meanwhile the agent uses scontrol",
            ),
        }
    }
}
