//! The rows that a transaction has loaded, and what is to be written. All in memory.

use std::collections::{BTreeMap, HashMap};

use super::job::{Job, JobState};
use super::sql::{Dialect, Table};
use crate::arm::ResourceId;
use crate::arm::message::to_json;
use crate::arm::time::{Millis, NEVER};
use crate::sdk::crypto::fingerprint;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Record;
use crate::server::model::tracking::{Entry, Moment, Pending, Row};
use crate::server::model::{routing, search_index};

/// An entry, and how the database has it.
pub(super) struct Loaded {
    pub entry: Entry,
    pub stored_row: Option<Row>,
    pub stored_state: Option<String>,
}

pub(super) struct JobRow {
    pub lane: &'static str,
    pub due: Millis,
    pub state: String,
}

pub struct Batch {
    pub at: Moment,
    pub(super) entries: HashMap<String, Loaded>,
    pub(super) loaded_jobs: HashMap<String, String>,
    pub(super) loaded_objects: HashMap<String, String>,
    pub(super) jobs: HashMap<String, Option<JobRow>>,
    pub(super) objects: HashMap<String, Option<String>>,
    pub(super) records: BTreeMap<String, Option<Record>>,
}

impl Batch {
    pub(super) fn new(at: Moment) -> Self {
        let (entries, loaded_jobs, loaded_objects, jobs, objects, records) = Default::default();
        Self { at, entries, loaded_jobs, loaded_objects, jobs, objects, records }
    }

    /// Works on an entry that has been loaded.
    pub fn with_entry<R>(
        &mut self,
        id: &ResourceId,
        catalog: &Catalog,
        work: impl FnOnce(&mut Entry, &mut Self) -> R,
    ) -> R {
        let (key, mut loaded) = self.entries.remove_entry(id.key()).unwrap_or_else(|| {
            let entry = Entry::new(None, Pending::new(id.clone()));
            (id.key().to_owned(), Loaded { entry, stored_row: None, stored_state: None })
        });
        loaded.entry.has_home = catalog.require_scope(id).is_ok() && catalog.declared(id).is_some();
        loaded.entry.is_stateful = catalog.stateful(id).is_some();
        let result = work(&mut loaded.entry, self);
        self.entries.insert(key, loaded);
        result
    }

    /// A job that has been loaded, or written in this batch.
    pub fn job<T: JobState>(&self, name: &str) -> Option<Job<T>> {
        let key = T::key(name);
        let state = self.jobs.get(&key).map_or(self.loaded_jobs.get(&key), |row| Some(&row.as_ref()?.state))?;
        serde_json::from_str(state).inspect_err(|error| tracing::error!(key, %error, "a stored job is unreadable")).ok()
    }

    pub fn put_job<T: JobState>(&mut self, name: &str, job: &Job<T>) {
        self.jobs.insert(T::key(name), Some(JobRow { lane: T::LANE, due: job.due, state: to_json(job) }));
    }

    pub fn remove_job<T: JobState>(&mut self, name: &str) {
        self.jobs.insert(T::key(name), None);
    }

    /// A resource of the built-in provider that has been loaded, or written in this batch.
    pub fn object(&self, key: &str) -> Option<&str> {
        self.objects.get(key).map_or(self.loaded_objects.get(key), Option::as_ref).map(String::as_str)
    }

    pub fn put_object(&mut self, key: &str, body: Option<String>) {
        self.objects.insert(key.to_owned(), body);
    }

    /// Stores a record under a new ETag.
    pub fn put_record(&mut self, mut record: Record) -> Record {
        record.etag = self.at.next();
        self.records.insert(record.id.key().to_owned(), Some(record.clone()));
        record
    }

    pub fn remove_record(&mut self, id: &ResourceId) {
        self.records.insert(id.key().to_owned(), None);
    }

    /// The statements that make the database agree with this batch.
    pub(super) fn changes(&mut self) -> Changes {
        let mut changes = Changes::default();
        for (key, loaded) in self.entries.drain() {
            changes.add_entry(key, loaded, self.at.now - self.at.skew);
        }
        for (key, job) in self.jobs.drain() {
            match job {
                Some(job) => changes.add_work(key, job.lane.into(), job.due, job.state),
                None => changes.closed_work.push([key.into()]),
            }
        }
        for (key, body) in self.objects.drain() {
            match body {
                Some(body) => changes.objects.push([key.into(), body.into()]),
                None => changes.gone_objects.push([key.into()]),
            }
        }
        if !self.records.is_empty() {
            let version = self.at.next();
            for (key, record) in &self.records {
                changes.records.push([key.as_str().into(), version.into(), to_json(record).into()]);
            }
        }
        changes
    }
}

