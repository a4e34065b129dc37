//! `join`: check, then change, then follow the daemon; back out if it fails.

mod back_out;
pub(crate) mod enrol;
mod install;
mod migrate;
mod preflight;
mod rejoin;
pub(crate) mod unattended;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures::future::select_all;
use sna_api::conditions::is_known;
use sna_api::member::{HEALTHY, Mode};
use sna_api::names::NodeName;
use sna_api::token::{JoinToken, MAX_TOKEN_BYTES};
use sna_plan::Phase;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::back_out::Begun;
pub use self::enrol::Ticket;
use self::preflight::Prepared;
use crate::config::Settings;
use crate::control::{self, Report, Session};
use crate::files;
use crate::host::machine;
use crate::host::systemd::{Activity, Systemd};
use crate::paths::{AGENT_UNIT, CONFIG_DIR, SLURMD_UNIT};
use crate::state::{HostState, PoolConfig, State, Store};

#[derive(Clone, Default)]
pub struct Options {
    pub name: Option<NodeName>,
    pub dry_run: bool,
    pub fix: bool,
    pub migrate: bool,
    pub accept_translated_address: bool,
    /// Keep this program on the host, and up to date, unless a package provides it.
    pub install: bool,
    /// How long Slurm may take to open the node.
    pub timeout: Duration,
}

impl Options {
    fn with(mut self, settings: &Settings) -> Self {
        self.fix |= settings.join.fix.unwrap_or_default();
        self.migrate |= settings.join.migrate.unwrap_or_default();
        self.accept_translated_address |= settings.join.accept_translated_address.unwrap_or_default();
        self
    }
}

pub enum Outcome {
    /// What a real run would change.
    Planned(Vec<String>),
    Joined(Box<Report>),
}

/// Shows one step of progress.
pub type Show<'a> = &'a dyn Fn(&str);

pub async fn join(ticket: Ticket, options: &Options, show: Show<'_>) -> anyhow::Result<Outcome> {
    control::require_root()?;
    let settings = Settings::load(Path::new(CONFIG_DIR)).context("the host's settings are not valid")?;
    ensure!(
        settings.mode() == Mode::Systemd,
        "`join` needs systemd: without it, make `slurm-node-agent run --token-file FILE` the container's command"
    );
    let (store, systemd, options) = (Store::system(), Systemd::default(), &options.clone().with(&settings));
    if let Some(state) = store.state()? {
        return rejoin::rejoin(state, ticket, options, show).await;
    }
    let node = node_name(options, &settings, &ticket)?;
    let prepared = Prepared::check(node, ticket, settings, options, &systemd, show).await?;
    if options.dry_run {
        return Ok(Outcome::Planned(prepared.changes()?));
    }

    // It may be trying in vain to join by itself.
    if prepared.unit.is_some_and(|unit| unit.activity != Activity::Inactive) && store.state()?.is_none() {
        systemd.stop(AGENT_UNIT).await?;
    }
    let _lock = files::lock("join.lock")?.context("another join is running on this host")?;
    ensure!(store.state()?.is_none(), "another join has just run on this host: run this one again");
    let mut begun = None;
    match attempt(&prepared, options, &mut begun, &systemd, show).await {
        Ok(report) => Ok(Outcome::Joined(Box::new(report))),
        Err(error) => Err(back_out::after(error, begun, prepared.old_slurmd.as_ref(), show).await),
    }
}

fn node_name(options: &Options, settings: &Settings, ticket: &Ticket) -> anyhow::Result<NodeName> {
    match (options.name.clone().or(settings.node.name.clone()), ticket.kubernetes_node()) {
        (Some(name), _) => Ok(name),
        (None, Some(node)) => machine::node_name(node.split('.').next().unwrap_or_default()),
        (None, None) => machine::node_name(&machine::short_hostname()?),
    }
}

/// `-` is standard input.
pub fn read_token(path: &Path) -> anyhow::Result<JoinToken> {
    // An error about the path would print it.
    ensure!(
        !path.to_string_lossy().contains("sna1."),
        "give a file's name, not the token: save it in a file, or pipe it in and give `-` as the name"
    );
    let bytes = match path.to_str() {
        Some("-") => files::read_from(std::io::stdin(), MAX_TOKEN_BYTES).context("cannot read the token")?,
        _ => files::read(path, MAX_TOKEN_BYTES)?.with_context(|| {
            format!(
                "{} does not exist: save the output of `slurm-node-agent token create` there",
                path.display()
            )
        })?,
    };
    Ok(JoinToken::decode(&files::decode(&bytes))?)
}

/// Turns Ctrl-C, a closed terminal and `kill` into errors, so that the join is undone.
struct Interruptions([Signal; 3]);

