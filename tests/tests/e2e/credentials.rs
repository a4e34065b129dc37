//! Credentials that outlast the cap on tokens, which the lab sets to a day as managed clusters do.

use std::time::Duration;

use sna_tests::{Host, wait_for, wait_for_within};

use crate::support::credentials::*;
use crate::support::*;

fn give_token(host: &Host, token: &str) {
    host.sh(format!(
        "sed -i 's/{}/{token}/' /var/lib/slurm-node-agent/{{,spare/}}kubeconfig",
        token_of(host)
    ));
}

fn wait_for_token(host: &Host, what: &str, test: impl Fn(&str) -> bool) {
    wait_for(what, || Some(token_of(host)).filter(|token| test(token)).ok_or_else(String::new));
}

/// Without kube-controller-manager, no lasting credential can be had.
#[test]
fn a_token_is_renewed_until_a_lasting_one_comes_and_the_host_returns_after_it_has_expired() {
    let site = Site::new();
    site.kube().sh("systemctl stop kube-controller-manager");
    let host = site.join(1);
    let job = site.start_job("n1");
    assert!(claims(&token_of(&host))["exp"].is_u64());

    let old = token_ending_in(&site, "n1", 3600);
    host.sh("systemctl stop slurm-node-agent");
    give_token(&host, &old);
    host.sh("systemctl start slurm-node-agent");
    wait_for_token(&host, "a renewal", |token| token != old && claims(token)["exp"].is_u64());

    host.sh("systemctl stop slurm-node-agent");
    site.kube().sh("systemctl start kube-controller-manager; kubectl wait secret sna-host-n1 --for create");
    let last = token_ending_in(&site, "n1", -30);
    give_token(&host, &last);
    host.sh("systemctl start slurm-node-agent");
    wait_for_token(&host, "a lasting credential", |token| claims(token)["exp"].is_null());
    wait_for_bindings(&site, &["sna-hosts"]);
    assert_eq!(site.kubectl("get secret sna-host-n1 --ignore-not-found"), "");
    job.finish();

    host.poweroff();
    wait_for_within(Duration::from_secs(70), "the token to expire", || {
        let output = site.kube().try_sh(format!("kubectl --token {last} get nsm n1"));
        if output.stderr.contains("logged in") { Ok(()) } else { Err(output.to_string()) }
    });
    host.boot();
    site.wait_for_phase("n1", "Ready");
    site.cli("drain n1 --reason back --wait");

    // An administrator of Slinky's namespace alone can revoke it.
    let as_host = keep_credential(&site);
    site.kubectl("delete serviceaccount sna-host-n1");
    wait_for_revocation(&site, &as_host);
}

#[test]
fn a_join_token_lasts_as_long_as_was_asked_and_no_longer_than_its_account() {
    let site = &Site::shared(&labs::WITH_SHORT_SLURMD_TIMEOUT).with_own_token("cpu --ttl 60d");
    let (file, id) = (site.token_file(), site.token_id());
    let days = site.kube().sh(format!(
        "end=$(slurm-node-agent token inspect {file} -o json | jq -r .expires)
        echo $((($(date -d $end +%s) - EPOCHSECONDS + 3600) / 86400))"
    ));
    assert_eq!(days, "60");
    let credential = text(&claims(&site.kube().sh(format!("cat {file}")))["credential"]);
    assert!(claims(&credential)["exp"].is_null());
    site.host(1).sh(site.join_command());
    site.cli(&format!("token revoke {id}"));
    site.refuses(&site.prepare(2), &site.join_command(), &["revoked"]);
}
