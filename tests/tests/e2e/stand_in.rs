//! The lab's stand-in for Slinky, against what the real one made.

use sna_tests::wait_for;

use crate::support::slinky::SLINKY_1_3_NAMES;
use crate::support::{Site, assert_has};

#[test]
fn an_include_keeps_slurmrestd_from_starting_as_in_its_pod() {
    let site = Site::new();
    site.ctl().sh("touch /etc/slurm/site.conf; echo Include site.conf >>/etc/slurm/slurm.conf
        systemctl restart slurmctld slurmrestd; scontrol ping");
    wait_for("slurmrestd to miss the file", || {
        let log = site.ctl().sh("journalctl -u slurmrestd -o cat");
        if log.contains("/etc/slurm/site.conf") { Ok(()) } else { Err(log) }
    });
    assert!(!site.ctl().try_sh(": </dev/tcp/10.77.0.2/6820").success());
}

#[test]
fn a_host_joins_under_the_names_of_slinky_1_3() {
    let site = Site::new();
    site.set_slurm_conf(&SLINKY_1_3_NAMES);
    site.wait_for_bundle(crate::support::POOL, |bundle| bundle["slurmctld"].to_string().contains("internal"));
    assert_has(&site.join(1).sh("cat /etc/hosts"), &["slurm-controller-internal", " slurm-controller.slurm"]);
    site.runs_a_job("n1");
}

mod shared_data {
    use std::collections::{BTreeMap, BTreeSet};

    use serde_json::Value;

    use crate::support::{Site, text};

    /// Every way in which the lab's objects may differ, as `KIND/NAME` and the start of a field's path.
    /// A name of `*` is any object of the kind.
    const DIFFERENCES: &[(&str, &str)] = &[
        // Nothing runs in a pod, so there are no pods' templates, images, volumes or rollouts.
        ("Controller/*", "/spec/template"),
        ("Controller/*", "/spec/slurmctld"),
        ("Controller/*", "/spec/reconfigure"),
        ("Controller/*", "/spec/logfile"),
        ("Controller/*", "/spec/persistence"),
        ("Controller/*", "/spec/metrics"),
        ("RestApi/*", "/spec/template"),
        ("RestApi/*", "/spec/slurmrestd"),
        ("NodeSet/*", "/spec/template/metadata"),
        ("NodeSet/*", "/spec/template/spec/nodeSelector"),
        ("NodeSet/*", "/spec/slurmd"),
        ("NodeSet/*", "/spec/logfile"),
        ("NodeSet/*", "/spec/updateStrategy"),
        ("NodeSet/slurm-worker-cpu", "/spec/replicas"),
        // Addresses: the daemons are on the host ctl, and the endpoints are made by hand.
        ("Service/*", "/spec/selector"),
        ("Service/*", "/spec/clusterIP"),
        ("Service/slurm-controller", "/spec/healthCheckNodePort"),
        ("Service/slurm-controller", "/spec/ports/0/nodePort"),
    ];
    /// They belong to pods. The files of the first two are compared with what the lab's daemons see.
    const ABSENT: [&str; 5] = [
        "Deployment/slurm-restapi",
        "Pod/slurm-worker-cpu-0",
        "PodDisruptionBudget/slurm-workers-pdb-slurm",
        "Service/slurm-workers-slurm",
        "StatefulSet/slurm-controller",
    ];
    /// The one line that the lab adds to slurm.conf, which takes the pauses out of scheduling. The
    /// recording has the lab's cgroup.conf and ProctrackType already.
    const ADDED: &str = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1";

    fn by_name(objects: impl IntoIterator<Item = Value>) -> BTreeMap<String, Value> {
        let named = |object: Value| {
            (format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"])), object)
        };
        objects.into_iter().map(named).collect()
    }

    fn lines(text: &str) -> Vec<&str> {
        text.lines().map(str::trim).filter(|line| !line.starts_with('#') && *line != ADDED).collect()
    }

    /// Each value that is not empty, by its path. A text counts without its comments.
    fn leaves(path: String, value: &Value, found: &mut BTreeMap<String, String>) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(key, field)| leaves(format!("{path}/{key}"), field, found))
            }
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(index, item)| leaves(format!("{path}/{index}"), item, found)),
            Value::Null => {}
            Value::String(text) if text.is_empty() => {}
            Value::String(text) => drop(found.insert(path, lines(text).join("\n"))),
            other => drop(found.insert(path, other.to_string())),
        }
    }

    fn fields(object: &Value) -> BTreeMap<String, String> {
        let mut found = BTreeMap::new();
        ["spec", "data"].iter().for_each(|part| leaves(format!("/{part}"), &object[part], &mut found));
        found
    }

    /// The files in /etc/slurm of a workload's pods.
    fn files_of(workload: &Value, recorded: &BTreeMap<String, Value>) -> BTreeSet<String> {
        let volumes = workload["spec"]["template"]["spec"]["volumes"].as_array().unwrap();
        let etc = volumes.iter().find(|volume| volume["name"] == "slurm-etc").unwrap();
        let names = |source: &Value| -> Vec<String> {
            let source = source.get("configMap").unwrap_or(&source["secret"]);
            match source["items"].as_array() {
                Some(items) => items.iter().map(|item| text(&item["path"])).collect(),
                None => {
                    let map = &recorded[&format!("ConfigMap/{}", text(&source["name"]))];
                    map["data"].as_object().unwrap().keys().cloned().collect()
                }
            }
        };
        etc["projected"]["sources"].as_array().unwrap().iter().flat_map(names).collect()
    }

    #[test]
    #[ignore = "needs SNA_SHARED"]
    fn the_stand_in_matches_a_real_release() {
        let folder = std::env::var("SNA_SHARED").expect("SNA_SHARED names the folder of shared data");
        let site = Site::new();
        site.kube().write(
            "/lab/tmp/recorded.yaml",
            std::fs::read(format!("{folder}/slinky/recorded-1.2.1.yaml")).unwrap(),
        );
        let recorded =
            site.kubectl("create --dry-run=client --validate=false -o json -f /lab/tmp/recorded.yaml");
        let recorded = by_name(serde_json::Deserializer::from_str(&recorded).into_iter().map(Result::unwrap));
        // What the stand-in writes must be what the lab starts with.
        let at_first = site.ctl().sh("cat /etc/slurm/slurm.conf");
        assert_eq!(site.wait_for_slurm_conf(|_| true).trim(), at_first);
        let lab = site.kube().json("kubectl get controllers,restapis,nodesets,services,configmaps -o json");
        let mut lab = by_name(lab["items"].as_array().unwrap().clone());
        lab.retain(|name, _| !name.contains("/sna-") && name != "ConfigMap/kube-root-ca.crt");
        let absent: Vec<_> = recorded.keys().filter(|name| !lab.contains_key(*name)).collect();
        assert_eq!(absent, ABSENT);

        let (mut unlisted, mut unused) = (Vec::new(), BTreeSet::from_iter(DIFFERENCES));
        for (name, object) in &lab {
            let (ours, real) = (fields(object), fields(&recorded[name]));
            for path in BTreeSet::from_iter(ours.keys().chain(real.keys())) {
                let covers = |(object, start): &&(&str, &str)| {
                    name.starts_with(object.trim_end_matches('*')) && path.starts_with(start)
                };
                match DIFFERENCES.iter().find(covers) {
                    _ if ours.get(path) == real.get(path) => {}
                    Some(listed) => drop(unused.remove(listed)),
                    None => unlisted.push(format!(
                        "{name} {path}: {:?}, not {:?}",
                        ours.get(path),
                        real.get(path)
                    )),
                }
            }
        }
        assert!(unlisted.is_empty() && unused.is_empty(), "{unlisted:#?}\nlisted, but alike: {unused:#?}");

        for (daemon, workload) in
            [("slurmctld", "StatefulSet/slurm-controller"), ("slurmrestd", "Deployment/slurm-restapi")]
        {
            let etc = format!("/proc/$(systemctl show {daemon} -P MainPID)/root/etc/slurm");
            let seen = site.ctl().sh(format!("ls -A {etc}/"));
            assert_eq!(
                BTreeSet::from_iter(seen.lines().map(str::to_owned)),
                files_of(&recorded[workload], &recorded),
                "{daemon}"
            );
            assert_eq!(site.ctl().sh(format!("cat {etc}/slurm.conf")), at_first);
        }
    }
}