#[derive(Default)]
pub(super) struct Changes {
    records: Table,
    rows: Table,
    gone_rows: Table,
    terms: Table,
    gone_terms: Table,
    events: Table,
    work: Table,
    closed_work: Table,
    objects: Table,
    gone_objects: Table,
    earliest_due: Option<Millis>,
}

impl Changes {
    fn add_entry(&mut self, key: String, Loaded { entry, stored_row, stored_state }: Loaded, now: Millis) {
        let id = &entry.pending.id;
        let group = search_index::group(id);
        if entry.row != stored_row {
            let terms = |row: &Option<Row>| -> Vec<(i64, i64)> {
                row.iter()
                    .flat_map(|row| search_index::of_item(&row.item).into_iter().map(|term| (term, row.number)))
                    .collect()
            };
            let (old, new) = (terms(&stored_row), terms(&entry.row));
            for (table, from, other) in [(&mut self.gone_terms, &old, &new), (&mut self.terms, &new, &old)] {
                for (term, number) in from.iter().filter(|term| other.binary_search(term).is_err()) {
                    table.push([(*term).into(), group.into(), (*number).into()]);
                }
            }
            match &entry.row {
                Some(row) => {
                    let source = to_json(&(&row.version, &row.provider_etag));
                    self.rows.push([row.number.into(), key.as_str().into(), source.into(), to_json(&row.item).into()]);
                }
                None => self.gone_rows.push([key.as_str().into()]),
            }
        }
        for event in &entry.announcements {
            let cause = to_json(&(event.change, &event.origin.principal, &event.origin.correlation));
            let numbers = [event.number, now, group, fingerprint(&[&key]), event.row.number];
            self.events
                .push(numbers.into_iter().map(Into::into).chain([cause.into(), to_json(&event.row.item).into()]));
        }
        match entry.pending.due() {
            Some(due) => {
                let state = to_json(&entry.pending);
                if stored_state.as_ref() != Some(&state) {
                    self.add_work(key, routing::provider_key(id), due, state);
                }
            }
            None if stored_state.is_some() => self.closed_work.push([key.into()]),
            None => {}
        }
    }

    fn add_work(&mut self, key: String, lane: String, due: Millis, state: String) {
        self.earliest_due = Some(due.min(self.earliest_due()));
        self.work.push([key.into(), lane.into(), due.into(), state.into()]);
    }

    pub fn earliest_due(&self) -> Millis {
        self.earliest_due.unwrap_or(NEVER)
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// `WHERE true` tells SQLite's parser that `ON CONFLICT` is no join.
    pub fn into_statements(self, dialect: Dialect) -> Vec<(&'static str, Table)> {
        let delete_terms = match dialect {
            // A join could be planned as a scan of all terms; a subquery for each row cannot.
            Dialect::Postgres => {
                "DELETE FROM terms WHERE ctid = ANY(ARRAY(
                 SELECT (SELECT ctid FROM terms WHERE (term, grp, number) = (a, b, c)) FROM {rows}))"
            }
            Dialect::Sqlite => "DELETE FROM terms WHERE (term, grp, number) IN (SELECT a, b, c FROM {rows})",
        };
        let statements = [
            (
                "INSERT INTO records SELECT * FROM {rows} WHERE true
                 ON CONFLICT (key) DO UPDATE SET version = excluded.version, body = excluded.body",
                self.records,
            ),
            (
                "INSERT INTO resources SELECT * FROM {rows} WHERE true ON CONFLICT (key)
                 DO UPDATE SET number = excluded.number, source = excluded.source, item = excluded.item",
                self.rows,
            ),
            ("DELETE FROM resources WHERE key {among}", self.gone_rows),
            ("INSERT INTO terms SELECT * FROM {rows}", self.terms),
            (delete_terms, self.gone_terms),
            ("INSERT INTO events SELECT * FROM {rows}", self.events),
            ("DELETE FROM work WHERE key {among}", self.closed_work),
            (
                "INSERT INTO work SELECT * FROM {rows} WHERE true
                 ON CONFLICT (key) DO UPDATE SET due = excluded.due, state = excluded.state",
                self.work,
            ),
            (
                "INSERT INTO objects SELECT * FROM {rows} WHERE true ON CONFLICT (key) DO UPDATE SET body = excluded.body",
                self.objects,
            ),
            ("DELETE FROM objects WHERE key {among}", self.gone_objects),
        ];
        statements.into_iter().filter(|(_, table)| !table.is_empty()).collect()
    }
}
