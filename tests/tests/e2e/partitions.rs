//! Partitions. The tests drive the stand-in for Slinky step by step, and so choose when Slurm loads
//! which revision of slurm.conf.

use serde_json::json;
use sna_tests::wait_for;

use crate::support::slinky::{OUR_NODE_SETS, partition_manifest as manifest};
use crate::support::{CORE, JOIN, POOL, Site, assert_has};

const SLURMCTLD_POD: &str = "apiVersion: v1
kind: Pod
metadata:
  name: slurm-controller-0
  labels: {app.kubernetes.io/name: slurmctld, app.kubernetes.io/instance: slurm}
spec:
  schedulerName: none
  automountServiceAccountToken: false
  containers: [{name: slurmctld, image: never-run}]
  volumes: [{name: slurm-etc, projected: {sources: [configMap: {name: slurm-config}, configMap: {name: slurm-config-extra}]}}]";

impl Site {
    #[track_caller]
    fn patch_partition(&self, name: &str, spec: &str) {
        self.kubectl(&format!("patch partition {name} --type merge -p '{{\"spec\": {spec}}}'"));
    }

    /// The lines of our partitions in slurm.conf, once they pass the test.
    #[track_caller]
    fn wait_for_file(&self, test: impl Fn(&str) -> bool) -> String {
        let ours = |conf: &str| -> String {
            let lines = conf.lines().filter(|line| line.contains("feature{"));
            lines.map(|line| format!("{line}\n")).collect()
        };
        ours(&self.wait_for_slurm_conf(|conf| test(&ours(conf))))
    }

    /// Mounts slurm.conf once those lines pass the test, and reconfigures.
    #[track_caller]
    fn load_file(&self, test: impl Fn(&str) -> bool) -> String {
        let file = self.wait_for_file(test);
        self.mount_files();
        self.scontrol("reconfigure");
        file
    }
}

