//! `test --fabric`.

use std::process::ExitCode;

use sna_burn_in::fabric::{self, FabricOptions};
use sna_plan::burn_in::fabric::LinkVerdict;
use sna_slurm::hostlist;

use crate::args::{PeerArgs, TestArgs};
use crate::output;

pub async fn run(TestArgs { targets, between, .. }: &TestArgs) -> anyhow::Result<ExitCode> {
    let options = FabricOptions {
        hosts: targets.expanded_names()?,
        tool: between.tool,
        seconds: between.seconds,
        least: between.min_score,
        tolerance_percent: between.tolerance,
        partition: between.partition.clone(),
        account: between.account.clone(),
        patience: between.queue_timeout,
    };
    let report = fabric::find_slow_hosts(&options, output::progress).await?;
    let (mut fast, mut has_failed, mut is_untested) = (Vec::new(), false, false);
    for (host, verdict) in &report.hosts {
        match verdict {
            LinkVerdict::Fast => fast.push(host.as_str()),
            LinkVerdict::Slow(how) => {
                output::line(&format!("{host} is slow: {how}. It still takes jobs until you drain it."));
                has_failed = true;
            }
            LinkVerdict::InSlowPair(how) => {
                output::line(&format!(
                    "{host} or its partner is slow: {how}. Add hosts that are fast, to tell which."
                ));
                has_failed = true;
            }
            LinkVerdict::Untested(cause) => {
                output::line(&format!("{host} is not tested: {cause}."));
                is_untested = true;
            }
        }
    }
    if !fast.is_empty() {
        let rounds =
            if report.rounds == 1 { "1 round".to_owned() } else { format!("{} rounds", report.rounds) };
        output::line(&format!("{} passed, in {rounds}.", hostlist::compress(fast)));
    }
    Ok(super::exit_code(has_failed, is_untested))
}

pub async fn peer(args: &PeerArgs) -> anyhow::Result<()> {
    let measured = fabric::run_peer(args.tool, args.seconds, &args.addresses).await?;
    output::print(&(serde_json::to_string(&measured)? + "\n"));
    Ok(())
}
