//! The few things that we read from slurm.conf and gres.conf.

use std::collections::BTreeSet;

use sna_api::bundle::GresSupport;

const MAX_INCLUDES: usize = 256;

/// A Slurm configuration file, as `Key=Value` pairs by line.
#[derive(Debug, Default)]
pub struct Conf {
    /// Keys are in lower case. `Include FILE` is the pair `include`, `FILE`.
    lines: Vec<Vec<(String, String)>>,
    /// As they are spelled, in the form of [`sna_api::bundle::HostNeeds::keys`].
    pub keys: BTreeSet<String>,
}

impl Conf {
    pub fn parse(text: &str) -> Self {
        let text = encoding_rs::UTF_8.decode(text.as_bytes()).0.replace("\r\n", "\n").replace("\\\n", "");
        let lines = text.lines().map(|line| pairs(line.split('#').next().unwrap_or_default()));
        let mut conf = Self::default();
        for mut line in lines {
            let Some(((first, _), others)) = line.split_first() else { continue };
            let others = others.iter().map(|(key, _)| format!("{first} {key}"));
            conf.keys.extend(others.chain([first.clone()]).filter(|key| key != "include"));
            line.iter_mut().for_each(|(key, _)| key.make_ascii_lowercase());
            conf.lines.push(line);
        }
        conf
    }

    /// A file with the files that it includes by name, which slurmctld sends along.
    pub fn load(name: &str, read: &dyn Fn(&str) -> Option<String>) -> Option<Self> {
        let (mut conf, mut seen) = (Self::parse(&read(name)?), vec![name.to_owned()]);
        while seen.len() < MAX_INCLUDES {
            let is_new = |name: &&str| !name.contains('/') && !seen.iter().any(|seen| seen == name);
            let Some(next) = conf.all("include").find(is_new).map(str::to_owned) else { break };
            conf.append(Self::parse(&read(&next).unwrap_or_default()));
            seen.push(next);
        }
        Some(conf)
    }

    pub(crate) fn lines(&self) -> &[Vec<(String, String)>] {
        &self.lines
    }

    /// The values of the lines that start with `key`, given in lower case.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let firsts = self.lines.iter().filter_map(|line| line.first());
        firsts.filter(move |(name, _)| name == key).map(|(_, value)| &**value)
    }

    /// The value of `option` on each line that starts with `key`, after that of `key` itself.
    pub fn options<'a>(&'a self, key: &'a str, option: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.lines.iter().filter_map(move |line| {
            let (_, name) = line.first().filter(|(first, _)| first == key)?;
            Some((&**name, &*line.iter().rfind(|(found, _)| found == option)?.1))
        })
    }

    /// Adds the lines of an included file.
    pub fn append(&mut self, included: Self) {
        self.lines.extend(included.lines);
        self.keys.extend(included.keys);
    }

    /// The values of `key` anywhere in a line.
    pub fn anywhere<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.lines.iter().flatten().filter(move |(name, _)| name == key).map(|(_, value)| &**value)
    }

    /// The last value wins, as in Slurm.
    pub fn get<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.all(key).last()
    }

    pub fn number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        // SlurmctldPort may be a range.
        self.get(key)?.split('-').next()?.parse().ok()
    }

    /// The primary, and then its backups. With `host(address)` only the address counts.
    pub fn controllers(&self) -> impl Iterator<Item = &str> {
        let hosts = self.all("slurmctldhost").chain(self.all("controlmachine"));
        let hosts = hosts.chain(self.get("backupaddr").or(self.get("backupcontroller")));
        hosts.map(|host| host.split_once('(').map_or(host, |(_, address)| address.trim_end_matches(')')))
    }

    /// Every name by which slurmd may look for slurmctld.
    pub fn controller_names(&self) -> Vec<String> {
        let mut names: Vec<String> =
            self.controllers().chain(self.get("slurmctldaddr")).map(str::to_owned).collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn runs_epilog(&self) -> bool {
        self.anywhere("epilog").any(|path| !path.is_empty())
    }

    /// How long slurmd may spend on HealthCheckProgram before it registers.
    pub fn health_check_seconds(&self) -> u32 {
        let program = self.get("healthcheckprogram").filter(|path| !path.is_empty());
        program.map_or(0, |_| self.number("healthchecktimeout").unwrap_or(60))
    }

    /// Whether Slurm can boot a node for a job.
    pub fn boots_nodes(&self) -> bool {
        let keys = ["rebootprogram", "resumeprogram", "poweraction"];
        keys.iter().any(|key| self.anywhere(key).next().is_some())
    }

    /// How GPUs reach the cluster, given its gres.conf.
    pub fn gres_support(&self, gres_conf: Option<&Self>) -> GresSupport {
        let types = self.get("grestypes").unwrap_or_default();
        if !types.split(',').any(|kind| kind.eq_ignore_ascii_case("gpu")) {
            return GresSupport::NoGresTypes;
        }
        let Some(gres) = gres_conf else { return GresSupport::NoGresConf };
        let describes_gpus = |(key, value): &(String, String)| match key.as_str() {
            "autodetect" => !value.eq_ignore_ascii_case("off"),
            key => key == "name" && value.eq_ignore_ascii_case("gpu"),
        };
        // Slurm sends relative includes to every node, so only an absolute one is the host's own.
        match gres.all("include").find(|path| path.starts_with('/')) {
            Some(path) => GresSupport::Include(path.to_owned()),
            None if gres.get("include").is_some() || gres.lines.iter().flatten().any(describes_gpus) => {
                GresSupport::Central
            }
            None => GresSupport::NoGresConf,
        }
    }
}

