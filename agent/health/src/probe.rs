//! The polled checks, and how each is run once.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use sna_hardware::deadline::Worker;
use sna_hardware::{
    Inventory, NvmlSource, counters, discover_with_report,
    nvml::{self, NvmlReport},
    sysfs::Dir,
};
use sna_plan::health::{Action, Check, Coverage, Fault, Policy};

use crate::{
    host,
    judge::network::Network,
    monitor::{Inputs, NvmlCommand, SupervisorCommand},
    mounts::{self, Mounts},
    scripts,
    units::{self, Units},
};

const DEADLINE: Duration = Duration::from_secs(10);
/// Beyond NVML's deadline, which names the culprit better.
const DISCOVERY_MARGIN: Duration = Duration::from_secs(30);

// The tracker's sources for what the hardware and network probes find.
pub const HARDWARE: &str = "hardware";
pub const NVML: &str = "nvml";
pub const LINKS: &str = "links";
pub const SCRIPT_PREFIX: &str = "script:";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probe {
    Hardware,
    Network,
    Clock,
    Mount(String),
    MountTable,
    Disk(String),
    Unit(String),
    User(String),
    /// Lists the scripts.
    Scripts,
    Script(String),
}

pub struct Hardware {
    pub inventory: Inventory,
    pub nvml: Option<NvmlReport>,
    pub memory_errors: Vec<(u32, u64)>,
}

pub enum Outcome {
    /// `None` if discovery hangs.
    Hardware(Option<Box<Hardware>>),
    Network(Box<Network>),
    Mount(Option<Fault>, Option<mounts::Point>),
    MountTable(mounts::Reading),
    /// An error if the directory cannot be read.
    Scripts(Result<scripts::Listing, Box<Fault>>),
    /// The script cannot be run. The fault is serious only if it has run before.
    Refused(Box<Fault>),
    Faults(Vec<Fault>, Coverage),
}

/// What probes need of the [`crate::Setup`], and of earlier answers.
pub struct Context {
    pub root: PathBuf,
    pub scripts: scripts::Site,
    pub nvml: Option<NvmlCommand>,
    pub units: Arc<dyn Units>,
    pub supervisor: SupervisorCommand,
    pub mounts: Mounts,
}

impl Probe {
    /// Every probe that the policy calls for, given the scripts that were last listed.
    pub fn wanted(policy: &Policy, scripts: &[String]) -> Vec<Probe> {
        let named = |list: &Option<Vec<String>>, probe: fn(String) -> Probe| {
            list.iter().flatten().cloned().map(probe).collect::<Vec<_>>()
        };
        let scripts = scripts.iter().cloned().map(Self::Script).chain([Self::Scripts]);
        let optional = [
            (Check::Clock, vec![Self::Clock]),
            (Check::Mount, named(&policy.mounts, Self::Mount)),
            (Check::Mount, policy.mounts.iter().flatten().take(1).map(|_| Self::MountTable).collect()),
            (Check::Disk, policy.disks.iter().flatten().map(|disk| Self::Disk(disk.path.clone())).collect()),
            (Check::Unit, named(&policy.units, |name| Self::Unit(units::full_name(&name)))),
            (Check::User, named(&policy.users, Self::User)),
            (Check::Script, scripts.collect()),
        ];
        let enabled = optional.into_iter().filter(|(check, _)| policy.action(*check) != Action::Ignore);
        enabled.flat_map(|(_, probes)| probes).chain([Self::Hardware, Self::Network]).collect()
    }

    /// Its name in the tracker, which is saved.
    pub fn source(&self) -> String {
        match self {
            Self::Hardware => HARDWARE.into(),
            Self::Network => "network".into(),
            Self::Clock => "clock".into(),
            Self::Mount(path) => format!("mount:{path}"),
            Self::MountTable => "mounts".into(),
            Self::Disk(path) => format!("disk:{path}"),
            Self::Unit(name) => format!("unit:{name}"),
            Self::User(name) => format!("user:{name}"),
            Self::Scripts => "scripts".into(),
            Self::Script(name) => format!("{SCRIPT_PREFIX}{name}"),
        }
    }

