//! One of many parsers, chosen by `SNA_PARSER`. They share a binary since each would link kube.
#![no_main]

mod host;
mod objects;
mod slurm;

use std::sync::LazyLock;

type Parser = fn(&[u8]);

// fuzz.mk reads the names from these lines.
const PARSERS: &[(&str, Parser)] = &[
    ("token", objects::token),
    ("bundle", objects::bundle),
    ("member", objects::member),
    ("partitions", objects::partitions),
    ("topology", objects::topology),
    ("settings", host::settings),
    ("state", host::state),
    ("etc_hosts", host::etc_hosts),
    ("neighbours", host::neighbours),
    ("nvidia", host::nvidia),
    ("slurm_conf", slurm::conf),
    ("hostlist", slurm::hostlist),
    ("reply", slurm::reply),
];

static CHOSEN: LazyLock<Parser> = LazyLock::new(|| {
    let wanted = std::env::var("SNA_PARSER").unwrap_or_default();
    PARSERS.iter().find(|(name, _)| *name == wanted).expect("set SNA_PARSER to a parser's name").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHOSEN(input));
