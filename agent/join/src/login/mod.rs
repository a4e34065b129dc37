//! `join --role login`: a host that submits jobs and is no Slurm node.

pub mod sackd;

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use sna_api::Bundle;
use sna_api::names::NodeName;
use sna_api::request::JoinAnswer;
use sna_host::control::StatusReport;
use sna_host::network::ClusterAddresses;
use sna_host::paths::{AGENT_UNIT, HOSTS, SLURMD_UNIT, STATE_DIR};
use sna_host::pool_config::PoolConfig;
use sna_host::settings::Settings;
use sna_host::state::{HostState, LoginHost, StateFile, StateStore};
use sna_host::systemd::{Activity, Systemd, UnitStatus};
use sna_host::user::UserChange;
use sna_host::{changes, files, programs, slurmd_files};
use sna_slurm::conf::Conf;
use sna_slurm::version::{self, Release};

use crate::back_out::{Interruptions, PartialJoin};
use crate::enrol::{self, JoinClient, JoinCredential};
use crate::options::{JoinOptions, ShowProgress};
use crate::preflight::failures::Failures;
use crate::{install, steps};

/// A host that has passed every check.
pub(crate) struct LoginPreflight {
    node: NodeName,
    pub join_client: JoinClient,
    bundle: Bundle,
    settings: Settings,
    user_change: Option<UserChange>,
    agent: UnitStatus,
    login: LoginHost,
    names: ClusterAddresses,
    answer: JoinAnswer,
}

impl LoginPreflight {
    pub async fn check(
        node: NodeName,
        credential: JoinCredential,
        settings: Settings,
        options: &JoinOptions,
        systemd: &Systemd,
        show: ShowProgress<'_>,
    ) -> anyhow::Result<Self> {
        let join_client = JoinClient::new(credential).await?.for_login(true);
        let (bundle, _) = join_client.bundle().await?;
        show(&format!("Found the Slurm cluster {}", sna_plan::one_line(&bundle.cluster_name, 64)));
        let (sackd, user_change) =
            (systemd.unit(sackd::UNIT).await?, UserChange::needed(bundle.slurm_uid).await?);
        let login = LoginHost {
            sackd_was_enabled: sackd.enabled,
            sackd_was_running: sackd.activity == Activity::Active,
        };
        let names = ClusterAddresses::work_out(&bundle, None).await?;
        let (reached, answer) = tokio::join!(names.check(), join_client.check(&node, options.migrate));
        let mut failures = Failures::default();
        failures.note(sackd::program(&settings));
        failures.note(check_commands(&settings, &bundle).await);
        failures.note(slurmd_files::check_not_shared(settings.conf_dir()));
        failures.note(check_unused(&settings, &bundle, login, options, systemd).await);
        failures.note(check_user(user_change, options).await);
        failures.note(reached);
        let (Some(answer), true) = (failures.note(answer), failures.is_empty()) else {
            return Err(failures.into_error());
        };
        show(&format!(
            "Checked sackd, Slurm's commands, the slurm user, the clock, slurmctld at {} and the name {node}",
            bundle.slurmctld
        ));
        let agent = systemd.unit(AGENT_UNIT).await?;
        Ok(Self { node, join_client, bundle, settings, user_change, agent, login, names, answer })
    }

    /// Each path that joining takes over, and whether a file of ours goes there.
    fn claims(&self) -> anyhow::Result<Vec<(PathBuf, bool)>> {
        let files = sackd::files(&self.settings, &self.bundle, &self.bundle.slurmctld, &[])?;
        let own_unit = (!self.agent.installed).then(|| install::UNIT_PATH.into());
        let written = own_unit.into_iter().chain(files.map(|file| file.path)).map(|path| (path, true));
        Ok(sackd::in_the_way(&self.settings).into_iter().map(|path| (path, false)).chain(written).collect())
    }

    /// Every change that joining makes.
    pub fn changes(&self) -> anyhow::Result<Vec<String>> {
        let member = if self.answer.member_existed { "take up" } else { "create" };
        let mut list = vec![
            format!(
                "{member} the NodeSetMember {} as a login host, with a credential and a Lease \
                 of its own",
                self.node
            ),
            format!("write {STATE_DIR}/ (the host's credential, the bundle and the agent's state)"),
        ];
        list.extend(self.user_change.map(|change| match change.from {
            Some(from) => {
                format!("change the uid of the user slurm, and of its files, from {from} to {}", change.to)
            }
            None => format!("create the user slurm with uid {}", change.to),
        }));
        list.push(format!("enable and start {AGENT_UNIT}"));
        list.extend(
            self.names.entries.iter().map(|(name, address)| format!("add \"{address} {name}\" to {HOSTS}")),
        );
        for (path, is_written) in self.claims()? {
            if changes::exists(&path) {
                list.push(format!("move {} to {}", path.display(), changes::aside(&path).display()));
            }
            list.extend(is_written.then(|| format!("write {}", path.display())));
        }
        list.push(format!("enable and start {}, and create no Slurm node", sackd::UNIT));
        Ok(list)
    }

