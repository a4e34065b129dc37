//! The commands that cause each fault, and that end it.

use super::schedule::Kind::*;
use super::schedule::Step;
use crate::support::{CORE, JOIN, POOL, PRODUCT, STATE};

/// Read by libfaketime in the agent and the controller.
pub const CLOCK_FILE: &str = "/var/tmp/clock";
pub const KERNEL_LOG: &str = "/var/log/kernel";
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
pub struct Recipe {
    pub place: Place,
    /// Steps of one lane and node take turns.
    pub lane: Option<&'static str>,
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

/// The agent is paused while the files move, so that it loses no write by that.
fn paused(script: &str) -> String {
    let [stop, go] = ["STOP", "CONT"].map(|name| signal("slurm-node-agent", name));
    format!("trap '{go} || true' EXIT; {stop} || true\n{script}")
}

fn succeeds(request: &str) -> String {
    format!("{API}; [[ $(api {request}) == 200 ]]")
}

pub fn recipe(step: &Step) -> Recipe {
    let Step { id, node, dice, .. } = step;
    let (tag, kill_agent) = (step.tag(), signal("slurm-node-agent", "KILL"));
    let once = |cause: String| (cause, String::new());
    let stop = |unit: &str| (format!("systemctl stop {unit}"), format!("systemctl start {unit}"));
    let resume = |options: &str| format!("slurm-node-agent resume {options} || [ ! -e {STATE}/state.json ]");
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
        CutControlPlanes => (Place::Kube, None, drop_packets("PEER 10.77.0.2")),
        DeleteBundle => {
            let kind = ["configmaps", "secrets"][dice % 2];
            (Place::Kube, None, once(succeeds(&format!("DELETE {CORE}/{kind}/sna-pool-{POOL}"))))
        }

        KillAgent => {
            let (stop, start) = stop("slurm-node-agent");
            (Place::Node, Some("agent"), (format!("{kill_agent}; {stop}"), start))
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
        KillSlurmd => (Place::Node, None, once(signal("slurmd", "KILL"))),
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
                "mountpoint -q {STATE} || exit 0; rm -f {STATE}/filler; rm -rf /run/kept; cp -a {STATE} /run/kept
                umount -l {STATE}; rm -r {STATE}; cp -a /run/kept {STATE}"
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
                (cause, format!("{renewed} || {JOIN} --timeout 5s || true; {renewed}")),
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
        Xid => {
            let cause = format!("echo 'NVRM: Xid (PCI:0000:12:00): 79, pid={id}, name=train' >>{KERNEL_LOG}");
            (Place::Node, Some("gpu"), (cause, resume("")))
        }
        RestartSlurmd => {
            let order = r#""{\"spec\": {\"restartAt\": \"$(date -u +%FT%TZ)\"}}""#;
            (
                Place::Kube,
                None,
                once(format!("order={order}; {}", succeeds(&format!("PATCH {member} \"$order\"")))),
            )
        }
        ReserveMemory => {
            let edit = r#"'{"spec": {"reserved": {"memoryMiB": 1024}}}'"#;
            (Place::Kube, None, once(succeeds(&format!("PATCH {PRODUCT}/hostpools/{POOL} {edit}"))))
        }
    };
    Recipe { place, lane, cause, cure }
}

pub fn lift_with_scontrol(step: &Step) -> String {
    let (node, tag) = (&step.node, step.tag());
    format!(
        "scontrol ping; record=$(scontrol show node {node} || true)
        [[ $record != *DRAIN*'Reason={tag}'* ]] || scontrol update nodename={node} state=resume"
    )
}
