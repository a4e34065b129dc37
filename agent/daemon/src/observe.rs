//! Lays the newest of every input side by side. Nothing here waits for the network or a program.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sna_api::member::Mode;
use sna_api::rollout::{RequestTime, Rollout};
use sna_api::topology::is_tier_feature;
use sna_host::desired::RecordSources;
use sna_host::paths::SHUTTING_DOWN;
use sna_host::{burn_in, hardware, network, steps};
use sna_plan::Leave;
use sna_plan::node::{
    ChecksView, ClusterTraits, ConfigProblem, ConfigView, DesiredRecord, HostAddresses, Jobs, KubeContact,
    KubeView, MemberView, Observation, Orders, ResourceBasis, RolloutPolicy, Shutdown, Wake,
};
use sna_slurm::PLANNED_PREFIX;

use crate::daemon::Daemon;
use crate::kube_sync::Connection;

/// A start waits this long for the bundle's watch, which may bring a stricter policy.
const BUNDLE_PATIENCE: Duration = Duration::from_secs(3);

impl Daemon<'_> {
    pub fn observe(&mut self, wake: Wake) -> Observation {
        self.sync_checks();
        // What the sources have changed is part of the state that the step asks about.
        self.save();
        let (report, policy, mode) = (&self.sources.checks.report, self.policy(), self.state.host.mode);
        Observation {
            wake,
            node: self.state.node.to_string(),
            pool: self.state.pool.clone(),
            mode,
            machine: self.machine.clone(),
            shutdown: self.sources.host_is_stopping.then_some(Shutdown::Host).or_else(|| {
                (mode == Mode::Child && Path::new(SHUTTING_DOWN).exists()).then_some(Shutdown::Container)
            }),
            slurm: self.answers.slurm.view.clone(),
            steps: self.answers.steps,
            host: self.answers.host.view.clone(),
            network: self.answers.network.clone(),
            config: self.config(),
            checks: ChecksView {
                findings: report.findings.clone(),
                complete: report.complete,
                sequence: report.sequence,
                baseline: report.tracker.baseline.clone(),
                has_idle_scripts: policy.idle_scripts.as_ref().is_some_and(|scripts| !scripts.is_empty()),
                parts: report.parts.clone(),
                pointless_tests: report.inventory.as_ref().map(burn_in::pointless).unwrap_or_default(),
            },
            orders: self.orders(policy.resumes_after_outage()),
            kubernetes: self.kubernetes(),
            storage: self.saver.storage(),
            jitter: fastrand::f64(),
        }
    }

    pub fn record_sources(&self) -> Option<RecordSources<'_>> {
        Some(RecordSources {
            node: self.state.node.as_str(),
            bundle: self.bundle().filter(|_| !self.is_sidecar())?,
            settings: &self.state.host.settings,
            spec: &self.state.host.spec,
            inventory: self.sources.checks.inventory()?,
        })
    }

    fn desired(&self) -> Option<DesiredRecord> {
        let sources @ RecordSources { bundle, spec, inventory, .. } = self.record_sources()?;
        let (place, physical_memory_mib) =
            (spec.topology_assignment(), self.answers.host.physical_memory_mib?);
        let features =
            self.answers.slurm.view.node.record().into_iter().flat_map(|record| &record.attributes.features);
        let is_tier = |feature: &&String| {
            place.is_some() && is_tier_feature(feature) && !bundle.set_names.contains(feature)
        };
        Some(DesiredRecord {
            resources: sources.resources(physical_memory_mib),
            attributes: sources.attributes(),
            topology_is_assigned: spec.topology.is_none()
                && place.is_some_and(|place| !place.topology.is_empty()),
            tier_features: features.filter(is_tier).cloned().collect(),
            basis: ResourceBasis {
                cores: inventory.cpu.cores,
                memory_mib: inventory.memory.host_mib,
                reserved_mib: sources.reserved_mib(),
            },
            threads: inventory.cpu.threads,
            ready_gpus: sources.gres().iter().map(|device| u32::from(device.ready)).sum(),
            physical_memory_mib,
        })
    }

    fn config(&self) -> ConfigView {
        let (bundle, lookups) = (self.bundle(), &self.answers.lookups);
        let renamed = self.state.host.settings.node.name.as_ref().filter(|name| **name != self.state.node);
        let renamed =
            renamed.map(|name| format!("node.name is {name}, which applies only after `leave` and `join`"));
        let problems = [
            (ConfigProblem::InvalidSettings, self.sources.settings_error.clone()),
            (ConfigProblem::InvalidBundle, self.sources.kube.bundle_problem.clone()),
            (ConfigProblem::NotListening, self.sources.listening.borrow().clone()),
            (ConfigProblem::NameDiffers, renamed),
        ];
        let (fetched, shortfalls) = (self.answers.host.fetched_conf, &self.answers.host.shortfalls);
        ConfigView {
            version: self.sources.version,
            lookup_version: self.sources.lookup_version,
            desired: self.desired(),
            start_inputs: self.answers.files.start_inputs.clone(),
            write_error: self.answers.files.error.clone(),
            lookup_error: lookups.error.clone(),
            wrong_user: lookups
                .wrong_user
                .map(|change| format!("{change} (run `usermod -u {} slurm`)", change.to)),
            unmet_need: Some(shortfalls.missing.join("; ")).filter(|text| !text.is_empty()),
            unreadable_conf: shortfalls.unknown_keys.clone(),
            wrong_version: self.wrong_version(),
            has_two_keys: self.previous_key.is_some(),
            destination: self.destination().map(|destination| {
                let rollout =
                    destination.as_ref().map(|pool| pool.bundle.rollout.as_ref()).map_err(String::clone)?;
                Ok(rollout.map(Rollout::requests).unwrap_or_default())
            }),
            cluster: ClusterTraits {
                registration_lifts_down: bundle.is_none_or(|bundle| bundle.return_to_service == 2),
                runs_epilog: fetched.runs_epilog || bundle.is_some_and(|bundle| bundle.runs_epilog),
                has_rest_api: bundle.is_some_and(|bundle| bundle.rest.is_some()),
                ..fetched
            },
            problems: problems.into_iter().filter_map(|(problem, text)| Some((problem, text?))).collect(),
        }
    }

    fn wrong_version(&self) -> Option<String> {
        let required = self.rollout()?.versions.as_ref().filter(|_| !self.is_sidecar())?;
        // Until the host has been inspected, slurmd's version is not known to be missing.
        self.answers.host.physical_memory_mib?;
        required
            .unmet(&hardware::traits(self.sources.checks.inventory()?), self.answers.host.installed.version())
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        self.bundle()?.rollout.as_ref()
    }

    pub fn reboot_required_file(&self) -> Option<PathBuf> {
        let file = self.rollout()?.reboot_required_file.as_ref();
        file.filter(|_| self.state.host.mode == Mode::Systemd).map(Into::into)
    }

    fn orders(&self, resume_after_outage: bool) -> Orders {
        let (host, cluster) = (&self.state.host, &self.sources.kube);
        // The controller has been uninstalled, or the member has gone with its CRD.
        let abandoned =
            cluster.member.is_some() && !cluster.member().is_some_and(|member| member.has_joined());
        let lends = self.bundle().is_some_and(|bundle| bundle.lends);
        Orders {
            holds: host.spec.holds().collect(),
            standby: host.standby,
            lent: lends
                && host.standby
                && cluster.member().is_none_or(|member| member.kubernetes_node().is_some()),
            own: host.spec.requests(),
            pool: self.rollout().map(Rollout::requests).unwrap_or_default(),
            urgent_reboot: host.spec.urgent_reboot(),
            next_maintenance: cluster.member().and_then(|member| {
                let order = member.spec.maintenance().filter(|order| order.began.is_none())?;
                Some(format!(
                    "{PLANNED_PREFIX}{}.maintenance.{}.",
                    member.metadata.namespace.as_ref()?,
                    order.name
                ))
            }),
            rollout: self.rollout().filter(|_| !abandoned).map(|rollout| RolloutPolicy {
                paused: rollout.paused,
                repair_reboots: rollout.repair_reboots.unwrap_or(0),
                min_ready_seconds: rollout.min_ready_seconds.unwrap_or(0),
            }),
            resume_after_outage,
            tests: self
                .bundle()
                .filter(|_| !self.is_sidecar())
                .map(|bundle| bundle.tests.clone())
                .unwrap_or_default(),
            medians: self.medians(),
            test_request: host.spec.test.clone(),
            repair: self.bundle().map(|bundle| bundle.repair).unwrap_or_default(),
            repaired_at: RequestTime::seconds(host.spec.repaired_at.as_ref()),
            standby_powers_off: self.bundle().is_some_and(|bundle| bundle.standby_powers_off)
                && cluster.member().is_some_and(|member| member.kubernetes_node().is_none()),
            power: host.spec.power_order().filter(|_| !abandoned).cloned(),
        }
    }

    fn medians(&self) -> BTreeMap<String, u64> {
        let all = self.bundle().map_or(&[][..], |bundle| &bundle.test_medians);
        let inventory = self.sources.checks.inventory().filter(|_| !all.is_empty());
        let kind = inventory.map(|inventory| hardware::summarize(inventory).kind());
        let ours = all.iter().filter(|median| Some(&median.hardware) == kind.as_ref());
        ours.map(|median| (median.test.clone(), median.score)).collect()
    }

    fn kubernetes(&self) -> KubeView {
        let cluster = &self.sources.kube;
        let is_early = self.started.elapsed() < BUNDLE_PATIENCE;
        let has_answered = cluster.member.is_some() && cluster.bundle_seen;
        let member = cluster.member().filter(|member| member.has_host());
        KubeView {
            contact: match cluster.contact {
                Connection::Refused => KubeContact::Rejected,
                Connection::Connecting => KubeContact::Connecting,
                Connection::Connected if is_early && !has_answered => KubeContact::Connecting,
                _ if cluster.is_current() => KubeContact::Current,
                _ => KubeContact::Unreachable,
            },
            member: member.map(|member| MemberView {
                generation: member.metadata.generation,
                grant: member.grant().cloned(),
                leave: member
                    .leave_order()
                    .map(|order| if order.force { Leave::Force } else { Leave::Graceful }),
                deleted: member.metadata.deletion_timestamp.is_some(),
                has_other_agent: cluster.has_other_agent && !*self.to_kubernetes.may_write.borrow(),
                moving: member.is_moving(),
                machine: member.agent().map(|agent| agent.machine.clone()).unwrap_or_default(),
                work: member.work().map(|work| (work.begun, work.away, work.repairs)).unwrap_or_default(),
                has_pods: self.bundle().is_some_and(|bundle| bundle.evicts)
                    && member.kubernetes_node().is_some()
                    && !member.is_evicted(),
                may_repair: member.may_repair(),
                faults_elsewhere: member.faults_elsewhere().map(|it| (it.part.clone(), it.faults)),
                waiting_jobs: match member.mirror().and_then(|mirror| mirror.jobs_waiting) {
                    Some(true) => Jobs::Some,
                    Some(false) => Jobs::None,
                    None => Jobs::Unknown,
                },
            }),
            mirror: cluster.member().and_then(|member| Some(member.mirror()?.reading())).unwrap_or_default(),
            foreign_drain: cluster.foreign_drain.clone(),
            fleet_heartbeat: cluster.fleet_heartbeat(),
        }
    }

    pub fn read_addresses(&mut self) {
        let host = &self.state.host;
        let source = host.names.as_ref().and_then(|names| names.source());
        let pinned = host.settings.node.address.or(source.filter(|_| host.accept_translated_address));
        self.answers.network = HostAddresses { addresses: network::local_addresses(), source, pinned };
    }

    pub fn read_steps(&self) -> Jobs {
        self.jobs_with_steps()
            .map_or(Jobs::Unknown, |jobs| if jobs.is_empty() { Jobs::None } else { Jobs::Some })
    }

    pub fn jobs_with_steps(&self) -> anyhow::Result<BTreeSet<u32>> {
        let (node, bundle) = (&self.state.node, self.bundle());
        match bundle {
            Some(bundle) if self.is_sidecar() => steps::jobs_in_pod(bundle, node),
            _ => {
                let former = self.state.host.changes.user.and_then(|change| change.from);
                let uids: Vec<u32> =
                    bundle.map(|bundle| bundle.slurm_uid).into_iter().chain(former).collect();
                steps::jobs(Some(node.as_str()), &uids, self.spool().as_deref())
            }
        }
    }
}
