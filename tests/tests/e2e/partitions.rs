//! Partitions. The tests stand in for the kubelet's mount of the file and for Slinky's reconfigure,
//! and so choose when Slurm loads which revision.

use serde_json::Value;
use sna_tests::{Job, wait_for};

use crate::support::{JOIN, Site, assert_has, condition, text};

const FILE: &str = "/etc/slurm/sna-partitions.conf";

impl Site {
    #[track_caller]
    fn set_partition(&self, name: &str, spec: &str) {
        self.apply(&manifest(name, spec));
    }

    #[track_caller]
    fn patch_partition(&self, name: &str, spec: &str) {
        self.kubectl(&format!("patch partition {name} --type merge -p '{{\"spec\": {spec}}}'"));
    }

    /// Waits for a condition that answers the present spec, and returns its message.
    #[track_caller]
    fn wait_for_partition(&self, name: &str, kind: &str, reason: &str) -> String {
        wait_for(&format!("{kind} of the Partition {name} to say {reason}"), || {
            let partition: Value = self.kube().json(format!("kubectl get partition {name} -o json"));
            let found = condition(&partition, kind);
            let current = found["observedGeneration"] == partition["metadata"]["generation"];
            (current && found["reason"] == reason)
                .then(|| text(&found["message"]))
                .ok_or(partition["status"].to_string())
        })
    }

    #[track_caller]
    fn wait_for_file(&self, test: impl Fn(&str) -> bool) -> String {
        wait_for("the partitions' file", || {
            let file = self.kubectl(r"get configmap sna-partitions-slurm --ignore-not-found -o 'jsonpath={.data.sna-partitions\.conf}'");
            if !file.is_empty() && test(&file) { Ok(file + "\n") } else { Err(file) }
        })
    }

    /// Mounts the file once it passes the test, and reconfigures.
    #[track_caller]
    fn load_file(&self, test: impl Fn(&str) -> bool) -> String {
        let file = self.wait_for_file(test);
        self.ctl().write(FILE, &file);
        self.scontrol("reconfigure");
        file
    }

    #[track_caller]
    fn restart_slurmctld(&self) {
        self.ctl().sh("systemctl reset-failed slurmctld; systemctl restart slurmctld; scontrol ping");
    }

    /// The one-time steps of the docs.
    #[track_caller]
    fn include_file(&self) {
        self.ctl().write(FILE, "");
        let conf = self
            .ctl()
            .sh("echo Include sna-partitions.conf >>/etc/slurm/slurm.conf; cat /etc/slurm/slurm.conf");
        let patch = serde_json::json!({"data": {"slurm.conf": conf}});
        self.kubectl(&format!(
            r#"patch controller slurm --type merge -p '{{"spec": {{"inplaceReconfigure": true, "configFileRefs": [{{"name": "sna-partitions-slurm"}}]}}}}'
            kubectl patch configmap slurm-config -p '{patch}'"#
        ));
    }

    /// `shown` is the state and the nodes.
    #[track_caller]
    fn wait_for_sinfo(&self, name: &str, shown: &str) {
        wait_for(&format!("sinfo to show {name} as {shown:?}"), || {
            let output = self.ctl().try_sh(format!("sinfo -hp {name} -o '%a %N'"));
            if output.success() && output.stdout.trim() == shown { Ok(()) } else { Err(output.to_string()) }
        });
    }

    #[track_caller]
    fn start_job_in(&self, partition: &str, node: &str) -> Job {
        let job = self.submit_job_with(&format!("-p {partition} -w {node}"));
        job.wait_until_running();
        job
    }
}

fn manifest(name: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: slurm-node-agent.io/v1alpha1, kind: Partition, metadata: {{name: {name}}}, spec: {spec}}}"
    )
}

