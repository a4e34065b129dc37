//! The commands that cause each fault, and that end it.

use super::cluster::{BROKEN, SCRIPT};
use super::step::Kind::*;
use super::step::Step;
use crate::support::{CORE, JOIN, POOL, PRODUCT, STATE};

/// Read by libfaketime in the agent and the controller.
pub const CLOCK_FILE: &str = "/var/tmp/clock";
pub const KERNEL_LOG: &str = "/var/log/kernel";
/// When slurmctld was killed.
pub const KILLS: &str = "/lab/tmp/kills";
/// `api METHOD PATH [PATCH]` prints the status code. kubectl would take too much of two cores.
const API: &str = r#"api() { curl -sm 5 --cacert /lab/ca.crt -H @/lab/admin.header -o /dev/null -w '%{http_code}' \
    -X $1 "https://10.77.0.1:6443/$2" ${3:+-H Content-Type:application/merge-patch+json -d "$3"}; }"#;

#[derive(Clone, Copy)]
pub enum Place {
    Kube,
    Ctl,
    Node,
}

/// Both scripts are tried again while they fail, since another fault may be in their way.
pub struct FaultCommands {
    pub place: Place,
    /// Steps that share a lane and a node take turns. In order, so that no two wait for each other.
    pub lanes: Vec<&'static str>,
    pub cause: String,
    pub cure: String,
}

fn signal(unit: &str, signal: &str) -> String {
    format!("systemctl kill --kill-whom main --signal {signal} {unit}")
}

/// Kills the unit's process just after it has logged this many lines, or after 3 s.
fn kill_at_step(unit: &str, lines: usize) -> String {
    format!(
        "pid=$(systemctl show {unit} -P MainPID); ((pid))
        head -n {lines} < <(exec timeout 3 journalctl -qfn0 _PID=$pid 2>&1) >/dev/null; kill -9 $pid"
    )
}

fn drop_packets(matching: &str) -> (String, String) {
    let chain = |hook: &str, end: &str| {
        let rule = matching.replace("PEER", &format!("ip {end}"));
        format!("chain {hook} {{ type filter hook {hook} priority 0; {rule} drop; }};")
    };
    let cause =
        format!("nft 'table ip chaos {{ {} {} }}'", chain("input", "saddr"), chain("output", "daddr"));
    (cause, "nft destroy table ip chaos".to_owned())
}

/// Held while the agent's files move, and to start it, since a pause misses an agent that is only starting.
const NO_START: &str = "exec 9>/run/agent-files.lock; flock 9";

/// The agent is paused while the files move, so that it loses no write by that.
fn paused(script: &str) -> String {
    let [stop, go] = ["STOP", "CONT"].map(|name| signal("slurm-node-agent", name));
    format!("{NO_START}; trap '{go} || true' EXIT; {stop} || true\n{script}")
}

fn succeeds(request: &str) -> String {
    format!("{API}; [[ $(api {request}) == 200 ]]")
}

/// The file makes the fault outlast a boot.
fn until_mended(name: &str, cause: &str, cure: &str) -> (String, String) {
    (format!("touch {BROKEN}-{name}; {cause}"), format!("rm -f {BROKEN}-{name}; {cure}"))
}

