//! What a host asks of the API server, by that server's audit log.

use sna_tests::{Request, requests_of_n1, wait_for};

use crate::support::credentials::wait_for_bindings;
use crate::support::gpu_host::log_xid;
use crate::support::*;

#[test]
fn a_host_is_quiet_when_idle_patient_when_refused_and_lists_again_after_a_410() {
    let site = Site::new();
    site.host(1).write("/etc/slurm-node-agent/config.toml", "host.kernel_log = '/run/kmsg'");
    site.host(1).sh("mkfifo /run/kmsg");
    site.join(1);
    site.cli("drain n1 --reason settled --wait");
    site.cli("resume n1 --wait");
    an_idle_host_only_renews_its_lease(&site);
    one_connection_carries_all_and_its_silence_is_noticed(&site);
    a_full_priority_level_is_left_alone_for_as_long_as_it_asks(&site);
    refusals_are_met_with_longer_pauses(&site);
    an_expired_watch_is_listed_again(&site);
    only_connection(&site);
}

/// The requests from now on, once `enough` says so.
fn next_requests(site: &Site, cause: impl FnOnce(), enough: impl Fn(&[Request]) -> bool) -> Vec<Request> {
    let earlier = requests_of_n1(site).len();
    cause();
    wait_for("requests", || {
        let requests = requests_of_n1(site).split_off(earlier);
        if enough(&requests) { Ok(requests) } else { Err(format!("{requests:#?}")) }
    })
}

fn is_beat(request: &Request) -> bool {
    request.verb == "patch" && request.path.contains("/leases/sna-host-n1")
}

fn is_for_member(request: &&Request) -> bool {
    !request.is_write() && request.path.contains("/nodesetmembers")
}

/// Scenario 23. `make bench` counts for ten minutes.
fn an_idle_host_only_renews_its_lease(site: &Site) {
    let quiet =
        |requests: &[Request]| requests.last_chunk::<4>().is_some_and(|last| last.iter().all(is_beat));
    next_requests(site, || {}, quiet);
    let watches = requests_of_n1(site).into_iter().filter(|request| request.verb == "watch");
    watches.for_each(|watch| assert_has(&watch.path, &["fieldSelector=metadata.name"]));
}

/// Waits until the host has one connection to the API server, and returns its port.
fn only_connection(site: &Site) -> String {
    wait_for("one connection", || {
        let open = site.host(1).sh("ss -Htn state established dport = :6443 | awk '{print $3}'");
        let port = open.rsplit_once(':').filter(|_| open.lines().count() == 1);
        port.map(|(_, port)| port.to_owned()).ok_or(open.clone())
    })
}

fn one_connection_carries_all_and_its_silence_is_noticed(site: &Site) {
    let (host, port) = (site.host(1), only_connection(site));
    site.cli("drain n1 --reason multiplexed --wait");
    assert_eq!(only_connection(site), port);
    host.sh(format!(
        "nft 'table ip silent {{ chain in {{ type filter hook input priority 0; tcp dport {port} drop; }}; }}'"
    ));
    site.cli("resume n1 --wait");
    host.sh("nft destroy table ip silent");
    assert_ne!(only_connection(site), port);
}

