//! Hosts find their switches, and Slurm places jobs by them. `load_file` has the stand-in for Slinky
//! mount the ConfigMaps, and reconfigures.

use serde_json::{Value, json};
use sna_tests::{Host, wait_for};

use crate::support::gpu_host::{INCLUDE, nvml_gpus, set_nvml};
use crate::support::*;

const ORIGINAL: &str = "sna-topology-slurm";
const MAP: &str = "slurm-config-extra";
const GPU_POOL: &str = "slurm-worker-gpu";
/// Everything that means something in YAML, a hostlist or a constraint, and a number that overflows.
const ODD_SWITCH: &str = "007: [b|c], {x} #99999999999999999999999";

fn join_watchful(site: &Site, number: usize) -> Host {
    let host = site.prepare(number);
    host.write("/etc/slurm-node-agent/conf.d/10-often.toml", "health.interval_seconds = 1\n");
    host.sh(JOIN);
    host
}

/// Returns the message.
#[track_caller]
fn wait_for_topology(site: &Site, pool: &str, reason: &str, placed: u32) -> String {
    wait_for(&format!("the pool's topology to be {reason} with {placed} placed"), || {
        let status = &site.kube().json(format!("kubectl get hostpool {pool} -o json"))["status"]["topology"];
        let is_so = status["reason"] == reason && status["placedHosts"] == placed;
        if is_so { Ok(text(&status["message"])) } else { Err(status.to_string()) }
    })
}

fn refer_to(site: &Site, maps: &[&str], in_place: bool) {
    let maps: Vec<Value> = maps.iter().map(|name| json!({"name": name})).collect();
    let patch = json!({"spec": {"configFileRefs": maps, "inplaceReconfigure": in_place}});
    site.kubectl(&format!("patch controller slurm --type merge -p '{patch}'"));
}

#[track_caller]
fn wait_for_output(host: &Host, command: &str, parts: &[&str]) -> String {
    wait_for(&format!("`{command}` to show {parts:?}"), || {
        let mut output = host.try_sh(command);
        output.stdout.push('\n');
        let has_all = output.success() && parts.iter().all(|part| output.stdout.contains(part));
        if has_all { Ok(output.stdout) } else { Err(output.to_string()) }
    })
}

/// Waits until the ConfigMap has `part`, and puts its file on ctl.
#[track_caller]
fn mount_file(site: &Site, part: &str) {
    let get = format!(r"kubectl get configmap {MAP} -o 'jsonpath={{.data.topology\.yaml}}'");
    wait_for_output(&site.kube(), &get, &[part]);
    site.mount_files();
}

#[track_caller]
fn load_file(site: &Site, part: &str) {
    mount_file(site, part);
    site.scontrol("reconfigure");
}

#[track_caller]
fn restart_slurmctld(site: &Site) {
    site.ctl().sh("systemctl restart slurmctld; sinfo");
}

#[track_caller]
fn wait_for_record(site: &Site, node: &str, parts: &[&str]) -> String {
    wait_for_output(&site.ctl(), &format!("scontrol show node {node}"), parts)
}

/// Submits a job for two whole nodes, with the options that `topology` prints.
fn submit_pair(site: &Site, mode: &str) -> String {
    let options = site.cli(&format!("topology --highest-tier 1 --mode {mode}"));
    site.ctl().sh(format!(
        "sbatch --parsable -N 2 --exclusive --mem 1 -o /dev/null $(echo '{options}') --wrap true"
    ))
}

#[track_caller]
fn wait_for_job(site: &Site, id: &str, parts: &[&str]) {
    wait_for_output(&site.ctl(), &format!("scontrol --oneliner show job {id}"), parts);
}

