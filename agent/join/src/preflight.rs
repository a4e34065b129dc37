//! Everything that `join` checks before it changes anything.

pub mod failures;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use sna_api::conditions::is_false;
use sna_api::member::{MemberSpec, Mode};
use sna_api::names::NodeName;
use sna_api::request::JoinAnswer;
use sna_api::{Bundle, HostPool};
use sna_hardware::Inventory;
use sna_host::desired::RecordSources;
use sna_host::needs::{self, NeedsCheck};
use sna_host::network::{ClusterAddresses, connect};
use sna_host::paths::{AGENT_UNIT, HOSTS, SLURMD_UNIT, STATE_DIR};
use sna_host::settings::Settings;
use sna_host::site_unit::SiteUnit;
use sna_host::systemd::{Systemd, UnitStatus};
use sna_host::user::UserChange;
use sna_host::{changes, hardware, machine, programs, slurmd_files, unit_problems};
use sna_plan::ConditionType::AddressRoutable;
use sna_slurm::version::{self, Release};
use tokio::net::lookup_host;
use tokio::time::timeout;

use self::failures::Failures;
use crate::enrol::{JoinClient, JoinCredential};
use crate::install;
use crate::migrate::OldSlurmd;
use crate::options::{JoinOptions, ShowProgress};

/// A host that has passed every check.
pub struct Preflight {
    pub node: NodeName,
    pub join_client: JoinClient,
    pub bundle: Bundle,
    pub settings: Settings,
    pub user_change: Option<UserChange>,
    pub old_slurmd: Option<OldSlurmd>,
    /// The agent's unit, if the host has one.
    pub unit: Option<UnitStatus>,
    /// What stands in for the package.
    pub own_files: Vec<&'static str>,
    inventory: Inventory,
    pub names: ClusterAddresses,
    answer: JoinAnswer,
}

impl Preflight {
    pub async fn check(
        node: NodeName,
        credential: JoinCredential,
        settings: Settings,
        options: &JoinOptions,
        systemd: &Systemd,
        show: ShowProgress<'_>,
    ) -> anyhow::Result<Self> {
        let discover = || {
            let (root, left_out) = (settings.root().to_owned(), settings.node.exclude_gpus.clone());
            tokio::task::spawn_blocking(move || {
                let mut inventory = hardware::discover(&root, true);
                inventory.leave_out(&left_out);
                inventory
            })
        };
        let discovery = discover();
        let mut failures = Failures::default();
        let cluster = async {
            let join_client = JoinClient::new(credential).await?;
            let (bundle, pool) = join_client.bundle().await?;
            anyhow::Ok((join_client, bundle, pool))
        };
        let (cluster, release) = tokio::join!(cluster, slurmd_release(&settings, systemd));
        let (cluster, release) = (failures.note(cluster), failures.note(release));
        failures.note(slurmd_files::check_not_shared(settings.conf_dir()));
        if settings.mode() == Mode::Systemd {
            let bundle = cluster.as_ref().map(|(_, bundle, _)| bundle);
            unit_problems::find(&settings, bundle, systemd)
                .await
                .iter()
                .for_each(|problem| failures.add(problem));
            show_ignored_options(show);
        }
        let Some((join_client, bundle, pool)) = cluster else { return Err(failures.into_error()) };
        let cluster = sna_plan::one_line(&bundle.cluster_name, 64);
        show(&format!("Found the NodeSet {} of the Slurm cluster {cluster}", bundle.set_name));

        if let Some(release) = release {
            let slurmctld = bundle.slurm_version.as_deref().and_then(Release::find);
            failures.note(version::check(release, slurmctld).map_err(anyhow::Error::msg));
            let lacks = NeedsCheck::default().run(&settings, vec![bundle.needs.clone()]).await;
            lacks.unknown_keys.iter().chain(&lacks.missing).for_each(|lack| failures.add(lack));
        }
        let old_slurmd = failures.note(OldSlurmd::find(&settings, &bundle, options.migrate, systemd).await);
        let user_change = failures.note(check_user(&bundle, options.fix).await);
        let names = failures.note(reach_slurmctld(&bundle, &pool).await);
        let answer = failures.note(join_client.check(&node, options.migrate).await);
        if let Some(release) = release.filter(|_| failures.is_empty()) {
            show(&format!(
                "Checked slurmd {release}, the slurm user, the clock, slurmctld at {} and the name {node}",
                bundle.slurmctld
            ));
        }

        let mut inventory = discovery.await?;
        let unready =
            |inventory: &Inventory| settings.offers_gpus() && inventory.gres().iter().any(|gpu| !gpu.ready);
        if unready(&inventory) && !options.dry_run && failures.is_empty() {
            show("Waiting for the GPUs' driver and device files");
            let deadline = Instant::now() + options.timeout;
            while unready(&inventory) && Instant::now() < deadline {
                tokio::time::sleep(Duration::from_secs(1)).await;
                inventory = discover().await?;
            }
        }
        let spec = &MemberSpec::default();
        let sources = RecordSources {
            node: node.as_str(),
            bundle: &bundle,
            settings: &settings,
            spec,
            inventory: &inventory,
        };
        failures.note(sources.resources(machine::physical_memory_mib()).map_err(anyhow::Error::msg));
        let (Some(old_slurmd), Some(user_change), Some(names), Some(answer), true) =
            (old_slurmd, user_change, names, answer, failures.is_empty())
        else {
            return Err(failures.into_error());
        };

        let (unit, own_files) = match settings.mode() {
            Mode::Systemd => match systemd.unit(AGENT_UNIT).await? {
                unit if unit.installed => (Some(unit), vec![]),
                _ if options.install => (None, vec![install::PROGRAM_PATH, install::UNIT_PATH]),
                _ => (None, vec![install::UNIT_PATH]),
            },
            Mode::Child | Mode::External => (None, vec![]),
        };
        let prepared = Self {
            node,
            join_client,
            bundle,
            settings,
            user_change,
            old_slurmd,
            unit,
            own_files,
            inventory,
            names,
            answer,
        };
        prepared.changes()?;
        show(&format!("Found {}", hardware::summarize(&prepared.inventory)));
        Ok(prepared)
    }

