//! The cluster that faults are played on: joined hosts, clocks that can be set, and a stream of jobs.

use std::time::Duration;

use sna_tests::{Host, poll};

use super::commands::{CLOCK_FILE, KERNEL_LOG, KILLS};
use super::history::{MARKS, WORK};
use crate::support::Site;
use crate::support::credentials::token_ending_in;
use crate::support::faults::install_script;

/// While a file with this prefix exists, the mount, the unit or the script that it names is broken.
pub const BROKEN: &str = "/var/tmp/broken";
pub const SCRIPT: &str = "/etc/slurm-node-agent/checks.d/fans";
/// No repair is made for the Xids 13 and 31, so a host reboots itself only when a step is there to boot it.
const POOL_SPEC: &str = r#"{"maxUnavailable": "50%", "rollout": {"repairReboots": 1},
    "repair": {"resetGpus": true, "maxHosts": 2},
    "tests": {"afterFault": ["probe"], "whenIdle": ["probe"], "idleSeconds": 2, "intervalSeconds": 30},
    "health": {"intervalSeconds": 2, "dampingSeconds": 0,
    "xids": [{"code": 13, "action": "drain"}, {"code": 31, "action": "drain"}],
    "scriptIntervalSeconds": 2, "mounts": ["/scratch"], "units": ["site-daemon"], "disks": [{"path": "/listed"}]}}"#;

pub struct ChaosCluster {
    pub site: Site,
    pub workers: Vec<Host>,
}

/// Hosts share the kernel's clock, so only the product's processes are given another.
fn settable_clock(host: &Host) -> String {
    let library = host.sh(format!("echo +0 >{CLOCK_FILE}; echo /usr/lib/*/faketime/libfaketimeMT.so.1"));
    format!(
        "Environment=LD_PRELOAD={library} FAKETIME_TIMESTAMP_FILE={CLOCK_FILE} FAKETIME_CACHE_DURATION=1 \
         FAKETIME_DISABLE_SHM=1 DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1"
    )
}

/// What the pool's checks look for. It is there at each boot before the agent, with an empty kernel log.
fn equip(host: &Host) {
    host.sh(format!(
        r#"cd /etc/systemd/system
        unit() {{ printf '[Unit]\nBefore=slurm-node-agent.service\n%b\n[Install]\nWantedBy=multi-user.target\n' "$2" >$1; }}
        unit scratch.mount 'ConditionPathExists=!{BROKEN}-mount\n[Mount]\nWhat=tmpfs\nWhere=/scratch\nType=tmpfs'
        unit listed.mount '[Mount]\nWhat=tmpfs\nWhere=/listed\nType=tmpfs\nOptions=size=1m'
        unit site-daemon.service 'ConditionPathExists=!{BROKEN}-unit\nStartLimitIntervalSec=0\n[Service]\nExecStart=sleep infinity'
        systemctl enable --quiet --now scratch.mount listed.mount site-daemon
        echo 'f+! {KERNEL_LOG}' >/etc/tmpfiles.d/kernel-log.conf
        install -D /lab/tmp/fans {SCRIPT}"#
    ));
    for (path, what) in [("/etc/slurm-node-agent/tests.d/probe", "test"), ("/usr/bin/nvidia-smi", "reset")] {
        let tick = format!("echo {} {what} $(date +%s.%N) >>{WORK}", host.name());
        install_script(
            host,
            path,
            &format!("for _ in 1 2 3; do {tick}; sleep 0.2; done; [ ! -e {BROKEN}-{what} ]"),
        );
    }
}

