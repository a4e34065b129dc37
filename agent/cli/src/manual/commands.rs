//! The commands that the manual shows.

use clap::CommandFactory;

use crate::args::Cli;

pub const PROGRAM: &str = env!("CARGO_PKG_NAME");

/// The command line without its hidden commands, which clap_complete would offer.
pub fn public() -> clap::Command {
    let all = Cli::command();
    let mut public = clap::Command::new(PROGRAM)
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()))
        .subcommand_required(true)
        .disable_help_subcommand(true);
    public.build();
    public
}

/// A command and all those under it, parents first.
pub fn family(command: &clap::Command) -> Vec<&clap::Command> {
    let children = command.get_subcommands().filter(|child| !child.is_hide_set());
    [command].into_iter().chain(children.flat_map(family)).collect()
}
