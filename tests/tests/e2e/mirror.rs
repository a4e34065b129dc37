//! How the controller and the agent share a member's status.

use sna_tests::wait_for;

use crate::support::replicas::Replica;
use crate::support::*;

fn bulk_reads(site: &Site) -> u64 {
    Replica::First.metric(site, "slurm_read_seconds_count").unwrap()
}

#[test]
fn a_large_cluster_confirms_a_drain_and_a_resume_before_its_next_bulk_read() {
    let site = Site::new();
    site.set_slurm_conf(&[("MaxNodeCount", "3010")]);
    site.join(1);
    site.scontrol("create nodename=other[1-3000] state=external");
    // It takes two slow reads to lengthen the pause.
    let earlier = bulk_reads(&site);
    wait_for("slow reads", || (bulk_reads(&site) > earlier + 2).then_some(()).ok_or_else(String::new));
    for (command, is_closed) in [("drain n1 --reason single", true), ("resume n1", false)] {
        wait_for("a change that no bulk read has confirmed", || {
            site.cli(if is_closed { "resume n1 --wait" } else { "drain n1 --reason single --wait" });
            let before = bulk_reads(&site);
            site.cli(&format!("{command} --wait"));
            let mirror = site.member("n1")["status"]["slurm"].clone();
            assert_eq!(text(&mirror["reason"]).contains("single"), is_closed, "{mirror}");
            (bulk_reads(&site) == before).then_some(()).ok_or_else(String::new)
        });
    }
}
