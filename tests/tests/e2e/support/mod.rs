//! The product's commands and objects, as tests use them.

mod closed;
pub mod credentials;
pub mod faults;
pub mod gpu_host;
pub mod labs;
pub mod replicas;
pub mod sharing;
pub mod slinky;

use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;
use sna_tests::{Host, Lab, Output, SlurmNode, wait_for};

pub const POOL: &str = "slurm-worker-cpu";
const GPU_POOL: &str = "slurm-worker-gpu";
const TOKEN_FILE: &str = "/lab/tmp/token";
pub const PRODUCT: &str = "apis/slurm-node-agent.io/v1alpha1/namespaces/slurm";
pub const CORE: &str = "api/v1/namespaces/slurm";
pub const STATE: &str = "/var/lib/slurm-node-agent";
pub const JOIN: &str = "slurm-node-agent join --token-file /lab/tmp/token";
/// A job that waits for a closed node holds up its partition until the next backfill, by default for 30 s.
pub const QUICK_BACKFILL: (&str, &str) =
    ("SchedulerParameters", "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1");

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Proxy,
    Direct,
}

/// Makes the tests `NAME::proxy` and `NAME::direct` of a `fn NAME(&Site)`, one for each route to slurmrestd.
/// `$site` is `Site::only_by` or `Site::shared_by`.
macro_rules! by_both_routes {
    ($test:ident, $site:expr) => {
        mod $test {
            use crate::support::{Route, Site};

            #[test]
            fn proxy() {
                super::$test(&$site(Route::Proxy));
            }

            #[test]
            fn direct() {
                super::$test(&$site(Route::Direct));
            }
        }
    };
}

