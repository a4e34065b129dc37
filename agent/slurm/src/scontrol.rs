//! The local `scontrol`: the route of last resort.

use std::path::PathBuf;
use std::time::Duration;

use sna_api::names::NodeName;
use sna_hardware::process::{self, ProgramOutput};
use sna_plan::Seconds;
use sna_plan::node::AttributeUpdate;
use tokio::process::Command;

use crate::reader::{Limits, ReplyReader};
use crate::wire::{Reply, required};
use crate::{Job, Node, NodeUpdate, Reservation, SlurmError, reservation};

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Scontrol {
    pub program: PathBuf,
    /// The slurm.conf to use. Without one, `scontrol` finds its cluster as it does for any user.
    pub conf: Option<PathBuf>,
    /// Where [`crate::sack`] is served, in place of slurmd's.
    pub sack: Option<PathBuf>,
}

impl Scontrol {
    pub async fn node(&self, name: &NodeName) -> Result<Option<Node>, SlurmError> {
        let find = |reply: Reply| reply.nodes?.into_iter().find(|node| node.name == name.as_str());
        let doubt = match self.show(&["node", name.as_str()], Limits::ONE).await.map(find) {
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
        let AttributeUpdate { features, weight, topology, address, comment, extra, instance_id } =
            &update.attributes;
        let features = features.as_ref().map(|features| features.join(","));
        let setting =
            |key: &str, value: &Option<String>| value.as_ref().map(|value| format!("{key}={value}"));
        let settings = [
            Some(format!("NodeName={name}")),
            update.state.map(|state| format!("State={state}")),
            // scontrol strips one pair of quotes, which must not be the reason's own.
            update.reason.as_ref().map(|reason| format!("Reason=\"{reason}\"")),
            setting("AvailableFeatures", &features),
            setting("ActiveFeatures", &features),
            weight.map(|weight| format!("Weight={weight}")),
            setting("Topology", topology),
            setting("NodeAddr", address),
            setting("Comment", comment),
            setting("Extra", extra),
            setting("InstanceId", instance_id),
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

    /// With the rest of its array.
    pub(crate) async fn job(&self, id: u32) -> Result<Vec<Job>, SlurmError> {
        required(self.show(&["job", &id.to_string()], Limits::LIST).await?.jobs, "jobs")
    }

    pub(crate) async fn set_admin_comment(&self, job: &str, text: &str) -> Result<(), SlurmError> {
        self.succeed(&["update", &format!("JobId={job}"), &format!("AdminComment={text}")]).await.map(drop)
    }

    /// slurmctld changes nothing of a job that has ended, but slurmdbd does.
    pub(crate) async fn set_admin_comment_of_ended(&self, job: u32, text: &str) -> Result<(), SlurmError> {
        let sacctmgr = Self { program: self.program.with_file_name("sacctmgr"), ..self.clone() };
        let (job, comment) = (format!("JobId={job}"), format!("AdminComment={}", text.replace('"', "'")));
        sacctmgr.succeed(&["--immediate", "modify", "job", "where", &job, "set", &comment]).await.map(drop)
    }

    /// The job's `srun`, or else its batch step, writes the line to its standard error.
    pub(crate) async fn notify(&self, job: u32, line: &str) -> Result<(), SlurmError> {
        self.succeed(&["notify", &job.to_string(), line]).await.map(drop)
    }

    pub async fn reservations(&self) -> Result<Vec<Reservation>, SlurmError> {
        required(self.show(&["reservation"], Limits::LIST).await?.reservations, "reservations")
    }

    pub(crate) async fn reservation(&self, name: &str) -> Result<Option<Reservation>, SlurmError> {
        let listed = self.show(&["reservation", name], Limits::ONE).await;
        match listed.and_then(|reply| required(reply.reservations, "reservations")) {
            Ok(mut found) => Ok(found.pop()),
            Err(away @ (SlurmError::ControllerDown(_) | SlurmError::NoRoute(_))) => Err(away),
            // Only the text form tells a missing reservation from a failure.
            Err(doubt) => {
                let text = self.run(&["show", "reservation", name]).await?.text();
                if text.contains(&format!("Reservation {name} not found")) { Ok(None) } else { Err(doubt) }
            }
        }
    }

    pub(crate) async fn create_reservation(
        &self,
        name: &str,
        node: &NodeName,
        start: Seconds,
    ) -> Result<(), SlurmError> {
        let arguments = [
            "create",
            &format!("ReservationName={name}"),
            &format!("Nodes={node}"),
            &format!("Users={}", reservation::USER),
            "Flags=MAINT,IGNORE_JOBS",
            &format!("StartTime=uts{start}"),
            &format!("Duration={}", reservation::MINUTES),
            &format!("Comment={}", reservation::COMMENT),
        ];
        self.succeed(&arguments).await.map(drop)
    }

    /// slurmrestd can only replace a whole list, which would undo what other hosts do meanwhile.
    pub(crate) async fn set_nodes_of_reservation(&self, name: &str, nodes: &str) -> Result<(), SlurmError> {
        self.succeed(&["update", &format!("ReservationName={name}"), nodes]).await.map(drop)
    }

    /// Puts the node into a reservation, unless that is gone.
    pub(crate) async fn rebook(&self, name: &str, node: &NodeName) -> Result<(), SlurmError> {
        match self.reservation(name).await? {
            Some(found) if found.is_for_all() => self.set_nodes_of_reservation(name, "Nodes=ALL").await,
            Some(_) => self.set_nodes_of_reservation(name, &format!("Nodes+={node}")).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn delete_reservation(&self, name: &str) -> Result<(), SlurmError> {
        self.succeed(&["delete", &format!("ReservationName={name}")]).await.map(drop)
    }

    pub(crate) async fn slurmctld_started(&self) -> Result<Option<Seconds>, SlurmError> {
        let config = self.succeed(&["show", "config"]).await?.stdout;
        let config = String::from_utf8_lossy(&config);
        let line = config.lines().find(|line| line.starts_with("BOOT_TIME"));
        Ok(line.and_then(|line| line.split_once('=')?.1.trim().parse().ok()))
    }

    /// Succeeds only if slurmctld takes the host's key.
    pub async fn ping(&self) -> Result<(), SlurmError> {
        let text = self.succeed(&["ping"]).await?.text();
        if text.contains("is UP") { Ok(()) } else { Err(SlurmError::ControllerDown(text)) }
    }

    /// Whether the local slurmd takes a request and never answers it.
    pub async fn slurmd_hangs(&self) -> bool {
        let answer = self.succeed(&["show", "slurmd"]).await;
        let failure = answer.map_or_else(|error| error.to_string(), |output| output.text());
        failure.contains("timed out") || failure.contains("no answer")
    }

    /// The node name of the local slurmd.
    pub async fn own_name(&self) -> Option<String> {
        let text = self.succeed(&["show", "aliases"]).await.ok()?.text();
        text.split_whitespace().next().map(str::to_owned)
    }

    async fn show(&self, what: &[&str], limits: Limits) -> Result<Reply, SlurmError> {
        let mut command = self.command(&[&["--json", "--all", "show"], what].concat())?;
        let (mut reader, mut wanted) = (ReplyReader::new(limits), true);
        let output = process::stream(&mut command, DEADLINE, |bytes| {
            wanted = reader.feed(bytes);
            wanted
        });
        let output = output.await.map_err(|error| self.no_route(&error))?;
        let output = ProgramOutput { stdout: reader.head().to_vec(), ..output };
        // It then failed because we stopped reading, and not for a cause of its own.
        let cut_short = !wanted && reader.is_unfinished();
        match reader.finish() {
            Ok(reply) if output.success || !reply.errors.is_empty() => reply.checked(),
            Err(error) if output.success || cut_short => Err(error),
            _ => Err(failure(&output)),
        }
    }

    async fn succeed(&self, arguments: &[&str]) -> Result<ProgramOutput, SlurmError> {
        let output = self.run(arguments).await?;
        if output.success { Ok(output) } else { Err(failure(&output)) }
    }

    async fn run(&self, arguments: &[&str]) -> Result<ProgramOutput, SlurmError> {
        let output = process::run(&mut self.command(arguments)?, DEADLINE, Limits::ONE.bytes).await;
        output.map_err(|error| self.no_route(&error))
    }

    fn command(&self, arguments: &[&str]) -> Result<Command, SlurmError> {
        let mut command = Command::new(&self.program);
        if let Some(conf) = &self.conf {
            // scontrol would wait a minute for the file to appear.
            if !conf.exists() {
                return Err(SlurmError::NoRoute(
                    "scontrol has no slurm.conf until slurmd has fetched one".to_owned(),
                ));
            }
            command.env("SLURM_CONF", conf);
        }
        command.envs(self.sack.iter().map(|socket| ("SLURM_SACK_SOCKET", socket)));
        command.env("SLURM_TIME_FORMAT", "%s").args(arguments);
        Ok(command)
    }

    fn no_route(&self, error: &std::io::Error) -> SlurmError {
        SlurmError::NoRoute(format!("{} failed: {error}", self.program.display()))
    }
}

fn failure(output: &ProgramOutput) -> SlurmError {
    let text = output.text();
    if text.contains("authentication error") {
        SlurmError::Unauthenticated(text)
    } else if text.contains("Unable to contact") || text.contains("is DOWN") {
        SlurmError::ControllerDown(text)
    } else if text.contains("Duplicate reservation name") {
        SlurmError::ReservationExists
    } else if text.starts_with("delete_reservation") && text.contains("reservation is invalid") {
        SlurmError::NoSuchReservation
    } else {
        SlurmError::Refused(text)
    }
}
