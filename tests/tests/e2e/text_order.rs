//! Finds the functions that an agent runs, for the linker to put side by side. See `make ordered-binary`.

use std::collections::BTreeSet;
use std::time::Duration;

use sna_tests::{requests_of_n1, wait_for_within};

use crate::support::gpu_host::*;
use crate::support::*;

/// QEMU names each piece of code that it meets for the first time.
const UNDER_QEMU: &str = "[Service]
ExecStart=
ExecStart=/usr/local/bin/qemu -d in_asm -D /var/log/ran /usr/bin/slurm-node-agent run";
const FUNCTIONS: &str = "sed -n 's/^IN: \\(.\\)/\\1/p' /var/log/ran | sort -u";

const SITE_CHECKS: &str = "[health]
mounts = ['/lab']
disks = [{path = '/'}]
units = ['dbus']
users = ['slurm']";

fn linker_script(functions: &BTreeSet<String>) -> String {
    // ring's assembly is chosen by the CPU, so all of it counts.
    let mut script = "SECTIONS {\n.text.agent : {\n*libring*:*(.text .text.*)\n".to_owned();
    script.extend(functions.iter().map(|name| format!("*(\".text.{name}\" \".text.unlikely.{name}\")\n")));
    script + "}\n} INSERT BEFORE .text;\n"
}

#[test]
#[ignore = "a step of the release build, which needs a binary with symbols and qemu-user-static"]
fn an_agents_ordinary_life_is_traced() {
    let path = std::env::var("SNA_TEXT_ORDER").expect("SNA_TEXT_ORDER names the file to write");
    let qemu = std::fs::read(format!("/usr/bin/qemu-{}-static", std::env::consts::ARCH));
    let site = Site::new();
    site.set_gres_conf(INCLUDE);
    let host = site.gpu_host(1);
    host.write("/usr/local/bin/qemu", qemu.expect("sudo apt-get install qemu-user-static"));
    host.write("/etc/systemd/system/slurm-node-agent.service.d/qemu.conf", UNDER_QEMU);
    host.write("/etc/slurm-node-agent/config.toml", SITE_CHECKS);
    host.write("/etc/slurm-node-agent/checks.d/site", "#!/bin/sh\n");
    host.sh("chmod +x /usr/local/bin/qemu /etc/slurm-node-agent/checks.d/site; systemctl daemon-reload
        rm /etc/slurm-node-agent/conf.d/00-lab.toml");

    host.sh(JOIN);
    host.sh(
        "srun -p gpu hostname; slurm-node-agent drain --reason local --wait; slurm-node-agent resume --wait",
    );
    site.cli("drain n1 --reason remote --wait");
    site.cli("resume n1 --wait");
    let mut functions: BTreeSet<String> = host.sh(FUNCTIONS).lines().map(str::to_owned).collect();

    // A start from saved state, and then rest until the API server ends the watches.
    host.sh("systemctl restart slurm-node-agent");
    let earlier = requests_of_n1(&site).len();
    wait_for_within(Duration::from_secs(400), "both watches to be made again", || {
        host.try_sh("slurm-node-agent status; curl -s 127.0.0.1:9817/{metrics,healthz,readyz}; sleep 5");
        let watches = requests_of_n1(&site).split_off(earlier).iter().filter(|it| it.verb == "watch").count();
        if watches >= 4 { Ok(()) } else { Err(watches.to_string()) }
    });
    functions.extend(host.sh(FUNCTIONS).lines().map(str::to_owned));

    assert!(functions.len() > 1000, "only {functions:?} ran; build with SNA_KEEP_SYMBOLS=1");
    std::fs::write(path, linker_script(&functions)).unwrap();
}