fn pairs(line: &str) -> Vec<(String, String)> {
    let line = line.trim();
    if let Some((_, path)) =
        line.split_once(char::is_whitespace).filter(|(word, _)| word.eq_ignore_ascii_case("include"))
    {
        return vec![("include".to_owned(), path.trim().to_owned())];
    }
    let mut pairs = Vec::new();
    let mut rest = line;
    while let Some((key, after)) = rest.split_once('=') {
        let after = after.trim_start();
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
        };
        pairs.push((key.trim().to_owned(), value.to_owned()));
        rest = after;
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slinky_1_0_and_1_3_name_the_controller_differently() {
        let old = Conf::parse("SlurmctldHost=slurm-controller-0(slurm-controller.slurm)\n");
        assert_eq!(old.controller_names(), ["slurm-controller.slurm"]);
        let new = Conf::parse(
            "SlurmctldHost=c-0(c-0.c-internal.ns)\nSlurmctldHost=c-1(c-1.c-internal.ns)\nSlurmctldAddr=c.ns\n",
        );
        assert_eq!(new.controller_names(), ["c-0.c-internal.ns", "c-1.c-internal.ns", "c.ns"]);
    }

    #[test]
    fn a_file_reads_as_people_save_it() {
        let conf = Conf::parse(
            "\u{feff}clustername = \"a b\" # note\r\nMaxNodeCount=1\r\n  MAXNODECOUNT=\\\r\n64\r\n#SlurmctldPort=1\r\n\
             SlurmctldPort=6817-6819\r\nPartitionName=p MaxNodeCount=9\r\n",
        );
        assert_eq!(conf.get("clustername"), Some("a b"));
        assert_eq!(conf.number("maxnodecount"), Some(64));
        assert_eq!(conf.number("slurmctldport"), Some(6817));
    }

    #[test]
    fn gres_support_follows_both_files() {
        let support =
            |slurm: &str, gres: Option<&str>| Conf::parse(slurm).gres_support(gres.map(Conf::parse).as_ref());
        assert_eq!(support("", Some("AutoDetect=nvml")), GresSupport::NoGresTypes);
        assert_eq!(support("GresTypes=gpu", None), GresSupport::NoGresConf);
        assert_eq!(support("GresTypes=gpu", Some("AutoDetect=off")), GresSupport::NoGresConf);
        assert_eq!(support("GresTypes=mps,gpu", Some("AutoDetect=nvidia")), GresSupport::Central);
        let included = GresSupport::Include("/etc/slurm/g".into());
        assert_eq!(support("GresTypes=gpu", Some("Include /etc/slurm/g")), included);
    }
}
