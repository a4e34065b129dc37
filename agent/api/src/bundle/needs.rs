//! What the cluster's configuration calls for on every host.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HostNeeds {
    /// The keys of slurm.conf, without their values. One that is not the first of its line comes after that
    /// one, as in `PartitionName MaxTime`.
    pub keys: BTreeSet<String>,
    /// Each program with the key that names it. A path may be a pattern.
    pub programs: BTreeSet<(String, String)>,
    /// Files that slurm.conf includes and slurmctld does not send.
    pub includes: BTreeSet<String>,
    /// Such as `mpi/pmix`, each with the key that names it.
    pub plugins: BTreeSet<(String, String)>,
    pub plugin_dir: Option<String>,
    /// The lines of plugstack.conf, without their arguments.
    pub plugstack: Vec<String>,
    pub log_file: Option<String>,
}
