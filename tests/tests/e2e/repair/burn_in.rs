//! Tests of one host, with the real stress-ng and fio and with tests of the site's own.

use sna_tests::wait_for;

use super::{incidents, install_test};
use crate::support::labs::with_quick_backfill;
use crate::support::*;

const BRIEFLY: &str = r#"{"name": "stress-ng", "seconds": 1}, {"name": "fio", "seconds": 1}"#;

fn result(site: &Site, name: &str, test: &str) -> serde_json::Value {
    let results = site.member(name)["status"]["agent"]["tests"]["results"].clone();
    results.as_array().into_iter().flatten().find(|it| it["name"] == test).cloned().unwrap_or_default()
}

#[test]
fn stress_ng_and_fio_gate_a_join() {
    let site = with_quick_backfill(&[]);
    let set_options = |options: &str| {
        site.set_pool(&format!(r#"{{"tests": {{"atJoin": ["stress-ng", "fio"], "options": [{options}]}}}}"#));
    };
    set_options(BRIEFLY);
    let [good, bare, slow] = [1, 2, 3].map(|number| site.prepare(number));
    good.install_tools();
    good.sh(site.join_command());
    for test in ["stress-ng", "fio"] {
        let result = result(&site, "n1", test);
        assert!(result["verdict"] == "Passed" && result["score"].as_u64() > Some(0), "{result}");
    }
    site.runs_a_job("n1");

    // Without the tools, the host neither passes nor has a fault.
    assert_has(&bare.try_sh(site.join_command()).to_string(), &["stress-ng is not installed"]);
    let waiting = site.submit_job("n2");
    assert_eq!((site.node("n2").unwrap().is_available(), incidents(&site, "n2").len()), (false, 0));
    bare.install_tools();
    bare.sh("slurm-node-agent resume --wait");
    waiting.finish();
    assert_eq!(result(&site, "n2", "fio")["verdict"], "Passed");

    // The lab's hosts share one disk, so only this one's limit makes fio fail.
    site.cli("remove 'n[1-2]'");
    set_options(&BRIEFLY.replace(r#""fio","#, r#""fio", "minScore": 1000000000,"#));
    slow.install_tools();
    let output = slow.try_sh(site.join_command());
    assert_eq!(output.code, 3, "{output}");
    site.wait_for_reason("n3", "fio is too slow");
    site.scontrol("update nodename=n3 state=resume");
    site.wait_for_reason("n3", "minScore is 1000000000");
    set_options(BRIEFLY);
    site.wait_until_open("n3");
}

#[test]
fn a_request_waits_for_jobs_finds_the_straggler_and_ends_at_its_deadline() {
    let site = with_quick_backfill(&[]);
    site.set_pool(r#"{"tests": {"options": [{"name": "stuck", "timeoutSeconds": 1}]}}"#);
    let hosts = site.join_all([1, 2, 3, 4]);
    for (host, score) in hosts.iter().zip([100, 104, 98, 60]) {
        install_test(host, "sums", &format!("touch /run/tested; echo score: {score}"));
    }
    let job = site.start_job("n1");
    let command = site.kube().spawn("slurm-node-agent test 'n[1-3]' --tests sums --wait");
    wait_for_progress(&command, "n1: waiting for jobs to end");
    assert!(!hosts[0].try_sh("test -e /run/tested").success(), "a test ran beside a job");
    job.finish();
    assert_has(&command.finish().stdout, &["n1 has passed: sums passed (100)", "n3 has passed"]);
    site.wait_for_bundle(POOL, |bundle| bundle.to_string().contains("\"score\":100"));

    let output = site.kube().try_sh("slurm-node-agent test n4 --tests sums --wait");
    site.wait_for_reason("n4", "sums is too slow: it scored 60, and the pool's median is");
    assert_eq!(output.code, 1, "{output}");

    install_test(&hosts[0], "stuck", "sleep 777 & wait");
    let output = hosts[0].try_sh("slurm-node-agent test --tests stuck --wait");
    assert_has(&output.stdout, &["stuck failed: it had not ended after 1 s"]);
    assert!(!hosts[0].try_sh("pgrep -x sleep").success(), "a process outlived its test");

    let output = site.kube().try_sh("slurm-node-agent test n2 --tests nothing --wait");
    assert_eq!(output.code, 3, "{output}");
    site.runs_a_job("n2");
}

#[test]
fn a_test_of_an_idle_host_gives_way_to_a_job() {
    let site = with_quick_backfill(&[]);
    let host = site.join(1);
    install_test(&host, "long", "exec sleep 777");
    site.set_pool(r#"{"tests": {"whenIdle": ["long"], "idleSeconds": 2}}"#);
    let wait_for_test = || {
        wait_for("the test", || {
            host.try_sh("pgrep -x sleep").success().then_some(()).ok_or_else(|| site.member("n1").to_string())
        })
    };
    wait_for_test();
    site.wait_for_phase("n1", "Testing");
    let seen = site.ctl().sh("srun -p cpu --mem 1 -D /tmp sh -c 'pgrep -fc \"^sleep 777\" || true'");
    assert_eq!(seen, "0", "the job met the test");

    wait_for_test();
    site.set_pool(r#"{"tests": null}"#);
    site.wait_for_phase("n1", "Ready");
    assert!(!host.try_sh("pgrep -x sleep").success() && incidents(&site, "n1").is_empty());
}
