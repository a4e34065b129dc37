//! Runs the programs of one test, within one deadline, and keeps what they print.

use std::cell::RefCell;
use std::time::Duration;

use nix::errno::Errno;
use sna_hardware::process::{ChildId, PipedChild};
use sna_host::programs;
use sna_plan::burn_in::TestOutcome;
use tokio::process::Command;
use tokio::time::{Instant, timeout, timeout_at};

/// Of each stream, the end is kept, since that is where a tool sums up.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct ToolOutput {
    /// `None` if a signal has ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl ToolOutput {
    pub fn lines(&self) -> impl DoubleEndedIterator<Item = &str> + Clone {
        // gpu-burn redraws its line of progress.
        [&self.stdout, &self.stderr].into_iter().flat_map(|text| text.split(['\n', '\r'])).map(str::trim)
    }

    pub(crate) fn line_with(&self, words: &[&str]) -> Option<&str> {
        self.lines().find(|line| words.iter().any(|word| line.contains(word)))
    }

    /// What the tool printed as JSON, perhaps after some notes.
    pub(crate) fn json<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        let text = self.stdout.get(self.stdout.find('{')?..)?;
        serde_json::Deserializer::from_str(text).into_iter().next()?.ok()
    }

    /// For output without a verdict.
    pub(crate) fn no_result(&self) -> TestOutcome {
        let has_words = |line: &&str| line.chars().any(char::is_alphabetic) && !line.starts_with('#');
        let first = self.stderr.lines().find(has_words).or_else(|| self.lines().find(has_words));
        let said = self.line_with(&["rror", "ailure", "ailed"]).or(first).unwrap_or("no output");
        TestOutcome::cannot_run(&match self.code {
            Some(code) => format!("no result, and exit status {code}: {said}"),
            None => format!("it was killed: {said}"),
        })
    }
}

pub fn tool(name: &str) -> Result<Command, TestOutcome> {
    let missing = || TestOutcome::cannot_run(&format!("{name} is not installed"));
    Ok(Command::new(programs::find_tool(name).ok_or_else(missing)?))
}

pub struct Session {
    seconds: u32,
    deadline: Instant,
    pub log: RefCell<String>,
}

/// Ends all that a program has started, also when its future is dropped.
struct ProcessGroup(ChildId);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.0.kill_group();
    }
}

fn tail(kept: &mut Vec<u8>) -> impl FnMut(&[u8]) -> bool {
    move |bytes| {
        kept.extend(bytes);
        if kept.len() > MAX_OUTPUT_BYTES {
            kept.drain(..MAX_OUTPUT_BYTES / 2);
        }
        true
    }
}

impl Session {
    pub fn new(seconds: u32) -> Self {
        Self {
            seconds,
            deadline: Instant::now() + Duration::from_secs(seconds.into()),
            log: RefCell::default(),
        }
    }

    /// A tool that hangs fails, since that is what a broken device makes it do.
    pub async fn run(&self, command: &mut Command) -> Result<ToolOutput, TestOutcome> {
        let name = command.as_std().get_program().display().to_string();
        let mut child = PipedChild::spawn(command.process_group(0)).map_err(|error| {
            TestOutcome::cannot_run(&match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::ENOEXEC) => format!("{name} is no program: a script must begin with #!"),
                _ => format!("{name} cannot be started: {error}"),
            })
        })?;
        let (group, mut stdout, mut stderr) = (ProcessGroup(child.id), Vec::new(), Vec::new());
        let reading = async {
            _ = child.read(tail(&mut stdout), tail(&mut stderr)).await;
            std::future::pending().await
        };
        let has_ended = tokio::select! {
            () = reading => false,
            ended = timeout_at(self.deadline, group.0.exited()) => ended.is_ok(),
        };
        drop(group);
        _ = timeout(LAST_WORDS, child.read(tail(&mut stdout), tail(&mut stderr))).await;
        let code = timeout(LAST_WORDS, child.wait()).await.ok().and_then(|status| status.ok()?.code());
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let arguments = command.as_std().get_args().map(|word| format!(" {}", word.display()));
        *self.log.borrow_mut() += &format!("$ {name}{}\n{stdout}{stderr}", arguments.collect::<String>());
        let late = || TestOutcome::failed(&format!("it had not ended after {} s", self.seconds));
        has_ended.then_some(ToolOutput { code, stdout, stderr }).ok_or_else(late)
    }
}