    /// Every change that joining makes, in order.
    pub fn changes(&self) -> anyhow::Result<Vec<String>> {
        let Self { node, bundle, settings, inventory, .. } = self;
        let sources =
            RecordSources { node: node.as_str(), bundle, settings, spec: &MemberSpec::default(), inventory };
        let resources = sources.resources(machine::physical_memory_mib()).map_err(anyhow::Error::msg)?;
        let mut files = slurmd_files::configuration(
            &sources,
            settings.mode(),
            node,
            &bundle.slurmctld,
            &bundle.backup_slurmctlds,
            &resources,
        )?;
        files.insert(0, slurmd_files::key(&sources, &[]));

        let mut list = Vec::new();
        list.extend(self.old_slurmd.as_ref().map(|old| {
            format!("drain {} in its present cluster, wait for its jobs and stop slurmd", old.node)
        }));
        let member = if self.answer.member_existed { "take up" } else { "create" };
        list.push(format!("{member} the NodeSetMember {node}, with a credential and a Lease of its own"));
        list.push(format!("write {STATE_DIR}/ (the host's credential, the bundle and the agent's state)"));
        list.extend(self.user_change.map(|change| match change.from {
            Some(from) => {
                format!("change the uid of the user slurm, and of its files, from {from} to {}", change.to)
            }
            None => format!("create the user slurm with uid {}", change.to),
        }));
        list.extend(self.own_files.iter().map(|path| format!("write {path}")));
        list.push(format!("enable and start {AGENT_UNIT}"));
        list.extend(
            self.names.entries.iter().map(|(name, address)| format!("add \"{address} {name}\" to {HOSTS}")),
        );
        let replaced = files.iter().map(|file| file.path.clone()).filter(|path| changes::exists(path));
        for path in slurmd_files::in_the_way(&sources).into_iter().chain(replaced) {
            list.push(format!("move {} to {}", path.display(), changes::aside(&path).display()));
        }
        list.extend(files.iter().map(|file| format!("write {}", file.path.display())));
        let log_file = needs::log_file(&bundle.needs, node.as_str());
        let log_folder = log_file.as_deref().and_then(Path::parent).filter(|folder| !folder.exists());
        list.extend(log_folder.map(|folder| format!("create {}/ for slurmd's log", folder.display())));
        list.push(format!(
            "start {SLURMD_UNIT} as the node {node} (features {}; {} MiB; {} GPUs), drained until Slurm confirms it",
            sources.attributes().features.into_iter().collect::<Vec<_>>().join(","),
            resources.real_memory_mib,
            resources.gpus.values().sum::<u32>()
        ));
        Ok(list)
    }
}

fn show_ignored_options(show: ShowProgress<'_>) {
    let unit = SiteUnit::read();
    let harmful = unit.options().harmful.join(" ");
    if let Some(line) = unit.variable("SLURMD_OPTIONS").filter(|_| !harmful.is_empty()) {
        show(&format!(
            "Leaving out {harmful} of SLURMD_OPTIONS in {}, which would stop slurmd or end its jobs",
            line.place()
        ));
    }
}

async fn check_user(bundle: &Bundle, fix: bool) -> anyhow::Result<Option<UserChange>> {
    let Some(change) = UserChange::needed(bundle.slurm_uid).await? else { return Ok(None) };
    change.check_possible().await?;
    ensure!(fix, "{change}, so jobs would never complete: run `join` again with --fix, or set join.fix");
    Ok(Some(change))
}

async fn reach_slurmctld(bundle: &Bundle, pool: &HostPool) -> anyhow::Result<ClusterAddresses> {
    let names = ClusterAddresses::work_out(bundle, None).await?;
    let Err(error) = names.check().await else { return Ok(names) };
    for backup in &bundle.backup_slurmctlds {
        let found =
            timeout(Duration::from_secs(4), lookup_host((backup.as_str(), bundle.slurmctld.port))).await;
        if let Some(address) = found.into_iter().flatten().flatten().next()
            && connect(address).await.is_ok()
        {
            return Ok(names);
        }
    }
    let doubt = pool.condition(AddressRoutable).filter(|condition| is_false(condition));
    let doubt = doubt.map(|doubt| format!(". {}", doubt.message.trim_end_matches('.')));
    Err(anyhow!("{error:#}{}", doubt.unwrap_or_default()))
}

async fn slurmd_release(settings: &Settings, systemd: &Systemd) -> anyhow::Result<Release> {
    let slurmd = programs::slurmd(settings)?;
    ensure!(
        settings.mode() != Mode::Systemd || systemd.unit(SLURMD_UNIT).await?.installed,
        "{SLURMD_UNIT} is missing or masked: install the unit that comes with Slurm, or unmask it"
    );
    let version = programs::run(&slurmd, &["-V"]).await.context("slurmd does not run")?;
    Release::find(&version)
        .ok_or_else(|| anyhow!("`{} -V` printed {version:?}, which is not a Slurm version", slurmd.display()))
}