#[test]
fn slurm_follows_the_cables_and_jobs_follow_the_tiers() {
    let site = Site::new();
    let hosts = [(1, "leaf-a"), (2, "leaf-a"), (3, ODD_SWITCH)].map(|(number, switch)| {
        site.host(number).cable(switch);
        join_watchful(&site, number)
    });
    let unasked = site.member("n1").to_string() + &site.kubectl("get configmaps");
    assert!(["leaf-a", "tier", ORIGINAL].iter().all(|part| !unasked.contains(part)), "{unasked}");

    // Each step of the set-up says what the next is.
    refer_to(&site, &[], false);
    site.set_pool(r#"{"topology": {}}"#);
    assert_has(&wait_for_topology(&site, POOL, "NotReferenced", 3), &[MAP, "configFiles"]);
    let set_file = |text| {
        site.kubectl(&format!(r#"patch configmap {MAP} -p '{{"data": {{"topology.yaml": {text}}}}}'"#))
    };
    set_file(r#""the-sites-own""#);
    refer_to(&site, &[MAP], false);
    wait_for_topology(&site, POOL, "OtherTopologyFile", 3);
    assert_has(&site.kubectl(&format!("get configmap {MAP} -o yaml")), &["the-sites-own"]);
    set_file("null");
    wait_for_topology(&site, POOL, "NoInplaceReconfigure", 3);
    refer_to(&site, &[MAP], true);
    load_file(&site, "leaf-a");
    wait_for_topology(&site, POOL, "TreeUnused", 3);
    site.set_pool(r#"{"topology": {"clusterDefault": true}}"#);
    load_file(&site, "cluster_default: true\n  tree");
    wait_for_topology(&site, POOL, "InForce", 3);
    let odd = text(&site.member("n3")["metadata"]["labels"]["topology.slurm-node-agent.io/tier-1"]);
    assert!(odd.starts_with("sw-007-b-c-x-"), "{odd}");
    assert_has(
        &site.scontrol("show topology"),
        &["leaf-a Level=0 LinkSpeed=0 Nodes=n[1-2]\n", &format!("{odd} Level=0 LinkSpeed=0 Nodes=n3\n")],
    );

    // One host is free on each switch.
    let on_n2 = site.start_job("n2");
    let drawing = wait_for_output(&site.kube(), "slurm-node-agent topology | tr -s ' '", &["root - 2 3\n"]);
    assert_has(&drawing, &["├─ leaf-a 1 1 2 n[1-2]\n", &format!("└─ {odd} 1 1 1 n3")]);
    let soft = submit_pair(&site, "soft");
    wait_for_job(&site, &soft, &["JobState=COMPLETED", " NodeList=n[1,3] "]);
    let hard = submit_pair(&site, "hard");
    wait_for_job(&site, &hard, &["JobState=PENDING Reason=Resources"]);

    // An idle host follows its cable, and a busy one only as far as its features.
    site.cli("drain n1 --reason keeps-the-job-pending --wait");
    hosts[2].cable("leaf-a");
    hosts[1].cable("leaf-c");
    wait_for_record(&site, "n3", &["Topology=tree:root:leaf-a\n", "tier1_leaf-a"]);
    assert_has(&wait_for_record(&site, "n2", &["tier1_leaf-c"]), &["Topology=tree:root:leaf-a\n"]);
    let pool_status = format!("kubectl get hostpool {POOL} -o 'jsonpath={{.status.topology}}'");
    wait_for_output(&site.kube(), &pool_status, &["HostsPending", "place of n2 yet"]);
    on_n2.finish();
    wait_for_record(&site, "n2", &["Topology=tree:root:leaf-c\n"]);

    // slurmctld starts with a file that lacks a host's switch, and keeps a job that names one that is gone.
    restart_slurmctld(&site);
    assert_has(&site.scontrol("show topology"), &["leaf-c Level=0 LinkSpeed=0 Nodes=n2"]);
    site.cli("resume n1");
    wait_for_job(&site, &hard, &["JobState=COMPLETED", " NodeList=n[1,3] ", "Restarts=0"]);

    // The file comes back even while slurmctld is down for want of it.
    site.ctl().sh("systemctl stop slurmctld");
    site.restart_controller();
    wait_for_topology(&site, POOL, "SlurmUnreachable", 3);
    set_file("null");
    mount_file(&site, "leaf-c");
    restart_slurmctld(&site);

    // A lost neighbour moves nothing, nor does a restart of the agent after it.
    hosts[0].cable("-");
    hosts[0].sh("systemctl stop lldpd; systemctl restart slurm-node-agent");
    let member = site.wait_for_member("n1", "to miss lldpd", |member| {
        text(&member["status"]["network"]["problem"]).contains("lldpd does not answer")
    });
    assert_eq!(member["status"]["network"]["neighbours"][0]["switch"], "leaf-a");

    // The pool adds a tier, and Slinky's annotation overrides what a host sees.
    site.set_pool(r#"{"topology": {"switches": {"spine": ["leaf-a", "rack[1-9]"]}}}"#);
    site.apply(
        "{apiVersion: v1, kind: Node, metadata: {name: n2.example.org, \
         annotations: {topology.slinky.slurm.net/spec: 'tree:root:rack7'}}}",
    );
    site.kubectl(
        r#"patch nsm n2 --type merge -p '{"spec": {"assigned": {"kubernetesNode": "n2.example.org"}}}'"#,
    );
    let node_labels = "kubectl get node n2.example.org --show-labels";
    wait_for_output(&site.kube(), node_labels, &["tier-1=rack7", "tier-2=spine"]);
    wait_for_record(&site, "n1", &["Topology=tree:root:spine:leaf-a\n", "tier2_spine"]);
    wait_for_record(&site, "n2", &["Topology=tree:root:rack7\n", "tier2_spine"]);
    site.set_pool(r#"{"topology": {"switches": {"rack1": ["spine"]}}}"#);
    assert_has(&wait_for_topology(&site, POOL, "InvalidConfig", 3), &["is above itself"]);
    mount_file(&site, "leaf-a,rack7");
    restart_slurmctld(&site);
    assert_has(
        &site.scontrol("show topology"),
        &["spine Level=1 LinkSpeed=0 Nodes=n[1-3] Switches=leaf-a,rack7"],
    );
    // The command goes by the mirror, which may lag.
    let options =
        wait_for_output(&site.kube(), "slurm-node-agent topology --highest-tier 2", &["--constraint"]);
    assert_eq!(options, "--constraint=tier2_spine\n");

    // Once the pool has given topology up, slurmctld starts without the file.
    site.set_pool(r#"{"topology": null}"#);
    wait_for("the topology to go", || {
        let all = site.kubectl("get hostpools,nsm,nodes -o json");
        if ["\"tier1_", "/tier-", "placedHosts"].iter().any(|part| all.contains(part)) {
            Err(all)
        } else {
            Ok(())
        }
    });
    site.kubectl("delete node n2.example.org");
    site.ctl().sh("rm /etc/slurm/topology.yaml");
    restart_slurmctld(&site);
}

/// Two rails to switches that have names, and storage on one that has its factory's description.
const FABRIC: &str = r#"
Switch 8 "MF0;rail1:MQM9700/U1"
[1] "mlx5_0"[1]

Switch 8 "rail2"
[1] "mlx5_1"[1]

Switch 8 "Quantum Mellanox Technologies"
[1] "mlx5_2"[1]

Hca 1 "mlx5_0"
[1] "MF0;rail1:MQM9700/U1"[1]

Hca 1 "mlx5_1"
[1] "rail2"[1]

Hca 1 "mlx5_2"
[1] "Quantum Mellanox Technologies"[1]
"#;

/// ibsim shows a program one adapter, so the one that is asked for picks the place in the fabric.
const SIMULATED_ADAPTERS: &str = r#"
for adapter in mlx5_{0,1,2}; do
    mkdir -p /run/adapters/$adapter/ports/1
    echo InfiniBand >/run/adapters/$adapter/ports/1/link_layer
    echo '4: ACTIVE' >/run/adapters/$adapter/ports/1/state
done
mount --bind -o X-mount.mkdir /run/adapters /sys/class/infiniband
systemd-run --quiet --unit ibsim ibsim -s -n /etc/fabric
cat >/usr/local/sbin/smpquery <<'END'
#!/bin/bash
cd /tmp; SIM_HOST=$2 LD_PRELOAD=/opt/net/lib/libumad2sim.so exec /usr/sbin/smpquery -C ibsim0 "${@:3}"
END
printf '#!/bin/sh\ncat /etc/smi.txt\n' >/usr/local/bin/nvidia-smi
printf 'GPU 00000000:10:00.0\n    Fabric\n        State : Completed\n        Status : Success
        CliqueId : 7\n        ClusterUUID : 12ab-34\n' >/etc/smi.txt
chmod +x /usr/local/sbin/smpquery /usr/local/bin/nvidia-smi
"#;

#[test]
fn rails_make_one_leaf_and_a_clique_one_block() {
    let site = Site::new();
    site.set_gres_conf(INCLUDE);
    let host = site.gpu_host(1);
    let mut nvml = nvml_gpus();
    nvml["gpus"][0]["computeCapability"] = json!([10, 0]);
    nvml["gpus"][0]["nvlinks"] = json!([true]);
    set_nvml(&host, &nvml);
    host.cable("management");
    host.write("/etc/fabric", FABRIC);
    host.sh(SIMULATED_ADAPTERS);
    // Or the agent's first look could come before the switch's first announcement.
    wait_for_output(&host, "lldpcli show neighbors", &["management"]);
    host.sh(JOIN);
    for other in [site.host(2), site.host(3)] {
        other.write("/etc/slurm/gres.local", "");
        other.join_by_hand();
    }

    let topology = json!({"interfaces": ["eth1", "mlx5_0", "mlx5_1"], "switches": {"spine": ["rail[1-2]"]}});
    site.kubectl(&format!(
        "patch hostpool {GPU_POOL} --type merge -p '{}'",
        json!({"spec": {"topology": topology}})
    ));
    refer_to(&site, &[MAP], true);
    load_file(&site, "nvl-12ab-34.7");
    wait_for_topology(&site, GPU_POOL, "TreeUnused", 1);
    let neighbours = site.member("n1")["status"]["network"]["neighbours"].to_string();
    assert_has(&neighbours, &["rail1", "rail2", "\"ib-0000", "management"]);

    let drawn = site.kube().json("slurm-node-agent topology -o json");
    let leaf = text(&drawn["tree"]["children"][0]["children"][0]["name"]);
    assert!(leaf.starts_with("rail1_and1_"), "{drawn}");
    assert_eq!(drawn["blocks"][0]["hosts"], json!(["n1"]));
    site.kubectl(&format!("delete configmap {ORIGINAL}"));
    wait_for_output(&site.kube(), &format!("kubectl get configmap {ORIGINAL} -o yaml"), &["nvl-12ab-34.7"]);
    mount_file(&site, "nvl-12ab-34.7");
    site.set_slurm_conf(&[("PartitionName", "nvl Nodes=gpu Topology=block")]);
    wait_for_topology(&site, GPU_POOL, "InForce", 1);
    wait_for_record(&site, "n1", &[&format!("Topology=tree:root:spine:{leaf},block:nvl-12ab-34.7\n")]);
    assert_has(&site.scontrol("show topology block"), &["BlockName=nvl-12ab-34.7 BlockIndex=0 Nodes=n1"]);
    let options =
        wait_for_output(&site.kube(), "slurm-node-agent topology --highest-tier 0", &["--constraint"]);
    assert_eq!(site.ctl().sh(format!("srun -p nvl --mem 1 {} hostname", options.trim())), "n1");

    // Nodes of a pool without topology are as they were, and a host stays while its switches are silent.
    site.ctl().sh("srun -p cpu -N 2 --mem 1 true");
    host.sh("rm /usr/local/sbin/smpquery; systemctl restart slurm-node-agent");
    let member = site.wait_for_member("n1", "to miss its switches", |member| {
        text(&member["status"]["network"]["problem"]).contains("does not answer")
    });
    assert_eq!(member["status"]["network"]["neighbours"].to_string(), neighbours);

    let as_default = json!({"spec": {"topology": {"clusterDefault": true}}});
    site.kubectl(&format!("patch hostpool {GPU_POOL} --type merge -p '{as_default}'"));
    assert_has(&wait_for_topology(&site, GPU_POOL, "NodesOutsideTree", 1), &["Topology=flat"]);
    load_file(&site, "cluster_default: true\n  tree");
    let outside = site.ctl().try_sh("sbatch --test-only -p cpu -N 2 --mem 1 --wrap true");
    assert_has(&outside.stderr, &["allocation failure"]);

    // A Partition can keep out of the tree.
    site.set_partition("loose", "{nodeSets: [cpu], options: {topology: flat}}");
    site.wait_for_slurm_conf(|conf| conf.contains("Topology=flat"));
    site.mount_files();
    site.restart_slurm();
    site.ctl().sh("srun -p loose -N 2 --mem 1 true");
}

mod core {
    use super::*;

    /// The lab has no lldpd on 24.11, so a listing stands in for it.
    #[test]
    fn tiers_are_features_where_slurm_cannot_take_a_topology() {
        let site = Site::new();
        let listing = json!({"lldp": [{"interface": [{"name": "eth1", "chassis": [{"name": [{"value": "leaf-a"}]}]}]}]});
        let host = site.prepare(1);
        host.write("/usr/sbin/lldpcli", format!("#!/bin/sh\necho '{listing}'\n"));
        host.sh(format!("chmod +x /usr/sbin/lldpcli; {JOIN}"));
        let is_old = site.ctl().sh("sinfo -V").contains(" 24.11");
        refer_to(&site, if is_old { &[MAP] } else { &[] }, true);
        site.set_pool(r#"{"topology": {}}"#);
        let (reason, part) = if is_old { ("SlurmTooOld", "need 25.05") } else { ("NotReferenced", MAP) };
        assert_has(&wait_for_topology(&site, POOL, reason, 1), &[part]);
        assert!(!site.kubectl(&format!("get configmap {MAP} -o yaml")).contains("topology.yaml"));
        let options =
            wait_for_output(&site.kube(), "slurm-node-agent topology --highest-tier 1", &["leaf-a"]);
        assert_eq!(site.ctl().sh(format!("srun {} hostname", options.trim())), "n1");
        site.wait_for_message("n1", "ConfigApplied", "in force");
    }
}