fn a_full_priority_level_is_left_alone_for_as_long_as_it_asks(site: &Site) {
    for level in ["sna-hosts-slurm", "sna-hosts-slurm.leases"] {
        let served = format!(r#"^apiserver_flowcontrol_dispatched_requests_total.*level="{level}""#);
        assert!(!site.kubectl(&format!("get --raw /metrics | grep '{served}'")).ends_with(" 0"));
    }
    let port = only_connection(site);
    // A level with no share still takes one request at a time, so a request that never ends fills it.
    let meta = "{name: sna-full, labels: {app.kubernetes.io/managed-by: slurm-node-agent}}";
    site.apply(&format!(
        "{{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {meta}, spec: {{type: Limited,
          limited: {{nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {{type: Reject}}}}}}}}"
    ));
    site.kubectl(
        r#"get flowschema sna-hosts-slurm -o json | jq '.metadata = {name: "sna-full", labels: {"app.kubernetes.io/managed-by": "slurm-node-agent"}}
            | .spec.matchingPrecedence = 100 | .spec.priorityLevelConfiguration.name = "sna-full"' | kubectl create -f -"#
    );
    let endless = site.kube().spawn(
        r#"token=$(kubectl -n sna-hosts-slurm create token default)
        while sleep 0.1; do
            curl -s --cacert /lab/ca.crt --oauth2-bearer "$token" -H 'Content-Type: application/json' --http1.1 -X POST -T - \
                https://10.77.0.1:6443/apis/authentication.k8s.io/v1/selfsubjectreviews --max-time 55 < <(echo; sleep 55) || true
        done"#,
    );
    wait_for_status(&site.host(1), "to be refused", |report| text(&report["kubernetes"]).contains("429"));
    // Its status has news, which it would otherwise try to write four times a second.
    let hold = || drop(site.host(1).sh("slurm-node-agent drain --reason busy"));
    let to_kubernetes = |requests: &[Request]| -> Vec<f64> {
        requests.iter().filter(|request| !request.is_for_slurm()).map(|request| request.time).collect()
    };
    let times = to_kubernetes(&next_requests(site, hold, |requests| to_kubernetes(requests).len() >= 4));
    // Two may go out together, before the answer to either.
    assert!(times.windows(3).all(|three| three[2] - three[0] >= 1.0), "{times:?}");
    site.wait_for_reason("n1", "busy");
    assert_eq!(only_connection(site), port);
    drop(endless);
    site.kubectl("delete flowschema,prioritylevelconfiguration sna-full");
    site.host(1).sh("slurm-node-agent resume");
}

/// Scenario 22.
fn refusals_are_met_with_longer_pauses(site: &Site) {
    let host = site.host(1);
    // The controller would mend the binding.
    wait_for_bindings(site, &["sna-hosts"]);
    site.kube().sh("systemctl stop sna-controller; kubectl get rolebinding sna-hosts -o json |
        jq 'del(.metadata.resourceVersion)' >/lab/tmp/binding; kubectl delete rolebinding sna-hosts");
    wait_for_status(&host, "to be refused", |report| text(&report["kubernetes"]).contains("revoked"));
    let restart = || drop(host.sh("systemctl restart slurm-node-agent"));
    let requests =
        next_requests(site, restart, |requests| requests.iter().filter(is_for_member).count() >= 4);
    let times: Vec<f64> = requests.iter().filter(is_for_member).map(|request| request.time).collect();
    for (pair, least) in times.windows(2).zip([0.7, 1.5, 3.1]) {
        assert!(pair[1] - pair[0] > least, "{requests:#?}");
    }
    let beats: Vec<f64> = requests.iter().filter(|request| is_beat(request)).map(|beat| beat.time).collect();
    assert!(beats.len() as f64 <= 4.0 + 2.0 * (beats[beats.len() - 1] - beats[0]), "{requests:#?}");

    // The checks go on meanwhile.
    log_xid(&host, 79);
    site.wait_for_reason("n1", "Xid 79");
    host.sh("slurm-node-agent resume");
    site.kubectl("create -f /lab/tmp/binding");
    site.kubectl(r#"patch nsm n1 --type merge -p '{"spec": {"features": ["back"]}}'"#);
    site.wait_for_phase("n1", "Ready");
}

/// Scenario 21. A restarted API server has no history, and answers a watch from before with 410.
fn an_expired_watch_is_listed_again(site: &Site) {
    let host = site.host(1);
    // With no beat to fail, only the watch itself can bring the news.
    host.write("/etc/slurm-node-agent/conf.d/01-slow.toml", "kubernetes.heartbeat_seconds = 600");
    site.kubectl("wait lease sna-host-n1 --for 'jsonpath={.spec.leaseDurationSeconds}=1800'");
    host.sh("systemctl kill --signal STOP slurm-node-agent");
    site.kubectl(
        r#"patch lease sna-host-n1 --type merge -p '{"metadata": {"labels": {"later": "version"}}}'"#,
    );
    site.restart_api_server();
    site.kubectl(r#"patch nsm n1 --type merge -p '{"spec": {"drain": {"admin": {"reason": "meanwhile"}}}}'"#);
    let wake = || {
        host.sh("systemctl kill --signal CONT slurm-node-agent");
        site.wait_for_reason("n1", "meanwhile");
    };
    let requests =
        next_requests(site, wake, |requests| requests.iter().any(|request| request.verb == "list"));
    let verbs: Vec<&str> =
        requests.iter().filter(is_for_member).map(|request| request.verb.as_str()).collect();
    assert_eq!(verbs[..2], ["watch", "list"], "{requests:#?}");
}
