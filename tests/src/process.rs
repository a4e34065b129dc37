//! Runs `lab.sh`, with a deadline.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/lab.sh");
const LAB_LIMIT: Duration = Duration::from_secs(180);

/// What a finished command left. `stdout` and `stderr` are trimmed.
#[derive(Clone, Debug)]
pub struct Output {
    /// The exit status; 128 and above, or -1, after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn success(&self) -> bool {
        self.code == 0
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit status {}\n--- stdout\n{}\n--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}

/// Runs a `lab.sh` command that has to succeed.
#[track_caller]
pub(crate) fn lab_sh(args: &[&str]) -> String {
    Running::lab(args).succeed()
}

/// A command that is under way. Dropping it kills the command and its process group.
pub struct Running {
    what: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
    limit: Duration,
    started: Instant,
    /// For a command on a host: that host, and the file there that holds its process group.
    remote: Option<(String, String)>,
}

impl Running {
    pub(crate) fn lab(args: &[&str]) -> Self {
        Self::lab_with(&[], args)
    }

    pub(crate) fn lab_with(variables: &[(&str, &Path)], args: &[&str]) -> Self {
        Self::start(format!("lab.sh {}", args.join(" ")), variables, args, Vec::new(), LAB_LIMIT)
    }

    pub(crate) fn on_host(host: &str, script: &str, stdin: Vec<u8>, limit: Duration) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let pid_file = format!("/run/lab-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        // The limit is also kept on the host, where it holds even if the test is killed.
        // timeout leads a new process group.
        let wrapper = r#"echo $$ >"$0"; exec timeout -s KILL "$1" bash -e -c "$2""#;
        let seconds = (limit.as_secs() + 5).to_string();
        let args = ["exec", host, "sh", "-c", wrapper, &pid_file, &seconds, script];
        let mut running = Self::start(format!("`{script}` on {host}"), &[], &args, stdin, limit);
        running.remote = Some((host.to_owned(), pid_file));
        running
    }

    fn start(
        what: String,
        variables: &[(&str, &Path)],
        args: &[&str],
        stdin: Vec<u8>,
        limit: Duration,
    ) -> Self {
        let (stdout, stderr) = (Capture::new(), Capture::new());
        let mut child = Command::new(SCRIPT)
            .envs(variables.iter().copied())
            .args(args)
            .stdin(Stdio::piped())
            .stdout(stdout.writer())
            .stderr(stderr.writer())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {SCRIPT}: {error}"));
        let mut pipe = child.stdin.take().unwrap();
        thread::spawn(move || pipe.write_all(&stdin));
        Self { what, child, stdout, stderr, limit, started: Instant::now(), remote: None }
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// What the command has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for the command to end, and panics if it runs out of time.
    #[track_caller]
    pub fn finish(self) -> Output {
        match self.try_finish() {
            Ok(output) => output,
            Err(message) => panic!("{message}"),
        }
    }

    #[track_caller]
    pub(crate) fn succeed(self) -> String {
        let what = self.what.clone();
        let output = self.finish();
        assert!(output.success(), "{what} failed: {output}");
        output.stdout
    }

    pub(crate) fn try_finish(mut self) -> Result<Output, String> {
        while self.is_running() && self.started.elapsed() < self.limit {
            sleep((self.started.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(50)));
        }
        let status = self.child.try_wait().ok().flatten();
        let code = status.and_then(|status| status.code()).unwrap_or(-1);
        let output = Output { code, stdout: self.stdout(), stderr: self.stderr() };
        if status.is_none() || (matches!(code, -1 | 137) && self.started.elapsed() > self.limit) {
            return Err(format!("{} ran for more than {:?}: {output}", self.what, self.limit));
        }
        Ok(output)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Through lab.sh, since the command is root's and the test may not be.
        // Repeated, since the command may not have got as far as its pid file.
        let deadline = Instant::now() + Duration::from_secs(10);
        while let Some((host, pid_file)) = self.remote.clone()
            && self.is_running()
            && Instant::now() < deadline
        {
            let kill = format!("kill -KILL -- -$(<{pid_file})");
            let _ = Self::lab(&["exec", &host, "bash", "-c", &kill]).try_finish();
        }
        if self.is_running() && self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

/// A command's output, in a file without a name. When the command has ended, all that it wrote is there.
/// With a pipe, no reader could tell the end: a process that the command left behind may hold it open.
struct Capture(File);

impl Capture {
    fn new() -> Self {
        Self(tempfile::tempfile().expect("cannot make a temporary file"))
    }

    fn writer(&self) -> File {
        self.0.try_clone().unwrap()
    }

    fn text(&self) -> String {
        let mut bytes = vec![0; self.0.metadata().unwrap().len().try_into().unwrap()];
        // Not `read`, which would move the position at which the command writes.
        self.0.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).trim().to_owned()
    }
}
