//! The labs that tests share. A test names one in `Site::shared`, and runs beside the others that name it.
//!
//! Each has twelve workers to give out, and one pool for `Site::in_own_pool`. When one is full, add another.

use super::gpu_host::INCLUDE;
use super::sharing::SharedLab;
use super::slinky::SLINKY_1_3_NAMES;
use super::{QUICK_BACKFILL, Route, Site};

pub const EPILOG: &str = "/usr/local/sbin/epilog";
pub const REBOOT_PROGRAM: &str = "/usr/local/sbin/reboot-host";

static BY_PROXY: SharedLab = SharedLab::new(|| Site::only_by(Route::Proxy));
static BY_DIRECT: SharedLab = SharedLab::new(|| Site::only_by(Route::Direct));

pub static FOR_BOOTS_AND_PACKAGES: SharedLab = SharedLab::new(Site::new);
pub static FOR_LEAVING: SharedLab = SharedLab::new(Site::new);
/// A node that does not answer holds up slurmctld's calls to the others, so such nodes are kept together.
pub static FOR_UNREACHABLE_NODES: SharedLab = SharedLab::new(Site::new);

pub static WITH_CORES_ONLY: SharedLab = SharedLab::new(|| with_slurm_conf(&[CORES_ONLY]));
pub static WITH_GRES_CONF: SharedLab = SharedLab::new(|| {
    let site = Site::new();
    site.set_gres_conf(INCLUDE);
    site
});
/// Only for tests without a job, which a late answer from slurmd would kill.
pub static WITH_SHORT_SLURMD_TIMEOUT: SharedLab =
    SharedLab::new(|| with_slurm_conf(&[&[("SlurmdTimeout", "3")], &SLINKY_1_3_NAMES[..]].concat()));

pub static FOR_CLOSING: SharedLab = SharedLab::new(|| with_quick_backfill(&[]));
pub static FOR_DUPLICATE_NAMES: SharedLab = SharedLab::new(|| with_quick_backfill(&[]));
pub static FOR_SITE_SCRIPTS: SharedLab = SharedLab::new(|| with_quick_backfill(&[CORES_ONLY]));
pub static WITH_EPILOG: SharedLab = SharedLab::new(|| with_quick_backfill(&[("Epilog", EPILOG)]));
pub static WITH_REBOOT_PROGRAM: SharedLab =
    SharedLab::new(|| with_quick_backfill(&[("RebootProgram", REBOOT_PROGRAM)]));

/// Where memory is scheduled too, a suspended job still shows in the node's record.
const CORES_ONLY: (&str, &str) = ("SelectTypeParameters", "CR_Core");

fn with_slurm_conf(settings: &[(&str, &str)]) -> Site {
    let site = Site::new();
    site.set_slurm_conf(settings);
    site
}

pub fn with_quick_backfill(settings: &[(&str, &str)]) -> Site {
    with_slurm_conf(&[&[QUICK_BACKFILL], settings].concat())
}

impl Site {
    /// [`Self::only_by`], beside the other tests that ask for this route.
    pub fn shared_by(route: Route) -> Self {
        Self::shared(match route {
            Route::Proxy => &BY_PROXY,
            Route::Direct => &BY_DIRECT,
        })
    }
}
