//! `doctor` on a login host, which has sackd in place of slurmd, and no node.

use kube::Client;
use sna_host::systemd::{Activity, Systemd};

use super::saved::SavedHost;
use super::{agent, files, kubernetes, network};
use crate::CheckName::{Bundle, Health, Key, Names, Paths, Sackd, SlurmConf, Slurmdbd, ToSlurmctld, Uid};
use crate::{Verdict, Verdicts, within};

pub async fn examine(results: &mut Verdicts, saved: &SavedHost, client: &Result<Client, String>) {
    let local = async {
        let pool_config = saved.pool_config.as_ref().ok()?;
        let bundle = &pool_config.bundle;
        Some((pool_config, tokio::join!(network::probe(saved, bundle), files::uid(bundle))))
    };
    let (report, cluster, sackd, local) =
        tokio::join!(agent::ask(), kubernetes::probe(saved, client), sackd(), local);
    agent::evaluate(results, saved, &report);
    results.0.remove(&Health);
    cluster.evaluate(results, saved);
    results.set(Sackd, sackd);
    let Some((pool_config, (network, uid))) = local else {
        let rest = [Key, Uid, SlurmConf, Names, ToSlurmctld, Paths, Slurmdbd];
        return rest.into_iter().for_each(|name| results.set(name, Verdict::needs(Bundle)));
    };
    results.set(Key, about_sackd(files::key(saved, pool_config, cluster.slurm_key())));
    results.set(Uid, about_sackd(uid));
    results.set(SlurmConf, about_sackd(files::slurm_conf(saved, &pool_config.bundle)));
    network.evaluate(results);
}

async fn sackd() -> Verdict {
    let log = "see `journalctl -u sackd`; the agent keeps starting it";
    match within(Systemd::default().unit("sackd.service")).await.map(|unit| unit.activity) {
        Ok(Activity::Active) => Verdict::ok("running, with the cluster's configuration"),
        Ok(Activity::Changing) => Verdict::failed(
            "sackd has not got the cluster's configuration, so Slurm's commands fail here",
            log,
        ),
        Ok(Activity::Inactive | Activity::Failed) => {
            Verdict::failed("sackd is not running, so Slurm's commands fail here", log)
        }
        Err(cause) => Verdict::skipped(cause),
    }
}

/// The checks of files are a node's, and speak of the daemon that reads them there.
fn about_sackd(verdict: Verdict) -> Verdict {
    let [message, fix] =
        [Some(verdict.message()), verdict.fix()].map(|text| text.map(|text| text.replace("slurmd", "sackd")));
    let mut reworded = match (message.unwrap_or_default(), fix) {
        (message, Some(fix)) => Verdict::failed(message, fix),
        (message, None) => Verdict::ok(message),
    };
    reworded.status = verdict.status;
    reworded
}
