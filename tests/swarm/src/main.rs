//! What the benchmarks run inside the lab. See docs/design/performance.md.

mod driver;
mod hosts;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Joins the hosts s1, s2, ... and runs the agent's loop for each.
    #[command(args_override_self = true)]
    Hosts {
        count: usize,
        token_file: PathBuf,
        heartbeat_seconds: Option<u16>,
        /// For the processes that the first one starts.
        #[arg(long, default_value_t = 1)]
        first: usize,
    },
    /// Drains members in turn, and the node `bare` without an agent. Prints when each was asked for.
    TimeDrains { rounds: usize, bare: String, members: Vec<String> },
    /// Drains only the node `bare`, and prints the same.
    TimeBareDrains { rounds: usize, bare: String },
    /// Drains and resumes a member, waiting for its phase each time.
    Cycle { times: usize, member: String },
    /// Prints the seconds that the writes of as many drains take with no agent or controller.
    BareWrites { count: usize, like_member: String },
}

fn main() -> anyhow::Result<()> {
    #[allow(deprecated, reason = "the product's own choice")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Made first: its pipe for signals belongs to the process, so every host must inherit it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match Command::parse() {
        Command::Hosts { count, token_file, heartbeat_seconds, first } => {
            hosts::run(first, count, &token_file, heartbeat_seconds)
        }
        Command::TimeDrains { rounds, bare, members } => {
            runtime.block_on(driver::time_drains(rounds, &bare, &members))
        }
        Command::TimeBareDrains { rounds, bare } => runtime.block_on(driver::time_bare_drains(rounds, &bare)),
        Command::Cycle { times, member } => runtime.block_on(driver::cycle(times, &member)),
        Command::BareWrites { count, like_member } => {
            runtime.block_on(driver::bare_writes(count, &like_member))
        }
    }
}
