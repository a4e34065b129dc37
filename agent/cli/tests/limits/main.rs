//! Oversized, endless and malformed input is refused with its cause, in little memory.

#![allow(clippy::panic, clippy::unwrap_used)]

mod files;
mod replies;

use std::process::Command;

const CAPPED: &str = "SNA_TEST_CAPPED";
/// The heap and the threads' stacks together. An allocation beyond it aborts the process.
const CAP_BYTES: usize = 96 << 20;

fn capped(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["120", "prlimit", &format!("--data={CAP_BYTES}")]).arg(program).env("RUST_BACKTRACE", "0");
    command
}

/// Runs the calling test again, in a process of its own.
fn under_the_cap(test: impl FnOnce()) {
    if std::env::var_os(CAPPED).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = capped(std::env::current_exe().unwrap());
    let output = again.args(["--exact", &name, "--nocapture"]).env(CAPPED, "1").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{}: {said}", output.status);
}

/// A message is short, whatever it is about.
#[track_caller]
fn assert_refused<T>(outcome: Result<T, impl std::fmt::Display>, cause: &str) {
    let Err(error) = outcome else { panic!("not refused for {cause:?}") };
    let message = format!("{error:#}");
    assert!(message.contains(cause) && message.len() < 1000, "not {cause:?}: {message:.2000}");
}

#[test]
fn the_cap_holds() {
    under_the_cap(|| assert!(Vec::<u8>::new().try_reserve(CAP_BYTES).is_err()));
}
