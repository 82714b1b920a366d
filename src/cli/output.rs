//! Tables, JSON and progress. Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{BufWriter, Write, stderr, stdout};
use std::time::Duration;

use indicatif::ProgressBar;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ucp::{Operation, Pages};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    /// Kubernetes CustomResourceDefinitions, for `provider show`
    Crd,
}

#[derive(Clone, Copy)]
pub struct Output(pub Format);

/// Names, tags and providers' messages could hold codes that move the cursor or reorder text.
fn printable(text: impl Display, keeps_lines: bool) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        let is_code = (c.is_control() && !(keeps_lines && c == '\n'))
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_code { shown += &format!("\\u{:04x}", u32::from(c)) } else { shown.push(c) }
    }
    shown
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
    time.map_or("never".into(), |time| format!("{} ago", age(jiff::Timestamp::now().as_second() - time.as_second())))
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
        let is_plain = |cell: &str| cell.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let header = self.header.take().map(|header| header.map(String::from));
        let rows: Vec<_> = header
            .into_iter()
            .chain(rows)
            .map(|row| row.map(|cell| if is_plain(&cell) { cell } else { printable(cell, false) }))
            .collect();
        for (width, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            self.widths[width] = self.widths[width].max(cell.chars().count());
        }
        let mut out = BufWriter::with_capacity(1 << 16, stdout().lock());
        for row in rows {
            let padded = row
                .iter()
                .zip(self.widths)
                .fold(String::new(), |line, (cell, width)| line + cell + &" ".repeat(width + 2 - cell.chars().count()));
            writeln!(out, "{}", padded.trim_end())?;
        }
        Ok(out.flush()?)
    }
}

impl Output {
    pub fn is_json(self) -> bool {
        self.0 == Format::Json
    }

    /// The result of a change: its JSON, or a sentence.
    pub fn done(self, value: &impl Serialize, sentence: impl Display) -> anyhow::Result<()> {
        if self.is_json() { json(value) } else { line(sentence) }
    }

    pub fn list<T: Serialize, const N: usize>(
        self,
        header: [&'static str; N],
        items: &[T],
        row: impl Fn(&T) -> [String; N],
    ) -> anyhow::Result<()> {
        if self.is_json() { json(&items) } else { Table::new(header).print(items.iter().map(row)) }
    }

    /// Prints a list page by page, so that it may be of any length. `hint` is for one that is empty.
    pub async fn pages<T: Serialize + DeserializeOwned, const N: usize>(
        self,
        header: [&'static str; N],
        pages: &mut Pages<T>,
        hint: &str,
        row: impl Fn(&T) -> [String; N],
    ) -> anyhow::Result<()> {
        let (mut table, mut count) = (Table::new(header), 0);
        while let Some(page) = pages.next().await? {
            if self.is_json() {
                let mut out = BufWriter::with_capacity(1 << 16, stdout().lock());
                for (index, item) in page.iter().enumerate() {
                    out.write_all(if count + index == 0 { b"[\n" } else { b",\n" })?;
                    serde_json::to_writer(&mut out, item).map_err(std::io::Error::from)?;
                }
                out.flush()?;
            } else if !page.is_empty() {
                table.print(page.iter().map(&row))?;
            }
            count += page.len();
        }
        match (self.is_json(), count) {
            (true, _) => line(if count == 0 { "[]" } else { "\n]" })?,
            (false, 0) => note(hint),
            (false, _) => {}
        }
        Ok(())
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
    let progress = operation.is_running().then(|| Progress::new(&format!("{doing}…")));
    let report = |status: &ucp::OperationStatus| {
        if let Some((progress, percent)) = progress.as_ref().zip(status.percent_complete) {
            progress.set(&format!("{doing}… {percent:.0}%"));
        }
    };
    operation.wait_with(report).await
}
