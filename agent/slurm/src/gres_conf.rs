//! What gres.conf says of GPUs, as far as a host's record must agree with it.

use sna_api::bundle::{GresConf, GresLine};

use crate::conf::Conf;

/// They must fit into the bundle.
const MAX_LINES: usize = 1000;

pub fn summarize(slurm: &Conf, gres: Option<&Conf>) -> GresConf {
    let parameters = slurm.get("slurmdparameters").unwrap_or_default().to_ascii_lowercase();
    let names = slurm.get("grestypes").into_iter().flat_map(|names| names.split(','));
    GresConf {
        names: names.map(str::to_ascii_lowercase).collect(),
        lines: gres
            .into_iter()
            .flat_map(Conf::lines)
            .filter_map(|pairs| line(pairs))
            .take(MAX_LINES)
            .collect(),
        redefines_sockets: parameters.contains("_as_socket"),
    }
}

fn line(pairs: &[(String, String)]) -> Option<GresLine> {
    let get = |key: &str| pairs.iter().rfind(|(found, _)| found == key).map(|(_, value)| value.clone());
    let name = get("name").map(|name| name.to_ascii_lowercase());
    let line = GresLine {
        nodes: get("nodename"),
        name: name.filter(|name| ["gpu", "shard", "mps"].contains(&name.as_str())),
        kind: get("type"),
        files: get("file").or(get("files")).or(get("multiplefiles")),
        count: get("count").and_then(|count| match count.strip_suffix(['k', 'K']) {
            Some(kibi) => kibi.parse::<u32>().ok()?.checked_mul(1024),
            None => count.parse().ok(),
        }),
        autodetect: get("autodetect").map(|how| !how.eq_ignore_ascii_case("off")),
    };
    (line.name.is_some() || line.autodetect.is_some()).then_some(line)
}
