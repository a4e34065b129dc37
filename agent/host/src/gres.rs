//! The GPUs that a host declares to Slurm: the hardware, under the cluster's gres.conf and the pool's settings.

use std::collections::{BTreeMap, BTreeSet};

use sna_api::Bundle;
use sna_api::bundle::{GresLine, GresSupport};
use sna_api::member::Resources;
use sna_api::names::Feature;
use sna_hardware::gpu::Vendor;
use sna_hardware::{Gpu, GresDevice, Inventory};
use sna_plan::node::CpuLayout;
use sna_slurm::hostlist;
use sna_slurm::options::UNTYPED;

pub struct GpuOffer<'a> {
    bundle: &'a Bundle,
    inventory: &'a Inventory,
    /// Those of gres.conf that are for this node.
    lines: Vec<&'a GresLine>,
    autodetects: bool,
    offered: Vec<OfferedGpu<'a>>,
}

/// A GPU, or one of its MIG instances.
struct OfferedGpu<'a> {
    gpu: &'a Gpu,
    device: GresDevice,
    /// The line of the cluster's gres.conf that names its file.
    line: Option<&'a GresLine>,
}

impl OfferedGpu<'_> {
    fn name(&self) -> String {
        self.device.kind.clone().unwrap_or_else(|| self.gpu.model.to_ascii_lowercase().replace(' ', "_"))
    }

    /// Such as `mi300x`, or `mi300x_cpx` for a partition.
    fn amd_type(&self) -> Option<String> {
        let family = self.gpu.family.as_ref().filter(|_| self.gpu.vendor == Vendor::Amd)?;
        let modes = self.gpu.partitioning.as_deref().filter(|_| !self.gpu.partitions.is_empty());
        let mode: String = modes.unwrap_or_default().chars().take_while(char::is_ascii_alphabetic).collect();
        Some(format!("{family}_{mode}").trim_end_matches('_').to_ascii_lowercase())
    }

    /// Slurm's own rule is the longest type that is part of the name. A MIG instance must keep its profile.
    fn best_type<'t>(&self, types: impl Iterator<Item = &'t str>) -> Option<&'t str> {
        let name = self.name();
        let profile =
            self.gpu.mig_instances.as_ref().and_then(|_| name.rsplit('_').next()).unwrap_or_default();
        let fits = |kind: &&str| {
            let kind = kind.to_ascii_lowercase();
            name.contains(&kind) && kind.contains(profile)
        };
        types.filter(fits).max_by_key(|kind| kind.len())
    }
}

impl<'a> GpuOffer<'a> {
    pub fn new(node: &str, bundle: &'a Bundle, inventory: &'a Inventory, offers_gpus: bool) -> Self {
        let is_ours =
            |line: &&GresLine| line.nodes.as_ref().is_none_or(|nodes| hostlist::contains(nodes, node));
        let lines: Vec<&GresLine> = bundle.gres_conf.lines.iter().filter(is_ours).collect();
        // A node's own AutoDetect wins over the global one.
        let detection =
            lines.iter().filter(|line| line.autodetect.is_some()).max_by_key(|line| line.nodes.is_some());
        let autodetects = detection.is_some_and(|line| line.autodetect == Some(true));
        let mut offer = Self { bundle, inventory, lines, autodetects, offered: Vec::new() };
        for gpu in inventory.gpus.iter().filter(|_| offers_gpus) {
            for device in GresDevice::all_of(gpu) {
                let names_it = |line: &&GresLine| {
                    let files = line.files.as_deref().unwrap_or_default();
                    device.files.last().is_some_and(|file| hostlist::contains(files, file))
                };
                let line = offer.lines_for("gpu").find(names_it);
                offer.offered.push(OfferedGpu { gpu, device, line });
            }
        }
        // Slurm cannot use a GPU that nothing describes.
        if !autodetects && !offer.has_own_file() && offer.offered.iter().any(|it| it.line.is_some()) {
            offer.offered.retain(|it| it.line.is_some() || !it.device.ready);
        }
        let mut kinds: Vec<Option<String>> = offer.offered.iter().map(|it| offer.type_of(it)).collect();
        // Slurm does not take typed and untyped GPUs on one node.
        if kinds.contains(&None) {
            kinds.fill(None);
        }
        offer.offered.iter_mut().zip(kinds).for_each(|(it, kind)| it.device.kind = kind);
        offer
    }

