//! Each mistake gives one clear message, a failing exit and an unchanged host.

use sna_tests::wait_for;

use crate::support::*;

#[test]
fn bad_tokens() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    let (site, name) = (site.with_own_token("cpu"), site.name(1));
    let (token, join) = (site.token_file(), &site.join_command());
    let host = site.host(1);
    let with = |file: &str| format!("slurm-node-agent join --token-file {file}");
    host.sh(format!("head -c 900 {token} >/tmp/cut; : >/tmp/empty; echo hello >/tmp/other"));
    site.refuses(&host, &with("/tmp/cut"), &["cut off", "token create"]);
    site.refuses(&host, &with("/tmp/empty"), &["empty", "token create"]);
    site.refuses(&host, &with("/tmp/other"), &["not a join token"]);
    site.refuses(&host, &with("/tmp/absent"), &["does not exist"]);
    site.refuses(&host, &with("/dev/zero"), &["over the limit"]);
    let pasted = host.try_sh(with(&format!("$(cat {token})")));
    assert_error(&pasted, &["not the token"]);
    assert!(!pasted.stderr.contains("sna1.ey"));

    site.refuses(&host, &format!("{join} --nodeset gpu"), &["is for the NodeSet slurm-worker-cpu, not gpu"]);
    site.declare(name, "{nodeSet: slurm-worker-gpu}");
    site.refuses(
        &host,
        join,
        &["belongs to the NodeSet slurm-worker-gpu", "token create --nodeset slurm-worker-gpu"],
    );
    site.kubectl(&format!("delete nsm {name}"));

    let listed = || site.cli("token list -o json | jq -r .[].id");
    let id = site.token_id();
    assert_has(&listed(), &[&id]);
    site.cli(&format!("token revoke {id}"));
    site.refuses(&host, join, &["revoked", "token create"]);

    site.new_token("cpu --ttl 1s");
    let gone = [id, site.token_id()];
    wait_for("the token to expire", || {
        Some(listed()).filter(|list| !gone.iter().any(|id| list.contains(id))).ok_or_else(String::new)
    });
    site.refuses(&host, join, &["expired at", "token create"]);

    site.new_token("cpu --server https://10.77.0.1:1");
    site.refuses(&host, join, &["cannot be reached", "10.77.0.1:1", "--server"]);

    // As people save it.
    site.new_token("cpu");
    host.sh(format!(r"{{ printf '\xef\xbb\xbf  '; fold -w 70 {token} | sed 's/$/ \r/'; }} | slurm-node-agent join --token-file -"));
    site.new_token("gpu");
    site.refuses(&host, join, &["member of the NodeSet slurm-worker-cpu", "leave"]);
}

#[test]
fn a_missing_node_set_and_an_invalid_config() {
    let site = Site::new();
    let host = site.host(1);
    assert_error(
        &site.kube().try_sh("slurm-node-agent token create --nodeset cpus"),
        &["no NodeSet \"cpus\"", "slurm-worker-cpu (cpu)"],
    );
    assert_error(
        &site.kube().try_sh("slurm-node-agent -n default token create --nodeset cpu"),
        &["no NodeSets", "-n"],
    );

    host.write("/etc/slurm-node-agent/config.toml", "[node]\nfeatures = ['ok']\nwieght = 3\n");
    site.refuses(&host, JOIN, &["config.toml: line 3", "wieght", "`node.weight`"]);
    assert_error(&host.try_sh("slurm-node-agent config check"), &["line 3"]);
    host.write("/etc/slurm-node-agent/config.toml", "reserved.memory_mib = 99999999\n");
    site.refuses(&host, JOIN, &["leaves jobs none"]);
    host.sh("rm /etc/slurm-node-agent/config.toml");

    site.kubectl(&format!("delete nodeset {POOL}"));
    site.wait_for_pool("Ready", |_, ready| ready["reason"] == "NodeSetNotFound");
    site.refuses(&host, JOIN, &["no NodeSet slurm-worker-cpu", "Slinky's values"]);
}

