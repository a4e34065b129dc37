//! Finds the functions that an agent runs, for the linker to put side by side. See `make ordered-binary`.

use std::collections::BTreeSet;
use std::time::Duration;

use sna_tests::{Host, requests_of_n1, wait_for_within};

use crate::support::gpu_host::*;
use crate::support::*;

/// QEMU names each piece of code that it meets for the first time.
const UNDER_QEMU: &str = "[Service]
ExecStart=
ExecStart=/usr/local/bin/qemu -d in_asm -D /var/log/ran /usr/bin/slurm-node-agent run";
const FUNCTIONS: &str = "sed -n 's/^IN: \\(.\\)/\\1/p' /var/log/ran | sort -u";

const SITE_CHECKS: &str = r#"host.kernel_log = '/run/kmsg'
[health]
mounts = ["/lab"]
disks = [{path = "/"}]
units = ["dbus"]
users = ["slurm"]"#;

/// The C start-up code, and the libraries that choose their code by the CPU, which is QEMU's here.
const ALWAYS: &str =
    "*(.text) *libring*:*(.text.*) *(.text._ZN4ring4aead* .text._ZN4sha2* .text._ZN6memchr*)";

fn linker_script(functions: &BTreeSet<String>) -> String {
    let sections = functions.iter().map(|name| format!("*(\".text.{name}\" \".text.unlikely.{name}\")\n"));
    let sections: String = sections.collect();
    format!("SECTIONS {{\n.text.agent : {{\n{ALWAYS}\n{sections}}}\n}} INSERT BEFORE .text;\n")
}

fn functions_run(host: &Host) -> Vec<String> {
    host.sh(FUNCTIONS).lines().map(str::to_owned).collect()
}

/// Returns what the agent ran until its restart.
fn join_and_work(site: &Site, host: &Host, pool: &str) -> Vec<String> {
    let qemu = std::fs::read(format!("/usr/bin/qemu-{}-static", std::env::consts::ARCH));
    host.write("/usr/local/bin/qemu", qemu.expect("sudo apt-get install qemu-user-static"));
    host.write("/etc/systemd/system/slurm-node-agent.service.d/qemu.conf", UNDER_QEMU);
    host.write("/etc/slurm-node-agent/config.toml", SITE_CHECKS);
    host.write("/etc/slurm-node-agent/checks.d/site", "#!/bin/sh\n");
    host.sh("chmod +x /usr/local/bin/qemu /etc/slurm-node-agent/checks.d/site; systemctl daemon-reload
        rm -f /etc/slurm-node-agent/conf.d/*; test -p /run/kmsg || mkfifo /run/kmsg");
    site.new_token(pool);
    host.sh(format!(
        "{JOIN}; srun -p {pool} hostname; systemctl stop slurmd
        slurm-node-agent drain --reason local --wait; slurm-node-agent resume --wait"
    ));
    site.cli(&format!("drain {} --reason remote --wait", host.name()));
    site.cli(&format!("resume {} --wait", host.name()));
    let functions = functions_run(host);
    host.sh("systemctl restart slurm-node-agent");
    functions
}

#[test]
#[ignore = "a step of the release build, which needs a binary with symbols and qemu-user-static"]
fn an_agents_ordinary_life_is_traced() {
    let path = std::env::var("SNA_TEXT_ORDER").expect("SNA_TEXT_ORDER names the file to write");
    let site = Site::new();
    site.set_gres_conf(INCLUDE);
    let (gpu_host, cpu_host) = (site.gpu_host(1), site.host(2));
    let mut functions = BTreeSet::from_iter(join_and_work(&site, &cpu_host, "cpu"));
    functions.extend(join_and_work(&site, &gpu_host, "gpu"));

    // They rest until what an agent does every five minutes has run too.
    let earlier = requests_of_n1(&site).len();
    wait_for_within(Duration::from_secs(480), "twelve heartbeats", || {
        gpu_host.try_sh("slurm-node-agent status; curl -s 127.0.0.1:9817/{metrics,healthz,readyz}; sleep 5");
        let asked = requests_of_n1(&site).split_off(earlier);
        let beats = asked.iter().filter(|it| it.verb == "patch" && it.path.contains("/leases/")).count();
        if beats >= 12 { Ok(()) } else { Err(beats.to_string()) }
    });
    functions.extend([&gpu_host, &cpu_host].into_iter().flat_map(functions_run));

    assert!(functions.len() > 1000, "only {functions:?} ran; build with SNA_KEEP_SYMBOLS=1");
    std::fs::write(path, linker_script(&functions)).unwrap();
}
