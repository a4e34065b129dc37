//! Answers the health checks' questions about units.

use std::time::Duration;

use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use sna_health::{UnitState, Units};
use zbus::fdo::PropertiesChanged;
use zbus::names::InterfaceName;

use super::{Manager, Systemd, UNIT_INTERFACE, properties};

/// Between attempts to subscribe. The checks still poll meanwhile.
const RETRY: Duration = Duration::from_secs(5);

impl Systemd {
    async fn unit_state(&self, name: &str) -> anyhow::Result<UnitState> {
        let read = |manager: Manager| async move {
            let interface = InterfaceName::from_static_str_unchecked(UNIT_INTERFACE);
            let state = properties(&manager, name).await?.get(interface, "ActiveState").await?;
            if matches!(String::try_from(state)?.as_str(), "active" | "reloading" | "refreshing") {
                return Ok(UnitState::Active);
            }
            // Asked second: a shutdown is queued before it stops anything.
            let system = manager.inner().get_property::<String>("SystemState").await?;
            Ok(if system == "stopping" { UnitState::ShuttingDown } else { UnitState::NotActive })
        };
        self.call(&format!("read {name}"), read).await
    }

    /// Yields at once, for what happened before the subscription. Ends with the connection.
    async fn unit_changes(&self, name: &str) -> BoxStream<'static, ()> {
        let Some(signals) = self.signals(name).await else { return stream::empty().boxed() };
        // Asking about a stopped unit loads it, which must not set off the next question.
        let mut last = None;
        let changes = signals.filter_map(move |signal| {
            let state = active_state(&signal);
            let changed = state.is_none() || state != last;
            last = state;
            ready(changed.then_some(()))
        });
        stream::once(ready(())).chain(changes).boxed()
    }
}

fn active_state(signal: &PropertiesChanged) -> Option<String> {
    signal.args().ok()?.changed_properties().get("ActiveState")?.downcast_ref::<String>().ok()
}

impl Units for Systemd {
    fn state(&self, name: &str) -> BoxFuture<'static, UnitState> {
        let (systemd, name) = (self.clone(), name.to_owned());
        async move { systemd.unit_state(&name).await.unwrap_or(UnitState::Unknown) }.boxed()
    }

    fn changes(&self, name: &str) -> BoxStream<'static, ()> {
        let (systemd, name) = (self.clone(), name.to_owned());
        let subscribe = move |pause| {
            let (systemd, name) = (systemd.clone(), name.clone());
            async move {
                tokio::time::sleep(pause).await;
                systemd.unit_changes(&name).await
            }
        };
        stream::once(ready(Duration::ZERO)).chain(stream::repeat(RETRY)).then(subscribe).flatten().boxed()
    }
}
