//! Man pages, one for each command.

use std::fs;
use std::path::Path;

use anyhow::Context;
use clap::Command;
use clap_mangen::Man;

use super::commands::{PROGRAM, family};

const FILES: &str = r".SH FILES
.TP
/etc/slurm\-node\-agent/config.toml, conf.d/*.toml
The host's settings, all optional.
.TP
/etc/slurm\-node\-agent/checks.d/
The site's health check scripts.
.TP
/var/lib/slurm\-node\-agent/
A joined host's credential and state.
";

pub fn write(program: &Command, folder: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for command in family(program) {
        let (name, text) = page(command)?;
        let path = folder.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The file's name and its text.
fn page(command: &Command) -> anyhow::Result<(String, Vec<u8>)> {
    // clap_mangen drops an empty date, which would shift the fields after it.
    let man = Man::new(command.clone()).date(env!("CARGO_PKG_VERSION")).source(PROGRAM);
    let mut text = Vec::new();
    man.render(&mut text)?;
    let is_main = command.get_name() == PROGRAM;
    text.extend(if is_main { FILES } else { ".SH \"SEE ALSO\"\nslurm\\-node\\-agent(1)\n" }.bytes());
    Ok((man.get_filename(), text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_command_has_its_own_page() {
        let program = crate::manual::public();
        let mut pages = family(&program).into_iter().map(|command| page(command).unwrap());
        let (_, text) = pages.find(|(name, _)| name == "slurm-node-agent-token-create.1").unwrap();
        let text = String::from_utf8(text).unwrap();
        for part in [r"slurm\-node\-agent token create", r"\-\-ttl", r"\-\-namespace"] {
            assert!(text.contains(part), "no {part} in: {text}");
        }
    }
}
