//! The rows that make the database agree with a batch.
//!
//! A commit's numbers are not known until its turn. Its version is the first of them, and a negative number in a
//! row stands for one that many further on.

use foldhash::HashMap;

use super::batch::{Batch, LoadedEntry, LoadedValue};
use super::counts::Differences;
use super::event_rows::{NewEvent, OF_RECORD, pack};
use super::needs::Shelf;
use super::resources::source_of;
use super::running::RunningState;
use super::sql::{Dialect, Table, Value};
use super::values::{Job, JobState};
use crate::arm::Change;
use crate::arm::message::to_json;
use crate::arm::time::{Millis, NEVER};
use crate::server::model::activity::RecordEvent;
use crate::server::model::counting::counted_state;
use crate::server::model::routing::provider_key;
use crate::server::model::search_index;
use crate::server::model::tracking::{Announcement, ChildCheck, Row};

/// For a row that stands whichever units fall.
const NO_UNIT: usize = usize::MAX;

/// Rows for one statement, each with the unit that it stands or falls with.
#[derive(Default)]
pub(super) struct UnitRows {
    pub table: Table,
    pub units: Vec<i64>,
}

#[derive(Default)]
pub(super) struct Changes {
    records: UnitRows,
    rows: UnitRows,
    gone_rows: UnitRows,
    terms: UnitRows,
    gone_terms: UnitRows,
    counts: UnitRows,
    events: UnitRows,
    work: UnitRows,
    gone_work: UnitRows,
    child_checks: UnitRows,
    values: UnitRows,
    gone_values: UnitRows,
    objects: UnitRows,
    gone_objects: UnitRows,
    /// The place of each event in the commit, by the number that it had in the batch.
    places: HashMap<i64, i64>,
    earliest_due: Option<Millis>,
}

impl UnitRows {
    fn push(&mut self, unit: usize, row: impl IntoIterator<Item = Value>) {
        self.table.push(row);
        self.units.push(unit as i64);
    }
}

fn count(counts: &mut Differences, loaded: &LoadedEntry, unit: Option<usize>) {
    let old = loaded.stored_state();
    let new = counted_state(loaded.entry.row.as_ref(), loaded.pending());
    if old == new {
        return;
    }
    for (state, difference) in [(old, -1), (new, 1)] {
        if let Some(state) = state {
            counts.add(loaded.entry.id(), state, difference, unit);
        }
    }
}

impl Changes {
    /// Takes the texts of the batch's changed values.
    pub fn of(batch: &mut Batch, dialect: Dialect, is_included: impl Fn(usize) -> bool) -> Self {
        let mut changes = Self::default();
        let unit_of = |user: Option<usize>| user.map(|user| batch.units.of(user)).filter(|unit| is_included(*unit));
        let included = batch.entries.values().filter(|loaded| unit_of(loaded.usage.user).is_some());
        let mut numbers: Vec<_> = included.flat_map(|it| &it.entry.announcements).map(|event| event.number).collect();
        numbers.sort_unstable();
        changes.places = numbers.into_iter().zip(1..).collect();

        let time = batch.at.time().as_millisecond();
        let mut counts = Differences::default();
        // In the order of their numbers, new rows and events are appended, which moves no others.
        let mut entries: Vec<_> = batch.entries.iter().collect();
        entries.sort_unstable_by_key(|(key, loaded)| (loaded.entry.announcements.first().map(|it| it.number), *key));
        for (key, loaded) in entries {
            let Some(unit) = unit_of(loaded.usage.user) else { continue };
            changes.add_row(unit, key, loaded);
            changes.add_events(unit, loaded, time);
            changes.add_pending(unit, key, loaded);
            let may_be_refused = dialect == Dialect::Postgres;
            count(&mut counts, loaded, may_be_refused.then_some(unit));
        }
        for row in counts.rows() {
            changes.counts.push(NO_UNIT, row);
        }
        for ((shelf, key), value) in batch.values.iter_mut().filter(|(_, value)| value.is_changed) {
            let Some(unit) = unit_of(value.usage.user) else { continue };
            changes.add_value(unit, *shelf, key, value);
        }
        for (key, changed) in &batch.records {
            let Some(unit) = unit_of(changed.user) else { continue };
            changes
                .records
                .push(unit, [key.as_str().into(), to_json(&changed.record).into(), changed.topic.as_str().into()]);
        }
        for (user, event) in batch.record_events.drain(..) {
            let Some(unit) = unit_of(Some(user)) else { continue };
            changes.add_record_event(unit, event, time);
        }
        for (parent, (user, check)) in &batch.child_checks {
            let Some(unit) = unit_of(Some(*user)) else { continue };
            let state = to_json(&Job::new(batch.at.now, check));
            let row = [ChildCheck::key(parent).into(), ChildCheck::LANE.into(), batch.at.now.into(), state.into()];
            changes.child_checks.push(unit, row.into_iter().chain([parent.as_str().into()]));
        }
        changes
    }