#[test]
fn no_moment_of_a_partitions_life_costs_a_job() {
    let site = Site::new();
    site.join(1);
    site.new_token("gpu");
    site.prepare(2).sh(JOIN);
    site.set_partition("batch", "{nodeSets: [slurm-worker-cpu, gpu]}");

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
    site.restart_slurm();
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
    site.load_file(|file| file.contains("Nodes=cpu,sna-managed,feature{partition_batch} State=UP"));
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
    site.restart_slurm();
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
    assert_eq!(site.kubectl(&format!("get nodesets {OUR_NODE_SETS} -o name")), "");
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

    // The last good definition outlives the NodeSet that it names, a deletion of ours, its ConfigMap and its CRD.
    site.kubectl("delete nodeset slurm-worker-gpu");
    site.patch_partition("good", r#"{"options": null}"#);
    assert_has(&site.wait_for_partition("good", "Ready", "NodeSetNotFound"), &["last good"]);
    site.kubectl(&format!("delete nodesets {OUR_NODE_SETS} --wait=false"));
    let has_ledger = || {
        wait_for("the ledger", || {
            let map = site.kubectl("get configmap sna-partitions-slurm --ignore-not-found -o yaml");
            if map.contains("EXCLUSIVE") { Ok(()) } else { Err(map) }
        });
    };
    site.kubectl("delete configmap sna-partitions-slurm");
    has_ledger();
    site.kubectl("delete crd partitions.slurm-node-agent.io --timeout 30s");
    site.restart_controller();
    site.kubectl("delete configmap sna-partitions-slurm");
    has_ledger();
    site.kube().sh("systemctl stop sna-controller; slurm-node-agent release-members");
    site.load_file(|now| now == file);
    site.restart_slurm();
    site.wait_for_sinfo("good", "up n1");
    job.finish();
}

#[test]
fn a_spec_is_never_judged_by_node_sets_that_are_older_than_it() {
    let site = Site::new();
    site.set_partition("batch", "{nodeSets: [cpu]}");
    site.wait_for_partition("batch", "Ready", "AwaitingReconfigure");
    site.load_file(|file| file.contains("PartitionName=batch"));
    site.wait_for_partition("batch", "Ready", "InForce");
    let ledger = || site.kubectl("get configmap sna-partitions-slurm -o yaml");
    let before = ledger();

    // Each spec selects the same NodeSet by a label that it has only just got. kubectl would be too slow.
    let patch = |group: &str, object: &str, body: String| {
        format!(
            "url https://10.77.0.1:6443/apis/{group}/namespaces/slurm/{object}\nrequest PATCH\ndata {body}\n\
             cacert /lab/ca.crt\nheader @/lab/admin.header\nheader Content-Type:application/merge-patch+json\n\
             fail\noutput /dev/null\n"
        )
    };
    let requests = (0..200).flat_map(|round| {
        let label = json!({"metadata": {"labels": {format!("round-{round}"): ""}}});
        let selector = json!({"matchExpressions": [{"key": format!("round-{round}"), "operator": "Exists"}]});
        let spec = json!({"spec": {"nodeSets": null, "nodeSetSelector": selector}});
        [
            patch("slinky.slurm.net/v1beta1", &format!("nodesets/{POOL}"), label.to_string()),
            patch("slurm-node-agent.io/v1alpha1", "partitions/batch", spec.to_string()),
        ]
    });
    site.kube().write("/lab/tmp/requests", requests.collect::<Vec<_>>().join("next\n"));
    site.kube().sh("curl -sS --fail-early --config /lab/tmp/requests");
    site.wait_for_partition("batch", "Ready", "InForce");
    assert_eq!(ledger(), before);
}

#[test]
fn on_stock_values_a_partition_needs_no_step_and_its_node_sets_are_no_pools() {
    let site = Site::new();
    site.set_pool(r#"{"features": ["wide"]}"#);
    site.join(1);
    site.new_token("gpu");
    site.prepare(2).sh(JOIN);
    // A partition's line brings keys that each slurmd has to know, and nothing else.
    let bundle = || {
        let rest = r#".data["bundle.json"] | fromjson | del(.needs.keys, .revision)"#;
        site.kubectl(&format!("get configmap sna-pool-{POOL} -o json | jq '{rest}'"))
    };
    let before = bundle();
    site.run_slinky();

    // Slinky gives the partition a NodeSet that selects the feature of its name, and n1 has that.
    site.set_partition("wide", "{nodeSets: [gpu]}");
    site.wait_for_partition("wide", "Ready", "InForce");
    site.wait_for_sinfo("wide", "up n2");
    let job = site.start_job_in("wide", "n2");
    site.restart_slurm();
    site.wait_for_partition("wide", "Ready", "InForce");
    assert_eq!(bundle(), before);
    assert_has(&site.kube().try_sh("slurm-node-agent token create --nodeset wide").stderr, &["NodeSet"]);
    let (host, join) = (site.host(3), format!("{JOIN} --name wide"));
    site.refuses(&host, &join, &["for a Partition"]);
    job.finish();

    // An Include of the site's own keeps slurmrestd from starting.
    let doctor = || site.kube().try_sh("slurm-node-agent doctor").stdout;
    assert_has(&doctor(), &["slurmrestd can read all of slurm.conf"]);
    site.kubectl(r#"patch configmap slurm-config-extra -p '{"data": {"site.conf": "MinJobAge=600"}}'"#);
    site.edit_extra_conf(|conf| format!("{conf}\nInclude site.conf"));
    site.wait_for_slurm_conf(|conf| conf.contains("Include"));
    assert_has(&doctor(), &["includes site.conf", "slurmrestd will not start again"]);
}

#[test]
fn slurmctlds_pod_is_annotated_when_a_file_that_it_mounts_changes() {
    let site = Site::new();
    site.apply(SLURMCTLD_POD);
    let mut seen = vec![String::new()];
    for map in ["slurm-config-extra", "slurm-config"] {
        site.kubectl(&format!(r#"patch configmap {map} -p '{{"data": {{"mpi.conf": "PMIxDebug=0"}}}}'"#));
        let new = wait_for("the annotation to change", || {
            let now = site.kubectl(r"get pod slurm-controller-0 -o 'jsonpath={.metadata.annotations.slurm-node-agent\.io/files}'");
            if seen.contains(&now) { Err(now) } else { Ok(now) }
        });
        seen.push(new);
    }
}

#[test]
fn the_chart_lets_the_controller_write_its_node_sets_but_start_no_pod() {
    let site = Site::new();
    let helm = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("tools/helm");
    let rendered = std::process::Command::new(helm)
        .args(["template", "agent", concat!(env!("CARGO_MANIFEST_DIR"), "/../helm/slurm-node-agent")])
        .args([
            "-n",
            "slurm",
            "-s",
            "templates/controller-rbac.yaml",
            "-s",
            "templates/controller-policy.yaml",
        ])
        .output()
        .expect("run `make build-tests` first");
    site.kube().write("/lab/tmp/rights.yaml", rendered.stdout);
    site.kubectl("apply -f /lab/tmp/rights.yaml");
    site.apply(SLURMCTLD_POD);
    site.set_partition("batch", "{nodeSets: [cpu]}");
    site.wait_for_slurm_conf(|conf| conf.contains("PartitionName=batch"));
    site.kube().sh("systemctl stop sna-controller");
    let ours = site.kubectl(&format!("get nodesets {OUR_NODE_SETS} -o name | grep partition"));
    let ours = ours.rsplit('/').next().unwrap();

    // kubectl would first read the object, which the controller may not.
    let send = |verb: &str, path: &str, body: &str| {
        site.kube().try_sh(format!(
            "curl -sS --cacert /lab/ca.crt -H @/lab/admin.header -X {verb} -d '{body}' --fail-with-body \
             -H 'Impersonate-User: system:serviceaccount:slurm:slurm-node-agent-controller' \
             -H 'Content-Type: application/{}json' 'https://10.77.0.1:6443/{path}?dryRun=All'",
            if verb == "PATCH" { "merge-patch+" } else { "" }
        ))
    };
    let set = |name: &str| format!("apis/slinky.slurm.net/v1beta1/namespaces/slurm/nodesets/{name}");
    let pod = |name: &str| format!("{CORE}/pods/{name}");
    let note = r#"{"metadata": {"annotations": {"a": "b"}}}"#;
    for (verb, path, body) in [
        ("PATCH", set(ours), r#"{"spec": {"replicas": 1}}"#),
        ("PATCH", set(ours), r#"{"spec": {"scalingMode": "DaemonSet"}}"#),
        ("PATCH", set(POOL), note),
        ("DELETE", set(POOL), r#"{"dryRun": ["All"]}"#),
        ("PATCH", pod("slurm-restapi-0"), note),
        (
            "PATCH",
            pod("slurm-controller-0"),
            r#"{"spec": {"containers": [{"name": "slurmctld", "image": "other"}]}}"#,
        ),
    ] {
        wait_for(&format!("{verb} {path} to be refused"), || {
            let output = send(verb, &path, body);
            if output.stdout.contains("the controller may") { Ok(()) } else { Err(output.to_string()) }
        });
    }
    for (verb, path, body) in [
        ("PATCH", set(ours), note),
        ("DELETE", set(ours), r#"{"dryRun": ["All"]}"#),
        ("PATCH", pod("slurm-controller-0"), note),
    ] {
        let output = send(verb, &path, body);
        assert!(output.success(), "{output}");
    }
    site.kubectl("delete -f /lab/tmp/rights.yaml");
}

mod core {
    use super::*;

    #[test]
    fn a_state_applies_at_once_or_the_status_says_that_slurm_is_too_old() {
        let site = Site::new();
        let too_old = site.scontrol("--version").contains(" 24.");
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
