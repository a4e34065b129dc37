//! What scripts and tools rely on.

mod ansible;

use serde_json::{Value, json};
use sna_tests::Host;

use crate::support::*;

/// Runs a command twice, which must change something the first time only.
#[track_caller]
fn assert_changes_once(host: &Host, arguments: &str) {
    let outcomes = [(); 2].map(|()| host.json(format!("slurm-node-agent {arguments} -o json")));
    assert_eq!(
        outcomes.each_ref().map(|it| it["changed"].clone()),
        [true, false],
        "{arguments}: {outcomes:?}"
    );
}

#[track_caller]
fn error_of(host: &Host, arguments: &str, code: i32) -> Value {
    let output = host.try_sh(format!("slurm-node-agent {arguments} -o json"));
    assert_eq!(output.code, code, "{output}");
    let error = serde_json::from_str::<Value>(&output.stdout).unwrap()["error"].clone();
    assert_eq!(error["retry"], code == 75, "{output}");
    error
}

#[test]
fn commands_say_in_json_what_they_changed_and_can_be_repeated() {
    let site = Site::new();
    let (kube, host) = (site.kube(), site.prepare(1));
    let join = JOIN.trim_start_matches("slurm-node-agent ");
    assert_ne!(host.json(format!("{JOIN} --dry-run -o json"))["planned"], json!([]));
    assert_changes_once(&host, join);
    assert_eq!(host.json(format!("{JOIN} --dry-run -o json"))["planned"], json!([]));
    for arguments in ["drain --reason fans", "resume --wait"] {
        assert_changes_once(&host, arguments);
    }
    assert_eq!(host.json("slurm-node-agent accept-hardware -o json")["changed"], false);

    faults::install_script(&host, "/etc/slurm-node-agent/tests.d/fans", "true");
    let job = site.start_job("n1");
    let late = error_of(&kube, "drain n1 --reason busy --wait --timeout 1s", 75);
    assert_eq!(late["waitingFor"], json!(["n1"]));
    for arguments in [
        "drain n1 --reason fans",
        "reboot n1 --no-wait",
        "reboot n1 --cancel",
        "test n1 --tests fans",
        "test n1 --cancel",
        "maintenance create w n1 --start now --duration 1h",
        "maintenance move w --duration 2h",
        "maintenance cancel w",
        "resume n1",
    ] {
        assert_changes_once(&kube, arguments);
    }
    assert_eq!(kube.json("slurm-node-agent rotate-key --cancel -o json")["changed"], false);
    assert_has(&text(&error_of(&kube, "drain n9 --reason typo", 1)["message"]), &["no member n9"]);
    assert_has(&text(&error_of(&kube, "drain n1", 2)["message"]), &["--reason"]);
    job.finish();

    // Reinstalled while its Lease still has several seconds to run.
    host.write("/etc/slurm-node-agent/conf.d/01.toml", "kubernetes.heartbeat_seconds = 5");
    host.sh("systemctl restart slurm-node-agent");
    site.kubectl("wait lease sna-host-n1 --for 'jsonpath={.spec.leaseDurationSeconds}=15'");
    host.reset();
    let output = site.prepare(1).try_sh(JOIN);
    assert!(output.success() && output.stderr.contains("for the Lease of the last agent"), "{output}");
    assert_changes_once(&host, "leave");
    site.assert_gone("n1");
    site.join(2);
    assert_changes_once(&kube, "remove n2");
    let token = kube.json("slurm-node-agent token create --nodeset cpu -o json");
    assert!(text(&token["token"]).starts_with("sna1."));
    assert_changes_once(&kube, &format!("token revoke {}", text(&token["id"])));

    site.ctl().sh("systemctl stop slurmrestd");
    site.new_token("cpu");
    error_of(&site.prepare(3), join, 75);
    kube.sh("systemctl kill --signal KILL kube-apiserver; systemctl stop kube-apiserver");
    error_of(&kube, "members", 75);
    error_of(&site.host(3), join, 75);
}
