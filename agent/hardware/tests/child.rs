//! The guards around the NVML child. One test, because a stuck child affects its whole process.
#![cfg(test)]

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use sna_hardware::nvml::{DEADLINE, NvmlFailure, query};

#[test]
fn a_bad_child_neither_blocks_nor_piles_up() {
    let dir = tempfile::tempdir().unwrap();
    let run = |script: &str, deadline| {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(dir.path());
        query(command, deadline).failure
    };
    let says = |script, text: &str| {
        let failure = run(script, DEADLINE).unwrap().to_string();
        assert!(failure.contains(text), "{failure}");
    };
    let good = r#"echo 'WARNING: noise'; echo '{"gpus": []}'"#;

    assert_eq!(run(good, DEADLINE), None);
    says("echo '{}'", "no report");
    says("echo oops >&2; exit 3", "oops");
    says("yes", "too much");
    fs::write("/proc/self/oom_score_adj", "1000").unwrap();
    assert_eq!(run(&format!("until grep -qx 0 /proc/$$/oom_score_adj; do :; done; {good}"), DEADLINE), None);
    assert!(query(Command::new(dir.path().join("missing")), DEADLINE).failure.is_some());

    // Callers take turns: a second child would fail to make the directory.
    let alone = format!("mkdir lock && sleep 0.05 && rmdir lock && {{ {good}; }}");
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(run(&alone, DEADLINE), None));
        }
    });

    // Out of reach of SIGKILL, like a process stuck in the driver, until `hold` goes.
    fs::write(dir.path().join("hold"), "").unwrap();
    let stuck = "setsid sh -c 'while [ -e hold ]; do sleep 0.02; done' & wait";
    assert_eq!(run(stuck, Duration::from_secs(1)), Some(NvmlFailure::TimedOut));
    assert_eq!(run("touch started", DEADLINE), Some(NvmlFailure::TimedOut));
    assert!(!dir.path().join("started").exists());

    fs::remove_file(dir.path().join("hold")).unwrap();
    let start = Instant::now();
    while let Some(failure) = run(good, DEADLINE) {
        assert!(start.elapsed() < Duration::from_secs(20), "still {failure}");
        thread::sleep(Duration::from_millis(10));
    }
}