/// With scenario 3. Its member gpu01 would fail a neighbour's `refuses`.
#[test]
fn names_that_slurm_would_expand_or_that_are_taken() {
    let site = &Site::shared(&labs::WITH_CORES_ONLY);
    let other = site.name(2);
    let host = site.host(1);
    for name in ["all", "ALL", "n[1-2]", "a,b", "default"] {
        site.refuses(&host, &format!("{JOIN} --name '{name}'"), &["not a usable node name"]);
    }
    site.refuses(&host, &format!("{JOIN} --name gpu"), &["every node of the NodeSet gpu", "--name"]);
    let declared = site.kube().try_sh(format!(
        "kubectl create -f - <<<'{{apiVersion: slurm-node-agent.io/v1alpha1, kind: NodeSetMember, metadata: {{name: all}}, spec: {{nodeSet: {POOL}}}}}'"
    ));
    assert_has(&declared.stderr, &["must be a Slurm node name"]);

    site.kubectl(r#"patch nodeset slurm-worker-gpu --type merge -p '{"spec":{"replicas":2}}'"#);
    site.refuses(&host, &format!("{JOIN} --name gpu-1"), &["a replica of the NodeSet slurm-worker-gpu"]);
    site.apply(
        "{apiVersion: v1, kind: Pod, metadata: {name: worker-x, labels: {app.kubernetes.io/name: slurmd}}, \
         spec: {hostname: podnode, containers: [{name: slurmd, image: never-run}]}}",
    );
    site.refuses(&host, &format!("{JOIN} --name podnode"), &["the Slinky pod worker-x"]);
    site.kubectl("delete pod worker-x");
    site.host(2).join_by_hand();
    site.refuses(
        &host,
        &format!("{JOIN} --name {other} --migrate"),
        &[&format!("already has a node {other} at {}", site.host(2).ip())],
    );

    let named = |hostname: &str| {
        format!(
            "unshare --uts sh -c 'mount -t proc proc /mnt; echo {hostname} >/mnt/sys/kernel/hostname; umount /mnt; exec {JOIN}'"
        )
    };
    site.refuses(&host, &named("gpu_01"), &["gpu_01", "join --name", "node.name"]);
    assert_has(&host.sh(named("GPU01.example.org")), &["gpu01 has joined"]);
}

#[test]
fn reasons_stay_text_by_every_route() {
    let site = Site::new();
    let host = site.join(1);
    let reason = r#""50%s" of $HOME `id` 'é' \n 日本 Gres=x;""#;
    site.kube().write("/lab/tmp/reason", reason);
    site.cli(r#"drain n1 --reason "$(cat /lab/tmp/reason)" --wait"#);
    assert_eq!(site.node("n1").unwrap().reason, format!("admin: {reason} [slurm-node-agent]"));
    assert_has(&site.cli("members"), &[reason]);
    site.cli("resume n1 --wait");

    site.ctl().sh("systemctl stop slurmrestd");
    host.sh(r#"slurm-node-agent drain --reason "$(cat /lab/tmp/reason)" --wait"#);
    assert_eq!(status(&host)["route"], "scontrol");
    assert_eq!(site.node("n1").unwrap().reason, format!("admin@host: {reason} [slurm-node-agent]"));

    // Another party's reason cannot drive the terminal.
    site.scontrol(r"update nodename=n1 state=drain reason=$'a\e[2Jb'");
    reconcile_now(&host);
    assert_has(&host.sh("slurm-node-agent status"), &["a [2Jb"]);
}

#[test]
fn text_that_would_not_stay_text_is_refused() {
    let site = Site::new();
    let host = site.join(1);
    assert_error(&site.kube().try_sh(r"slurm-node-agent drain n1 --reason $'a\nb'"), &[]);
    assert_error(
        &site.kube().try_sh("slurm-node-agent drain 'n[1-2]' --reason x"),
        &["no member n2", "nothing was changed"],
    );
    assert_error(&site.kube().try_sh("slurm-node-agent drain all --reason x"), &["no member all"]);
    assert_error(&site.kube().try_sh("slurm-node-agent drain --reason x"), &["name the members"]);
    for (object, spec) in [
        ("nsm n1", r#"{"drain":{"admin":{"reason":"a\nb"}}}"#),
        ("nsm n1", r#"{"drain":{"a b":{"reason":"x"}}}"#),
        ("nsm n1", r#"{"features":["a\" State=IDLE"]}"#),
        ("nsm n1", r#"{"features":["$x"]}"#),
        ("nsm n1", r#"{"nodeSet":"a b"}"#),
        ("hostpool slurm-worker-cpu", r#"{"features":["50%"]}"#),
        ("hostpool slurm-worker-cpu", r#"{"maxUnavailable":"0%"}"#),
        ("hostpool slurm-worker-cpu", r#"{"slurmctld":{"address":"10.0.0.1:6817"}}"#),
    ] {
        let output =
            site.kube().try_sh(format!(r#"kubectl patch {object} --type merge -p '{{"spec":{spec}}}'"#));
        assert!(!output.success() && output.stderr.contains("invalid"), "{spec}: {output}");
    }

    let drop_in = "cat /etc/systemd/system/slurmd.service.d/*";
    let before = host.sh(drop_in);
    site.kubectl(&format!(
        r#"patch nodeset {POOL} --type merge -p '{{"spec":{{"extraConf":"Features=é%n\"$x"}}}}'"#
    ));
    assert_has(
        &site.wait_for_pool("ConfigValid", |_, valid| valid["status"] == "False"),
        &["extraConf", "not a usable feature"],
    );
    reconcile_now(&host);
    assert_eq!(host.sh(drop_in), before);
    assert!(site.node("n1").unwrap().is_available());
}
