//! systemd, over D-Bus.

mod units;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::StreamExt;
use systemd_zbus::{ManagerProxy, Mode};
use tokio::sync::{Mutex, Notify};
use zbus::Connection;
use zbus::fdo::{PropertiesChangedStream, PropertiesProxy};
use zbus::names::InterfaceName;
use zbus::proxy::CacheProperties;
use zbus::zvariant::{OwnedObjectPath, OwnedValue};

const DEADLINE: Duration = Duration::from_secs(30);
const UNIT_INTERFACE: &str = "org.freedesktop.systemd1.Unit";

type Manager = ManagerProxy<'static>;
type Properties = HashMap<String, OwnedValue>;

/// Connects on first use, and again after a failure, since D-Bus itself may restart.
#[derive(Clone, Default)]
pub struct Systemd {
    connection: Arc<Mutex<Option<Connection>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Active,
    /// Starting or stopping, or about to.
    Changing,
    Inactive,
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub struct UnitStatus {
    pub installed: bool,
    pub enabled: bool,
    pub activity: Activity,
    /// When its latest start began, in Unix seconds.
    pub started: u64,
    pub needs_reload: bool,
}

impl Systemd {
    async fn call<T, F>(&self, what: &str, call: impl FnOnce(Manager) -> F) -> anyhow::Result<T>
    where
        F: Future<Output = zbus::Result<T>>,
    {
        let attempt = async {
            let connection = {
                let mut slot = self.connection.lock().await;
                match &*slot {
                    Some(connection) => connection.clone(),
                    None => slot.insert(Connection::system().await?).clone(),
                }
            };
            call(ManagerProxy::builder(&connection).cache_properties(CacheProperties::No).build().await?)
                .await
        };
        let outcome = tokio::time::timeout(DEADLINE, attempt).await;
        if !matches!(outcome, Ok(Ok(_) | Err(zbus::Error::MethodError(..)))) {
            *self.connection.lock().await = None;
        }
        let outcome = outcome.map_err(|_| anyhow!("no answer in {} s", DEADLINE.as_secs()));
        outcome.and_then(|result| Ok(result?)).with_context(|| format!("systemd cannot {what}"))
    }

    pub async fn unit(&self, name: &str) -> anyhow::Result<UnitStatus> {
        let read = |manager: Manager| async move {
            let properties = properties(&manager, name).await?;
            Ok(properties.get_all(InterfaceName::from_static_str_unchecked(UNIT_INTERFACE)).await?)
        };
        Ok(UnitStatus::from_properties(self.call(&format!("read {name}"), read).await?))
    }

    /// Returns once the job is queued. Restarting slurmd takes as long as slurmctld is away.
    pub async fn restart(&self, name: &str) -> anyhow::Result<()> {
        let restart = |manager: Manager| async move {
            // Our own backoff takes the place of the start limit.
            let _ = manager.reset_failed_unit(name).await;
            manager.restart_unit(name, Mode::Replace).await.map(drop)
        };
        self.call(&format!("start {name}"), restart).await
    }

    pub async fn start(&self, name: &str) -> anyhow::Result<()> {
        let start = async |manager: Manager| manager.start_unit(name, Mode::Replace).await;
        self.call(&format!("start {name}"), start).await.map(drop)
    }

