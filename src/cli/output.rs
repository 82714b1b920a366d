//! Text, tables and progress. Results go to standard output, and all else to standard error.

mod csv;
mod results;

use std::fmt::Display;
use std::io::{BufWriter, Write, stderr, stdout};
use std::time::Duration;

use indicatif::ProgressBar;
pub use results::{Format, Listing, Output};
use serde::Serialize;
use serde_json::Value;
use ucp::Operation;

fn reorders_text(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Names, tags and providers' messages could hold codes that move the cursor or reorder text.
fn printable(text: impl Display, keeps_lines: bool) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        // In a block of YAML, a tab's escape would be read as it stands.
        let is_kept_space = keeps_lines && matches!(c, '\n' | '\t');
        if (c.is_control() && !is_kept_space) || reorders_text(c) {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

fn printable_cell(cell: String) -> String {
    let is_plain = cell.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_plain { cell } else { printable(cell, false) }
}

fn buffered_stdout() -> impl Write {
    BufWriter::with_capacity(1 << 16, stdout().lock())
}

pub fn note(text: impl Display) {
    let _ = writeln!(stderr(), "{}", printable(text, true));
}

pub fn line(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(stdout(), "{}", printable(text, true))?)
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

/// A string as it is, and nothing for what is missing.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| format!("{name}={}", text(value))).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    }
}

/// A text of at most this many characters, and an ellipsis if more were cut off.
pub fn abridged(text: String, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// One word for a POSIX shell.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn ago(time: Option<jiff::Timestamp>) -> String {
    let Some(time) = time else { return "never".into() };
    let seconds = jiff::Timestamp::now().as_second() - time.as_second();
    format!("{} ago", age(seconds))
}

/// A count with its noun, such as `1 row` or `2 rows`.
pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    let ending = if count == N::from(1) { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// A table that is printed as its rows arrive. Columns widen when they must.
pub struct Table<const N: usize> {
    header: Option<[&'static str; N]>,
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub fn new(header: [&'static str; N]) -> Self {
        Self { header: Some(header), widths: [0; N] }
    }

    pub fn print(&mut self, rows: impl IntoIterator<Item = [String; N]>) -> anyhow::Result<()> {
        let mut lines = Vec::new();
        if let Some(header) = self.header.take() {
            lines.push(header.map(String::from));
        }
        for row in rows {
            lines.push(row.map(printable_cell));
        }
        for cells in &lines {
            for (width, cell) in self.widths.iter_mut().zip(cells) {
                *width = cell.chars().count().max(*width);
            }
        }
        let mut out = buffered_stdout();
        for cells in &lines {
            writeln!(out, "{}", self.padded(cells).trim_end())?;
        }
        Ok(out.flush()?)
    }

    fn padded(&self, cells: &[String; N]) -> String {
        let mut line = String::new();
        for (cell, width) in cells.iter().zip(self.widths) {
            let padding = width + 2 - cell.chars().count();
            line += cell;
            line += &" ".repeat(padding);
        }
        line
    }
}

/// Shows that work goes on: a spinner on a terminal, and otherwise a line for each change.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(message: &str) -> Self {
        let progress = Self(ProgressBar::new_spinner());
        progress.0.enable_steady_tick(Duration::from_millis(120));
        progress.set(message);
        progress
    }

    pub fn set(&self, message: &str) {
        let message = printable(message, false);
        if self.0.is_hidden() && self.0.message() != message {
            note(&message);
        }
        self.0.set_message(message);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// Waits for an operation, with progress if it takes a while.
pub async fn follow(operation: Operation, doing: &str) -> Result<Value, ucp::Error> {
    if !operation.is_running() {
        return operation.wait_with(|_| {}).await;
    }
    let progress = Progress::new(&format!("{doing}…"));
    let report = |status: &ucp::OperationStatus| {
        if let Some(percent) = status.percent_complete {
            progress.set(&format!("{doing}… {percent:.0}%"));
        }
    };
    operation.wait_with(report).await
}
