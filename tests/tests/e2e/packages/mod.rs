//! The deb and the rpm, made from the binary under test and handled by the real dpkg and rpm.

mod notices;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use sna_tests::{Host, wait_for};

use crate::support::*;

const CONFIG: &str = "/etc/slurm-node-agent/config.toml";
const EDIT: &str = "node.features = ['edited']";

/// How to handle one format. The files are `/root/1.*` and its upgrade `/root/2.*`.
struct Format {
    extension: &'static str,
    install: &'static str,
    remove: &'static str,
    purge: &'static str,
    /// Where the edited config goes when the package is purged from a joined host.
    saved_config: &'static str,
}

const DEB: Format = Format {
    extension: "deb",
    install: "dpkg --install",
    remove: "dpkg --remove slurm-node-agent",
    purge: "dpkg --purge slurm-node-agent",
    saved_config: "config.toml.dpkg-bak",
};

/// On Debian, rpm's database does not know that glibc and a shell are there.
const RPM: Format = Format {
    extension: "rpm",
    install: "rpm --upgrade --nodeps",
    remove: "rpm --erase slurm-node-agent",
    purge: "! rpm --quiet --query slurm-node-agent || rpm --erase slurm-node-agent",
    saved_config: "config.toml.rpmsave",
};

/// Makes the tests `NAME::deb` and `NAME::rpm` of a `fn NAME(&Site, &Format)`.
macro_rules! in_both_formats {
    ($test:ident) => {
        mod $test {
            use crate::support::{Site, labs};

            #[test]
            fn deb() {
                super::$test(&Site::shared(&labs::FOR_BOOTS_AND_PACKAGES), &super::DEB);
            }

            #[test]
            fn rpm() {
                super::$test(&Site::shared(&labs::FOR_BOOTS_AND_PACKAGES), &super::RPM);
            }
        }
    };
}

in_both_formats!(a_job_outlives_upgrade_and_removal);

/// Scenario 24.
fn a_job_outlives_upgrade_and_removal(site: &Site, format: &Format) {
    let name = site.name(1);
    let host = format.prepare(site);
    format.install(&host, 1);
    host.sh(format!("echo \"{EDIT}\" >>{CONFIG}; {JOIN}"));
    let job = site.start_job(name);
    let (slurmd, agent) = (slurmd_pid(&host), agent_pid(&host));

    assert_eq!(format.install(&host, 2), "");
    assert!(![&agent, "0"].contains(&agent_pid(&host).as_str()), "the agent was not restarted");
    wait_for_status(&host, "to be ready", |status| status["phase"] == "Ready");
    assert_eq!(host.sh(format!("tail -n 1 {CONFIG}")), EDIT);
    assert_eq!(slurmd_pid(&host), slurmd);

    assert_has(&messages(&host, format.remove), &["still in Slurm", "'slurm-node-agent leave'"]);
    assert_eq!(agent_pid(&host), "0");
    host.sh(format.purge);
    assert_eq!(slurmd_pid(&host), slurmd);
    job.finish();
    // The gate is still there.
    host.sh("systemctl restart slurmd; systemctl is-active slurmd");

    let advice = format.install(&host, 2);
    assert_has(&advice, &["has joined", format.saved_config]);
    follow(&host, &advice);
    wait_for_status(&host, "to be ready", |status| status["phase"] == "Ready");
    assert_eq!(host.sh(format!("tail -n 1 {CONFIG}")), EDIT);
    site.runs_a_job(name);
}

in_both_formats!(a_host_joins_at_boot_leaves_and_purges_clean);

fn a_host_joins_at_boot_leaves_and_purges_clean(site: &Site, format: &Format) {
    let name = site.name(1);
    let host = format.prepare(site);
    let before = snapshot(&host);
    format.install(&host, 1);
    assert_eq!(unit(&host, "UnitFileState"), "enabled");
    assert_eq!(unit(&host, "InactiveExitTimestampMonotonic"), "0", "installing started the agent");
    // The lab has no man program to look the page up with.
    let verdict = host.sh("systemd-analyze verify --man=no slurm-node-agent.service 2>&1");
    assert!(verdict.lines().all(|line| line.contains("libseccomp is not available")), "{verdict}");
    host.sh("test -s /usr/share/man/man1/slurm-node-agent.1.gz; slurm-node-agent config check");

    // As at boot.
    host.sh("systemctl start slurm-node-agent");
    assert_eq!(unit(&host, "ActiveState"), "inactive");

    host.sh(format!("echo \"join.token_file = '/lab/tmp/token'\" >>{CONFIG}"));
    host.reboot();
    site.wait_until_open(name);
    host.sh("slurm-node-agent leave");
    wait_for("the agent to end", || Some(()).filter(|()| agent_pid(&host) == "0").ok_or_else(String::new));
    assert_eq!(format.install(&host, 2), "");
    assert_eq!([unit(&host, "UnitFileState"), unit(&host, "ActiveState")], ["disabled", "inactive"]);

    host.sh(format!("sed -i '$d' {CONFIG}"));
    assert_eq!(messages(&host, format.purge), "");
    assert_restored(&host, &before);
    assert_eq!(host.sh("find /etc /run /usr /var/lib -name '*slurm-node-agent*'"), "");
}

