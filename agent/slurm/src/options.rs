//! slurmd's command line.

use sna_api::bundle::Endpoint;
use sna_api::member::Resources;
use sna_api::names::{Feature, NodeName};
use sna_plan::BIRTH_REASON;
use sna_plan::node::CpuLayout;

/// The key in [`Resources::gpus`] for GPUs without a Slurm type.
pub const UNTYPED: &str = "any";

/// What a record is created with. Users' free text has no place here: slurmd searches the whole
/// `--conf` string for words such as `CPUs=`, even inside quotes.
pub struct SlurmdOptions<'a> {
    pub name: &'a NodeName,
    pub slurmctld: &'a Endpoint,
    /// The addresses of the other controllers.
    pub backups: &'a [String],
    pub features: &'a [Feature],
    pub weight: Option<u32>,
    pub resources: &'a Resources,
}

impl SlurmdOptions<'_> {
    pub fn arguments(&self) -> Vec<String> {
        let mut servers = vec![self.slurmctld.to_string()];
        for address in self.backups {
            let backup = Endpoint { address: address.clone(), ..self.slurmctld.clone() }.to_string();
            if !servers.contains(&backup) {
                servers.push(backup);
            }
        }
        let server = servers.join(",");
        ["-Z", "-N", self.name.as_str(), "--conf-server", &server, "--conf", &self.conf()]
            .map(str::to_owned)
            .into()
    }

    /// slurmd drops all five of its own CPU counts if one is given.
    fn conf(&self) -> String {
        let Resources {
            real_memory_mib, reserved_cores, tmp_disk_mib, gpus, shared_gpus, cpu_layout, ..
        } = self.resources;
        let features: Vec<&str> = self.features.iter().map(Feature::as_str).collect();
        let gres = gpus.iter().map(|(kind, count)| match Feature::try_from(kind.clone()) {
            Ok(_) if kind != UNTYPED => format!("gpu:{kind}:{count}"),
            _ => format!("gpu:{count}"),
        });
        let gres = gres.chain(shared_gpus.iter().map(|(name, count)| format!("{name}:{count}")));
        let items = [
            cpu_layout.map(|CpuLayout { sockets, cores_per_socket, threads_per_core }| {
                format!(
                    "CPUs={} Boards=1 SocketsPerBoard={sockets} CoresPerSocket={cores_per_socket} \
                     ThreadsPerCore={threads_per_core}",
                    sockets.saturating_mul(cores_per_socket).saturating_mul(threads_per_core)
                )
            }),
            Some(format!("Features={}", features.join(","))),
            (*real_memory_mib > 0).then(|| format!("RealMemory={real_memory_mib}")),
            (*reserved_cores > 0).then(|| format!("CoreSpecCount={reserved_cores}")),
            (*tmp_disk_mib > 0).then(|| format!("TmpDisk={tmp_disk_mib}")),
            (!gpus.is_empty()).then(|| format!("Gres={}", gres.collect::<Vec<_>>().join(","))),
            self.weight.map(|weight| format!("Weight={weight}")),
            Some(format!("State=DRAIN Reason=\"{BIRTH_REASON}\"")),
        ];
        items.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_born_drained() {
        let options = SlurmdOptions {
            name: &"n1".parse().unwrap(),
            slurmctld: &Endpoint { address: "fd00::2".into(), port: 6817, names: vec![] },
            backups: &["fd00::2".into(), "ctl2".into()],
            features: &["gpu".to_owned().try_into().unwrap()],
            weight: Some(3),
            resources: &Resources {
                real_memory_mib: 960,
                gpus: [("h100".into(), 8)].into(),
                ..Resources::default()
            },
        };
        assert_eq!(
            options.arguments().join(" "),
            "-Z -N n1 --conf-server [fd00::2]:6817,ctl2:6817 --conf Features=gpu RealMemory=960 \
             Gres=gpu:h100:8 Weight=3 State=DRAIN Reason=\"slurm-node-agent: joining\""
        );
    }
}