    /// The number of an event, or of the row that it created, as it is to be written.
    fn written(&self, number: i64) -> i64 {
        self.places.get(&number).map_or(number, |place| -place)
    }

    fn terms_of(&self, row: Option<&Row>) -> Vec<(i64, i64)> {
        let Some(row) = row else { return Vec::new() };
        let number = self.written(row.number);
        search_index::of_row(row).into_iter().map(|term| (term, number)).collect()
    }

    fn add_row(&mut self, unit: usize, key: &str, loaded: &LoadedEntry) {
        if !loaded.is_row_changed() {
            return;
        }
        let group = search_index::group(&loaded.entry.pending.id);
        let old = self.terms_of(loaded.stored_row.as_ref());
        let new = self.terms_of(loaded.entry.row.as_ref());
        for (rows, terms, others) in [(&mut self.gone_terms, &old, &new), (&mut self.terms, &new, &old)] {
            for (term, number) in terms.iter().filter(|term| others.binary_search(term).is_err()) {
                rows.push(unit, [*term, group, *number].map(Value::Int));
            }
        }
        let Some(row) = &loaded.entry.row else { return self.gone_rows.push(unit, [key.into()]) };
        let source = source_of(row);
        let number = self.written(row.number);
        self.rows.push(unit, [number.into(), key.into(), source.into(), to_json(&row.item).into()]);
    }

    fn add_events(&mut self, unit: usize, loaded: &LoadedEntry, time: Millis) {
        let mut previous = loaded.stored_row.as_ref();
        for announcement in &loaded.entry.announcements {
            let Announcement { number, change, row, origin } = announcement;
            let running = RunningState::after(announcement);
            let before = previous.replace(row).filter(|_| *change == Change::Updated);
            let text = pack(&row.item, before.map(|before| &before.item), time);
            let number = self.written(*number);
            let born = self.written(row.number);
            let resource_type = &row.item.resource_type;
            let event = NewEvent {
                number,
                time,
                born,
                home: row.item.home(),
                resource_type,
                change: *change,
                running,
                origin,
                text,
            };
            self.events.push(unit, event.into_row());
        }
    }

    /// These take the places after the events of resources, which must all have been added.
    fn add_record_event(&mut self, unit: usize, RecordEvent { id, change, origin, text }: RecordEvent, time: Millis) {
        let number = -(self.event_count() + 1);
        let resource_type = &id.resource_type();
        let event = NewEvent {
            number,
            time,
            born: OF_RECORD,
            home: &id,
            resource_type,
            change,
            running: None,
            origin: &origin,
            text,
        };
        self.events.push(unit, event.into_row());
    }

    fn add_pending(&mut self, unit: usize, key: &str, loaded: &LoadedEntry) {
        if !loaded.is_pending_changed() {
            return;
        }
        let pending = &loaded.entry.pending;
        let called = loaded.entry.stapled.as_ref().unwrap_or(&pending.id);
        match pending.due() {
            Some(due) => self.add_work(unit, key, provider_key(called), due, to_json(pending)),
            None => self.gone_work.push(unit, [key.into()]),
        }
    }

    fn add_work(&mut self, unit: usize, key: &str, lane: String, due: Millis, state: String) {
        self.earliest_due = Some(due.min(self.earliest_due()));
        self.work.push(unit, [key.into(), lane.into(), due.into(), state.into()]);
    }

