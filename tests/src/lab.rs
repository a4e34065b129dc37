//! The lab that is up, and the lock that keeps its users apart.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::host::Host;
use crate::process::{Running, lab_sh};

struct Queue {
    taken: bool,
    /// The names of the waiting threads, which are those of their tests. The first goes next, so that runs are alike.
    waiting: Vec<String>,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { taken: false, waiting: Vec::new() });
static RELEASED: Condvar = Condvar::new();

/// Unlike a mutex's guard, this can be released by another thread than the one that took it.
struct LabLock;

impl LabLock {
    fn acquire() -> Self {
        let name = std::thread::current().name().unwrap_or_default().to_owned();
        let mut queue = QUEUE.lock().unwrap();
        queue.waiting.push(name.clone());
        queue.waiting.sort();
        let mut queue = RELEASED.wait_while(queue, |queue| queue.taken || queue.waiting[0] != name).unwrap();
        queue.waiting.remove(0);
        queue.taken = true;
        Self
    }
}

impl Drop for LabLock {
    fn drop(&mut self) {
        QUEUE.lock().unwrap().taken = false;
        RELEASED.notify_all();
    }
}

/// The whole lab, for one user at a time. If the test panics, the hosts' journals and the pods' logs are printed.
pub struct Lab {
    hosts: Vec<Host>,
    started: SystemTime,
    prints_journals: AtomicBool,
    _lock: LabLock,
}

impl Lab {
    /// A pristine lab, with the product installed on every host and its controller started.
    #[track_caller]
    pub fn fresh() -> Self {
        Self::take(true)
    }

    /// A pristine lab with no agent on the workers and no controller.
    #[track_caller]
    pub fn bare() -> Self {
        Self::take(false)
    }

    /// A pristine lab with another build of the product: its binary, its unit, its CRDs and its controller.
    #[track_caller]
    pub fn with_build(binary: &Path, unit: &Path) -> Self {
        let lab = Self::bare();
        Running::lab_with(&[("SNA_BIN", binary), ("SNA_UNIT", unit)], &["install"]).succeed();
        lab
    }

    /// The lab with Slinky's real operator, as it stands: that one cannot be reset.
    #[track_caller]
    pub fn with_slinky() -> Self {
        let lab = Self::lock(true);
        assert!(
            lab.kube().try_sh("test -d /lab/slinky").success(),
            "this lab has no real operator; run `make test-slinky` with SNA_SLINKY_MANAGER and SNA_SLINKY_CHART"
        );
        lab
    }

    #[track_caller]
    fn take(with_product: bool) -> Self {
        let lab = Self::lock(with_product);
        lab_sh(if with_product { &["fresh"] } else { &["fresh", "--bare"] });
        lab
    }

    #[track_caller]
    fn lock(with_product: bool) -> Self {
        let lock = LabLock::acquire();
        let status = Running::lab(&["status"]).finish();
        assert!(status.success(), "{}\n`make e2e` starts a lab and runs these tests in it", status.stderr);
        let hosts = status.stdout.lines().map(|line| {
            let fields: Vec<_> = line.split(' ').collect();
            Host::new(fields[0], fields[1], with_product)
        });
        Self {
            hosts: hosts.collect(),
            started: SystemTime::now(),
            prints_journals: AtomicBool::new(true),
            _lock: lock,
        }
    }

    /// Makes the lab as [`Self::bare`] gives it, without letting another test in.
    #[track_caller]
    pub fn reset_to_bare(&self) {
        lab_sh(&["fresh", "--bare"]);
    }

    /// Waits until nobody has the lab or waits for it.
    pub fn wait_until_unwanted() {
        drop(
            RELEASED
                .wait_while(QUEUE.lock().unwrap(), |queue| queue.taken || !queue.waiting.is_empty())
                .unwrap(),
        );
    }

    /// For tests that share this lab, and print the journals of their own hosts.
    pub fn print_no_journals(&self) {
        self.prints_journals.store(false, Ordering::Relaxed);
    }

    pub fn has_worker(&self, number: usize) -> bool {
        self.hosts.iter().any(|host| host.name() == format!("n{number}"))
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// Runs Kubernetes and the product's controller. Only here is `KUBECONFIG` set.
    pub fn kube(&self) -> Host {
        self.named("kube").clone()
    }

    /// Runs slurmctld and slurmrestd.
    pub fn ctl(&self) -> Host {
        self.named("ctl").clone()
    }

    /// Worker `n<number>`, counted from 1.
    #[track_caller]
    pub fn host(&self, number: usize) -> Host {
        self.worker(number).clone()
    }

    /// [`Self::host`], borrowed.
    #[track_caller]
    pub fn worker(&self, number: usize) -> &Host {
        self.named(&format!("n{number}"))
    }

    #[track_caller]
    fn named(&self, name: &str) -> &Host {
        match self.hosts.iter().find(|host| host.name() == name) {
            Some(host) => host,
            None => panic!("the lab has no host {name}; SNA_HOSTS sets the number of workers"),
        }
    }

    /// Changes slurm.conf and its ConfigMap, and restarts slurmctld. An empty value removes the key;
    /// `NodeSet`, `NodeName` and `PartitionName` lines are added.
    #[track_caller]
    pub fn set_slurm_conf(&self, settings: &[(&str, &str)]) {
        let settings: Vec<_> = settings.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let args: Vec<_> = ["set-conf"].into_iter().chain(settings.iter().map(String::as_str)).collect();
        lab_sh(&args);
    }

    /// The last lines that the daemons and pods of these hosts have logged in this test.
    pub fn journals(&self, hosts: &[Host]) -> String {
        let since = self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let script = format!(
            "journalctl --quiet --no-hostname -o short-precise --since @{since} -n 60 \
             -u slurm-node-agent -u slurmd -u sna-controller -u slurmctld -u slurm-operator
             shopt -s nullglob; tail -vn 40 /var/log/pods/*/*/*.log </dev/null | grep -v '^==> standard input' || true"
        );
        let mut journals = String::new();
        for host in hosts {
            // Nothing here may panic: a second panic would abort every test.
            let text = match host.within(Duration::from_secs(10)).spawn(&script).try_finish() {
                Ok(output) if output.success() => output.stdout,
                Ok(output) => output.stderr,
                Err(message) => message,
            };
            if !text.is_empty() {
                journals += &format!("--- journal of {}\n{text}\n", host.name());
            }
        }
        journals
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() && *self.prints_journals.get_mut() {
            eprint!("{}", self.journals(&self.hosts));
        }
    }
}
