//! What a pod's token may ask for. The pods are objects that nothing runs: their real, bound tokens
//! are handed to processes on lab hosts.

use sna_tests::{Host, Running, wait_for};

use crate::support::*;

/// Makes a pod, its account and that account's Role, as the chart would, and a token bound to the pod.
fn make_pod(site: &Site, account: &str, name: &str, spec: &str) {
    site.apply(&format!(
        "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {account}}}}}\n---\n\
         {{apiVersion: v1, kind: Pod, metadata: {{name: {name}, \
           labels: {{app.kubernetes.io/name: {app}, app.kubernetes.io/instance: {POOL}}}}}, \
           spec: {{{spec}, serviceAccountName: {account}, terminationGracePeriodSeconds: 0, \
           containers: [{{name: agent, image: never-run}}]}}}}",
        app = if account.contains("sidecar") { "slurmd" } else { "agent" }
    ));
    site.kube().sh(format!(
        "kubectl create rolebinding {name} --serviceaccount slurm:{account} \
            --role sna-join-{}
        kubectl create token {account} --bound-object-kind Pod --bound-object-name {name} >/lab/tmp/pod-token",
        site.token_id()
    ));
}

fn run_as_pod(host: &Host, arguments: &str) -> Running {
    host.spawn(format!(
        "account=/var/run/secrets/kubernetes.io/serviceaccount
        install -D /lab/tmp/pod-token $account/token; cp /lab/ca.crt $account/; printf slurm >$account/namespace
        export KUBERNETES_SERVICE_HOST=10.77.0.1 KUBERNETES_SERVICE_PORT=6443
        exec /usr/bin/slurm-node-agent {arguments} --nodeset {POOL} --listen :9900"
    ))
}

/// Returns the policy's or the controller's refusal of a request made with the pod's token.
fn refusal(site: &Site, account: &str, fields: &str) -> String {
    let request = format!(
        "{{apiVersion: slurm-node-agent.io/v1alpha1, kind: JoinRequest, metadata: {{generateName: x-}}, \
         spec: {{requester: 'system:serviceaccount:slurm:{account}', {fields}}}}}"
    );
    let output = site.kube().try_sh(format!(
        "name=$(kubectl --token $(</lab/tmp/pod-token) create --validate=false -o name -f - <<<\"{request}\")
        until kubectl get $name -o 'jsonpath={{.status}}' | grep .; do sleep 0.05; done"
    ));
    output.stdout + &output.stderr
}

#[track_caller]
fn wait_for_readiness(host: &Host, part: &str) {
    wait_for(&format!("/readyz to say {part:?}"), || {
        Some(host.try_sh("curl -s 127.0.0.1:9900/readyz").stdout)
            .filter(|said| said.starts_with(part))
            .ok_or_else(String::new)
    });
}

#[test]
fn a_daemon_sets_pod_joins_only_its_own_node_and_never_opens_it_under_a_cordon() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let name = site.name(1);
    let account = format!("sna-node-{POOL}");
    site.apply(&format!("{{apiVersion: v1, kind: Node, metadata: {{name: {name}.example.org}}, spec: {{unschedulable: true}}}}"));
    make_pod(site, &account, "agent-x", &format!("nodeName: {name}.example.org"));
    for (fields, part) in [
        (
            format!("node: elsewhere, kubernetesNode: elsewhere, pool: {POOL}"),
            "only for the Node that it runs on",
        ),
        (format!("node: elsewhere, pool: {POOL}"), "only for the Node that it runs on"),
        (
            format!("node: elsewhere, kubernetesNode: {name}.example.org, pool: {POOL}"),
            "under its Node's name",
        ),
        (
            format!("node: {name}, kubernetesNode: {name}.example.org, pool: slurm-worker-gpu"),
            "account is for the NodeSet",
        ),
    ] {
        assert_has(&refusal(site, &account, &fields), &[part]);
    }

    let host = site.prepare(1);
    host.sh("rm /usr/lib/systemd/system/slurm-node-agent.service; systemctl daemon-reload");
    let before = snapshot(&host);
    let pod = run_as_pod(&host, "daemonset");
    wait_for_readiness(&host, "ok");
    assert_eq!(site.node(name).unwrap().reason, "cordon: the Node is cordoned [slurm-node-agent]");
    assert_eq!(site.events(name, "Resumed"), [""; 0]);
    site.kubectl(&format!("uncordon {name}.example.org"));
    let (job, slurmd) = (site.start_job(name), slurmd_pid(&host));

    // The next pod brings another version.
    drop(pod);
    host.sh("cd /usr/local/bin; cp slurm-node-agent old; echo >>old; mv old slurm-node-agent");
    let pod = run_as_pod(&host, "daemonset");
    wait_for_progress(&pod, "Replaced the host's agent");
    wait_for_readiness(&host, "ok");
    assert_has(&host.sh("curl -s 127.0.0.1:9900/metrics"), &[r#"slurm_node_agent_phase{phase="Ready"} 1"#]);
    assert!(
        pod.stderr().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()),
        "{}",
        pod.stderr()
    );
    assert_eq!(slurmd_pid(&host), slurmd);
    job.finish();

    site.cli(&format!("remove {name}"));
    wait_for_readiness(&host, "The host has left");
    assert_restored(&host, &before);
    host.sh("test ! -e /usr/local/bin/slurm-node-agent");

    // The next pod does not undo the removal, unless it is told that it may.
    drop(pod);
    let pod = run_as_pod(&host, "daemonset");
    wait_for_progress(&pod, &format!("run `slurm-node-agent readmit {name}`"));
    site.assert_gone(name);
    assert_restored(&host, &before);
    assert_has(&site.cli(&format!("readmit {name}")), &["may join"]);
    wait_for_readiness(&host, "ok");
    host.sh("/usr/local/bin/slurm-node-agent leave");

    // A host that has joined already gets tied to its Node.
    drop(pod);
    host.sh(JOIN);
    let _pod = run_as_pod(&host, "daemonset");
    site.kubectl(&format!("cordon {name}.example.org"));
    site.wait_for_reason(name, "cordon");
    assert_error(
        &site.kube().try_sh(format!("slurm-node-agent drain {name} --requester cordon --reason x")),
        &["reserved for cordoned"],
    );

    // A clone with this machine's id, on another Node of that short name, does not get the member.
    site.apply(&format!("{{apiVersion: v1, kind: Node, metadata: {{name: {name}.example.net}}}}"));
    make_pod(site, &account, "agent-y", &format!("nodeName: {name}.example.net"));
    let machine = site.kubectl(&format!(
        r"get sa sna-host-{name} -o 'jsonpath={{.metadata.annotations.slurm-node-agent\.io/machine}}'"
    ));
    let twin =
        format!("node: {name}, kubernetesNode: {name}.example.net, machine: '{machine}', pool: {POOL}");
    assert_has(&refusal(site, &account, &twin), &["in use by an agent"]);

    // Nor does a new credential lift the cordon.
    site.cli(&format!("readmit {name}"));
    wait_for_status(&host, "to be refused", |status| text(&status["kubernetes"]).contains("revoked"));
    host.sh(JOIN);
    assert_has(&site.member(name)["spec"].to_string(), &["cordon", &format!("{name}.example.org")]);
    site.kubectl(&format!("delete node {name}.example.org {name}.example.net"));
}