    /// `begun` is set as soon as there is something to undo.
    pub async fn attempt(
        &self,
        options: &JoinOptions,
        begun: &mut Option<PartialJoin>,
        systemd: &Systemd,
        show: ShowProgress<'_>,
    ) -> anyhow::Result<StatusReport> {
        let (mut interruptions, claims) = (Interruptions::catch()?, self.claims()?);
        let (credentials, _) = self.join_client.enrol(&self.node, options.migrate).await?;
        let mut host = HostState {
            login: Some(self.login),
            names: Some(self.names.clone()),
            settings: self.settings.clone(),
            ..HostState::default()
        };
        (host.changes.unit_was_enabled, host.changes.user) = (self.agent.enabled, self.user_change);
        let state = StateFile::new(self.node.clone(), self.join_client.pool.clone(), host);
        let client = credentials.connect().await?;
        let PartialJoin { state, client, daemon_started } =
            begun.insert(PartialJoin { state, client, daemon_started: false });
        let (member, secrets) = enrol::first_reads(client, &state.node, &state.pool).await?;
        ensure!(member.is_login(), "the controller does not know login hosts: upgrade it and its CRDs");
        show(&format!("Got this host's own Kubernetes identity, as {}", state.node));

        claims.iter().for_each(|(path, is_written)| state.host.changes.claim(path, *is_written));
        let pool_config = PoolConfig { bundle: self.bundle.clone(), secrets };
        StateStore::system().save_all(&credentials, &pool_config, state)?;
        steps::carry_out_preparations(state, systemd, show).await?;
        *daemon_started = true;
        interruptions.allow_in(steps::follow(options.timeout, systemd, show)).await
    }
}

async fn check_commands(settings: &Settings, bundle: &Bundle) -> anyhow::Result<()> {
    let scontrol = programs::scontrol(settings, None).map(|scontrol| scontrol.program);
    let scontrol = scontrol.filter(|path| path.is_file()).context(
        "Slurm's commands are not installed: install them, or give scontrol's path as slurm.scontrol in config.toml",
    )?;
    // sackd does not tell its version, and scontrol only once it has read a slurm.conf.
    let conf = tempfile::NamedTempFile::new().context("cannot write a temporary file")?;
    std::fs::write(&conf, "ClusterName=none\nSlurmctldHost=localhost\n")?;
    let variable = format!("SLURM_CONF={}", conf.path().display());
    let said =
        programs::run_named("env", &[variable.as_ref(), scontrol.as_os_str(), "--version".as_ref()]).await;
    let said = said.context("scontrol does not run")?;
    let release = Release::find(&said).with_context(|| format!("`scontrol --version` printed {said:?}"))?;
    version::check(release, bundle.slurm_version.as_deref().and_then(Release::find))
        .map_err(|cause| anyhow!(cause.replace("slurmd", "Slurm")))
}

/// Refuses a host that serves a cluster already.
async fn check_unused(
    settings: &Settings,
    bundle: &Bundle,
    login: LoginHost,
    options: &JoinOptions,
    systemd: &Systemd,
) -> anyhow::Result<()> {
    ensure!(
        matches!(systemd.unit(SLURMD_UNIT).await?.activity, Activity::Inactive | Activity::Failed),
        "slurmd runs here, and cannot share a host with sackd: join without --role, since users can submit jobs \
         from a node too, or drain the node and run `systemctl disable --now slurmd`"
    );
    let path = settings.conf_dir().join("slurm.conf");
    let conf = files::read_text(&path, 16 << 20)?.map(|text| Conf::parse(&text));
    // Packages ship an example that names localhost.
    let is_remote = |name: &String| !["localhost", "127.0.0.1"].contains(&name.as_str());
    let is_elsewhere = conf.is_some_and(|conf| {
        conf.get("clustername") != Some(&bundle.cluster_name) && conf.controller_names().iter().any(is_remote)
    });
    ensure!(
        options.migrate || !(login.sackd_was_running || is_elsewhere),
        "users submit to a Slurm cluster from this host already, through sackd or {}: run `join` again with \
         --migrate, which sets that configuration aside",
        path.display()
    );
    Ok(())
}

async fn check_user(change: Option<UserChange>, options: &JoinOptions) -> anyhow::Result<()> {
    let Some(change) = change else { return Ok(()) };
    change.check_possible().await?;
    ensure!(
        options.fix,
        "{change}, so sackd and srun would refuse slurmctld's messages: run `join` again with --fix, or set join.fix"
    );
    Ok(())
}
