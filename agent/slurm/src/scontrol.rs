//! The local `scontrol`: the route of last resort.

use std::path::PathBuf;
use std::time::Duration;

use sna_api::names::NodeName;
use tokio::process::Command;

use crate::process::{self, Output};
use crate::reader::{Limits, Reader};
use crate::wire::{Reply, required};
use crate::{Job, Node, NodeUpdate, Reservation, SlurmError, StateChange};

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Scontrol {
    pub program: PathBuf,
    /// The slurm.conf to use. Without one, `scontrol` finds its cluster as it does for any user.
    pub conf: Option<PathBuf>,
}

impl Scontrol {
    pub async fn node(&self, name: &NodeName) -> Result<Option<Node>, SlurmError> {
        let nodes = self
            .show(&["node", name.as_str()], Limits::ONE)
            .await
            .map(|reply| reply.nodes.unwrap_or_default());
        let doubt = match nodes.map(|nodes| nodes.into_iter().find(|node| node.name == name.as_str())) {
            Ok(Some(node)) => return Ok(Some(node)),
            Ok(None) => SlurmError::Malformed("it has no node".to_owned()),
            Err(doubt @ (SlurmError::Refused(_) | SlurmError::NoSuchNode)) => doubt,
            Err(error) => return Err(error),
        };
        // Only the text form tells a missing node from a failure.
        let text = self.run(&["--all", "show", "node", name.as_str()]).await?.text();
        if text.contains(&format!("Node {name} not found")) { Ok(None) } else { Err(doubt) }
    }

    pub async fn update(&self, name: &NodeName, update: &NodeUpdate) -> Result<(), SlurmError> {
        let state = update.state.map(|state| match state {
            StateChange::Drain => "DRAIN",
            StateChange::Undrain => "UNDRAIN",
            StateChange::Resume => "RESUME",
            StateChange::Down => "DOWN",
        });
        let features = update.features.as_ref().map(|features| features.join(","));
        let settings = [
            Some(format!("NodeName={name}")),
            state.map(|state| format!("State={state}")),
            // scontrol strips one pair of quotes, which must not be the reason's own.
            update.reason.as_ref().map(|reason| format!("Reason=\"{reason}\"")),
            features.as_ref().map(|features| format!("AvailableFeatures={features}")),
            features.as_ref().map(|features| format!("ActiveFeatures={features}")),
            update.weight.map(|weight| format!("Weight={weight}")),
            update.topology.as_ref().map(|topology| format!("Topology={topology}")),
            update.address.as_ref().map(|address| format!("NodeAddr={address}")),
        ];
        let arguments: Vec<&str> =
            ["update"].into_iter().chain(settings.iter().flatten().map(String::as_str)).collect();
        self.succeed(&arguments).await.map(drop)
    }

    pub async fn delete(&self, name: &NodeName) -> Result<(), SlurmError> {
        self.succeed(&["delete", &format!("NodeName={name}")]).await.map(drop)
    }

    pub async fn nodes(&self) -> Result<Vec<Node>, SlurmError> {
        required(self.show(&["node"], Limits::LIST).await?.nodes, "nodes")
    }

    pub async fn jobs(&self) -> Result<Vec<Job>, SlurmError> {
        required(self.show(&["job"], Limits::LIST).await?.jobs, "jobs")
    }

    pub async fn reservations(&self) -> Result<Vec<Reservation>, SlurmError> {
        required(self.show(&["reservation"], Limits::LIST).await?.reservations, "reservations")
    }

    /// Succeeds only if slurmctld takes the key that the running slurmd holds.
    pub async fn ping(&self) -> Result<(), SlurmError> {
        let text = self.succeed(&["ping"]).await?.text();
        if text.contains("is UP") { Ok(()) } else { Err(SlurmError::ControllerDown(text)) }
    }

    /// Whether the local slurmd takes a request and never answers it.
    pub async fn slurmd_hangs(&self) -> bool {
        let failure = self
            .succeed(&["show", "slurmd"])
            .await
            .map_or_else(|error| error.to_string(), |output| output.text());
        failure.contains("timed out") || failure.contains("no answer")
    }

    /// The node name of the local slurmd.
    pub async fn own_name(&self) -> Option<String> {
        let text = self.succeed(&["show", "aliases"]).await.ok()?.text();
        text.split_whitespace().next().map(str::to_owned)
    }

    async fn show(&self, what: &[&str], limits: Limits) -> Result<Reply, SlurmError> {
        let mut command = self.command(&[&["--json", "--all", "show"], what].concat())?;
        let (mut reader, mut wanted) = (Reader::new(limits), true);
        let output = process::stream(&mut command, DEADLINE, |bytes| {
            wanted = reader.feed(bytes);
            wanted
        });
        let output = output.await.map_err(|error| self.no_route(&error))?;
        let output = Output { stdout: reader.head().to_vec(), ..output };
        // It then failed because we stopped reading, and not for a cause of its own.
        let cut_short = !wanted && reader.is_unfinished();
        match reader.finish() {
            Ok(reply) if output.success || !reply.errors.is_empty() => reply.checked(),
            Err(error) if output.success || cut_short => Err(error),
            _ => Err(failure(&output)),
        }
    }

    async fn succeed(&self, arguments: &[&str]) -> Result<Output, SlurmError> {
        let output = self.run(arguments).await?;
        if output.success { Ok(output) } else { Err(failure(&output)) }
    }

    async fn run(&self, arguments: &[&str]) -> Result<Output, SlurmError> {
        let output = process::run(&mut self.command(arguments)?, DEADLINE, Limits::ONE.bytes).await;
        output.map_err(|error| self.no_route(&error))
    }

    fn command(&self, arguments: &[&str]) -> Result<Command, SlurmError> {
        let mut command = Command::new(&self.program);
        if let Some(conf) = &self.conf {
            // scontrol would wait a minute for the file to appear.
            if !conf.exists() {
                return Err(SlurmError::NoRoute("scontrol works only while slurmd runs".to_owned()));
            }
            command.env("SLURM_CONF", conf);
        }
        command.args(arguments);
        Ok(command)
    }

    fn no_route(&self, error: &std::io::Error) -> SlurmError {
        SlurmError::NoRoute(format!("{} failed: {error}", self.program.display()))
    }
}

fn failure(output: &Output) -> SlurmError {
    let text = output.text();
    if text.contains("Unable to contact") || text.contains("is DOWN") {
        SlurmError::ControllerDown(text)
    } else if text.contains("authentication error") {
        SlurmError::Unauthenticated(text)
    } else {
        SlurmError::Refused(text)
    }
}