impl Interruptions {
    fn catch() -> anyhow::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    /// A signal that came earlier counts too.
    async fn allow_in<T>(&mut self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            _ = select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))) => bail!("interrupted"),
            outcome = work => outcome,
        }
    }
}

/// Only the waits can be interrupted; the steps between them are short, and end in a known state.
async fn attempt(
    prepared: &Prepared,
    options: &Options,
    begun: &mut Option<Begun>,
    systemd: &Systemd,
    show: Show<'_>,
) -> anyhow::Result<Report> {
    let mut interruptions = Interruptions::catch()?;
    if let Some(old) = &prepared.old_slurmd {
        interruptions.allow_in(old.drain_and_wait(show)).await?;
    }
    let state = take_identity(prepared, options, begun, show).await?;
    carry_out_preparations(&state, systemd, show).await?;
    begun.iter_mut().for_each(|begun| begun.daemon_started = true);
    interruptions.allow_in(follow(options.timeout, systemd, show)).await
}

/// Enrols and writes the state directory. `begun` is set as soon as there is something to undo.
async fn take_identity(
    prepared: &Prepared,
    options: &Options,
    begun: &mut Option<Begun>,
    show: Show<'_>,
) -> anyhow::Result<State> {
    let (login, answer) = prepared.applicant.enrol(&prepared.node, options.migrate).await?;
    let client = login.connect().await?;
    let mut host = HostState {
        mode: prepared.settings.mode(),
        accept_translated_address: options.accept_translated_address,
        names: Some(prepared.names.clone()),
        record_existed: answer.record_existed,
        settings: prepared.settings.clone(),
        ..HostState::default()
    };
    host.changes.unit_was_enabled = prepared.unit.is_some_and(|unit| unit.enabled);
    host.changes.user = prepared.user_change;
    host.changes.migrated_from = prepared.old_slurmd.as_ref().map(|old| old.node.clone());
    host.changes.slurmd_was_running = prepared.old_slurmd.as_ref().is_some_and(|old| old.running);
    let state = State::new(prepared.node.clone(), prepared.applicant.pool.clone(), host);
    let Begun { state, client, .. } = begun.insert(Begun { state, client, daemon_started: false });
    let (member, secrets) = enrol::first_reads(client, &state.node, &state.pool).await?;
    show(&format!("Got this host's own identity, as {}", state.node));

    state.inherit(member, &answer)?;
    prepared.own_files.iter().for_each(|path| state.host.changes.claim(Path::new(path), true));
    Store::system().save_all(&login, &PoolConfig { bundle: prepared.bundle.clone(), secrets }, state)?;
    Ok(state.clone())
}

/// The changes that `join` makes itself. Safe to repeat, since it may have been killed in them.
async fn carry_out_preparations(state: &State, systemd: &Systemd, show: Show<'_>) -> anyhow::Result<()> {
    let changes = &state.host.changes;
    if changes.slurmd_was_running && !Path::new(crate::paths::GATE).exists() {
        systemd.stop(SLURMD_UNIT).await?;
        show("Stopped the earlier slurmd");
    }
    if let Some(change) = changes.user {
        change.apply().await?;
        show(&format!("Gave the user slurm uid {}", change.to));
    }
    install::write(changes, systemd).await.map(drop)
}

/// Starts the daemon and shows its progress until Slurm has confirmed the node.
async fn follow(timeout: Duration, systemd: &Systemd, show: Show<'_>) -> anyhow::Result<Report> {
    systemd.enable(AGENT_UNIT).await?;
    systemd.start(AGENT_UNIT).await?;
    let (mut session, mut report) = Session::attach().await?;
    show("Enabled and started the agent");
    let deadline = tokio::time::Instant::now() + timeout;
    let mut shown = String::new();
    loop {
        // The agent opens a drained node a moment after it has seen it so.
        let passing = report.condition(HEALTHY).is_none_or(|healthy| !is_known(healthy))
            || matches!(report.phase, Phase::Joining | Phase::Unknown) && report.holds.is_empty();
        if report.joined && !passing {
            return Ok(report);
        }
        if let Some(blocker) = &report.blocker {
            bail!("{blocker}");
        }
        ensure!(report.phase != Phase::Leaving, "the host is leaving");
        if !report.conditions.is_empty() && report.summary() != shown {
            shown = report.summary().to_owned();
            show(shown.trim_end_matches('.'));
        }
        let next = tokio::time::timeout_at(deadline, session.next()).await;
        report = next.map_err(|_| {
            let silent = report.slurm.state.iter().any(|flag| flag == "NOT_RESPONDING");
            let hint = if silent { ". Open slurmd's port, 6818 by default, to slurmctld" } else { "" };
            anyhow!(
                "the node is not ready after {} s: {}{hint}",
                timeout.as_secs(),
                report.summary().trim_end_matches('.')
            )
        })??;
    }
}
