use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use sna_health::MonitorSetup;

use crate::host::*;

/// `$here` is the host's directory.
pub fn script(host: &Host, name: &str, body: &str) {
    let path = format!("checks.d/{name}");
    host.write(&path, &format!("#!/bin/sh\nhere='{}'\n{body}\n", host.path("").display()));
    host.chmod("checks.d", 0o755);
    host.chmod(&path, 0o755);
}

async fn first_findings(host: &Host) -> Vec<String> {
    let mut shown = summary(&report(&host.start().await));
    shown.sort();
    shown
}

/// The script wrote a process id to `pid`.
async fn process_ends(host: &Host) {
    let stat = format!("/proc/{}/stat", fs::read_to_string(host.path("pid")).unwrap().trim());
    eventually("the process ends", || fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z ")))
        .await;
}

#[tokio::test]
async fn exit_codes_are_those_of_nagios() {
    let host = Host::new();
    script(&host, "0", "echo fine");
    script(&host, "1", "echo 'fan slow | rpm=900'; exit 1");
    script(&host, "2.sh", r"printf '\357\273\277\r\nfan\033[2J dead\r\nmore\n'; exit 2");
    script(&host, "3", "echo 'no sensor' >&2; exit 3");
    script(&host, "env", r#"echo "$SLURMD_NODENAME in $PWD$CARGO_PKG_NAME$HOME"; cat; exit 1"#);
    assert_eq!(
        first_findings(&host).await,
        [
            "drain script: script 2.sh failed: fan [2J dead",
            "report script: script 1 warns: fan slow",
            "report script: script 3 gave no verdict (exit status: 3): no sensor",
            "report script: script env warns: gpu01 in /",
        ]
    );
}

#[tokio::test]
async fn output_is_bounded_and_a_changing_figure_is_no_news() {
    let host = Host::new();
    script(
        &host,
        "loud",
        r#"echo >>"$here/runs"; tr '\n' 9 <"$here/runs"; head -c 3000000 /dev/zero | tr '\0' x; exit 2"#,
    );
    let monitor = host.start().await;
    let first = report(&monitor);
    assert!(first.findings[0].drains && first.findings[0].message.len() <= 240);
    eventually("it ran again", || fs::read(host.path("runs")).unwrap().len() >= 3).await;
    assert_eq!(report(&monitor), first);
    host.remove("checks.d/loud");
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn a_timeout_kills_all_that_the_script_started() {
    let host = Host::with(policy(json!({"scriptTimeoutSeconds": 2, "scriptIntervalSeconds": 3600})));
    script(&host, "slow", r#"trap '' TERM; setsid sleep 600 & echo $! >"$here/pid"; wait"#);
    assert_eq!(first_findings(&host).await, ["drain script: script slow did not finish in 2 s"]);
    process_ends(&host).await;
}

#[tokio::test]
async fn what_a_script_leaves_behind_is_killed_and_not_waited_for() {
    let host = Host::new();
    script(
        &host,
        "forks",
        r#"(setsid sh -c 'sleep 600 & echo $!; exec >&-; wait' &) | cat >"$here/pid" & until [ -s "$here/pid" ]; do :; done"#,
    );
    assert!(first_findings(&host).await.is_empty());
    process_ends(&host).await;
}

#[tokio::test]
async fn leftovers_are_ignored_and_unsafe_files_are_not_run() {
    let host = Host::new();
    for name in
        ["a~", "#a#", ".a.swp", "a.dpkg-old", "a.rpmsave", "a.disabled", "README", "open", "plain", "a b"]
    {
        script(&host, name, "exit 2");
    }
    host.chmod("checks.d/open", 0o775);
    host.chmod("checks.d/plain", 0o644);
    host.write("public/tool", "#!/bin/sh\nexit 2\n");
    host.chmod("public/tool", 0o755);
    host.chmod("public", 0o777);
    symlink(host.path("public/tool"), host.path("checks.d/link")).unwrap();
    let shown = first_findings(&host).await;
    assert_eq!(shown.len(), 4, "{shown:#?}");
    for (shown, name) in shown.iter().zip(["a b", "link", "open", "plain"]) {
        assert!(shown.starts_with(&format!("report script: script {name} is not run: ")), "{shown}");
    }
}

#[tokio::test]
async fn nothing_runs_from_a_writable_directory_or_of_another_owner() {
    let host = Host::new();
    script(&host, "check", "exit 2");
    host.chmod("checks.d", 0o1777);
    assert!(first_findings(&host).await[0].ends_with("checks.d is writable by its group or by others"));

    host.chmod("checks.d", 0o755);
    // Root gives the file away; for anyone else it is foreign already.
    _ = std::os::unix::fs::chown(host.path("checks.d/check"), Some(65_534), None);
    let monitor = launch(MonitorSetup { script_owner: 0, ..host.setup() });
    until(&monitor, |report| report.complete).await;
    assert!(summary(&report(&monitor))[0].ends_with("check is not owned by root"));
}

#[tokio::test]
async fn an_idle_script_gives_way_to_a_job_and_keeps_its_verdict() {
    let mut host = Host::with(policy(json!({"idleScripts": ["burn"], "scriptTimeoutSeconds": 600})));
    let body = r#"[ -e "$here/slow" ] || exit 2; setsid sleep 600 & echo $! >"$here/id"; mv "$here/id" "$here/pid"; sleep 600"#;
    script(&host, "burn", body);
    assert!(first_findings(&host).await.is_empty());

    let monitor = launch(host.setup());
    monitor.set_idle(true);
    until(&monitor, |report| report.complete).await;
    let failed = ["drain script: script burn failed"];
    assert_shows(&monitor, &failed);
    host.write("slow", "");
    eventually("it runs again", || host.path("pid").exists()).await;
    monitor.set_idle(false);
    process_ends(&host).await;
    assert_shows(&host.restart(monitor).await, &failed);
}

#[tokio::test]
async fn a_script_does_not_inherit_the_agents_oom_score() {
    let host = Host::new();
    script(&host, "score", "cat /proc/self/oom_score_adj; exit 1");
    assert_eq!(first_findings(&host).await, ["report script: script score warns: 0"]);
}

#[tokio::test]
async fn a_finding_follows_the_script_to_its_next_fault() {
    let host = Host::new();
    script(&host, "fans", r#"cat "$here/says"; exit 2"#);
    host.write("says", "fan dead");
    let monitor = host.start().await;
    host.write("says", "pump dry");
    until_shows(&monitor, &["drain script: script fans failed: pump dry"]).await;
}

#[tokio::test]
async fn a_slow_script_holds_up_neither_the_inventory_nor_a_fault() {
    let mut host = Host::with(policy(json!({"scriptTimeoutSeconds": 600})));
    script(&host, "slow", "sleep 600");
    let monitor = launch(host.setup());
    until(&monitor, |report| report.inventory.is_some()).await;
    host.log("NVRM: Xid (PCI:0000:2a:00): 79, GPU has fallen off the bus.\n");
    until(&monitor, |report| report.findings.len() == 1).await;
    assert!(!report(&monitor).complete);
    host.stop(monitor).await;

    // A reboot ends the latch only once every check has passed.
    host.boot = "second";
    let monitor = launch(host.setup());
    until(&monitor, |report| report.inventory.is_some()).await;
    assert!(report(&monitor).findings[0].drains && !report(&monitor).complete);
    host.remove("checks.d/slow");
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn a_fault_during_a_resume_is_published_at_once_and_stays() {
    let host = Host::with(policy(json!({"scriptTimeoutSeconds": 600})));
    script(&host, "slow", r#"while [ -e "$here/hold" ]; do : >"$here/held"; sleep 0.05; done"#);
    host.log("NVRM: Xid (PCI:0000:2a:00): 79, x\n");
    let monitor = host.start().await;
    host.write("hold", "");
    let meanwhile = async {
        eventually("the pass is held", || host.path("held").exists()).await;
        host.log("NVRM: Xid (PCI:0000:3b:00): 48, x\n");
        until(&monitor, |report| report.findings.len() == 2).await;
        host.remove("hold");
    };
    tokio::join!(resume(&monitor), meanwhile);
    assert_shows(&monitor, &["latch xid: GPU 0000:3b:00.0 logged Xid 48: double-bit ECC error"]);
}