/// A fresh lab with a join token for the NodeSet `cpu`.
#[derive(Clone)]
pub struct Site {
    lab: Arc<Lab>,
    only_by: Option<Route>,
    pool: &'static str,
    token_file: String,
    /// Set for a test that runs beside others.
    share: Option<Arc<sharing::Share>>,
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Site {
    /// Waits until no other test uses the lab, and resets it.
    pub fn new() -> Self {
        Self::in_lab(Lab::fresh())
    }

    pub fn in_lab(lab: Lab) -> Self {
        let site = Self {
            lab: Arc::new(lab),
            only_by: None,
            pool: POOL,
            token_file: TOKEN_FILE.to_owned(),
            share: None,
        };
        site.new_token("cpu");
        site
    }

    /// The hosts reach Slurm by this route alone, with no `scontrol` to fall back on.
    pub fn only_by(route: Route) -> Self {
        let site = Self { only_by: Some(route), ..Self::new() };
        if route == Route::Direct {
            site.set_pool(r#"{"restApi": {"url": "http://10.77.0.2:6820"}}"#);
        }
        site
    }

    #[track_caller]
    pub fn new_token(&self, options: &str) {
        assert!(
            self.share.is_none() || self.token_file != TOKEN_FILE,
            "the token is shared; use `with_own_token`"
        );
        self.cli(&format!("token create --nodeset {options} >{}", self.token_file));
    }

    /// Reads an object or a list, or null if there is none. Polling with kubectl would take a whole core.
    #[track_caller]
    fn get(&self, path: &str) -> Value {
        // The user agent keeps a reply on one line, so the last line is the last try's.
        let replies = self.kube().sh(format!(
            "curl -sS --retry 10 --retry-delay 1 --user-agent lab --cacert /lab/ca.crt -H @/lab/admin.header \
             'https://10.77.0.1:6443/{path}'"
        ));
        let mut reply: Value = serde_json::from_str(replies.lines().last().unwrap_or_default())
            .unwrap_or_else(|_| panic!("cannot read {path}: {replies}"));
        if reply["kind"] == "Status" {
            assert_eq!(reply["code"], 404, "cannot read {path}: {reply}");
            return Value::Null;
        }
        reply["metadata"].as_object_mut().unwrap().remove("managedFields");
        reply
    }

    /// Runs the product with the administrator's kubeconfig.
    #[track_caller]
    pub fn cli(&self, arguments: &str) -> String {
        self.kube().sh(format!("slurm-node-agent {arguments}"))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.kube().sh(format!("kubectl {arguments}"))
    }

    #[track_caller]
    pub fn scontrol(&self, arguments: &str) -> String {
        self.ctl().sh(format!("scontrol {arguments}"))
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.kubectl(&format!("apply -f - <<'END'\n{manifest}\nEND"));
    }

    #[track_caller]
    pub fn declare(&self, name: &str, spec: &str) {
        self.apply(&format!("{{apiVersion: slurm-node-agent.io/v1alpha1, kind: NodeSetMember, metadata: {{name: {name}}}, spec: {spec}}}"));
    }

    /// Merges into the pool's spec, and waits until the controller has judged it.
    #[track_caller]
    pub fn set_pool(&self, spec: &str) {
        assert!(self.share.is_none() || self.pool != POOL, "the pool is shared; use `in_own_pool`");
        self.kubectl(&format!("patch hostpool {} --type merge -p '{{\"spec\": {spec}}}'", self.pool));
        self.wait_for_pool("Ready", |pool, ready| {
            ready["observedGeneration"] == pool["metadata"]["generation"] && ready["status"] != "Unknown"
        });
    }

    /// Returns the condition's message.
    #[track_caller]
    pub fn wait_for_pool(&self, kind: &str, test: impl Fn(&Value, &Value) -> bool) -> String {
        wait_for(&format!("the pool's {kind}"), || {
            let pool = self.get(&format!("{PRODUCT}/hostpools/{}", self.pool));
            let found = condition(&pool, kind);
            if test(&pool, found) { Ok(text(&found["message"])) } else { Err(pool["status"].to_string()) }
        })
    }

    #[track_caller]
    pub fn wait_for_bundle(&self, pool: &str, test: impl Fn(&Value) -> bool) {
        wait_for("the bundle", || {
            let text = text(&self.get(&format!("{CORE}/configmaps/sna-pool-{pool}"))["data"]["bundle.json"]);
            if serde_json::from_str(&text).is_ok_and(|bundle| test(&bundle)) { Ok(()) } else { Err(text) }
        });
    }

    /// A worker whose Lease expires in 3 s, so that tests need not wait out the default.
    #[track_caller]
    pub fn prepare(&self, number: usize) -> Host {
        let host = self.host(number);
        let no_fallback = if self.only_by.is_some() { "slurm.scontrol = '/nonexistent'" } else { "" };
        host.write(
            "/etc/slurm-node-agent/conf.d/00-lab.toml",
            format!("kubernetes.heartbeat_seconds = 1\n{no_fallback}\n"),
        );
        host
    }

    #[track_caller]
    pub fn join(&self, number: usize) -> Host {
        let host = self.prepare(number);
        host.sh(self.join_command());
        if let Some(route) = self.only_by {
            assert_eq!(status(&host)["route"], if route == Route::Proxy { "proxy" } else { "direct" });
        }
        host
    }

    /// Joins several workers at once.
    pub fn join_all<const N: usize>(&self, numbers: [usize; N]) -> [Host; N] {
        std::thread::scope(|scope| {
            numbers.map(|number| scope.spawn(move || self.join(number))).map(|join| join.join().unwrap())
        })
    }

    #[track_caller]
    pub fn member(&self, name: &str) -> Value {
        self.get(&format!("{PRODUCT}/nodesetmembers/{name}"))
    }

    #[track_caller]
    pub fn wait_for_member(&self, name: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("the member {name} {what}"), || {
            let member = self.member(name);
            if test(&member) { Ok(member) } else { Err(member.to_string()) }
        })
    }

    /// Waits for a phase that answers the member's present spec.
    #[track_caller]
    pub fn wait_for_phase(&self, name: &str, phase: &str) -> Value {
        self.wait_for_member(name, &format!("to be {phase}"), |member| {
            member["status"]["phase"] == phase
                && condition(member, "Ready")["observedGeneration"] == member["metadata"]["generation"]
        })
    }

    #[track_caller]
    pub fn wait_for_message(&self, name: &str, kind: &str, part: &str) -> Value {
        self.wait_for_member(name, &format!("to say {part:?} in {kind}"), |member| {
            text(&condition(member, kind)["message"]).contains(part)
        })
    }

    /// The texts of the Events with this reason about the member as it exists now.
    #[track_caller]
    pub fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let uid = text(&self.member(name)["metadata"]["uid"]);
        let events =
            self.get(&format!("{CORE}/events?fieldSelector=involvedObject.uid%3D{uid},reason%3D{reason}"));
        events["items"].as_array().unwrap().iter().map(|event| text(&event["message"])).collect()
    }

    #[track_caller]
    pub fn wait_for_event(&self, name: &str, reason: &str) -> String {
        wait_for(&format!("the Event {reason}"), || self.events(name, reason).pop().ok_or_else(String::new))
    }

    #[track_caller]
    pub fn wait_until_open(&self, name: &str) -> SlurmNode {
        self.wait_for_node(name, "to be open", SlurmNode::is_available)
    }

    #[track_caller]
    pub fn wait_for_reason(&self, name: &str, reason: &str) -> SlurmNode {
        self.wait_for_node(name, &format!("to be drained for {reason:?}"), |node| {
            node.is("DRAIN") && node.reason.contains(reason)
        })
    }

    #[track_caller]
    pub fn runs_a_job(&self, name: &str) {
        self.start_job(name).finish();
    }

