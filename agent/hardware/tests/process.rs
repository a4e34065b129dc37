//! The limits on a child process.
#![cfg(test)]

use std::io::ErrorKind;
use std::time::Duration;

use sna_hardware::process::run;
use tokio::process::Command;

#[tokio::test]
async fn output_and_time_are_limited() {
    let sh = async |script, seconds| {
        run(Command::new("sh").args(["-c", script]), Duration::from_secs(seconds), 100).await
    };
    let output = sh("echo $LC_ALL; echo oops >&2", 60).await.unwrap();
    assert_eq!((output.success, output.text().as_str()), (true, "oops C"));
    let endless = sh("yes", 60).await.unwrap();
    assert_eq!((endless.success, endless.stdout.len()), (false, 100));
    assert_eq!(sh("exec sleep 60", 0).await.err().unwrap().kind(), ErrorKind::TimedOut);
}