#[test]
fn no_moment_of_a_partitions_life_costs_a_job() {
    let site = Site::new();
    site.join(1);
    site.new_token("gpu");
    site.prepare(2).sh(JOIN);
    site.kubectl(r#"patch controller slurm --type merge -p '{"spec": {"inplaceReconfigure": false}}'"#);
    site.set_partition("batch", "{nodeSets: [slurm-worker-cpu, gpu]}");
    let steps = site.wait_for_partition("batch", "Ready", "NotMounted");
    assert_has(&steps, &["configFileRefs", "Include sna-partitions.conf", "inplaceReconfigure"]);
    site.include_file();

    // Published but not loaded, it takes no job.
    site.wait_for_partition("batch", "Ready", "AwaitingReconfigure");
    assert!(!site.ctl().try_sh("sbatch -p batch --wrap true").success());
    site.load_file(|file| file.contains("PartitionName=batch"));
    site.wait_for_sinfo("batch", "up n[1-2]");
    let jobs = ["n1", "n2"].map(|node| site.start_job_in("batch", node));
    let queued = site.submit_job_with("-p batch -w n2 --hold");

    // The state applies at once, and again when a restart with the older file has lost it.
    site.patch_partition("batch", r#"{"state": "Drain"}"#);
    site.wait_for_sinfo("batch", "drain n[1-2]");
    site.restart_slurmctld();
    site.wait_for_sinfo("batch", "drain n[1-2]");

    // n2 stays for its jobs, by its NodeSet and then by its label.
    site.patch_partition(
        "batch",
        r#"{"state": "Up", "nodeSets": ["cpu"], "memberSelector": {"matchLabels": {"rack": "7"}}}"#,
    );
    assert_has(
        &site.wait_for_partition("batch", "Ready", "AwaitingJobs"),
        &["n2", &format!("job {}", jobs[1].id())],
    );
    site.kubectl("label nsm n2 rack=7");
    site.load_file(|file| file.contains("Nodes=sna_batch_hosts,sna_cpu_set State=UP"));
    site.wait_for_sinfo("batch", "up n[1-2]");
    assert_has(&site.host(2).sh("cat /var/lib/slurm-node-agent/state.json"), &["partitionFeatures"]);
    jobs[1].finish();
    site.kubectl("label nsm n2 rack-");
    assert_has(
        &site.wait_for_partition("batch", "Ready", "AwaitingJobs"),
        &["n2", &format!("job {}", queued.id())],
    );
    site.scontrol(&format!("update job {} ReqNodeList=n1", queued.id()));
    site.wait_for_sinfo("batch", "up n1");

    // Deleting closes it, and waits for the running job and then for the queued one.
    site.kubectl("delete partition batch --wait=false");
    site.wait_for_sinfo("batch", "drain n1");
    site.load_file(|file| file.contains("State=DRAIN"));
    jobs[0].finish();
    site.restart_slurmctld();
    assert_has(
        &site.wait_for_partition("batch", "Ready", "AwaitingJobs"),
        &[&format!("job {}", queued.id())],
    );
    site.wait_for_file(|file| file.contains("PartitionName=batch"));
    site.scontrol(&format!("release {}", queued.id()));
    queued.finish();
    site.load_file(|file| !file.contains("PartitionName"));
    site.kubectl("wait partition batch --for delete --timeout 30s");
    assert!(!site.scontrol("show partition").contains("batch"));
}

#[test]
fn slurm_takes_every_option_and_no_bad_partition_reaches_it() {
    const OPTIONS: &str = r#"{"hidden": true, "rootOnly": true, "reqResv": true, "lln": true, "disableRootJobs": true,
        "exclusiveUser": true, "overSubscribe": "FORCE:2", "maxTime": "2-00:00:00", "defaultTime": "0:30:00",
        "overTimeLimit": 5, "graceTime": 20, "minNodes": 1, "maxNodes": 4, "maxCPUsPerNode": 8, "defMemPerCPU": 10,
        "maxMemPerNode": 900, "defCPUPerGPU": 2, "defMemPerGPU": 64, "priorityTier": 3, "priorityJobFactor": 7,
        "preemptMode": "Off", "allowGroups": ["root", "nosuch"], "denyAccounts": ["Guests"]}"#;
    const SHOWN: [&str; 6] =
        ["MaxTime=2-00:00:00", "Hidden=YES", "FORCE:2", "DefMemPerCPU=10", "PriorityTier=3", "guests"];
    let site = Site::new();
    site.host(1).join_by_hand();
    site.include_file();
    let bad = [
        ("qos", "{options: {allowQos: [long]}}", "UnknownQos"),
        ("set", "{nodeSets: [nosuch]}", "NodeSetNotFound"),
        ("cpu", "{}", "NameTaken"),
        ("n1", "{}", "NameTaken"),
        ("second", "{options: {default: true}}", "SecondDefault"),
        ("times", "{options: {maxTime: '1:00:00', defaultTime: '2:00:00'}}", "InvalidOption"),
        ("labels", "{memberSelector: {matchExpressions: [{key: a, operator: Near}]}}", "InvalidSelector"),
        ("lost", "{controller: nosuch}", "ControllerNotFound"),
    ];
    let all = bad
        .iter()
        .map(|(name, spec, _)| manifest(name, spec))
        .chain([manifest("good", "{nodeSetSelector: {}}")]);
    site.apply(&all.map(|manifest| format!("---\n{manifest}\n")).collect::<String>());
    for (name, _, reason) in bad {
        site.wait_for_partition(name, "Ready", reason);
    }
    let injected = manifest("text", r#"{options: {qos: "a\nInclude b"}}"#);
    assert_has(
        &site.kube().try_sh(format!("kubectl apply -f - <<'END'\n{injected}\nEND")).stderr,
        &["spec.options.qos"],
    );
    site.kubectl(&format!("delete partition {} --timeout 30s", bad.map(|(name, ..)| name).join(" ")));
    let file = site.load_file(|file| file.contains("PartitionName=good"));
    assert_eq!(file.matches("PartitionName").count(), 1);
    site.wait_for_sinfo("good", "up n1");
    let job = site.start_job_in("good", "n1");

    // At run time, and then from the file.
    site.patch_partition("good", &format!(r#"{{"options": {OPTIONS}}}"#));
    site.wait_for_partition("good", "Ready", "InForce");
    let shown = site.scontrol("show partition good");
    assert_has(&shown, &SHOWN);
    site.load_file(|file| file.contains("MaxTime"));
    let without_gpu_defaults =
        |shown: &str| shown.lines().filter(|line| !line.contains("JobDefaults")).collect::<String>();
    assert_eq!(without_gpu_defaults(&site.scontrol("show partition good")), without_gpu_defaults(&shown));

    // Options that are taken out return to Slurm's own values.
    let fewer = r#"{"nodeSets": ["gpu"], "options": {"maxTime": null, "maxNodes": null, "hidden": null, "allowGroups": null,
        "denyAccounts": null, "defMemPerCPU": null, "exclusiveUser": null, "overSubscribe": "EXCLUSIVE"}}"#;
    site.patch_partition("good", fewer);
    site.wait_for_partition("good", "Ready", "InForce");
    assert_has(&site.scontrol("show partition good"), &["MaxTime=UNLIMITED", "Hidden=NO", "AllowGroups=ALL"]);
    let file = site.wait_for_file(|file| file.contains("EXCLUSIVE"));

    // An option is put back, and an administrator's closing is not undone.
    site.scontrol("update partitionname=good state=down maxnodes=9");
    site.wait_for_partition("good", "Ready", "ClosedByHand");
    assert_has(&site.scontrol("show partition good"), &["State=DOWN", "MaxNodes=UNLIMITED"]);

    // The last good definition outlives its NodeSet, its ConfigMap and its CRD.
    site.kubectl("delete nodeset slurm-worker-gpu");
    site.patch_partition("good", r#"{"options": null}"#);
    assert_has(&site.wait_for_partition("good", "Ready", "NodeSetNotFound"), &["last good"]);
    site.kubectl("delete configmap sna-partitions-slurm");
    let line = file.lines().last().unwrap();
    site.wait_for_file(|file| file.ends_with(line));
    site.kubectl("delete crd partitions.slurm-node-agent.io --timeout 30s");
    site.restart_controller();
    site.set_pool(r#"{"weight": 2}"#);
    site.load_file(|file| file.ends_with(line));

    // With both copies gone, an empty file would kill the job.
    site.kubectl("delete configmap sna-partitions-slurm");
    site.kube()
        .sh("until journalctl -u sna-controller | grep -q 'had the partition good'; do sleep 0.1; done");
    assert_eq!(site.kubectl("get configmap sna-partitions-slurm --ignore-not-found"), "");
    job.finish();
}

mod core {
    use super::*;

    #[test]
    fn a_state_applies_at_once_or_the_status_says_that_slurm_is_too_old() {
        let site = Site::new();
        let too_old = site.scontrol("--version").contains(" 24.");
        site.include_file();
        site.set_partition(
            "batch",
            "{nodeSets: [cpu], options: {maxTime: '1:00:00', overSubscribe: 'YES:3', defMemPerCPU: 9}}",
        );
        site.load_file(|file| file.contains("PartitionName=batch"));
        site.wait_for_partition("batch", "Ready", "InForce");
        site.patch_partition("batch", r#"{"state": "Drain"}"#);
        if too_old {
            assert_has(
                &site.wait_for_partition("batch", "Ready", "AwaitingReconfigure"),
                &["State", "too old"],
            );
            site.wait_for_partition("batch", "LiveUpdates", "SlurmTooOld");
            site.load_file(|file| file.contains("State=DRAIN"));
        }
        site.wait_for_partition("batch", "Ready", "InForce");
        assert_has(&site.scontrol("show partition batch"), &["State=DRAIN"]);
    }
}