    /// The node and every object of its member are gone.
    #[track_caller]
    pub fn assert_gone(&self, name: &str) {
        self.wait_for_member(name, "to go", Value::is_null);
        assert_eq!(self.node(name), None);
        assert_eq!(
            self.kube().sh(format!(
                "kubectl get sa,role,rolebinding,lease sna-host-{name} --ignore-not-found
                kubectl -n sna-hosts-slurm get sa sna-host-{name} --ignore-not-found"
            )),
            ""
        );
    }

    /// Runs a `join` that must be refused with all of `parts` in one message, and change nothing.
    #[track_caller]
    pub fn refuses(&self, host: &Host, command: &str, parts: &[&str]) {
        let members = || {
            let mut objects = Vec::new();
            for kind in [format!("{PRODUCT}/nodesetmembers"), format!("{CORE}/serviceaccounts")] {
                let list = self.get(&kind);
                let names =
                    list["items"].as_array().unwrap().iter().map(|item| text(&item["metadata"]["name"]));
                objects.extend(names.filter(|name| !self.belongs_to_another_test(name)));
            }
            objects
        };
        let before = (snapshot(host), members());
        let output = host.try_sh(command);
        assert_error(&output, parts);
        assert_restored(host, &before.0);
        // An expired token's account may be swept meanwhile.
        assert!(members().iter().all(|object| before.1.contains(object)), "{output}");
    }

    /// Runs a `resume --wait` after which something must still hold the node.
    #[track_caller]
    pub fn resume_while_still_held(&self, name: &str) -> String {
        let output = self.kube().try_sh(format!("slurm-node-agent resume {name} --wait"));
        assert_eq!(output.code, 3, "{output}");
        output.stdout
    }

    #[track_caller]
    pub fn restart_api_server(&self) {
        self.kube().sh("systemctl restart kube-apiserver; until kubectl get --raw /readyz && kubectl get nsm; do sleep 0.1; done");
    }

    #[track_caller]
    pub fn restart_controller(&self) {
        self.kube().sh("systemctl stop sna-controller 2>/dev/null || true
            systemd-run --quiet --collect --unit sna-controller -E KUBECONFIG=/lab/admin.kubeconfig slurm-node-agent controller");
    }
}

#[track_caller]
pub fn assert_error(output: &Output, parts: &[&str]) {
    let errors: Vec<&str> =
        output.stderr.lines().filter(|line| line.to_lowercase().starts_with("error")).collect();
    assert!(!output.success() && errors.len() == 1, "{output}");
    assert_has(errors[0], parts);
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = object["status"]["conditions"].as_array().or(object["conditions"].as_array());
    conditions.into_iter().flatten().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

#[track_caller]
pub fn status(host: &Host) -> Value {
    host.json("slurm-node-agent status -o json")
}

#[track_caller]
pub fn wait_for_status(host: &Host, what: &str, test: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("{} {what}", host.name()), || {
        let output = host.try_sh("slurm-node-agent status -o json");
        serde_json::from_str(&output.stdout).ok().filter(&test).ok_or_else(|| output.to_string())
    })
}

#[track_caller]
pub fn slurmd_pid(host: &Host) -> String {
    host.sh("systemctl show slurmd -P MainPID")
}

/// Every file under /etc and the agent's state, with owners and modes, and what runs.
#[track_caller]
pub fn snapshot(host: &Host) -> Vec<String> {
    let listing = host.sh(
        r"cd /
        find etc var/lib/slurm* \( -name '*-' -o -name .pwd.lock -o -name .updated \) -prune -o -printf '%p %y %m %U %l\n' | sort
        find etc/hosts etc/passwd etc/slurm etc/default etc/systemd -type f -exec md5sum {} + | sort
        systemctl is-active slurmd slurm-node-agent | grep -c '^activ' || true",
    );
    listing.lines().map(str::to_owned).collect()
}

#[track_caller]
pub fn assert_restored(host: &Host, before: &[String]) {
    wait_for(&format!("{} to be as it was", host.name()), || {
        let now = snapshot(host);
        let only_in = |these: &[String], those: &[String]| {
            these.iter().filter(|line| !those.contains(line)).cloned().collect::<Vec<_>>()
        };
        if now == before {
            Ok(())
        } else {
            Err(format!("new: {:?}; lost: {:?}", only_in(&now, before), only_in(before, &now)))
        }
    });
}

/// Waits until a command that is still running has printed `part` as progress.
#[track_caller]
pub fn wait_for_progress(command: &sna_tests::Running, part: &str) -> String {
    wait_for(&format!("the progress {part:?}"), || {
        Some(command.stderr()).filter(|text| text.contains(part)).ok_or_else(|| command.stderr())
    })
}

/// Has the agent read Slurm and act on it before returning, so that a test can assert what it did
/// not do. Lifting a hold that nobody set changes nothing itself.
#[track_caller]
pub fn reconcile_now(host: &Host) {
    host.sh("slurm-node-agent resume --requester nobody");
}
