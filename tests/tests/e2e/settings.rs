//! Changes to the key, the controller's address and the node's settings.

use std::time::Duration;

use sna_tests::{wait_for, wait_for_within};

use crate::support::*;

pub const NEW_KEY_IN_SECRET: &str = r#"head -c 1024 /dev/urandom >/lab/tmp/new.key
    kubectl patch secret slurm-auth-slurm -p "{\"data\":{\"slurm.key\":\"$(base64 -w0 /lab/tmp/new.key)\"}}""#;
pub const NEW_KEY_IN_SLURMCTLD: &str =
    "cat /lab/tmp/new.key >/etc/slurm/slurm.key; systemctl restart slurmctld";

#[test]
fn a_previous_key_that_is_saved_late_outlasts_the_agent() {
    let site = Site::new();
    let host = site.join(1);
    let job = site.start_job("n1");
    let holds = |key: &str| {
        let same = format!("cmp /etc/slurm/slurm.key {key} && systemctl is-active slurmd && scontrol ping");
        wait_for_within(Duration::from_secs(90), key, || {
            Some(host.try_sh(&same)).filter(|output| output.success()).ok_or_else(String::new)
        });
    };
    host.sh(format!("mount --bind -o ro {STATE} {STATE}"));
    site.kube().sh(NEW_KEY_IN_SECRET);
    site.wait_for_member("n1", "to say that it cannot save", |member| {
        condition(member, "ConfigApplied")["reason"] == "StateNotSaved"
    });
    host.sh(format!("umount -l {STATE}"));
    wait_for("the new key to be saved", || {
        let saved = host.try_sh(format!("cmp {STATE}/slurm.key /lab/tmp/new.key"));
        Some(saved).filter(|output| output.success()).ok_or_else(String::new)
    });
    host.sh("systemctl restart slurm-node-agent");
    site.wait_for_message("n1", "ConfigApplied", "runs with the previous one");
    holds("/lab/slurm.key");

    site.ctl().sh(NEW_KEY_IN_SLURMCTLD);
    holds("/lab/tmp/new.key");
    site.wait_for_event("n1", "KeyChanged");
    job.finish();
    site.runs_a_job("n1");
}

#[test]
fn a_new_controller_address_is_followed_under_a_job() {
    let site = Site::new();
    let host = site.join(1);
    let (job, old) = (site.start_job("n1"), slurmd_pid(&host));
    site.kubectl(r#"patch service slurm-controller --subresource status --type merge -p '{"status":{"loadBalancer":{"ingress":[{"ip":"10.77.0.102"}]}}}'"#);
    // Nothing answers there yet.
    site.wait_for_message("n1", "ConfigApplied", "slurmd stays with slurmctld at 10.77.0.2:6817");
    assert_eq!(slurmd_pid(&host), old);
    site.ctl().sh("ip address add 10.77.0.102/24 dev eth0");
    wait_for("slurmd to be restarted", || {
        let arguments = host.sh("pgrep -ax slurmd || true");
        if arguments.contains("10.77.0.102:6817") && !arguments.starts_with(&format!("{old} ")) {
            Ok(())
        } else {
            Err(arguments)
        }
    });
    assert_has(&host.sh("getent hosts slurm-controller.slurm"), &["10.77.0.102"]);
    host.sh("nft 'table ip lab { chain out { type filter hook output priority 0; ip daddr 10.77.0.2 tcp dport 6817 reject; }; }'");
    job.finish();
}

#[test]
fn features_add_up_from_every_source_and_apply_without_a_restart() {
    let site = Site::new();
    let host = site.join(1);
    let slurmd = slurmd_pid(&host);
    let features = site.node("n1").unwrap().features.join(",");
    site.scontrol(&format!("update nodename=n1 availablefeatures={features},theirs"));
    site.kubectl(&format!(r#"patch nodeset {POOL} --type merge -p '{{"spec":{{"extraConf":"Features=set Weight=5 Gres=gpu:8"}}}}'"#));
    site.set_pool(r#"{"features": ["pool"], "weight": 7}"#);
    site.kubectl(r#"patch nsm n1 --type merge -p '{"spec":{"features":["member"]}}'"#);
    host.write("/etc/slurm-node-agent/config.toml", "\u{feff}[node]\r\nfeatures = ['file'] \r\n");
    let has = |node: &sna_tests::SlurmNode, name: &str| node.features.iter().any(|feature| feature == name);
    site.wait_for_node("n1", "to have them all", |node| {
        node.weight == 7
            && ["cpu", "theirs", "set", "pool", "member", "file"].iter().all(|name| has(node, name))
    });
    assert_has(
        &site.wait_for_pool("ConfigValid", |_, valid| valid["status"] == "True"),
        &["apply only to pods: Gres"],
    );

    host.write("/etc/slurm-node-agent/config.toml", "[node]\nfeatures = ['a b']\n");
    site.wait_for_message("n1", "ConfigApplied", "config.toml: line 2");
    site.set_pool(r#"{"features": null}"#);
    let node = site.wait_for_node("n1", "to lose one", |node| !has(node, "pool"));
    assert!(has(&node, "file") && has(&node, "theirs") && node.is_available(), "{node:?}");
    assert_eq!(slurmd_pid(&host), slurmd);
}

#[test]
fn a_rewritten_hosts_file_gets_its_block_back_and_the_sites_override_does_not_win() {
    let site = Site::new();
    let host = site.host(1);
    host.write(
        "/etc/systemd/system/slurmd.service.d/override.conf",
        "[Service]\nExecStart=\nExecStart=/bin/false\n",
    );
    site.join(1);
    for rewrite in [
        "echo 127.0.0.1 localhost n1 >/etc/hosts",
        "echo 127.0.0.1 localhost n1 >/etc/new; mv /etc/new /etc/hosts",
    ] {
        host.sh(rewrite);
        wait_for("the block", || {
            Some(host.sh("cat /etc/hosts")).filter(|text| text.contains("BEGIN")).ok_or_else(String::new)
        });
    }
}
