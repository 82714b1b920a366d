//! Results, in the format that `-o` names.

use std::fmt::Display;
use std::io::Write;

use anyhow::Context as _;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ucp::{Pages, ResourceId};

use super::{Table, buffered_stdout, csv, json, line, note, printable, printable_cell};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Yaml,
    Csv,
    /// What other commands take: a resource's ID, and the name of anything else
    Name,
    /// Kubernetes CustomResourceDefinitions, for `provider show`
    Crd,
    /// Graphviz, for `resource graph`
    Dot,
    /// Mermaid, for `resource graph`
    Mermaid,
}

#[derive(Clone, Copy)]
pub struct Output {
    pub format: Format,
    pub is_dry_run: bool,
}

/// The word by which other commands take this.
fn name_of(value: &Value) -> Option<String> {
    let words = [&value["subject"], &value["id"], &value["stack"], value];
    let id = words.iter().find_map(|word| word.as_str()?.parse::<ResourceId>().ok());
    if let Some(id) = id {
        if id.group().as_ref() == Some(&id) {
            return crate::cli::arguments::group_name(&id);
        }
        if id == id.plane() && !id.is_in_radius_plane() {
            return id.as_str().strip_prefix("/planes/").map(String::from);
        }
        let is_record = id.namespace().is_empty() || id.namespace().to_lowercase().starts_with("system.");
        return Some(if is_record { id.name() } else { id.as_str() }.into());
    }
    value["name"].as_str().map(|name| printable(name, false))
}

fn yaml(value: &impl Serialize) -> anyhow::Result<()> {
    let value = serde_json::to_value(value)?;
    let mut text = serde_saphyr::to_string(&value)?;
    // These are printed as escapes, which YAML reads only between double quotes. JSON has those, and is YAML too.
    if text.contains(super::reorders_text) {
        text = match &value {
            Value::Array(items) => items.iter().map(|item| format!("- {item}\n")).collect(),
            other => other.to_string(),
        };
    }
    line(text.strip_suffix('\n').unwrap_or(&text))
}

fn print(text: &str) -> anyhow::Result<()> {
    let mut out = buffered_stdout();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

impl Output {
    pub fn is_json(self) -> bool {
        self.format == Format::Json
    }

    /// Whether standard output is for people, and so may hold sentences.
    pub fn is_table(self) -> bool {
        self.format == Format::Table
    }

    /// Prints one result. `for_people` prints it when no other format is asked for, or it has no name.
    pub fn show(self, value: &impl Serialize, for_people: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        match self.format {
            Format::Table | Format::Crd | Format::Dot | Format::Mermaid => for_people(),
            Format::Json => json(value),
            Format::Yaml => yaml(value),
            Format::Csv => print(&csv::document(&serde_json::to_value(value)?)),
            Format::Name => {
                let value = serde_json::to_value(value)?;
                let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
                let names: Option<Vec<_>> = items.iter().map(name_of).collect();
                let Some(names) = names else { return for_people() };
                names.iter().try_for_each(line)
            }
        }
    }

    /// The result of a change: its value, or a sentence.
    pub fn done(self, value: &impl Serialize, sentence: impl Display) -> anyhow::Result<()> {
        if self.is_dry_run && !self.is_table() {
            note("This was a dry run; nothing was changed.");
        }
        let remark = if self.is_dry_run { " (dry run)" } else { "" };
        let printed = self.show(value, || line(format_args!("{sentence}{remark}")));
        printed.context("the command did its work, but could not print the result")
    }

    /// A result with a secret that is shown only once, which no format may therefore leave out.
    pub fn secret(self, value: &impl Serialize, secret: &str) -> anyhow::Result<()> {
        let format = if self.format == Format::Name { Format::Table } else { self.format };
        Self { format, ..self }.done(value, secret)
    }

    pub fn list<T: Serialize, const N: usize>(
        self,
        header: [&'static str; N],
        items: &[T],
        row: impl Fn(&T) -> [String; N],
    ) -> anyhow::Result<()> {
        if self.is_json() {
            return json(&items);
        }
        let mut listing = Listing::new(self, header);
        listing.add(items, row)?;
        listing.finish("")
    }

    /// Prints a list page by page, so that it may be of any length. `hint` is for one that is empty.
    pub async fn pages<T: Serialize + DeserializeOwned, const N: usize>(
        self,
        header: [&'static str; N],
        pages: &mut Pages<T>,
        hint: &str,
        row: impl Fn(&T) -> [String; N],
    ) -> anyhow::Result<()> {
        let mut listing = Listing::new(self, header);
        while let Some(page) = pages.next().await? {
            listing.add(&page, &row)?;
        }
        listing.finish(hint)
    }
}

/// A list that is printed as its items arrive.
pub struct Listing<const N: usize> {
    format: Format,
    header: [&'static str; N],
    table: Table<N>,
    is_empty: bool,
    is_endless: bool,
}

impl<const N: usize> Listing<N> {
    pub fn new(output: Output, header: [&'static str; N]) -> Self {
        Self { format: output.format, header, table: Table::new(header), is_empty: true, is_endless: false }
    }

    /// One that is never finished, so its JSON is an object on each line.
    pub fn endless(output: Output, header: [&'static str; N]) -> Self {
        Self { is_endless: true, ..Self::new(output, header) }
    }

    pub fn add<T: Serialize>(&mut self, items: &[T], row: impl Fn(&T) -> [String; N]) -> anyhow::Result<()> {
        // A watch shows its header once it is under way, even with nothing to list.
        let has_header = matches!(self.format, Format::Table | Format::Csv);
        let shows_header = self.is_endless && has_header;
        if items.is_empty() && !shows_header {
            return Ok(());
        }
        let is_first = std::mem::replace(&mut self.is_empty, false);
        let mut text = String::new();
        match self.format {
            Format::Table | Format::Crd | Format::Dot | Format::Mermaid => {
                return self.table.print(items.iter().map(row));
            }
            Format::Yaml => return yaml(&items),
            Format::Json if self.is_endless => {
                for item in items {
                    line(serde_json::to_string(item)?)?;
                }
            }
            Format::Json => {
                for item in items {
                    text += if is_first && text.is_empty() { "[\n" } else { ",\n" };
                    text += &printable_cell(serde_json::to_string(item)?);
                }
            }
            Format::Csv => {
                if is_first {
                    text += &csv::row(self.header);
                }
                text.extend(items.iter().map(|item| csv::row(row(item))));
            }
            Format::Name => {
                for item in items {
                    let first_cell = || row(item).into_iter().next().unwrap_or_default();
                    text += &printable_cell(name_of(&serde_json::to_value(item)?).unwrap_or_else(first_cell));
                    text.push('\n');
                }
            }
        }
        print(&text)
    }

    /// `hint` stands in for an empty table; without one, its header does.
    pub fn finish(mut self, hint: &str) -> anyhow::Result<()> {
        match self.format {
            Format::Json if !self.is_empty => line("\n]"),
            _ if !self.is_empty => Ok(()),
            Format::Json | Format::Yaml => line("[]"),
            Format::Csv => print(&csv::row(self.header)),
            Format::Name => Ok(()),
            Format::Table | Format::Crd | Format::Dot | Format::Mermaid if hint.is_empty() => self.table.print([]),
            Format::Table | Format::Crd | Format::Dot | Format::Mermaid => {
                note(hint);
                Ok(())
            }
        }
    }
}
