//! A scenario's part of a lab that it shares with others.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use sna_tests::Host;

use super::{GPU_POOL, POOL, PRODUCT, Site, text};

/// A host that one scenario has closed must not make another's wait.
const NO_BUDGET: &str = r#"{"maxUnavailable": "100%"}"#;

#[derive(Clone)]
pub struct Share {
    /// How many workers the scenarios have taken between them.
    taken: Arc<AtomicUsize>,
    /// From this scenario's number for a worker to the lab's.
    own: Arc<Mutex<BTreeMap<usize, usize>>>,
}

impl Site {
    /// A view of this lab for each of `count` scenarios.
    pub(super) fn divide(&self, count: usize) -> Vec<Self> {
        for pool in [POOL, GPU_POOL] {
            if !self.get(&format!("{PRODUCT}/hostpools/{pool}")).is_null() {
                Self { pool, ..self.clone() }.set_pool(NO_BUDGET);
            }
        }
        let taken = Arc::new(AtomicUsize::new(0));
        let share = || Share { taken: Arc::clone(&taken), own: Arc::default() };
        (0..count).map(|_| Self { share: Some(share()), ..self.clone() }).collect()
    }

    /// Worker `n<number>`. In a shared lab it is the scenario's own, under whatever name was free.
    #[track_caller]
    pub fn host(&self, number: usize) -> Host {
        self.lab.host(self.number_in_lab(number))
    }

    /// The name of [`Self::host`].
    #[track_caller]
    pub fn name(&self, number: usize) -> &str {
        self.lab.worker(self.number_in_lab(number)).name()
    }

    fn number_in_lab(&self, number: usize) -> usize {
        let Some(Share { taken, own }) = &self.share else { return number };
        *own.lock().unwrap().entry(number).or_insert_with(|| taken.fetch_add(1, Ordering::Relaxed) + 1)
    }

    fn own_workers(&self) -> Vec<String> {
        let numbers = self.share.iter().flat_map(|share| share.own.lock().unwrap().clone().into_values());
        numbers.map(|number| format!("n{number}")).collect()
    }

    /// Whether another scenario may have made the member or account of this name.
    pub(super) fn is_a_neighbours(&self, object: &str) -> bool {
        let node = object.trim_start_matches("sna-host-");
        let is_worker = node.strip_prefix('n').is_some_and(|number| number.parse::<usize>().is_ok());
        let is_own = self.own_workers().iter().any(|own| own == node);
        let is_no_hosts = node.starts_with("sna-");
        self.share.is_some() && !is_own && (is_worker || is_no_hosts)
    }

    pub(super) fn own_journals(&self) -> String {
        let own = self.own_workers();
        let workers = self.hosts().iter().filter(|host| own.iter().any(|name| name == host.name()));
        self.journals(&[self.kube(), self.ctl()].into_iter().chain(workers.cloned()).collect::<Vec<_>>())
    }

    /// This site with a token that the other scenarios do not use. [`Self::new_token`] replaces it.
    #[track_caller]
    pub fn with_own_token(&self, options: &str) -> Self {
        let site = Self { token_file: format!("/lab/tmp/token-{}", self.name(1)), ..self.clone() };
        site.new_token(options);
        site
    }

    /// This site in the NodeSet `gpu`, whose pool one scenario of a group may have to itself.
    #[track_caller]
    pub fn in_own_pool(&self) -> Self {
        let site = Self { pool: GPU_POOL, ..self.with_own_token("gpu") };
        site.set_pool(NO_BUDGET);
        site
    }

    pub fn pool(&self) -> &str {
        self.pool
    }

    pub fn token_file(&self) -> &str {
        &self.token_file
    }

    #[track_caller]
    pub fn token_id(&self) -> String {
        text(&self.kube().json(format!("slurm-node-agent token inspect {} -o json", self.token_file))["id"])
    }

    /// [`super::JOIN`], with this site's token.
    pub fn join_command(&self) -> String {
        format!("slurm-node-agent join --token-file {}", self.token_file)
    }
}