    fn lines_for(&self, name: &'static str) -> impl Iterator<Item = &'a GresLine> {
        self.lines.iter().copied().filter(move |line| line.name.as_deref() == Some(name))
    }

    fn has_own_file(&self) -> bool {
        matches!(self.bundle.gres, GresSupport::Include(_))
    }

    /// A record whose type is not that of its line in gres.conf is invalid, so the line wins over the pool.
    fn type_of(&self, it: &OfferedGpu) -> Option<String> {
        if let Some(line) = it.line.filter(|line| line.kind.is_some() || !self.autodetects) {
            return line.kind.clone();
        }
        let without_files = self.lines_for("gpu").filter(|line| line.files.is_none());
        let central = it.best_type(without_files.filter_map(|line| line.kind.as_deref()));
        let chosen = central.or(it.best_type(self.bundle.gpus.types.iter().map(Feature::as_str)));
        // AutoDetect's name for an AMD GPU depends on ROCm's version, and a type has to be part of that name.
        let of_amd = it.amd_type().filter(|_| self.has_own_file() && !self.autodetects);
        chosen.map(str::to_owned).or(it.device.kind.clone()).or(of_amd)
    }

    pub fn devices(&self) -> Vec<GresDevice> {
        self.offered.iter().map(|it| it.device.clone()).collect()
    }

    /// The GPUs' part of the record.
    pub fn resources(&self) -> Result<Resources, String> {
        let mut gpus = BTreeMap::new();
        if self.offered.is_empty() {
            // Unless it is given a count, slurmd 26.05 adds the GPUs that it finds.
            let has_some = !self.inventory.gpus.is_empty() || self.inventory.left_out().next().is_some();
            gpus.extend(
                (has_some && self.bundle.gres != GresSupport::NoGresTypes).then(|| (UNTYPED.to_owned(), 0)),
            );
            return Ok(Resources { gpus, ..Resources::default() });
        }
        if let Some(problem) = self.cluster_problem().or_else(|| self.host_problem()) {
            return Err(problem);
        }
        for it in &self.offered {
            *gpus.entry(it.device.kind.clone().unwrap_or_else(|| UNTYPED.to_owned())).or_default() += 1;
        }
        Ok(Resources {
            gpus,
            shared_gpus: self.shared_gpus()?,
            cpu_layout: self.cpu_layout(),
            gpu_details: self.has_own_file(),
            ..Resources::default()
        })
    }

    fn cluster_problem(&self) -> Option<String> {
        const GRES_CONF: &str = "configFiles.\"gres.conf\" to \"AutoDetect=nvidia\" (or nvml, rsmi, oneapi)";
        let is_for_others = !self.bundle.gres_conf.lines.is_empty() && self.lines_for("gpu").next().is_none();
        let (lacks, mend) = match self.bundle.gres {
            GresSupport::NoGresTypes => (
                "GresTypes=gpu",
                format!(
                    "controller.extraConfMap.GresTypes to gpu (or add it to controller.extraConf) and {GRES_CONF}"
                ),
            ),
            GresSupport::NoGresConf => ("a gres.conf that describes GPUs", GRES_CONF.to_owned()),
            GresSupport::Central if is_for_others && !self.autodetects => {
                ("a line for this node in gres.conf", format!("one, or set {GRES_CONF}"))
            }
            GresSupport::Unknown | GresSupport::Central | GresSupport::Include(_) => return None,
        };
        Some(format!(
            "the cluster lacks {lacks}, so Slurm would drop this host's GPUs: in Slinky's values set {mend}, or set \
             node.offer_gpus = false to join without them"
        ))
    }

    fn host_problem(&self) -> Option<String> {
        let mut waiting = self.offered.iter().filter(|it| !it.device.ready);
        if let Some(first) = waiting.next() {
            return Some(format!(
                "{} of the host's {} GPUs have no driver or device file yet: load the driver, leave a card out with \
                 node.exclude_gpus = [\"{}\"], or set node.offer_gpus = false to join without GPUs",
                waiting.count() + 1,
                self.offered.len(),
                first.gpu.pci_address
            ));
        }
        if let Some(address) = self.inventory.left_out_in_vain() {
            return Some(format!(
                "jobs would still get the GPU {address} in node.exclude_gpus, because its driver counts it before \
                 others of its model: unbind its driver as well"
            ));
        }
        let types = || self.bundle.gpus.types.iter().map(Feature::as_str);
        let is_untyped = |it: &&OfferedGpu| {
            let central =
                self.lines_for("gpu").any(|line| line.kind.is_some() && line.kind == it.device.kind);
            it.line.is_none() && !central && it.gpu.mig_instances.is_none() && it.best_type(types()).is_none()
        };
        let stray = self.offered.iter().filter(|_| types().next().is_some()).find(is_untyped)?;
        Some(format!(
            "none of the HostPool's spec.gpus.types is part of the GPU's name, {}: add one",
            stray.name()
        ))
    }

    /// Slurm spreads a count without files evenly over the GPUs, so the record alone declares it.
    fn shared_gpus(&self) -> Result<BTreeMap<String, u32>, String> {
        let (options, mut shared) = (&self.bundle.gpus, BTreeMap::new());
        let gpus = u32::try_from(self.offered.len()).unwrap_or(u32::MAX);
        for (name, each) in [("shard", options.shards_per_gpu), ("mps", options.mps_per_gpu)] {
            let is_known =
                self.bundle.external || self.bundle.gres_conf.names.iter().any(|known| known == name);
            if each.is_some() && !is_known {
                return Err(format!(
                    "the HostPool's spec.gpus asks for {name}, which the cluster lacks: in Slinky's values add {name} \
                     to controller.extraConfMap.GresTypes"
                ));
            }
            let central = self.lines_for(name).filter_map(|line| line.count).reduce(u32::saturating_add);
            let count =
                central.or(each.map(|each| each.saturating_mul(gpus))).filter(|count| is_known && *count > 0);
            shared.extend(count.map(|count| (name.to_owned(), count)));
        }
        Ok(shared)
    }

    /// AutoDetect gives a GPU the cores of its NUMA node, and slurmctld takes only those of a whole socket.
    fn cpu_layout(&self) -> Option<CpuLayout> {
        let is_needed = self.autodetects && !self.bundle.gres_conf.redefines_sockets;
        let sockets = self.offered.iter().find_map(|it| it.gpu.affinity?.sub_numa_nodes)?;
        let cpu = &self.inventory.cpu;
        let (cores_per_socket, threads_per_core) =
            (cpu.cores.checked_div(sockets)?, cpu.threads.checked_div(cpu.cores)?);
        let layout = CpuLayout { sockets, cores_per_socket, threads_per_core };
        self.bundle.gpus.numa_nodes_as_sockets.unwrap_or(is_needed).then_some(layout)
    }

    /// The host's own part of gres.conf.
    pub fn lines(&self, with_details: bool) -> String {
        let line = |it: &OfferedGpu| {
            let kind = it.device.kind.as_ref().map(|kind| format!(" Type={kind}")).unwrap_or_default();
            let key = if it.device.files.len() > 1 { "MultipleFiles" } else { "File" };
            // AutoDetect finds these itself, and drops a GPU whose line disagrees.
            let is_ours_alone = !self.autodetects && self.offered.iter().all(|it| it.line.is_none());
            let details = [Some(self.flags()), self.cores(it.gpu), self.links(it.gpu)];
            let details: String =
                details.into_iter().flatten().filter(|_| with_details && is_ours_alone).collect();
            format!("Name=gpu{kind} {key}={}{details}\n", it.device.files.join(","))
        };
        self.offered.iter().filter(|it| it.device.ready && it.line.is_none()).map(line).collect()
    }

    /// Without them a job gets every vendor's variable. Slurm wants the same on each line.
    fn flags(&self) -> String {
        let flag = |it: &OfferedGpu| match it.gpu.vendor {
            Vendor::Nvidia => "nvidia_gpu_env",
            Vendor::Amd => "amd_gpu_env",
            Vendor::Intel => "intel_gpu_env",
            Vendor::Other => "opencl_env",
        };
        let flags: BTreeSet<&str> = self.offered.iter().map(flag).collect();
        format!(" Flags={}", Vec::from_iter(flags).join(","))
    }

    /// Slurm takes only a whole socket, and wants it for every GPU or for none.
    fn cores(&self, gpu: &Gpu) -> Option<String> {
        let cpu = &self.inventory.cpu;
        let has_real_sockets = !self.bundle.gres_conf.redefines_sockets && self.cpu_layout().is_none();
        let is_useful = cpu.sockets > 1 && self.offered.iter().all(|it| it.gpu.affinity.is_some());
        let (socket, size) = (gpu.affinity?.socket, cpu.cores.checked_div(cpu.sockets)?);
        (has_real_sockets && is_useful)
            .then(|| format!(" Cores={}-{}", socket * size, ((socket + 1) * size).saturating_sub(1)))
    }

    /// The NVLinks to each GPU in PCI order, with -1 for itself.
    fn links(&self, gpu: &Gpu) -> Option<String> {
        let count = |to: &OfferedGpu| match to.gpu.pci_address {
            address if address == gpu.pci_address => "-1".to_owned(),
            address => gpu.nvlink_peers.iter().filter(|peer| **peer == address).count().to_string(),
        };
        let is_whole = |it: &OfferedGpu| it.gpu.vendor == Vendor::Nvidia && it.gpu.mig_instances.is_none();
        let counts: Vec<String> = self.offered.iter().map(count).collect();
        self.offered.iter().all(is_whole).then(|| format!(" Links={}", counts.join(",")))
    }
}

#[cfg(test)]
mod tests {
    use sna_slurm::conf::Conf;

