//! What a host and a join token may do, and who may take a name.

use crate::support::credentials::*;
use crate::support::*;

by_both_routes!(a_host_can_touch_only_its_own_objects_and_only_while_a_member, Site::shared_by);

fn a_host_can_touch_only_its_own_objects_and_only_while_a_member(site: &Site) {
    let (name, other) = (site.name(1), site.name(2));
    site.join_all([1, 2]);
    let as_host = keep_credential(site);
    site.kube().sh(format!("{as_host} get nsm {name}; {as_host} get secret sna-pool-{POOL}"));
    let event = format!(
        "apiVersion: events.k8s.io/v1, kind: Event, metadata: {{name: x}}, eventTime: \"2026-01-01T00:00:00.000000Z\", \
                 action: X, reason: X, type: Normal, reportingController: x, reportingInstance: x, \
                 regarding: {{kind: NodeSetMember, name: {other}, namespace: slurm}}"
    );
    let history = format!(
        "apiVersion: slurm-node-agent.io/v1alpha1, kind: HostHistory, metadata: {{name: {other}}}, spec: {{}}"
    );
    for arguments in [
        &format!(r#"patch nsm {other} --type merge -p '{{"spec":{{"features":["x"]}}}}'"#),
        &format!(
            r#"patch nsm {other} --subresource status --type merge -p '{{"status":{{"phase":"Ready"}}}}'"#
        ),
        &format!(r#"patch nsm {name} --type merge -p '{{"spec":{{"features":["x"]}}}}'"#),
        &format!("delete nsm {other}"),
        &format!("delete nsm {name}"),
        &format!(r#"patch lease sna-host-{other} --type merge -p '{{"spec":{{"holderIdentity":"x"}}}}'"#),
        &format!("create token sna-host-{other}"),
        &format!("create token sna-host-{other} -n {HOSTS}"),
        &format!("get secret sna-host-{other} -n {HOSTS}"),
        "create token default",
        r#"patch lease sna-leader --type merge -p '{"spec":{"holderIdentity":"x"}}'"#,
        &format!("apply --server-side --validate=false -f - <<<'{{{history}}}'"),
        &format!("create --validate=false -f - <<<'{{{history}}}'"),
        "get configmap slurm-config",
        "get secret slurm-auth-jwt",
        "get secrets",
        &format!(
            "get --raw '/api/v1/namespaces/slurm/secrets?watch=1&fieldSelector=metadata.name%3Dsna-pool-{POOL}'"
        ),
        &format!(r#"patch configmap sna-pool-{POOL} -p '{{"data":{{"x":"y"}}}}'"#),
        &format!("create --validate=false -f - <<<'{{{event}}}'"),
    ] {
        assert_forbidden(site, &as_host, arguments);
    }
    let mirror = format!(
        r#"patch nsm {name} --subresource status --type merge -p '{{"status":{{"slurm":{{"reason":"x"}}}}}}'"#
    );
    assert_has(&site.kube().try_sh(format!("{as_host} {mirror}")).stderr, &["only the controller may write"]);
    // A date that Kubernetes takes and the controller cannot read would stall it for everyone.
    let far = r#"[{"op":"replace","path":"/status/conditions/0/lastTransitionTime","value":"9999-12-31T23:59:59Z"}]"#;
    let output =
        site.kube().try_sh(format!("{as_host} patch nsm {name} --subresource status --type json -p '{far}'"));
    assert_has(&output.stderr, &["should match"]);
    let jwt_key = site.kube().sh("base64 -w0 /lab/jwt.key");
    assert!(!site.kubectl(&format!("get secret,configmap sna-pool-{POOL} -o json")).contains(&jwt_key));

    site.cli(&format!("remove {name}"));
    wait_for_revocation(site, &as_host);
}

#[test]
fn a_join_token_can_only_ask_and_cannot_pose_as_another() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    let name = site.name(1);
    let id = site.token_id();
    let kubectl = format!("kubectl --as system:serviceaccount:slurm:sna-join-{id}");
    let request = "apiVersion: slurm-node-agent.io/v1alpha1, kind: JoinRequest, metadata: {name: x}";
    for arguments in [
        &format!("get secret sna-pool-{POOL}"),
        "get nsm",
        &format!("create -f - <<<'{{{request}, spec: {{node: {name}, pool: {POOL}}}}}'"),
    ] {
        assert_forbidden(site, &kubectl, arguments);
    }

    site.cli("token create --nodeset gpu");
    let spec = format!(
        "node: {name}, pool: slurm-worker-gpu, requester: \"system:serviceaccount:slurm:sna-join-{id}\""
    );
    site.kube().sh(format!("{kubectl} create -f - <<<'{{{request}, spec: {{{spec}}}}}'"));
    site.kubectl("wait joinrequest/x --for jsonpath={.status.refusal}");
    assert_has(&site.kubectl("get joinrequest x"), &["is for the NodeSet slurm-worker-cpu"]);
    site.kubectl("delete joinrequest x");
}

#[test]
fn a_credential_dies_with_a_member_whose_finalizer_was_stripped_and_the_host_stays() {
    let site = Site::new();
    let host = site.join(1);
    let as_host = keep_credential(&site);
    let job = site.start_job("n1");
    site.kube().sh(r#"systemctl stop sna-controller; kubectl patch nsm n1 --type merge -p '{"metadata":{"finalizers":null}}'; kubectl delete nsm n1"#);
    site.restart_controller();
    wait_for_revocation(&site, &as_host);
    wait_for_status(&host, "to notice", |report| {
        text(&report["kubernetes"]).contains("revoked") && report["phase"] == "Ready"
    });
    job.finish();

    // Joining again mends it, and disturbs nothing.
    let slurmd = slurmd_pid(&host);
    host.sh(JOIN);
    site.wait_for_phase("n1", "Ready");
    assert_eq!(slurmd_pid(&host), slurmd);
}

#[test]
fn a_name_in_use_is_refused_until_its_machine_returns_or_it_is_readmitted() {
    let site = &Site::shared(&labs::FOR_LEAVING);
    let (name, other) = (site.name(1), site.name(2));
    let (host, rival) = (site.join(1), site.prepare(2));
    let as_host = keep_credential(site);
    host.sh("slurm-node-agent drain --requester fans --reason 'fan 3'");
    site.kubectl(&format!(r#"patch nsm {name} --type merge -p '{{"spec":{{"features":["rack7"]}}}}'"#));
    site.wait_for_phase(name, "Drained");
    site.refuses(
        &rival,
        &format!("{JOIN} --name {name}"),
        &[&format!("Another machine holds the name {name}"), &format!("readmit {name}")],
    );

    // Reinstalled, the same machine gets back its name, its spec and its holds.
    host.reset();
    site.wait_for_phase(name, "Unknown");
    site.refuses(&rival, &format!("{JOIN} --name {name}"), &["Another machine"]);
    assert_has(&site.prepare(1).sh(JOIN), &["fans@host: fan 3"]);
    assert!(site.node(name).unwrap().features.contains(&"rack7".to_owned()));
    host.sh("slurm-node-agent resume --requester fans --wait");
    site.runs_a_job(name);
    wait_for_revocation(site, &as_host);

    // Another machine does not get the name from under a job.
    let job = site.start_job(name);
    site.cli(&format!("readmit {name}"));
    site.refuses(
        &rival,
        &format!("{JOIN} --name {name}"),
        &[&format!("Slurm has jobs on the node {name} at {}", host.ip())],
    );
    job.finish();
    site.wait_until_open(name);
    host.poweroff();
    rival.sh(format!("{JOIN} --name {name}"));
    assert_eq!(site.ctl().sh(format!("srun -w {name} hostname")), other);
}

#[test]
fn a_kubeconfig_works_in_place_of_a_token_and_is_not_kept() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT);
    let name = site.name(1);
    let host = site.host(1);
    host.sh("slurm-node-agent join --kubeconfig /lab/admin.kubeconfig --nodeset cpu");
    let user = host.sh("kubectl --kubeconfig /var/lib/slurm-node-agent/kubeconfig auth whoami -o jsonpath={.status.userInfo.username}");
    assert_eq!(user, format!("system:serviceaccount:{HOSTS}:sna-host-{name}"));
}

#[test]
fn a_deleted_lease_is_mended() {
    let site = &Site::shared(&labs::FOR_LEAVING);
    let name = site.name(1);
    site.join(1);
    site.kubectl(&format!("delete lease sna-host-{name}"));
    site.wait_for_event(name, "AgentSilent");
    site.cli(&format!("drain {name} --reason mended --wait"));
}
