//! Replicas of the controller. The second Slurm cluster is only Slinky's objects, for the same slurmctld.

use std::time::Duration;

use sna_tests::{wait_for, wait_for_within};

use crate::support::replicas::{CLUSTER, Replica, holder_of, leader_of};
use crate::support::{POOL, Site};

const SECOND: &str = "second";
pub const SECOND_POOL: &str = "slurm-worker-gpu";

pub fn add_second_cluster(site: &Site) {
    site.apply(&format!(
        "apiVersion: slinky.slurm.net/v1beta1
kind: Controller
metadata: {{name: {SECOND}}}
spec:
  slurmKeyRef: {{name: slurm-auth-slurm, key: slurm.key}}
  jwtKeyRef: {{name: slurm-auth-jwt, key: jwt.key}}
  configFileRefs: [{{name: slurm-config}}]"
    ));
    site.kubectl(&format!(
        r#"patch nodeset {SECOND_POOL} --type merge -p '{{"spec": {{"controllerRef": {{"name": "{SECOND}"}}}}}}'"#
    ));
    site.apply(&format!(
        "apiVersion: slurm-node-agent.io/v1alpha1
kind: HostPool
metadata: {{name: {SECOND_POOL}}}
spec: {{slurmctld: {{address: 10.77.0.2}}, restApi: {{url: 'http://10.77.0.2:6820'}}}}"
    ));
    site.wait_for_bundle(SECOND_POOL, |bundle| bundle["controller"] == SECOND);
}

/// Returns the leader of [`CLUSTER`].
fn wait_for_split(site: &Site) -> Replica {
    wait_for("the clusters to be split", || match (leader_of(site, CLUSTER), leader_of(site, SECOND)) {
        (one, other) if one != other => Ok(one),
        (both, _) => Err(format!("{both:?} leads both")),
    })
}

#[test]
fn two_replicas_split_two_clusters_and_take_over_from_each_other() {
    let site = Site::new();
    add_second_cluster(&site);
    Replica::Second.start(&site);
    let doomed = wait_for_split(&site);
    let survivor = doomed.other();

    // Each serves and reports its own pool, and only that.
    let granted = |replica: Replica| replica.metric(&site, r#"joins_total{result="granted"}"#);
    let drained = |replica: Replica| {
        [POOL, SECOND_POOL]
            .map(|pool| replica.metric(&site, &format!(r#"members{{phase="Drained",pool="{pool}"}}"#)))
    };
    site.join(1);
    assert_eq!((granted(doomed), granted(survivor)), (Some(1), Some(0)));
    site.new_token("gpu");
    site.join(2);
    assert_eq!((granted(doomed), granted(survivor)), (Some(1), Some(1)));
    let job = site.start_job("n1");
    site.cli("drain n2 --reason split --wait");
    wait_for("each pool to be reported once", || match (drained(doomed), drained(survivor)) {
        ([Some(0), None], [None, Some(1)]) => Ok(()),
        other => Err(format!("{other:?}")),
    });

    // What is asked for while nobody leads is done, and once.
    site.new_token("cpu");
    doomed.signal(&site, "KILL");
    site.cli("drain n1 --reason takeover");
    let join = site.prepare(3).spawn(crate::support::JOIN);
    wait_for_within(Duration::from_secs(20), "the takeover", || {
        survivor.leads(&site, CLUSTER).then_some(()).ok_or_else(|| holder_of(&site, CLUSTER))
    });
    let joined = join.finish();
    assert!(joined.success(), "{joined}");
    assert_eq!((granted(survivor), site.events("n3", "Admitted").len()), (Some(2), 1));
    site.wait_for_member("n1", "to be mirrored", |member| member["status"]["slurm"]["jobCount"] == 1);
    job.finish();
    site.cli("remove n1");
    site.assert_gone("n1");
    wait_for("the dead replica's Lease to go", || {
        let leases = site.kubectl("get leases -o name");
        if leases.matches("/sna-replica-").count() == 1 { Ok(()) } else { Err(leases) }
    });

    // A stop frees the Leases, and a restart in place goes on under the old name.
    site.kube().sh(format!("systemctl stop {}", survivor.unit()));
    assert_eq!([CLUSTER, SECOND].map(|cluster| holder_of(&site, cluster)), ["", ""]);
    survivor.start(&site);
    leader_of(&site, CLUSTER);
    let name = holder_of(&site, CLUSTER);
    survivor.signal(&site, "KILL");
    survivor.start(&site);
    assert_eq!((leader_of(&site, CLUSTER), holder_of(&site, CLUSTER)), (survivor, name));
}
