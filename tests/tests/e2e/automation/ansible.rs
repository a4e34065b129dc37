//! The role under real Ansible, the signed repositories under real apt and dnf, and the cloud-init example.

use std::time::Duration;

use serde_json::json;
use sna_tests::{Host, Output};

use crate::packages::{in_repository, packages};
use crate::support::*;

const CLOUD_INIT: &str = include_str!("../../../../packaging/cloud-init.yaml");
const PLAYBOOK: &str = r#"
- hosts: all
  roles: [slurm_node_agent]
  vars:
    slurm_node_agent_repository: file:///lab/tmp/repo
    slurm_node_agent_key: "{{ lookup('file', '/lab/tmp/repo/key.asc') }}"
    slurm_node_agent_token: "{{ lookup('file', '/lab/tmp/token') }}"
    slurm_node_agent_settings: node.features = ['ansible']
"#;

/// Adds the packages of that revision to the repositories, and copies those and the role into the lab.
fn publish(kube: &Host, revision: usize) {
    let files =
        packages()[revision - 1].iter().map(|file| format!("'{}' ", file.display())).collect::<String>();
    let archive = in_repository(&format!(
        r#"work=$SCRATCH/repo$SNA_LAB_NAME; export GNUPGHOME=$work/gnupg
        if (({revision} == 1)); then
            rm -rf "$work"; mkdir -pm 700 "$GNUPGHOME"
            gpg --quiet --batch --passphrase '' --quick-generate-key lab@slurm-node-agent.invalid rsa3072 sign
        fi
        SIGNING_KEY=lab@slurm-node-agent.invalid packaging/repo.sh "$work/repo" {files} >&2
        gpgconf --kill all
        tar -cf "$work/all.tar" -C ansible roles -C "$work" repo; echo "$work/all.tar""#
    ));
    kube.write("/lab/tmp/all.tar", std::fs::read(archive.unwrap().trim()).unwrap());
    kube.sh("cd /lab/tmp; rm -rf repo; tar -xf all.tar; rm all.tar");
}

fn try_play(kube: &Host, options: &str) -> Output {
    kube.within(Duration::from_secs(300)).try_sh(format!(
        "LC_ALL=C.UTF-8 ANSIBLE_HOST_KEY_CHECKING=0 ANSIBLE_PIPELINING=1 \
         ansible-playbook -v -i 10.77.0.11,10.77.0.12 --private-key /lab/tmp/ssh-key /lab/tmp/site.yml {options}"
    ))
}

/// Returns on how many of the two hosts something changed.
#[track_caller]
fn play(kube: &Host, options: &str) -> usize {
    let output = try_play(kube, options);
    assert!(output.success() && !output.to_string().contains("sna1."), "{output}");
    2 - output.stdout.matches(" changed=0 ").count()
}

fn without_the_product(site: &Site, number: usize) -> Host {
    let host = site.prepare(number);
    host.sh("umount /usr/bin/slurm-node-agent; rm /usr/bin/slurm-node-agent /usr/lib/systemd/system/slurm-node-agent.service");
    host.install_admin_tools();
    host.sh("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*");
    host
}

#[test]
fn the_role_installs_joins_upgrades_and_leaves() {
    let site = Site::new();
    let (kube, hosts) = (site.kube(), [1, 2].map(|number| without_the_product(&site, number)));
    kube.install_admin_tools();
    kube.write("/lab/tmp/site.yml", PLAYBOOK);
    publish(&kube, 1);

    let before = snapshot(&hosts[0]);
    assert_eq!(play(&kube, "--check"), 2);
    assert_restored(&hosts[0], &before);
    assert_eq!([play(&kube, ""), play(&kube, ""), play(&kube, "--check")], [2, 0, 0]);
    assert!(site.wait_until_open("n2").features.contains(&"ansible".to_owned()));

    let (job, pid) = (site.start_job("n1"), slurmd_pid(&hosts[0]));
    publish(&kube, 2);
    assert_eq!(play(&kube, "-e slurm_node_agent_version=latest"), 2);
    assert!(hosts[0].sh("dpkg-query -Wf '${Version}' slurm-node-agent").ends_with("-2"));
    assert_eq!(slurmd_pid(&hosts[0]), pid);
    job.finish();

    dnf_trusts_only_the_signed_repository(&hosts[1]);
    cloud_init_joins_a_host(&site);

    let absent = "-e slurm_node_agent_state=absent";
    assert_eq!([play(&kube, absent), play(&kube, absent)], [2, 0]);
    ["n1", "n2"].iter().for_each(|name| site.assert_gone(name));
    assert_eq!(hosts[0].sh("find /etc/apt /etc/slurm-node-agent /usr/bin -type f -path '*slurm-node-agent*' ! -name 00-lab.toml"), "");

    kube.sh("sed -i s/^Origin:/Label:/ /lab/tmp/repo/apt/InRelease");
    let refused = try_play(&kube, "-l 10.77.0.11");
    assert!(
        !refused.success() && !hosts[0].try_sh("test -e /usr/bin/slurm-node-agent").success(),
        "{refused}"
    );
}

/// On Debian, dnf cannot install, since rpm's database does not know of glibc.
fn dnf_trusts_only_the_signed_repository(host: &Host) {
    let query = |cache: &str| {
        host.try_sh(format!(
            "dnf -y --releasever 1 --repofrompath lab,file:///lab/tmp/repo/rpm --setopt cachedir=/tmp/{cache} \
             --setopt lab.repo_gpgcheck=1 --setopt lab.gpgkey=file:///lab/tmp/repo/key.asc \
             --setopt lab.skip_if_unavailable=0 repoquery --qf '%{{release}}'"
        ))
    };
    let listed = query("good");
    assert!(listed.stdout.split_whitespace().eq(["1", "2"]), "{listed}");
    let checked =
        host.sh("rpmkeys --import /lab/tmp/repo/key.asc; rpmkeys --checksig /lab/tmp/repo/rpm/*.rpm");
    assert_eq!(checked.matches("signatures OK").count(), 2, "{checked}");
    host.sh("echo >>/lab/tmp/repo/rpm/repodata/repomd.xml");
    assert!(!query("edited").success());
}

fn cloud_init_joins_a_host(site: &Site) {
    let host = without_the_product(site, 3);
    let filled = CLOUD_INIT
        .replace("REPOSITORY", "file:///lab/tmp/repo")
        .replace("PUBLIC_KEY", &json!(host.sh("cat /lab/tmp/repo/key.asc")).to_string())
        .replace("JOIN_TOKEN", &host.sh("cat /lab/tmp/token"));
    host.write("/var/lib/cloud/seed/nocloud/user-data", filled);
    host.write("/var/lib/cloud/seed/nocloud/meta-data", "instance-id: n3");
    // NoCloud alone, so that it asks no metadata service.
    host.write(
        "/etc/cloud/cloud.cfg",
        "{datasource_list: [NoCloud], network: {config: disabled}, system_info: {distro: debian},
        cloud_init_modules: [write_files], cloud_config_modules: [runcmd],
        cloud_final_modules: [package_update_upgrade_install, scripts_user]}",
    );
    host.sh("cloud-init schema -c /var/lib/cloud/seed/nocloud/user-data
        cloud-init init --local; cloud-init init; cloud-init modules --mode config; cloud-init modules --mode final");
    site.runs_a_job("n3");
}
