//! Probes, metrics and colour.

use sna_tests::{Host, wait_for};

use crate::support::*;

#[track_caller]
fn wait_for_metric(host: &Host, address: &str, line: &str) {
    wait_for(line, || {
        let text = host.try_sh(format!("curl -s {address}/metrics")).stdout;
        if text.lines().any(|found| found == format!("slurm_node_agent_{line}")) { Ok(()) } else { Err(text) }
    });
}

#[test]
fn metrics_follow_a_drain_and_stay_on_loopback_until_told_otherwise() {
    let site = &Site::shared(&labs::FOR_UNREACHABLE_NODES);
    let (site, name) = (site.in_own_pool(), site.name(1));
    let (host, kube) = (site.join(1), site.kube());
    site.cli(&format!("drain {name} --reason 'not a label' --wait"));
    wait_for_metric(&host, "127.0.0.1:9817", r#"phase{phase="Drained"} 1"#);
    wait_for_metric(&host, "127.0.0.1:9817", r#"actions_total{action="drain",result="ok"} 1"#);
    wait_for_metric(
        &kube,
        "127.0.0.1:9818",
        &format!(r#"controller_members{{phase="Drained",pool="{}"}} 1"#, site.pool()),
    );
    for (daemon, port) in [(&host, 9817), (&kube, 9818)] {
        assert_eq!(daemon.sh(format!("curl -sf 127.0.0.1:{port}/{{healthz,readyz}}")), "ok\nok");
        assert!(!daemon.sh(format!("curl -sf 127.0.0.1:{port}/metrics")).contains("not a label"));
        assert!(!site.ctl().try_sh(format!("curl -s {}:{port}/healthz", daemon.ip())).success());
    }

    // slurmd's port.
    host.write("/etc/slurm-node-agent/config.toml", "http.listen = '127.0.0.1:6818'");
    site.wait_for_message(name, "ConfigApplied", "cannot listen on 127.0.0.1:6818");
    host.write("/etc/slurm-node-agent/config.toml", "http.listen = ':9817'");
    wait_for_metric(&kube, &format!("{}:9817", host.ip()), r#"condition{condition="ConfigApplied"} 1"#);

    for (machine, command) in [(&host, "status"), (&kube, "members")] {
        let on_terminal = |variables: &str| {
            machine.sh(format!(
                "TERM=xterm {variables} socat -u 'EXEC:slurm-node-agent {command},pty' - 2>/dev/null || true"
            ))
        };
        assert_has(&on_terminal(""), &["\x1b[33mDrained"]);
        for plain in [on_terminal("NO_COLOR=1"), machine.sh(format!("TERM=xterm slurm-node-agent {command}"))]
        {
            assert!(plain.contains("Drained") && !plain.contains('\x1b'), "{plain}");
        }
    }
}
