//! Lets tests that touch only their own workers use the lab at the same time, so that their waits overlap.
//!
//! The first test that asks for a [`SharedLab`] sets it up. It lasts until the last of its tests has ended.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};

use sna_tests::{Host, Lab};

use super::{GPU_POOL, POOL, PRODUCT, Site, text};

/// More tests would only queue for two cores.
const AT_ONCE: usize = 6;
/// Planned work on one test's host must not make another's wait.
const NO_BUDGET: &str = r#"{"maxUnavailable": "100%"}"#;

/// A way to set up the lab, and the lab itself while tests use it that way.
pub struct SharedLab {
    set_up: fn() -> Site,
    in_use: Mutex<Weak<LabInUse>>,
}

struct LabInUse {
    site: Site,
    running_tests: Mutex<usize>,
    test_ended: Condvar,
    workers_taken: AtomicUsize,
    gpu_pool_taken: AtomicBool,
}

/// One test's part of a shared lab. If the test panics, the journals of its hosts are printed.
pub struct Share {
    lab: Arc<LabInUse>,
    /// From this test's number for a worker to the lab's.
    workers: Mutex<BTreeMap<usize, usize>>,
}

impl SharedLab {
    pub const fn new(set_up: fn() -> Site) -> Self {
        Self { set_up, in_use: Mutex::new(Weak::new()) }
    }

    fn get_or_set_up(&self) -> Arc<LabInUse> {
        // If the set-up fails one test, the next tries it again.
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lab) = in_use.upgrade() {
            return lab;
        }
        // A shared lab keeps both cores busy, so it goes last, when `make test` has finished the unit tests.
        Lab::wait_until_unwanted();
        let site = (self.set_up)();
        for pool in [POOL, GPU_POOL] {
            if !site.get(&format!("{PRODUCT}/hostpools/{pool}")).is_null() {
                Site { pool, ..site.clone() }.set_pool(NO_BUDGET);
            }
        }
        site.print_no_journals();
        let lab = Arc::new(LabInUse {
            site,
            running_tests: Mutex::new(0),
            test_ended: Condvar::new(),
            workers_taken: AtomicUsize::new(0),
            gpu_pool_taken: AtomicBool::new(false),
        });
        *in_use = Arc::downgrade(&lab);
        lab
    }
}

impl Share {
    fn wait_for(lab: Arc<LabInUse>) -> Self {
        *lab.test_ended
            .wait_while(lab.running_tests.lock().unwrap(), |running| *running >= AT_ONCE)
            .unwrap() += 1;
        Self { lab, workers: Mutex::default() }
    }

    #[track_caller]
    fn number_in_lab(&self, number: usize) -> usize {
        let next_free = || self.lab.workers_taken.fetch_add(1, Ordering::Relaxed) + 1;
        let taken = *self.workers.lock().unwrap().entry(number).or_insert_with(next_free);
        assert!(
            self.lab.site.has_worker(taken),
            "this shared lab has no worker left; add another to labs.rs"
        );
        taken
    }

    fn owns(&self, name: &str) -> bool {
        self.workers.lock().unwrap().values().any(|number| format!("n{number}") == name)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let site = &self.lab.site;
            let mut hosts = vec![site.kube(), site.ctl()];
            hosts.extend(site.hosts().iter().filter(|host| self.owns(host.name())).cloned());
            eprint!("{}", site.journals(&hosts));
        }
        *self.lab.running_tests.lock().unwrap() -= 1;
        self.lab.test_ended.notify_one();
    }
}

impl Site {
    /// A site for a test that changes only its own workers and their members.
    pub fn shared(lab: &SharedLab) -> Self {
        let lab = lab.get_or_set_up();
        let site = lab.site.clone();
        Self { share: Some(Arc::new(Share::wait_for(lab))), ..site }
    }

    /// Worker `n<number>`. In a shared lab it is the test's own, under whatever name was free.
    #[track_caller]
    pub fn host(&self, number: usize) -> Host {
        self.lab.host(self.number_in_lab(number))
    }

    /// The name of [`Self::host`].
    #[track_caller]
    pub fn name(&self, number: usize) -> &str {
        self.lab.worker(self.number_in_lab(number)).name()
    }

    #[track_caller]
    fn number_in_lab(&self, number: usize) -> usize {
        match &self.share {
            Some(share) => share.number_in_lab(number),
            None => number,
        }
    }

    /// Whether another test may have made the member or account of this name.
    pub(super) fn belongs_to_another_test(&self, object: &str) -> bool {
        let node = object.trim_start_matches("sna-host-");
        let is_worker = node.strip_prefix('n').is_some_and(|number| number.parse::<usize>().is_ok());
        let is_no_hosts = node.starts_with("sna-");
        self.share.as_ref().is_some_and(|share| !share.owns(node)) && (is_worker || is_no_hosts)
    }

    /// This site with a token that the other tests do not use. [`Self::new_token`] replaces it.
    #[track_caller]
    pub fn with_own_token(&self, options: &str) -> Self {
        let site = Self { token_file: format!("/lab/tmp/token-{}", self.name(1)), ..self.clone() };
        site.new_token(options);
        site
    }

    /// This site in the NodeSet `gpu`, whose pool one test of a shared lab may have to itself.
    #[track_caller]
    pub fn in_own_pool(&self) -> Self {
        let taken =
            self.share.as_ref().is_some_and(|share| share.lab.gpu_pool_taken.swap(true, Ordering::Relaxed));
        assert!(!taken, "another test of this shared lab has the spare pool; choose another lab");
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
