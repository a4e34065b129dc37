//! Man pages, completions and the command reference, from the command line's definition.

mod commands;
mod pages;
mod reference;

use clap_complete::Shell;

use self::commands::{PROGRAM, public};
use crate::args::ManualCommand;
use crate::output;

pub fn run(command: ManualCommand) -> anyhow::Result<()> {
    match command {
        ManualCommand::Completions { shell } => output::print(&completions(shell)),
        ManualCommand::ManPages { folder } => pages::write(&public(), &folder)?,
        ManualCommand::Reference => output::print(&reference::render(&public())),
    }
    Ok(())
}

fn completions(shell: Shell) -> String {
    // clap_complete panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public(), PROGRAM, &mut script);
    // For bash it spells a hyphenated program in two ways, and then completes no command's flags.
    String::from_utf8_lossy(&script).replace(&PROGRAM.replace('-', "__subcmd__"), &PROGRAM.replace('-', "__"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Stdio;

    use super::*;

    #[test]
    fn the_command_reference_is_current() {
        assert!(
            reference::render(&public()) == include_str!("../../../../docs/commands.md"),
            "docs/commands.md is out of date: run `make docs/commands.md`"
        );
    }

    #[test]
    fn completions_offer_public_commands_only() {
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            let script = completions(shell);
            assert!(script.contains("accept-hardware") && script.contains("token-file"), "{shell}");
            assert!(
                !script.contains("man-pages") && !script.contains(sna_host::hardware::NVML_COMMAND),
                "{shell}"
            );
        }
    }

    #[test]
    fn bash_completes_a_nested_commands_flag() {
        let script = completions(Shell::Bash)
            + r#"
            COMP_WORDS=(slurm-node-agent token create --nodes) COMP_CWORD=3
            $(complete -p slurm-node-agent | grep -o ' _[^ ]*') slurm-node-agent --nodes create
            echo "${COMPREPLY[@]}""#;
        let mut bash = std::process::Command::new("bash");
        let mut bash = bash.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        bash.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
        assert_eq!(String::from_utf8_lossy(&bash.wait_with_output().unwrap().stdout), "--nodeset\n");
    }
}