    /// Returns once the unit has stopped.
    pub async fn stop(&self, name: &str) -> anyhow::Result<()> {
        self.call(&format!("stop {name}"), async |manager| manager.stop_unit(name, Mode::Replace).await)
            .await?;
        let stopped = async {
            while matches!(self.unit(name).await?.activity, Activity::Active | Activity::Changing) {
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
            Ok(())
        };
        tokio::time::timeout(DEADLINE * 2, stopped)
            .await
            .map_err(|_| anyhow!("{name} has not stopped yet"))?
    }

    /// Stops a transient unit and forgets its failure, which frees its name.
    pub async fn discard(&self, name: &str) -> anyhow::Result<()> {
        self.stop(name).await?;
        // A unit that had not failed is gone by now.
        let _ = self.call("reset", async |manager| manager.reset_failed_unit(name).await).await;
        Ok(())
    }

    /// An orderly reboot, as by `systemctl reboot`.
    pub async fn reboot(&self) -> anyhow::Result<()> {
        let start = async |manager: Manager| {
            manager.inner().call_method("StartUnit", &("reboot.target", "replace-irreversibly")).await
        };
        self.call("reboot the host", start).await.map(drop)
    }

    pub async fn is_shutting_down(&self) -> bool {
        let read = async |manager: Manager| manager.inner().get_property::<String>("SystemState").await;
        self.call("tell its state", read).await.is_ok_and(|state| state == "stopping")
    }

    pub async fn reload(&self) -> anyhow::Result<()> {
        self.call("reload", async |manager| manager.reload().await).await
    }

    pub async fn enable(&self, name: &str) -> anyhow::Result<()> {
        let enable = async |manager: Manager| manager.enable_unit_files(&[name], false, false).await;
        self.call(&format!("enable {name}"), enable).await.map(drop)
    }

    pub async fn disable(&self, name: &str) -> anyhow::Result<()> {
        let disable = async |manager: Manager| manager.disable_unit_files(&[name], false).await;
        self.call(&format!("disable {name}"), disable).await.map(drop)
    }

    /// The unit's signals, which end with the connection.
    async fn signals(&self, name: &str) -> Option<PropertiesChangedStream> {
        let subscribe = |manager: Manager| async move {
            let unit = properties(&manager, name).await?;
            let signals = unit.receive_properties_changed_with_args(&[(0, UNIT_INTERFACE)]).await?;
            // A second subscription on one connection is an error, and harmless.
            let _ = manager.subscribe().await;
            Ok(signals)
        };
        self.call("send signals", subscribe).await.inspect_err(|error| tracing::debug!("{error:#}")).ok()
    }

    /// Wakes `changed` whenever the unit may have changed, for as long as it is polled.
    pub async fn follow(&self, name: &str, changed: &Notify) {
        loop {
            if let Some(mut signals) = self.signals(name).await {
                changed.notify_one();
                while signals.next().await.is_some() {
                    changed.notify_one();
                }
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}

async fn properties(manager: &Manager, name: &str) -> zbus::Result<PropertiesProxy<'static>> {
    let path = manager.load_unit(name).await?;
    PropertiesProxy::new(manager.inner().connection(), "org.freedesktop.systemd1", path).await
}

impl UnitStatus {
    /// A slurmd that systemd does not run.
    pub fn other(activity: Activity, started: u64) -> Self {
        Self { installed: true, enabled: false, activity, started, needs_reload: false }
    }

    /// Read as text, because systemd keeps adding states that the crate's enums reject.
    fn from_properties(mut properties: Properties) -> Self {
        fn take<T: TryFrom<OwnedValue>>(properties: &mut Properties, name: &str) -> Option<T> {
            properties.remove(name)?.try_into().ok()
        }
        let queued = take::<(u32, OwnedObjectPath)>(&mut properties, "Job").is_some_and(|(id, _)| id != 0);
        let activity = match take::<String>(&mut properties, "ActiveState").unwrap_or_default().as_str() {
            // slurmd reloads at every `scontrol reconfigure`.
            "reloading" | "refreshing" => Activity::Active,
            _ if queued => Activity::Changing,
            "active" => Activity::Active,
            "inactive" => Activity::Inactive,
            "failed" => Activity::Failed,
            _ => Activity::Changing,
        };
        Self {
            installed: take::<String>(&mut properties, "LoadState")
                .is_some_and(|state| state != "not-found" && state != "masked"),
            enabled: take::<String>(&mut properties, "UnitFileState").is_some_and(|state| state == "enabled"),
            activity,
            started: take::<u64>(&mut properties, "InactiveExitTimestamp").unwrap_or_default() / 1_000_000,
            needs_reload: take(&mut properties, "NeedDaemonReload").unwrap_or_default(),
        }
    }
}
