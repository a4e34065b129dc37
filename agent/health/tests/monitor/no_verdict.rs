//! A check without a verdict keeps its last one, and one that can no longer run is a fault.

use serde_json::json;
use sna_health::Monitor;

use crate::host::*;
use crate::scripts::script;

const FAILED: &str = "drain script: script check failed";

type Damage = fn(&Host);

/// Each with a word of its cause and of its fix.
const UNRUNNABLE: [(Damage, &str, &str); 5] = [
    (|host| host.chmod("checks.d/check", 0o775), "writable", "chmod go-w"),
    (|host| host.chmod("checks.d/check", 0o644), "executable", "chmod u+x"),
    (|host| rewrite(host, "#!/usr/bin/env sh\r\nexit 0\r\n"), "CRLF", "dos2unix"),
    (|host| rewrite(host, "#!/no/such/shell\n"), "No such file", "#! line"),
    (|host| rewrite(host, "#!/usr/bin/env no-such-shell\n"), "127", "#! line"),
];

fn rewrite(host: &Host, text: &str) {
    host.write("checks.d/check", text);
    host.chmod("checks.d/check", 0o755);
}

/// Nothing runs unless the test asks for it.
async fn running(body: &str) -> (Host, Monitor) {
    let host = Host::with(unhurried(json!({"scriptIntervalSeconds": 86_400})));
    script(&host, "check", body);
    let monitor = host.start().await;
    (host, monitor)
}

#[tokio::test]
async fn a_failing_script_without_a_verdict_keeps_draining() {
    let silent: [Damage; 2] =
        [|host| script(host, "check", "kill -9 $$"), |host| script(host, "check", "exit 3")];
    for damage in silent.into_iter().chain(UNRUNNABLE.map(|(damage, ..)| damage)) {
        let (mut host, mut monitor) = running("exit 2").await;
        damage(&host);
        resume(&monitor).await;
        for boot in ["first", "second"] {
            host.boot = boot;
            monitor = host.restart(monitor).await;
            let shown = summary(&report(&monitor));
            assert!(shown.len() == 2 && shown[0] == FAILED, "{shown:#?}");
        }
        host.remove("checks.d/check");
        resume_shows(&monitor, &[]).await;
    }
}

#[tokio::test]
async fn a_script_that_has_run_and_no_longer_can_drains() {
    for (damage, cause, fix) in UNRUNNABLE {
        let (mut host, monitor) = running("exit 0").await;
        damage(&host);
        host.boot = "second";
        let monitor = host.restart(monitor).await;
        let found = report(&monitor).findings;
        let named = found.len() == 1 && found[0].message.contains(cause) && found[0].next_step.contains(fix);
        assert!(named && found[0].drains, "{found:#?}");

        host.saved = Default::default();
        let never_ran = report(&host.start().await).findings;
        assert!(never_ran.len() == 1 && !never_ran[0].drains, "{never_ran:#?}");

        script(&host, "check", "exit 0");
        resume_shows(&monitor, &[]).await;
    }
}

#[tokio::test]
async fn an_unreadable_directory_drains_and_a_removed_one_does_not() {
    let (mut host, monitor) = running("exit 2").await;
    host.remove("checks.d");
    host.write("checks.d", "");
    let monitor = host.restart(monitor).await;
    let shown = summary(&report(&monitor));
    assert!(
        shown[0] == FAILED && shown[1].starts_with("drain") && shown[1].contains("cannot be read"),
        "{shown:#?}"
    );
    host.remove("checks.d");
    assert_shows(&host.restart(monitor).await, &[]);
}

#[tokio::test]
async fn a_kernel_log_that_was_readable_drains() {
    let mut host = Host::new();
    let monitor = host.start().await;
    host.remove("kmsg");
    host.boot = "second";
    let monitor = host.restart(monitor).await;
    let shown = summary(&report(&monitor));
    assert!(matches!(&shown[..], [one] if one.starts_with("drain log: ")), "{shown:?}");
    host.write("kmsg", "");
    until_shows(&monitor, &[]).await;
}