    use super::*;

    fn declared(gres_conf: &str, pool_types: &[&str]) -> Result<String, String> {
        let (slurm, gres) = (Conf::parse("GresTypes=gpu,shard"), Conf::parse(gres_conf));
        let mut bundle = Bundle { gres: slurm.gres_support(Some(&gres)), ..Bundle::default() };
        bundle.gres_conf = sna_slurm::gres_conf::summarize(&slurm, Some(&gres));
        bundle.gpus.types = pool_types.iter().map(|kind| (*kind).to_owned().try_into().unwrap()).collect();
        let gpu = |(minor, kind): (usize, &str)| Gpu {
            gres_type: Some(kind.into()),
            device_files: vec![format!("/dev/nvidia{minor}")],
            ready: true,
            ..Gpu::default()
        };
        let gpus = ["nvidia_a100", "nvidia_a100", "nvidia_a10"].into_iter().enumerate().map(gpu).collect();
        let inventory = Inventory { gpus, ..Inventory::default() };
        let Resources { gpus, shared_gpus, .. } =
            GpuOffer::new("n1", &bundle, &inventory, true).resources()?;
        Ok(gpus.iter().chain(&shared_gpus).map(|(kind, count)| format!("{kind}:{count} ")).collect())
    }

    #[test]
    fn an_amd_gpu_has_its_family_as_its_type_where_the_agent_describes_it() {
        let types = |gres_conf, partitions: usize| {
            let (slurm, gres) = (Conf::parse("GresTypes=gpu"), Conf::parse(gres_conf));
            let gres_conf = sna_slurm::gres_conf::summarize(&slurm, Some(&gres));
            let bundle = Bundle { gres: slurm.gres_support(Some(&gres)), gres_conf, ..Bundle::default() };
            let gpu = Gpu {
                vendor: Vendor::Amd,
                family: Some("mi300x".into()),
                device_files: vec!["/dev/dri/renderD128".into()],
                partitioning: Some("CPX/NPS4".into()),
                partitions: (128..)
                    .take(partitions)
                    .map(|minor| format!("/dev/dri/renderD{minor}"))
                    .collect(),
                ready: true,
                ..Gpu::default()
            };
            let inventory = Inventory { gpus: vec![gpu], ..Inventory::default() };
            Vec::from_iter(GpuOffer::new("n1", &bundle, &inventory, true).resources().unwrap().gpus)
        };
        assert_eq!(types("Include /etc/slurm/gres.local", 0), [("mi300x".into(), 1)]);
        assert_eq!(types("Include /etc/slurm/gres.local", 8), [("mi300x_cpx".into(), 8)]);
        assert_eq!(types("AutoDetect=rsmi", 8), [(UNTYPED.into(), 8)]);
    }

