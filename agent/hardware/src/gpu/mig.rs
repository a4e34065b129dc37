//! MIG instances, and the three device files that a job needs for each.

use super::device::{Gpu, MigInstance};
use crate::nvml::{MigIds, NvmlGpu};
use crate::sysfs::Dir;

/// One line for every instance that 32 GPUs could have.
const MINORS_LIMIT: u64 = 1 << 20;

/// `None` unless MIG is on.
pub(super) fn instances(root: &Dir, gpu: &Gpu, seen: Option<&NvmlGpu>) -> Option<Vec<MigInstance>> {
    let minor = gpu.minor?;
    let in_proc = ids_in_proc(root, minor);
    let Some(mig) = seen.and_then(|seen| seen.mig.as_ref()) else {
        // Without NVML the profiles are unknown, but the GPU must not pass for a whole one.
        return (!in_proc.is_empty()).then(|| vec![MigInstance::default(); in_proc.len()]);
    };
    if !mig.enabled {
        return None;
    }
    // Instances that are all alike can be paired with the driver's list in any order.
    let alike = mig.instances.len() == in_proc.len()
        && mig.instances.windows(2).all(|pair| matches!(pair, [one, next] if one.profile == next.profile));
    let minors = root.text_up_to("proc/driver/nvidia-caps/mig-minors", MINORS_LIMIT).unwrap_or_default();
    let instances = mig.instances.iter().enumerate().map(|(index, instance)| {
        let ids = instance.ids.or_else(|| in_proc.get(index).copied().filter(|_| alike));
        let device_files = ids.and_then(|ids| device_files(&minors, minor, ids)).unwrap_or_default();
        MigInstance {
            profile: instance.profile.clone(),
            uuid: instance.uuid.clone(),
            memory_mib: instance.memory_mib,
            ready: gpu.ready && !device_files.is_empty() && device_files.iter().all(|file| root.exists(file)),
            device_files,
        }
    });
    Some(instances.collect())
}

pub(super) fn problem(instances: &[MigInstance]) -> Option<String> {
    if instances.is_empty() {
        return Some("MIG is on but has no instance, so jobs get nothing of it".into());
    }
    let files = &instances.iter().find(|instance| !instance.ready)?.device_files;
    Some(if files.is_empty() {
        "cannot tell the device files of its MIG instances; that takes NVML and nvidia-smi".into()
    } else {
        format!("a MIG instance lacks one of {}", files.join(", "))
    })
}

fn ids_in_proc(root: &Dir, minor: u32) -> Vec<MigIds> {
    let mut ids = Vec::new();
    let path = format!("proc/driver/nvidia/capabilities/gpu{minor}/mig");
    for (gpu_instance, dir) in root.numbered(&path, "gi") {
        let computes = dir.numbered(".", "ci").into_iter();
        ids.extend(computes.map(|(compute_instance, _)| MigIds { gpu_instance, compute_instance }));
    }
    ids
}

fn device_files(minors: &str, minor: u32, ids: MigIds) -> Option<Vec<String>> {
    let capability = |path: String| {
        let number: u32 = minors.lines().find_map(|line| line.strip_prefix(&path)?.trim().parse().ok())?;
        Some(format!("/dev/nvidia-caps/nvidia-cap{number}"))
    };
    let instance = format!("gpu{minor}/gi{}", ids.gpu_instance);
    Some(vec![
        format!("/dev/nvidia{minor}"),
        capability(format!("{instance}/access"))?,
        capability(format!("{instance}/ci{}/access", ids.compute_instance))?,
    ])
}