pub fn commands_for(step: &Step) -> FaultCommands {
    let Step { id, node, dice, .. } = step;
    let (tag, kill_agent) = (step.tag(), signal("slurm-node-agent", "KILL"));
    let once = |cause: String| (cause, String::new());
    let stop = |unit: &str| (format!("systemctl stop {unit}"), format!("systemctl start {unit}"));
    let resume = |options: &str| format!("slurm-node-agent resume {options} || [ ! -e {STATE}/state.json ]");
    let repaired = format!("slurm-node-agent repaired || [ ! -e {STATE}/state.json ]");
    // The step keeps its turn until no reboot can follow.
    let end_repair = format!("{repaired}; ! slurm-node-agent status -o json | jq -e .work.begun");
    let xid =
        |code: u32| format!("echo 'NVRM: Xid (PCI:{tag}): {code}, pid={id}, name=train' >>{KERNEL_LOG}");
    // A host has one of two addresses.
    let [address, other_address] = [10, 110].map(|base| {
        format!("10.77.0.{}", base + node.trim_start_matches('n').parse::<u8>().unwrap_or_default())
    });
    let member = format!("{PRODUCT}/nodesetmembers/{node}");
    let (place, lane, (cause, cure)) = match step.kind {
        KillController => {
            (Place::Kube, Some("controller"), once(kill_at_step("sna-controller", 1 + dice % 2)))
        }
        FreezeController => (
            Place::Kube,
            Some("controller"),
            (signal("sna-controller", "STOP"), signal("sna-controller", "CONT")),
        ),
        ExpiredSlurmToken => {
            // Hosts fetch the Secret when the bundle's fingerprint of it changes.
            let cause = format!(
                r#"{}; {API}
                [[ $(api PATCH {CORE}/secrets/sna-pool-{POOL} "{{\"stringData\": {{\"token\": \"$(</lab/tmp/expired-jwt)\"}}}}") == 200 ]]
                patch=$(kubectl get configmap sna-pool-{POOL} -o json |
                    jq -c '{{data}} | .data["bundle.json"] |= (fromjson | .secretsFingerprint = "other" | tojson)')
                [[ $(api PATCH {CORE}/configmaps/sna-pool-{POOL} "$patch") == 200 ]]"#,
                signal("sna-controller", "STOP")
            );
            (Place::Kube, Some("controller"), (cause, signal("sna-controller", "CONT")))
        }
        ControllerClockJump | ClockJump => {
            let offset = ["+2m", "-2m", "+3h", "-3h", "+2d", "-2d"][dice % 6];
            let set =
                |offset: &str| format!("echo {offset} >{CLOCK_FILE}.new; mv {CLOCK_FILE}.new {CLOCK_FILE}");
            (if node.is_empty() { Place::Kube } else { Place::Node }, Some("clock"), (set(offset), set("+0")))
        }
        StopApiServer => (Place::Kube, None, stop("kube-apiserver")),
        StopSlurmrestd => (Place::Ctl, None, stop("slurmrestd")),
        StopSlurmctld => (Place::Ctl, Some("slurmctld"), stop("slurmctld")),
        Reconfigure => (Place::Ctl, Some("slurmctld"), once("scontrol reconfigure".to_owned())),
        KillSlurmctld => {
            let (stop, start) = stop("slurmctld");
            (
                Place::Ctl,
                Some("slurmctld"),
                (format!("{}; echo $EPOCHSECONDS >>{KILLS}; {stop}", signal("slurmctld", "KILL")), start),
            )
        }
        WrongKeyInSecret => {
            let set = |key: &str| {
                let patch = format!(r#"patch="{{\"data\": {{\"slurm.key\": \"$({key} | base64 -w0)\"}}}}""#);
                format!("{patch}; {}", succeeds(&format!("PATCH {CORE}/secrets/slurm-auth-slurm \"$patch\"")))
            };
            (Place::Kube, Some("key"), (set("head -c 1024 /dev/urandom"), set("cat /lab/slurm.key")))
        }
        CutControlPlanes => (Place::Kube, None, drop_packets("PEER 10.77.0.2")),
        DeleteBundle => {
            let kind = ["configmaps", "secrets"][dice % 2];
            (Place::Kube, None, once(succeeds(&format!("DELETE {CORE}/{kind}/sna-pool-{POOL}"))))
        }

        KillAgent => {
            let (stop, start) = stop("slurm-node-agent");
            (Place::Node, Some("agent"), (format!("{kill_agent}; {stop}"), format!("{NO_START}; {start}")))
        }
        KillAgentAtStep => {
            let work = "sleep 0.2; slurm-node-agent drain --requester busy --reason busy; \
                        slurm-node-agent resume --requester busy";
            let cause = format!(
                "timeout 4 sh -c '{work}' &>/dev/null &\ntrap wait EXIT; {}",
                kill_at_step("slurm-node-agent", 1 + dice % 5)
            );
            (Place::Node, Some("agent"), (cause, resume("--requester busy")))
        }
        KillSlurmd => (Place::Node, Some("slurmd"), once(signal("slurmd", "KILL"))),
        RestartDbus => (Place::Node, None, once("systemctl restart dbus".to_owned())),
        CutFromKubernetes => (Place::Node, Some("network"), drop_packets("PEER 10.77.0.1")),
        CutFromSlurm => (Place::Node, Some("network"), drop_packets("PEER 10.77.0.2")),
        LossyNetwork => {
            (Place::Node, Some("network"), drop_packets("PEER 10.77.0.0/24 numgen random mod 100 < 25"))
        }
        FullDisk => {
            let cause = format!(
                "[ -e {STATE}/state.json ]; mkdir -p /run/full; mount -t tmpfs -o size=256k,mode=700 tmpfs /run/full
                mount --make-private /run/full; cp -a {STATE}/. /run/full; cat /dev/zero >/run/full/filler || true
                mount --bind /run/full {STATE}; umount /run/full"
            );
            let cure = format!(
                "if mountpoint -q {STATE}; then
                    rm -f {STATE}/filler; rm -rf /run/kept; cp -a {STATE} /run/kept; umount -l {STATE}
                fi
                [ -d /run/kept ] || exit 0; rm -rf {STATE}; cp -aT /run/kept {STATE}; rm -r /run/kept"
            );
            (Place::Node, Some("machine"), (paused(&cause), paused(&cure)))
        }
        ReadOnlyDisk => {
            let cause = format!("for folder in {STATE} /etc; do mount --bind -o ro $folder $folder; done");
            (Place::Node, Some("machine"), (cause, format!("umount -l /etc {STATE} || true")))
        }
        DamagedFile => {
            let name = ["state.json", "state.json", "bundle.json", "kubeconfig", "slurm.key"][dice % 5];
            let damage = ["truncate -s 0", "truncate -s 100", "shred -n 1 --exact"][dice % 3];
            let cause = format!("[ -s {STATE}/{name} ]; {damage} {STATE}/{name}; {kill_agent} || true");
            (Place::Node, Some("machine"), once(cause))
        }
        // The lab cuts and restores the power itself.
        PowerCut => (Place::Node, Some("machine"), ("true".to_owned(), "true".to_owned())),
        ExpiredCredential => {
            let expired = format!("/lab/tmp/expired-{node}");
            let cause = format!(
                "config=$(jq --rawfile token {expired} '.users[0].user.token = $token' {STATE}/spare/kubeconfig)
                echo \"$config\" | tee {STATE}/{{,spare/}}kubeconfig >/dev/null; {kill_agent} || true"
            );
            let renewed = format!("! grep -qsFf {expired} {STATE}/kubeconfig");
            (
                Place::Node,
                Some("machine"),
                // A host whose member was deleted meanwhile cannot join until it is gone. `rejoin_removed` sees to both.
                (
                    cause,
                    format!(
                        "{renewed} || said=$({JOIN} --timeout 5s 2>&1) || echo \"$said\" >&2; {renewed} || [[ $said == *'is being removed'* ]]"
                    ),
                ),
            )
        }
        DeleteMember => (Place::Kube, None, once(succeeds(&format!("DELETE {member}")))),
        DeleteRecord => (Place::Ctl, None, once(format!("scontrol delete nodename={node}"))),
        ScontrolDrain => {
            let cause = format!("scontrol update nodename={node} state=drain reason={tag}");
            (Place::Ctl, Some("administrator"), (cause, lift_with_scontrol(step)))
        }
        ScontrolResume => {
            (Place::Ctl, Some("administrator"), once(format!("scontrol update nodename={node} state=resume")))
        }
        LostMount => {
            let cure = "mountpoint -q /scratch || mount -t tmpfs tmpfs /scratch";
            (Place::Node, Some("mount"), until_mended("mount", "umount /scratch", cure))
        }
        StoppedUnit => {
            let (stop, start) = stop("site-daemon");
            (Place::Node, Some("unit"), until_mended("unit", &stop, &start))
        }
        FullListedDisk => {
            let cause = "mountpoint -q /listed; cat /dev/zero >/listed/filler || true";
            (Place::Node, Some("listed"), (cause.to_owned(), "rm -f /listed/filler".to_owned()))
        }
        FailingScript => {
            // Once it has failed, the script mostly loses its means to say so.
            let spoil = ["true", "chmod g+w", r"sed -i 's/$/\r/'", "sed -i '1a kill -9 $$'"][dice % 4];
            let cause = format!("sleep 3; {spoil} {SCRIPT}");
            (
                Place::Node,
                Some("script"),
                until_mended("script", &cause, &format!("install /lab/tmp/fans {SCRIPT}")),
            )
        }
        SecondXid => {
            let cause = format!("scontrol update nodename={node} state=resume; {}", xid(31));
            (Place::Node, Some("administrator"), (cause, repaired))
        }
        XidUnderDrain => (Place::Node, None, (xid(13), repaired)),
        Xid64 => (Place::Node, None, (xid(64), repaired)),
        RepairedXid => {
            let reset = if dice % 2 == 0 { "touch" } else { "rm -f" };
            (Place::Node, Some("machine"), (format!("{reset} {BROKEN}-reset; {}", xid(79)), end_repair))
        }
        FailingTest => (
            Place::Node,
            Some("machine"),
            until_mended("test", "slurm-node-agent test --tests probe", &end_repair),
        ),
        BootWithoutKubernetes => {
            let (cause, cure) = drop_packets(&format!("PEER {{ {address}, {other_address} }}"));
            let own_table = |script: String| script.replace("chaos", &format!("chaos_{id}"));
            (Place::Kube, None, (own_table(cause), own_table(cure)))
        }
        // The injector plays the host's part in these two.
        ScontrolReboot => {
            let how = if resumes_after_reboot(step) { "ASAP nextstate=resume" } else { "" };
            let cure = format!(
                "scontrol ping; [[ $(scontrol show node {node}) != *REBOOT_REQUESTED* ]] || scontrol cancel_reboot {node}"
            );
            (Place::Ctl, Some("machine"), (format!("scontrol reboot {how} {node}"), cure))
        }
        RebootForJob => {
            let cause = format!(
                "sbatch -J reboot-{id} --reboot --no-requeue -w {node} --mem 1 -D /tmp -o /dev/null /lab/tmp/job 0.5"
            );
            (Place::Ctl, Some("machine"), (cause, format!("scancel -t pending -n reboot-{id}")))
        }
        FailingEpilog => {
            // The next job's epilog takes the file away. The cure runs where Slurm can be reached.
            let cause = format!(
                "flag=/lab/tmp/fail-epilog-{node}; touch $flag
                for _ in {{1..35}}; do sleep 0.2; [ -e $flag ] || exit 0; done; ! rm $flag"
            );
            (Place::Ctl, Some("epilog"), (cause, lift_with_scontrol(step)))
        }
        DelayedRelease => {
            // The packets stop somewhere between the agent's read of the node and its write.
            let cause = format!(
                "timeout 6 slurm-node-agent drain --requester late --reason late; sleep 0.3
                timeout 2 slurm-node-agent resume --requester late &>/dev/null &
                sleep 0.0{}; nft 'table ip chaos {{ chain output {{ type filter hook output priority 0;
                    ip daddr 10.77.0.0/30 tcp flags & psh == psh drop; }}; }}'; wait",
                dice % 6
            );
            (
                Place::Node,
                Some("network"),
                (cause, format!("nft destroy table ip chaos; {}", resume("--requester late"))),
            )
        }
        NewAddress => {
            let cause = format!(
                "new={address}; [[ $(ip -4 address show eth0) != *$new/* ]] || new={other_address}
                ip -4 address flush eth0; ip address add $new/24 dev eth0"
            );
            (Place::Node, Some("network"), once(cause))
        }
        // The injector boots a spare machine from this copy.
        Twin => {
            let cause = format!(
                "tar -C / -cf /lab/tmp/disk-{id}.tar etc {} || (($? == 1))",
                STATE.trim_start_matches('/')
            );
            (Place::Node, Some("machine"), (cause, "true".to_owned()))
        }

        Comment => (Place::Ctl, None, once(format!("scontrol update nodename={node} comment={tag}"))),
        SpecDrain => {
            let set = |request: &str| {
                format!(r#"PATCH {member} '{{"spec": {{"drain": {{"s{id}": {request}}}}}}}'"#)
            };
            let cure = format!("{API}; [[ $(api {}) =~ 200|404 ]]", set("null"));
            (Place::Kube, None, (succeeds(&set(&format!(r#"{{"reason": "{tag}"}}"#))), cure))
        }
        HostDrain => {
            let cause = format!("slurm-node-agent drain --requester s{id} --reason {tag}");
            (Place::Node, None, (cause, resume(&format!("--requester s{id}"))))
        }
        Xid => (Place::Node, Some("gpu"), (xid(13), repaired)),
        RestartSlurmd | RequestedTest => {
            let order = match step.kind {
                RestartSlurmd => r#""{\"spec\": {\"restartAt\": \"$(date -u +%FT%TZ)\"}}""#,
                _ => r#""{\"spec\": {\"test\": {\"at\": \"$(date -u +%FT%TZ)\", \"names\": [\"probe\"]}}}""#,
            };
            (
                Place::Kube,
                None,
                once(format!("order={order}; {}", succeeds(&format!("PATCH {member} \"$order\"")))),
            )
        }
        ReserveMemory => {
            let edit = format!(r#"'{{"spec": {{"reserved": {{"memoryMiB": {}}}}}}}'"#, 1024 + id);
            (Place::Kube, None, once(succeeds(&format!("PATCH {PRODUCT}/hostpools/{POOL} {edit}"))))
        }
    };
    let more_lanes: &[&str] = match step.kind {
        // Slurm itself kills a job whose node is drained while it boots.
        ScontrolReboot | RebootForJob => &["administrator"],
        // A twin may take the name of an original that does not answer.
        Twin => &["network", "slurmd"],
        _ => &[],
    };
    let mut lanes: Vec<_> = lane.into_iter().chain(more_lanes.iter().copied()).collect();
    lanes.sort_unstable();
    FaultCommands { place, lanes, cause, cure }
}

pub fn resumes_after_reboot(step: &Step) -> bool {
    step.kind == ScontrolReboot && step.dice % 3 < 2
}

pub fn lift_with_scontrol(step: &Step) -> String {
    let (node, tag) = (&step.node, step.tag());
    format!(
        "scontrol ping; record=$(scontrol show node {node} || true)
        [[ $record != *DRAIN*Reason=*'{tag}'* ]] || scontrol update nodename={node} state=resume"
    )
}
