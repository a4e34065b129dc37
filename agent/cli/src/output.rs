//! Printing. Results go to standard output and progress to standard error; outside text is made
//! safe for a terminal, and a closed pipe is no crash.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::sync::OnceLock;

use anstyle::AnsiColor;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use sna_plan::{Phase, one_line};

const MAX_LINE_CHARS: usize = 2000;

pub fn print(text: &str) {
    Bar::aside(|| drop(std::io::stdout().write_all(text.as_bytes())));
}

pub fn line(text: &str) {
    let text = one_line(text, MAX_LINE_CHARS);
    if !crate::outcome::note(|outcome| outcome.messages.push(text.clone())) {
        print(&format!("{text}\n"));
    }
}

pub fn progress(text: &str) {
    Bar::aside(|| drop(writeln!(std::io::stderr(), "{}", one_line(text, MAX_LINE_CHARS))));
}

static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// The command's progress bar, which stays below all that is printed. Only a terminal shows it.
pub struct Bar;

impl Bar {
    pub fn start(total: usize) -> Self {
        let bar = BAR.get_or_init(|| ProgressBar::new(total as u64));
        if let Ok(style) = ProgressStyle::with_template("[{bar:40}] {pos} of {len} hosts, {elapsed}") {
            bar.set_style(style.progress_chars("=> "));
        }
        bar.enable_steady_tick(std::time::Duration::from_secs(1));
        Self
    }

    pub fn show_done(done: usize) {
        BAR.get().into_iter().for_each(|bar| bar.set_position(done as u64));
    }

    fn aside(print: impl FnOnce()) {
        match BAR.get().filter(|bar| !bar.is_finished()) {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        BAR.get().into_iter().for_each(ProgressBar::abandon);
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"));
    Ok(())
}

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) {
    marked_table(rows.into_iter().map(|row| (row, None)));
}

/// A word of ours in a row, and its colour on a terminal.
pub struct Mark {
    pub column: usize,
    pub colour: AnsiColor,
}

pub fn phase_colour(phase: Phase) -> AnsiColor {
    match phase {
        Phase::Ready => AnsiColor::Green,
        Phase::Down | Phase::Unknown => AnsiColor::Red,
        Phase::Draining | Phase::Drained | Phase::Leaving => AnsiColor::Yellow,
        Phase::Joining | Phase::Standby | Phase::Testing => AnsiColor::Cyan,
    }
}

pub fn wants_colour() -> bool {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    std::io::stdout().is_terminal()
        && set("NO_COLOR").is_none()
        && set("TERM").is_some_and(|term| term != "dumb")
}

/// Colours the first word of each row's marked cell. The columns before it must hold no spaces.
pub fn marked_table<const N: usize>(rows: impl IntoIterator<Item = ([String; N], Option<Mark>)>) {
    let (rows, marks): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| one_line(&cell, MAX_LINE_CHARS))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    let (text, coloured) = (table.trim_fmt(), wants_colour());
    // After the layout, which would count the escapes as text.
    let lines = text.lines().zip(marks).map(|(line, mark)| paint(line, mark.filter(|_| coloured)) + "\n");
    print(&lines.collect::<String>());
}

fn paint(line: &str, mark: Option<Mark>) -> String {
    let mut words: Vec<String> = line.split(' ').map(str::to_owned).collect();
    if let Some(Mark { column, colour }) = mark
        && let Some(word) = words.iter_mut().filter(|word| !word.is_empty()).nth(column)
    {
        let style = colour.on_default();
        *word = format!("{style}{word}{style:#}");
    }
    words.join(" ")
}

/// 3 says that the command did its part, yet something else keeps a node from taking jobs.
pub fn exit_code(still_held: bool) -> std::process::ExitCode {
    if still_held { 3.into() } else { std::process::ExitCode::SUCCESS }
}

/// Shows each subject's progress when it changes.
#[derive(Default)]
pub struct StatusLines(HashMap<String, String>);

impl StatusLines {
    pub fn has_shown(&self, subject: &str) -> bool {
        self.0.contains_key(subject)
    }

    pub fn show(&mut self, subject: &str, text: &str) {
        if self.0.insert(subject.to_owned(), text.to_owned()).as_deref() != Some(text) {
            progress(&format!("{subject}: {text}"));
        }
    }
}
