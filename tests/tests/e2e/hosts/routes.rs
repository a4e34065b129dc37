//! An HTTP proxy on the way to Kubernetes, and an external cluster's backup controller.

use sna_tests::wait_for;

use crate::support::faults::*;
use crate::support::*;

#[test]
fn the_daemon_reaches_kubernetes_as_the_join_did() {
    let site = Site::new();
    let tunnel = r#"while read -r line && [ ${#line} -gt 1 ]; do :; done
        printf 'HTTP/1.1 200 OK\r\n\r\n'; exec socat - TCP:10.77.0.1:6443"#;
    install_script(&site.ctl(), "/usr/local/bin/tunnel", tunnel);
    site.ctl().sh(
        "systemd-run --quiet --unit proxy socat TCP-LISTEN:3128,fork,reuseaddr EXEC:/usr/local/bin/tunnel
        until : </dev/tcp/10.77.0.2/3128; do sleep 0.05; done 2>/dev/null",
    );
    let (behind, exempt) = (site.prepare(1), site.prepare(2));
    drop_packets_to_kubernetes(&behind);
    behind.sh(format!("https_proxy=http://ada:hush@10.77.0.2:3128 {JOIN}"));

    // Nothing listens on this port.
    let dead = "HTTPS_PROXY=http://10.77.0.2:3129";
    exempt.write(
        "/etc/systemd/system/slurm-node-agent.service.d/proxy.conf",
        format!("[Service]\nEnvironment={dead}\n"),
    );
    site.refuses(
        &exempt,
        &format!("{dead} NO_PROXY=10.77.0.1:443 {JOIN}"),
        &["cannot be reached", "through the proxy"],
    );
    exempt.sh(format!("{dead} NO_PROXY=localhost,10.77.0.1:6443 {JOIN}"));

    for host in [behind, exempt] {
        host.sh("systemctl restart slurm-node-agent");
        site.cli(&format!("drain {} --reason fan --wait", host.name()));
        site.wait_for_phase(host.name(), "Drained");
        assert!(!host.sh("journalctl; slurm-node-agent status -o json").contains("hush"));
        host.sh("slurm-node-agent leave");
        site.assert_gone(host.name());
    }
}

#[test]
fn slurmd_starts_while_only_an_external_clusters_backup_controller_runs() {
    let site = Site::new();
    let (ctl, backup) = (site.ctl(), site.host(3));
    site.kubectl(r#"patch controller slurm --type merge -p '{"spec":{"external":true,"externalConfig":{"host":"10.77.0.2","port":6817}}}'"#);
    site.wait_for_bundle(POOL, |bundle| bundle["external"] == true);
    ctl.sh(format!(
        r#"systemctl stop slurmctld; install -d -o slurm /lab/tmp/state; cd /etc/slurm
        sed -i '/^SlurmctldAddr/d; s|^StateSave.*|StateSaveLocation=/lab/tmp/state|' slurm.conf
        sed -i "s/^SlurmctldHost.*/SlurmctldHost=$(hostname)(10.77.0.2)\nSlurmctldHost=n3({})/" slurm.conf
        echo SlurmctldTimeout=3 >>slurm.conf; cp -a /etc/slurm /lab/tmp/etc; systemctl restart slurmctld slurmrestd"#,
        backup.ip()
    ));
    backup.sh("cp -a /lab/tmp/etc/* /etc/slurm/; chown slurm /var/log/slurm; systemctl start slurmctld");
    let host = site.join(1);
    let servers = format!("--conf-server 10.77.0.2:6817,{}:6817", backup.ip());
    wait_for("every controller in the drop-in", || {
        Some(host.sh("systemctl cat slurmd")).filter(|unit| unit.contains(&servers)).ok_or_else(String::new)
    });

    site.set_pool(&format!(r#"{{"slurmctld": {{"backups": ["{}"]}}}}"#, backup.ip()));
    ctl.sh("systemctl stop slurmctld");
    wait_for("the backup to take over", || {
        Some(backup.sh("journalctl -u slurmctld"))
            .filter(|log| log.contains("Running as primary"))
            .ok_or_else(String::new)
    });
    host.sh("systemctl restart slurmd");
    // The pool's list is for a host that has never fetched slurm.conf.
    site.join(2);
    for name in ["n1", "n2"] {
        assert_eq!(backup.sh(format!("srun -w {name} hostname")), name);
    }
}