    /// Another source that running it brings up to date.
    pub fn second_source(&self) -> Option<&'static str> {
        match self {
            Self::Hardware => Some(NVML),
            Self::Network => Some(LINKS),
            _ => None,
        }
    }

    pub fn may_run(&self, inputs: &Inputs) -> bool {
        let Self::Script(name) = self else { return true };
        inputs.idle || !inputs.policy.idle_scripts.iter().flatten().any(|idle| idle == name)
    }

    /// Always ends, and may be dropped at any time.
    pub fn run(&self, context: &Context, inputs: &Inputs, worker: Worker) -> BoxFuture<'static, Outcome> {
        const SILENT: &str = "does not answer";
        let root = context.root.clone();
        match self.clone() {
            Self::Hardware => {
                let nvml = context.nvml.clone();
                let deadline = inputs.policy.gpu_timeout().unwrap_or(nvml::DEADLINE);
                let read = move || Box::new(hardware(&root, nvml, deadline));
                async move { Outcome::Hardware(worker.run(deadline + DISCOVERY_MARGIN, read).await) }.boxed()
            }
            Self::Network => async move {
                let hung = Fault::new(Check::Nic, "a network adapter", SILENT, "see `dmesg` for its driver");
                let network = worker.run(3 * DEADLINE, move || Box::new(Network::read(&root))).await;
                network.map_or(complete(Some(hung)), Outcome::Network)
            }
            .boxed(),
            Self::Clock => {
                let outcome = match inputs.clock_skew {
                    Some(skew) => complete(host::clock(skew, &inputs.policy)),
                    None => Outcome::Faults(Vec::new(), Coverage::Partial),
                };
                async { outcome }.boxed()
            }
            Self::Mount(path) => async move {
                let hung = (Some(mounts::fault(&path, SILENT)), None);
                let (fault, point) =
                    worker.run(DEADLINE, move || mounts::check(&root, &path)).await.unwrap_or(hung);
                Outcome::Mount(fault, point)
            }
            .boxed(),
            Self::MountTable => {
                let read = context.mounts.reader(root, inputs.policy.mounts.clone().unwrap_or_default());
                async move { Outcome::MountTable(worker.run(DEADLINE, read).await.unwrap_or_default()) }
                    .boxed()
            }
            Self::Disk(path) => {
                let disks: Vec<_> =
                    inputs.policy.disks.iter().flatten().filter(|disk| disk.path == path).cloned().collect();
                blocking(worker, host::disk_fault(&path, SILENT), move || disks.iter().find_map(host::disk))
            }
            Self::User(name) => {
                blocking(worker, host::user_fault(&name, "does not resolve in time"), move || {
                    host::user(&name)
                })
            }
            Self::Unit(name) => units::check(context.units.state(&name), name, DEADLINE).boxed(),
            Self::Scripts => {
                let site = context.scripts.clone();
                async move {
                    let hung = Outcome::Faults(vec![site.fault(SILENT)], Coverage::Partial);
                    worker.run(DEADLINE, move || site.list()).await.map_or(hung, Outcome::Scripts)
                }
                .boxed()
            }
            Self::Script(name) => {
                let (site, supervisor) = (context.scripts.clone(), context.supervisor.clone());
                site.run(name, inputs.policy.script_timeout(), supervisor, worker).boxed()
            }
        }
    }
}

pub fn complete(fault: Option<Fault>) -> Outcome {
    Outcome::Faults(fault.into_iter().collect(), Coverage::Complete)
}

fn blocking(
    worker: Worker,
    hung: Fault,
    check: impl FnOnce() -> Option<Fault> + Send + 'static,
) -> BoxFuture<'static, Outcome> {
    async move { complete(worker.run(DEADLINE, check).await.unwrap_or(Some(hung))) }.boxed()
}

fn hardware(root: &Path, nvml: Option<NvmlCommand>, deadline: Duration) -> Hardware {
    let source = nvml.map_or(NvmlSource::Off, |command| NvmlSource::Child(command(), deadline));
    let (inventory, nvml) = discover_with_report(root, source);
    Hardware { inventory, nvml, memory_errors: counters::uncorrected_memory_errors(&Dir::root(root)) }
}
