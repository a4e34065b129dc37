//! Commands that run anywhere, as anyone.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use sna_host::paths::CONFIG_DIR;
use sna_host::settings::Settings;

use crate::args::{MachineArgs, OutputFormat};
use crate::output;

pub fn root(args: &MachineArgs) -> anyhow::Result<&Path> {
    let root = args.root.as_deref().unwrap_or(Path::new("/"));
    ensure!(root.is_dir(), "{} is not a folder: give --root one that holds sys/ and proc/", root.display());
    Ok(root)
}

pub fn discover(args: &MachineArgs) -> anyhow::Result<()> {
    let root = root(args)?;
    let inventory = sna_host::hardware::discover(root, root == Path::new("/"));
    match args.format.output {
        OutputFormat::Json => output::json(&inventory)?,
        OutputFormat::Text => output::print(&format!("{}\n", inventory.to_string().trim_end())),
    }
    Ok(())
}

/// Returns the settings and the files that they came from.
fn load_config(file: Option<&Path>) -> anyhow::Result<(Settings, Vec<PathBuf>)> {
    let folder = file.unwrap_or(Path::new(CONFIG_DIR));
    Ok(match file {
        Some(file) if !file.is_dir() => (Settings::load_file(file)?, vec![file.to_owned()]),
        _ => (Settings::load(folder)?, Settings::files(folder)?),
    })
}

pub fn show_config(file: Option<&Path>) -> anyhow::Result<()> {
    output::print(&load_config(file)?.0.to_toml()?);
    Ok(())
}

pub fn check_config(file: Option<&Path>) -> anyhow::Result<()> {
    let (path, (_, files)) = (file.unwrap_or(Path::new(CONFIG_DIR)), load_config(file)?);
    if files.is_empty() {
        output::line(&format!("{} has no settings; the defaults apply", path.display()));
    }
    files.iter().for_each(|file| output::line(&format!("{} is valid", file.display())));
    Ok(())
}
