//! Filling a batch with what its commands need: from the last turns if that was kept, and otherwise in one query.

use std::sync::Arc;

use foldhash::HashMap;

use super::batch::{Batch, LoadedEntry, LoadedValue, Usage};
use super::connection::Connection;
use super::counters::Counters;
use super::counts::{self, Count};
use super::error::{Error, readable};
use super::needs::{Needs, Shelf, ValueKey};
use super::objects::{self, ABSENT, BY_KEY, SMALL_OBJECT, split_key};
use super::pages::{size_in, text_or_size};
use super::resources::read_row;
use super::sql::{Fields, Statement, Table, gather};
use crate::server::model::catalog::Catalog;

const MAX_KEPT_BYTES: usize = 16 << 20;

/// Rows that are about to be needed again, such as an entry between the opening of a write and its answer.
#[derive(Default)]
pub(super) struct Kept {
    entries: HashMap<String, KeptEntry>,
    /// Of all that was put in since it was last empty.
    bytes: usize,
}

struct KeptEntry {
    entry: Box<LoadedEntry>,
    /// Where an object is stored depends on its row, so it is remembered for no longer than that.
    object: Option<(ValueKey, LoadedValue)>,
}

const REMEMBERED: Usage = Usage { user: None, is_remembered: true };

impl Kept {
    pub fn keep_entry(&mut self, key: String, mut entry: Box<LoadedEntry>) {
        self.make_room(key.len() + entry.weight());
        entry.usage = REMEMBERED;
        entry.is_to_be_kept = false;
        self.entries.insert(key, KeptEntry { entry, object: None });
    }

    /// Adds an object to its resource's entry, if that is kept.
    pub fn keep_object(&mut self, key: ValueKey, object: LoadedValue) {
        if let Some(kept) = self.entries.get_mut(split_key(&key.1).1) {
            kept.object = Some((key, LoadedValue { text: None, usage: REMEMBERED, ..object }));
        }
    }

    /// Forgetting it all now and then costs one load of what was in use, and drops what was never asked for.
    fn make_room(&mut self, bytes: usize) {
        if self.bytes > MAX_KEPT_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
    }
}

/// What is to be read from the database.
#[derive(Default)]
pub(super) struct Missing {
    entries: Vec<String>,
    values: HashMap<Shelf, Vec<String>>,
    counted_scopes: Vec<String>,
    is_any: bool,
}

impl Missing {
    pub fn is_any(&self) -> bool {
        self.is_any
    }
}

impl Batch {
    /// Takes what was kept for these commands, and makes room for the rest as absent until it is read.
    pub(super) fn reserve<'a>(
        &mut self,
        all: impl Iterator<Item = &'a Needs>,
        kept: &mut Kept,
        catalog: &Catalog,
    ) -> Missing {
        let mut missing = Missing::default();
        for needs in all {
            missing.is_any |= needs.is_fresh;
            self.tallies.reserve(needs, catalog);
            if let Some(id) = &needs.entry
                && !self.entries.contains_key(id.key())
            {
                match kept.entries.remove_entry(id.key()).filter(|_| !needs.is_fresh) {
                    Some((key, KeptEntry { entry, object })) => {
                        self.entries.insert(key, entry);
                        self.values.extend(object.filter(|(key, _)| needs.values.contains(key)));
                    }
                    None => {
                        missing.entries.push(id.key().to_owned());
                        self.entries.insert(id.key().to_owned(), LoadedEntry::absent(id));
                    }
                }
            }
            for key in &needs.values {
                if !self.values.contains_key(key) {
                    missing.values.entry(key.0).or_default().push(key.1.clone());
                    self.values.insert(key.clone(), LoadedValue { version: Some(ABSENT), ..LoadedValue::default() });
                }
            }
        }
        missing.counted_scopes = self.tallies.scopes();
        missing.is_any |=
            !missing.entries.is_empty() || !missing.values.is_empty() || !missing.counted_scopes.is_empty();
        missing
    }

    pub(super) async fn load(&mut self, connection: &mut Connection, mut missing: Missing) -> Result<Counters, Error> {
        let dialect = connection.dialect();
        let mut statement = Statement::new(dialect);
        let mut parts = vec!["''".to_owned()];
        if !missing.entries.is_empty() {
            let rows =
                gather(&["'row'", "key", "version", "number", "source", "item"], &dialect.with_keys("resources"));
            let pending = gather(&["'pending'", "key", "version", "state"], &dialect.with_keys("work"));
            parts.push(statement.expand(&format!("{rows} || '\n' || {pending}"), Table::of_keys(missing.entries)));
        }
        if !missing.counted_scopes.is_empty() {
            let columns = [&["'count'", "scope"], &counts::COLUMNS[..]].concat();
            let lines = gather(&columns, "FROM counts WHERE scope {among} AND total <> 0");
            parts.push(statement.expand(&lines, Table::of_keys(missing.counted_scopes)));
        }
        for shelf in Shelf::ALL {
            let Some(keys) = missing.values.remove(&shelf) else { continue };
            let table = shelf.table();
            let origin = format!("'{table}'");
            parts.push(if shelf == Shelf::Objects {
                let found = objects::stored(&text_or_size("body", SMALL_OBJECT));
                statement.expand(&gather(&[&origin, "a", &found], "FROM {rows}"), objects::named(keys))
            } else {
                let source = dialect.with_keys(table);
                statement.expand(&gather(&[&origin, "key", "version", "due", "state"], &source), Table::of_keys(keys))
            });
        }
        let (counters, rows) = connection.with_counters(&parts.join(" || '\n' || "), &statement.arguments).await?;
        for fields in rows.iter() {
            // Only damage could split a row over several lines.
            readable("a loaded row", self.take_line(fields));
        }
        Ok(counters)
    }

    fn take_line(&mut self, mut fields: Fields) -> Result<(), Error> {
        let origin = fields.text()?;
        let key = fields.text()?;
        if origin == "count" {
            self.tallies.load(key, &Count::read(&mut fields)?);
            return Ok(());
        }
        let version = fields.int()?;
        if let Some(shelf) = Shelf::ALL.into_iter().find(|shelf| shelf.table() == origin) {
            let Some(loaded) = self.values.get_mut(&(shelf, key.to_owned())) else { return Ok(()) };
            loaded.version = Some(version);
            match shelf {
                Shelf::Objects => loaded.row_number = Some(fields.int()?).filter(|number| *number != BY_KEY),
                Shelf::Work | Shelf::Expiring => loaded.due = fields.int()?,
            }
            loaded.text = Some(fields.text()?).filter(|text| size_in(text).is_none()).map(str::to_owned);
            return Ok(());
        }
        let Some(loaded) = self.entries.get_mut(key) else { return Ok(()) };
        let is_readable = if origin == "row" {
            loaded.row_version = version;
            loaded.stored_row = readable(key, read_row(fields)).map(Arc::new);
            if let Some(row) = &loaded.stored_row {
                loaded.entry.pending.id = row.item.home().clone();
                loaded.entry.row = Some(row.clone());
            }
            loaded.stored_row.is_some()
        } else {
            loaded.work_version = version;
            loaded.stored_pending = readable(key, fields.json());
            if let Some(pending) = &loaded.stored_pending {
                loaded.entry.pending = pending.clone();
            }
            loaded.stored_pending.is_some()
        };
        loaded.entry.is_damaged |= !is_readable;
        Ok(())
    }
}