    #[test]
    fn the_type_is_that_of_gres_conf_else_the_pools_else_the_name() {
        for (gres_conf, pool_types, expected) in [
            ("AutoDetect=nvml", &[][..], "nvidia_a10:1 nvidia_a100:2 "),
            ("AutoDetect=nvml", &["a10", "a100"], "a10:1 a100:2 "),
            ("AutoDetect=nvml\nName=gpu Type=A100\nName=shard Count=12", &["a10"], "A100:2 a10:1 shard:12 "),
            ("AutoDetect=nvml\nNodeName=pod[0-9] Name=gpu Type=a100", &[], "nvidia_a10:1 nvidia_a100:2 "),
            ("NodeName=n[1-4] Name=gpu Type=fast File=/dev/nvidia[0-1]", &["a10"], "fast:2 "),
            ("Name=gpu File=/dev/nvidia[0-2]", &[], "any:3 "),
        ] {
            assert_eq!(declared(gres_conf, pool_types).unwrap(), expected, "{gres_conf}");
        }
        assert!(declared("AutoDetect=nvml", &["a100"]).unwrap_err().contains("name, nvidia_a10: add"));
        assert!(
            declared("NodeName=n2 Name=gpu File=/dev/nvidia0", &[]).unwrap_err().contains("for this node")
        );
    }
}
