//! Slurm's texts and replies.

use sna_slurm::conf::Conf;
use sna_slurm::reader::{Limits, ReplyReader};
use sna_slurm::version::{self, Release};
use sna_slurm::{Job, Reply, extra_conf, hostlist};

/// slurm.conf, gres.conf, extraConf and versions.
pub fn conf(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let conf = Conf::parse(&text);
    _ = (conf.controller_names(), conf.gres_support(Some(&conf)), conf.number::<u16>("slurmctldport"));
    _ = conf.options("partitionname", "default").count();
    for line in text.lines() {
        if let Ok(extra) = extra_conf::parse(line) {
            assert!(extra.options.topology.is_none_or(|topology| extra_conf::is_topology(&topology)));
        }
        if let Some(release) = Release::find(line) {
            assert_eq!(Release::find(&release.to_string()), Some(release));
            _ = version::check(release, Release::find(&text));
        }
    }
}

/// Expanding, compressing and testing for a name agree.
pub fn hostlist(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (list, probe) = text.split_once('\n').unwrap_or((&text, ""));
    let found = hostlist::contains(list, probe);
    let Ok(mut names) = hostlist::expand(list) else { return };
    assert!(names.len() as u64 <= hostlist::MAX_NAMES);
    assert_eq!(found, names.iter().any(|name| name == probe));
    names.truncate(50);
    assert!(names.iter().all(|name| hostlist::contains(list, name)));
    let mut again = hostlist::expand(&hostlist::compress(names.iter().map(String::as_str))).unwrap();
    again.sort();
    names.sort();
    assert_eq!(again, names);
}

/// The stream, in pieces of any size, reads as serde reads the whole.
pub fn reply(input: &[u8]) {
    let read = |piece: usize| {
        let mut reader = ReplyReader::new(Limits::ONE);
        _ = input.chunks(piece).all(|piece| reader.feed(piece));
        reader.finish()
    };
    let reply = read(usize::MAX);
    assert_eq!(format!("{reply:?}"), format!("{:?}", read(1 + input.len() % 61)));
    match (&reply, serde_json::from_str::<Reply>(&String::from_utf8_lossy(input))) {
        (Ok(reply), Ok(whole)) => assert_eq!(format!("{reply:?}"), format!("{whole:?}")),
        (Err(error), Ok(_)) => {
            assert!(
                ["over", "not one JSON object"].iter().any(|cause| error.to_string().contains(cause)),
                "{error}"
            );
        }
        (_, Err(_)) => {}
    }
    let Ok(reply) = reply.and_then(Reply::checked) else { return };
    reply.nodes.iter().flatten().for_each(|node| _ = (node.mirror(), node.gpu_count()));
    _ = reply.jobs.iter().flatten().filter(|job| job.names("n1") && job.ends_by().is_some()).count();
    _ = reply.reservations.iter().flatten().filter(|reservation| reservation.names("n1")).count();
    _ = reply.jobs.as_deref().map(Job::claims);
    _ = reply.into_partitions();
}