#[test]
fn a_sidecar_drains_its_own_pods_node_and_leaves_the_rest_to_the_operator() {
    let site = Site::new();
    let account = format!("sna-sidecar-{POOL}");
    make_pod(&site, &account, "worker-0", "hostname: n1");
    assert_has(
        &refusal(&site, &account, &format!("node: n1, pod: worker-1, pool: {POOL}")),
        &["only for its own pod"],
    );
    assert_has(
        &refusal(&site, &account, &format!("node: n2, pod: worker-0, pool: {POOL}")),
        &["name in Slurm is n1"],
    );

    let host = site.prepare(1);
    host.join_by_hand();
    host.write(
        "/etc/slurm-node-agent/config.toml",
        "host.kernel_log = '/run/kmsg'\nnode.features = ['not-ours']",
    );
    host.sh("mkfifo /run/kmsg");
    site.set_pool(r#"{"health": {"units": ["sssd"], "mounts": ["/nowhere"]}}"#);
    let (job, slurmd) = (site.start_job("n1"), slurmd_pid(&host));
    let sidecar = run_as_pod(&host, "sidecar");
    assert_eq!(site.wait_for_phase("n1", "Ready")["spec"]["assigned"]["pod"], "worker-0");
    assert_error(&host.try_sh("slurm-node-agent leave"), &["Slinky pod"]);
    assert_error(&site.kube().try_sh("slurm-node-agent remove n1"), &["Slinky pod"]);

    // The operator's cordon is foreign, and lifting a drain clears no finding.
    site.scontrol("update nodename=n1 state=drain reason='slurm-operator: cordoned'");
    gpu_host::log_xid(&host, 79);
    site.wait_for_message("n1", "Healthy", "Xid 79");
    assert_eq!(site.node("n1").unwrap().reason, "slurm-operator: cordoned");
    for _ in 0..2 {
        site.scontrol("update nodename=n1 state=undrain");
        site.wait_for_reason("n1", "Xid 79");
    }
    host.sh("slurm-node-agent resume --wait");

    let first = site.member("n1")["metadata"]["uid"].clone();
    site.kubectl("delete nsm n1");
    site.wait_for_member("n1", "to return", |member| {
        member["metadata"]["uid"] != first && member["status"]["phase"] == "Ready"
    });
    job.finish();
    assert_eq!((slurmd_pid(&host), site.node("n1").unwrap().features), (slurmd, vec!["cpu".to_owned()]));

    site.kubectl("delete pod worker-0");
    drop(sidecar);
    // The controller may have seen the new Lease before its first renewal, and be waiting out 90 s.
    site.kube().try_sh(
        r#"kubectl patch lease sna-host-n1 --type merge -p '{"spec": {"leaseDurationSeconds": 1}}'
        kubectl label nsm n1 pod=gone"#,
    );
    site.wait_for_member("n1", "to go with its pod", serde_json::Value::is_null);
    assert!(site.node("n1").unwrap().is_available());
}