impl ChaosCluster {
    pub fn new(hosts: usize, with_epilog: bool) -> Self {
        let site = Site::new();
        let ctl = site.ctl();
        ctl.write(
            "/lab/tmp/fans",
            format!("#!/bin/sh\n[ ! -e {BROKEN}-script ] || {{ echo stopped; exit 2; }}\n"),
        );
        ctl.write(
            "/lab/tmp/epilog",
            "#!/bin/sh\n! /bin/rm /lab/tmp/fail-epilog-$SLURMD_NODENAME 2>/dev/null\n",
        );
        ctl.sh("chmod +x /lab/tmp/epilog");
        site.set_slurm_conf(&[
            // Ended jobs stay on record for the checker.
            ("MinJobAge", "3600"),
            ("RebootProgram", "/bin/true"),
            // A boot may meet a long outage.
            ("ResumeTimeout", "180"),
            ("Epilog", if with_epilog { "/lab/tmp/epilog" } else { "" }),
        ]);
        site.kube().sh(format!(
            "systemctl stop sna-controller
            systemd-run --quiet --unit sna-controller -p Restart=always -p RestartSec=0.5 -p StartLimitIntervalSec=0 \
                -p '{}' -E KUBECONFIG=/lab/admin.kubeconfig slurm-node-agent controller",
            settable_clock(&site.kube())
        ));
        site.new_token("cpu --ttl 240h");
        site.set_pool(POOL_SPEC);
        site.ctl().sh("scontrol token username=slurm lifespan=1 | cut -d= -f2 >/lab/tmp/expired-jwt");
        let join = &|number| {
            let host = site.host(number);
            let drop_in = format!("[Service]\nRestartSec=0.2\n{}\n", settable_clock(&host));
            host.write("/etc/systemd/system/slurm-node-agent.service.d/chaos.conf", drop_in);
            host.write("/etc/slurm-node-agent/config.toml", format!("host.kernel_log = '{KERNEL_LOG}'"));
            host.write(KERNEL_LOG, "");
            equip(&host);
            site.join(number);
            host.write(
                &format!("/lab/tmp/expired-{}", host.name()),
                token_ending_in(&site, host.name(), -3600),
            );
            host
        };
        let workers = std::thread::scope(|scope| {
            let joins: Vec<_> = (1..=hosts).map(|number| scope.spawn(move || join(number))).collect();
            joins.into_iter().map(|join| join.join().unwrap()).collect()
        });
        Self { site, workers }
    }

    /// Stands in for the firmware. A repair's turn to reboot may come after the step that would have booted its host.
    pub fn boot_hosts(&self) {
        self.workers.iter().for_each(Host::boot);
    }

    /// Each job takes one CPU, for up to 3 s or now and then for `longest`.
    pub fn start_jobs(&self, seed: u64, longest: u32) {
        let ctl = self.site.ctl();
        let mark = |what| format!("echo $SLURM_JOB_ID {what} $EPOCHREALTIME >>{MARKS}");
        ctl.write("/lab/tmp/job", format!("#!/bin/bash\n{}\nsleep $1\n{}\n", mark("start"), mark("end")));
        let stream = format!(
            "RANDOM={seed}
            until [ -e /lab/tmp/enough ]; do
                seconds=$((RANDOM % 6 ? RANDOM % 3 : {longest})).$((RANDOM % 10))
                (($(squeue -h -t pending -O RestartCnt | grep -c '^0') > 5)) ||
                    sbatch --parsable --mem 1 -D /tmp -o /dev/null /lab/tmp/job $seconds >>/lab/tmp/submitted
                sleep 0.2
            done"
        );
        ctl.write("/lab/tmp/stream", stream);
        ctl.sh("systemd-run --quiet --unit job-stream -p RuntimeMaxSec=900 bash /lab/tmp/stream");
    }

    /// Slurm holds a requeued job for two minutes, and takes longer still to miss one that a fault has
    /// ended. It waits for ever for one whose end a killed slurmctld had not saved, or a host that lost
    /// power could not report. All are cancelled, and so count as lost.
    pub fn cancel_dead_jobs(&self) {
        self.site.ctl().sh(format!(
            r#"will_end() {{
                local end=$(sed -n "s/^$1 end \([0-9]*\).*/\1/p" {MARKS} | tail -1) kill
                for kill in $(cat {KILLS} 2>/dev/null); do ((end < kill - 8 || end > kill || EPOCHSECONDS < kill + 30)) || return 1; done
                ((end > EPOCHSECONDS - 90))
            }}
            SLURM_TIME_FORMAT=%s squeue -h -O JobID,State,RestartCnt,StartTime | while read -r id state restarts start; do
                if [[ $state == PENDING ]] && ((restarts)) ||
                    {{ [[ $state == RUNNING ]] && ((EPOCHSECONDS > start + 20)) && ! will_end $id; }}
                then scancel $id || true; fi
            done"#
        ));
    }

    pub fn finish_jobs(&self) -> Result<(), String> {
        let script =
            "touch /lab/tmp/enough; ! systemctl --quiet is-active job-stream || echo 'the stream'; squeue -h";
        poll(Duration::from_secs(150), || {
            self.cancel_dead_jobs();
            let left = self.site.ctl().sh(script);
            if left.is_empty() { Ok(()) } else { Err(format!("jobs never ended: {left}")) }
        })
    }
}
