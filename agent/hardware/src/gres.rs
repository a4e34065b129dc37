//! The GPUs as Slurm's generic resources.

use serde::{Deserialize, Serialize};

use crate::gpu::Gpu;

/// One GPU or MIG instance that is offered to jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GresDevice {
    /// Slurm's `Type`, of `[a-z0-9._-]`.
    pub kind: Option<String>,
    /// Absolute paths on the host: one for a GPU (`File=`), three for a MIG instance
    /// (`MultipleFiles=`), none while the driver has not named them.
    pub files: Vec<String>,
    /// The driver is bound and the files exist.
    pub ready: bool,
}

impl GresDevice {
    /// The GPU itself, or its MIG instances or partitions.
    pub fn all_of(gpu: &Gpu) -> Vec<Self> {
        if !gpu.partitions.is_empty() {
            let partition = |file: &String| Self { kind: None, files: vec![file.clone()], ready: gpu.ready };
            return gpu.partitions.iter().map(partition).collect();
        }
        let Some(instances) = &gpu.mig_instances else {
            let (kind, files) = (gpu.gres_type.clone(), gpu.device_files.clone());
            return vec![Self { kind, files, ready: gpu.ready }];
        };
        let kind =
            |profile: &str| gpu.gres_type.as_ref().and(slurm_type(&format!("{} {profile}", gpu.model)));
        let devices = instances.iter().map(|instance| Self {
            kind: instance.profile.as_deref().and_then(kind),
            files: instance.device_files.clone(),
            ready: instance.ready,
        });
        devices.collect()
    }
}

/// AutoDetect lower-cases the driver's name, turns spaces into `_`, and accepts any part of the
/// result as a type. So an awkward character is not replaced: the longest part without one is taken.
pub(crate) fn slurm_type(name: &str) -> Option<String> {
    let name = name.to_ascii_lowercase().replace(' ', "_");
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    let parts = parts.map(|part| part.trim_matches(['.', '_', '-']));
    // Slurm would read a type that starts with a digit as a count.
    let longest = parts.filter(|part| part.starts_with(char::is_alphabetic)).max_by_key(|part| part.len())?;
    Some(longest.chars().take(96).collect())
}
