//! Writes what the host keeps, on a thread, so that a slow disk holds up no drain.

use std::sync::Arc;
use std::time::Duration;

use sna_host::changes::HostChanges;
use sna_host::paths::STATE_UNSAVED;
use sna_host::pool_config::PoolConfig;
use sna_host::state::{StateFile, StateStore};
use sna_plan::node::Storage;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};

const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
struct Contents {
    state: StateFile,
    pool_config: Option<Arc<PoolConfig>>,
    previous_key: Option<Vec<u8>>,
}

impl Contents {
    fn of(state: &StateFile, pool: &Option<Arc<PoolConfig>>, key: &Option<Vec<u8>>) -> Arc<Self> {
        Arc::new(Self { state: state.clone(), pool_config: pool.clone(), previous_key: key.clone() })
    }
}

/// How the last attempt ended.
#[derive(Clone)]
struct SaveAttempt {
    tried: Arc<Contents>,
    on_disk: Arc<Contents>,
    error: Option<String>,
}

pub struct Saver {
    is_paused: watch::Sender<bool>,
    wanted: watch::Sender<Arc<Contents>>,
    attempts: watch::Receiver<SaveAttempt>,
    task: JoinHandle<()>,
}

impl Saver {
    /// With what is on disk.
    pub fn start(
        store: StateStore,
        state: &StateFile,
        pool: &Option<Arc<PoolConfig>>,
        key: &Option<Vec<u8>>,
    ) -> Self {
        let contents = Contents::of(state, pool, key);
        let (wanted, orders) = watch::channel(contents.clone());
        let (outcomes, attempts) =
            watch::channel(SaveAttempt { tried: contents.clone(), on_disk: contents, error: None });
        let (is_paused, paused) = watch::channel(false);
        Self { is_paused, wanted, attempts, task: tokio::spawn(keep_saved(store, orders, paused, outcomes)) }
    }

    pub fn set_paused(&self, is_paused: bool) {
        crate::signals::send_if_new(&self.is_paused, is_paused);
    }

    pub fn save(&self, state: &StateFile, pool: &Option<Arc<PoolConfig>>, key: &Option<Vec<u8>>) {
        self.wanted.send_if_modified(|old| {
            let differs = (&old.state, &old.pool_config, &old.previous_key) != (state, pool, key);
            if differs {
                *old = Contents::of(state, pool, key);
            }
            differs
        });
    }

    pub fn storage(&self) -> Storage {
        let attempt = self.attempts.borrow();
        match &attempt.error {
            _ if !Arc::ptr_eq(&attempt.tried, &self.wanted.borrow()) => Storage::Saving,
            Some(error) => Storage::Failed(error.clone()),
            None => Storage::Saved,
        }
    }

    pub async fn changed(&mut self) -> Option<()> {
        self.attempts.changed().await.ok()
    }

    /// Whether `changes` reach the disk with what has been ordered so far.
    pub fn records(&self, changes: HostChanges) -> impl Future<Output = bool> + use<> {
        let (mut attempts, wanted) = (self.attempts.clone(), self.wanted.subscribe());
        async move {
            let is_recorded = |attempt: &SaveAttempt| attempt.on_disk.state.host.changes == changes;
            let ended = attempts
                .wait_for(|attempt| is_recorded(attempt) || Arc::ptr_eq(&attempt.tried, &wanted.borrow()));
            ended.await.is_ok_and(|attempt| is_recorded(&attempt))
        }
    }

    /// Nothing is written after this.
    pub async fn stop(self) {
        drop((self.wanted, self.is_paused));
        let _ = self.task.await;
    }
}

async fn keep_saved(
    store: StateStore,
    mut orders: watch::Receiver<Arc<Contents>>,
    mut paused: watch::Receiver<bool>,
    outcomes: watch::Sender<SaveAttempt>,
) {
    loop {
        let last = outcomes.borrow().clone();
        tokio::select! {
            changed = orders.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(RETRY), if last.error.is_some() => {}
        }
        let _ = paused.wait_for(|is_paused| !is_paused).await;
        let (tried, store) = (orders.borrow_and_update().clone(), store.clone());
        let Ok(attempt) = spawn_blocking(move || write(&store, tried, &last)).await else { return };
        // If this fails too, the status has the cause.
        let _ = match attempt.error {
            Some(_) => std::fs::write(STATE_UNSAVED, ""),
            None => std::fs::remove_file(STATE_UNSAVED),
        };
        outcomes.send_replace(attempt);
    }
}

fn write(store: &StateStore, tried: Arc<Contents>, last: &SaveAttempt) -> SaveAttempt {
    let mut on_disk = Contents::clone(&last.on_disk);
    // A write that failed half way may have left one copy ahead.
    let again = last.error.is_some();
    // A new key must never be on disk without the one to return to, nor a new pool's name without its bundle.
    let mut save_pool = || {
        if again || tried.previous_key != on_disk.previous_key {
            store.save_previous_key(tried.previous_key.as_deref())?;
            on_disk.previous_key.clone_from(&tried.previous_key);
        }
        if let Some(pool) =
            tried.pool_config.as_ref().filter(|_| again || tried.pool_config != on_disk.pool_config)
        {
            store.save_pool_config(pool)?;
            on_disk.pool_config = Some(pool.clone());
        }
        anyhow::Ok(())
    };
    let pool = save_pool();
    let state = if again || tried.state != on_disk.state { store.save_state(&tried.state) } else { Ok(()) };
    if state.is_ok() {
        on_disk.state.clone_from(&tried.state);
    }
    let error = state.and(pool).err().map(|error| format!("{error:#}"));
    SaveAttempt { tried, on_disk: Arc::new(on_disk), error }
}