in_both_formats!(a_binary_from_elsewhere_keeps_its_own_unit);

/// As after `cargo install`.
fn a_binary_from_elsewhere_keeps_its_own_unit(site: &Site, format: &Format) {
    let name = site.name(1);
    let host = format.prepare(site);
    host.sh(format!("install -D -t '/root/my bin' /lab/bin/slurm-node-agent; '/root/my bin'/{JOIN}"));
    let program = || host.sh(format!("readlink /proc/{}/exe", agent_pid(&host)));
    assert_eq!(program(), "/root/my bin/slurm-node-agent");
    let (slurmd, agent) = (slurmd_pid(&host), agent_pid(&host));

    format.install(&host, 1);
    host.sh(format.purge);
    assert_eq!([agent_pid(&host), unit(&host, "UnitFileState")], [&agent, "enabled"]);

    let advice = format.install(&host, 1);
    assert_has(&advice, &["hides the package's unit"]);
    follow(&host, &advice);
    assert_eq!(program(), "/usr/bin/slurm-node-agent");
    assert_eq!([slurmd_pid(&host), unit(&host, "UnitFileState")], [&slurmd, "enabled"]);
    host.sh("slurm-node-agent leave");
    site.assert_gone(name);
}

impl Format {
    /// A worker with the package files, and nothing of the agent installed.
    fn prepare(&self, site: &Site) -> Host {
        let host = site.host(1);
        host.sh("umount /usr/bin/slurm-node-agent
            rm /usr/bin/slurm-node-agent /usr/lib/systemd/system/slurm-node-agent.service");
        for (release, files) in (1..).zip(packages()) {
            let file = files.iter().find(|file| file.extension().unwrap() == self.extension).unwrap();
            host.write(&format!("/root/{release}.{}", self.extension), std::fs::read(file).unwrap());
        }
        host
    }

    #[track_caller]
    fn install(&self, host: &Host, release: u32) -> String {
        messages(host, &format!("{} /root/{release}.{}", self.install, self.extension))
    }
}

/// The files of revisions 1 and 2. Each lab has its own, since two may run at once.
pub fn packages() -> &'static [Vec<PathBuf>; 2] {
    static PACKAGES: OnceLock<[Vec<PathBuf>; 2]> = OnceLock::new();
    let make = |release| {
        let script = format!(
            r#"RELEASE={release} packaging/package.sh --fast "$SNA_BIN" "$SCRATCH/packages$SNA_LAB_NAME""#
        );
        in_repository(&script).unwrap().lines().map(PathBuf::from).collect()
    };
    PACKAGES.get_or_init(|| ["1", "2"].map(make))
}

/// Runs a script on this machine. Returns what it printed, or its errors if it failed.
pub fn in_repository(script: &str) -> Result<String, String> {
    let output = Command::new("bash")
        .args(["-eo", "pipefail", "-c", script])
        .env("SNA_BIN", std::env::var("SNA_BIN").unwrap_or_else(|_| "target/debug/slurm-node-agent".into()))
        .env("SCRATCH", env!("CARGO_TARGET_TMPDIR"))
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Runs a package manager that has to succeed, and returns what it and our scripts warned of.
#[track_caller]
fn messages(host: &Host, command: &str) -> String {
    let output = host.try_sh(command);
    assert!(output.success(), "{output}");
    // Debian's rpm says on every install that it should not be used.
    output.stderr.lines().filter(|line| !line.starts_with("rpm: ")).collect::<Vec<_>>().join("\n")
}

/// Runs the indented lines of a message.
#[track_caller]
fn follow(host: &Host, advice: &str) {
    host.sh(advice.lines().filter(|line| line.starts_with("    ")).collect::<Vec<_>>().join("\n"));
}

#[track_caller]
fn unit(host: &Host, property: &str) -> String {
    host.sh(format!("systemctl show slurm-node-agent -P {property}"))
}

#[track_caller]
fn agent_pid(host: &Host) -> String {
    unit(host, "MainPID")
}