    fn add_value(&mut self, unit: usize, shelf: Shelf, key: &str, value: &mut LoadedValue) {
        match (shelf, value.text.take()) {
            (Shelf::Work, Some(state)) => self.add_work(unit, key, value.lane.into(), value.due, state),
            (Shelf::Work, None) => self.gone_work.push(unit, [key.into()]),
            (Shelf::Expiring, Some(state)) => self.values.push(unit, [key.into(), value.due.into(), state.into()]),
            (Shelf::Expiring, None) => self.gone_values.push(unit, [key.into()]),
            (Shelf::Objects, Some(body)) => self.objects.push(unit, [key.into(), body.into()]),
            (Shelf::Objects, None) => self.gone_objects.push(unit, [key.into()]),
        }
    }

    pub fn earliest_due(&self) -> Millis {
        self.earliest_due.unwrap_or(NEVER)
    }

    pub fn event_count(&self) -> i64 {
        self.events.units.len() as i64
    }

    pub fn has_records(&self) -> bool {
        !self.records.units.is_empty()
    }

    /// They touch different rows, as PostgreSQL runs them in no order. A table's insert comes before its delete, since
    /// SQLite would otherwise set the new rows aside first.
    /// `WHERE true` tells SQLite's parser that `ON CONFLICT` is no join.
    pub fn into_statements(self, dialect: Dialect) -> [(&'static str, UnitRows); 14] {
        let delete_terms = match dialect {
            // A join could be planned as a scan of all terms; a subquery for each row cannot.
            Dialect::Postgres => {
                "DELETE FROM terms WHERE ctid = ANY(ARRAY(
                 SELECT (SELECT ctid FROM terms WHERE (term, grp, number) = (a, b, c)) FROM {rows}))"
            }
            Dialect::Sqlite => "DELETE FROM terms WHERE (term, grp, number) IN (SELECT a, b, c FROM {rows})",
        };
        [
            (
                "INSERT INTO records SELECT a, {version}, b, c FROM {rows} WHERE true ON CONFLICT (key)
                 DO UPDATE SET version = excluded.version, body = excluded.body, topic = excluded.topic",
                self.records,
            ),
            (
                "INSERT INTO resources SELECT {number a}, b, c, d, {version} FROM {rows} WHERE true ON CONFLICT (key)
                 DO UPDATE SET number = excluded.number, source = excluded.source, item = excluded.item,
                               version = excluded.version",
                self.rows,
            ),
            ("DELETE FROM resources WHERE key {among}", self.gone_rows),
            ("INSERT INTO terms SELECT a, b, {number c} FROM {rows}", self.terms),
            (delete_terms, self.gone_terms),
            (
                "INSERT INTO counts SELECT a, b, c, sum(d - sign(d) * {refused in e}) FROM {rows} WHERE true GROUP BY a, b, c
                 ON CONFLICT (scope, type, state) DO UPDATE SET total = counts.total + excluded.total",
                self.counts,
            ),
            ("INSERT INTO events SELECT {version} - a, b, c, d, {number e}, f, g, h, i FROM {rows}", self.events),
            (
                "INSERT INTO work SELECT a, b, c, d, {version} FROM {rows} WHERE true ON CONFLICT (key)
                 DO UPDATE SET due = excluded.due, state = excluded.state, version = excluded.version",
                self.work,
            ),
            ("DELETE FROM work WHERE key {among}", self.gone_work),
            (
                // Most resources have no children, and are spared the job.
                "INSERT INTO work SELECT a, b, c, d, {version} FROM {rows}
                 WHERE (SELECT 1 FROM resources WHERE key > e || '/' AND key < e || '0' LIMIT 1) = 1
                    OR (SELECT 1 FROM work WHERE key > e || '/' AND key < e || '0' LIMIT 1) = 1
                 ON CONFLICT (key) DO UPDATE SET due = excluded.due, state = excluded.state, version = excluded.version",
                self.child_checks,
            ),
            (
                "INSERT INTO expiring SELECT a, {version}, b, c FROM {rows} WHERE true ON CONFLICT (key)
                 DO UPDATE SET version = excluded.version, due = excluded.due, state = excluded.state",
                self.values,
            ),
            ("DELETE FROM expiring WHERE key {among}", self.gone_values),
            (
                "INSERT INTO objects SELECT a, b, {version} FROM {rows} WHERE true ON CONFLICT (key)
                 DO UPDATE SET body = excluded.body, version = excluded.version",
                self.objects,
            ),
            ("DELETE FROM objects WHERE key {among}", self.gone_objects),
        ]
    }
}
