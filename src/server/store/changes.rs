//! The rows that make the database agree with a batch.
//!
//! A commit's numbers are not known until its turn. Its version is the first of them, and a negative number in a
//! row stands for one that many further on.

use foldhash::HashMap;

use super::batch::{Batch, LoadedEntry, LoadedValue};
use super::counts::Differences;
use super::event_rows::{NewEvent, OF_RECORD, pack};
use super::needs::Shelf;
use super::objects::{ABSENT, split_key};
use super::resources::source_of;
use super::running::RunningState;
use super::sql::{Dialect, Value};
use super::statements::{NO_UNIT, Tables};
use super::terms::NewRuns;
use super::values::{Job, JobState};
use crate::arm::Change;
use crate::arm::message::to_json;
use crate::arm::time::{Millis, NEVER};
use crate::server::model::activity::RecordEvent;
use crate::server::model::counting::counted_state;
use crate::server::model::keys::provider_key;
use crate::server::model::search_index;
use crate::server::model::tracking::{Announcement, ChildCheck, Row};

#[derive(Default)]
pub(super) struct Changes {
    tables: Tables,
    /// The place of each event in the commit, by the number that it had in the batch.
    places: HashMap<i64, i64>,
    /// Nothing if the database has no runs.
    runs: Option<NewRuns>,
    earliest_due: Option<Millis>,
}

fn count(counts: &mut Differences, loaded: &LoadedEntry, unit: Option<usize>) {
    let old = loaded.stored_state();
    let new = counted_state(loaded.entry.row.as_deref(), loaded.pending());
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
        let may_be_refused = dialect == Dialect::Postgres;
        let mut changes = Self { runs: (!may_be_refused).then(NewRuns::default), ..Self::default() };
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
            count(&mut counts, loaded, may_be_refused.then_some(unit));
        }
        for row in changes.runs.take().unwrap_or_default().into_rows() {
            changes.tables.runs.push(NO_UNIT, row);
        }
        for row in counts.rows() {
            changes.tables.counts.push(NO_UNIT, row);
        }
        for ((shelf, key), value) in batch.values.iter_mut().filter(|(_, value)| value.is_changed) {
            let Some(unit) = unit_of(value.usage.user) else { continue };
            match shelf {
                Shelf::Work => changes.add_job(unit, key, value),
                Shelf::Expiring => changes.add_expiring(unit, key, value),
                Shelf::Objects => {
                    let own_entry =
                        batch.entries.get(split_key(key).1).filter(|it| unit_of(it.usage.user) == Some(unit));
                    changes.add_object(unit, key, value, own_entry.and_then(|loaded| loaded.entry.row.as_deref()));
                }
            }
        }
        for (key, changed) in &batch.records {
            let Some(unit) = unit_of(changed.user) else { continue };
            changes
                .tables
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
            changes.tables.child_checks.push(unit, row.into_iter().chain([parent.as_str().into()]));
        }
        changes
    }

    /// The number of an event, or of the row that it created, as it is to be written.
    fn written(&self, number: i64) -> i64 {
        self.places.get(&number).map_or(number, |place| -place)
    }

    /// The number under which a row is indexed, and its terms.
    fn terms_of(&self, row: Option<&Row>) -> (i64, Vec<i64>) {
        row.map(|row| (self.written(row.number), search_index::of_row(row))).unwrap_or_default()
    }

    fn add_terms(&mut self, unit: usize, loaded: &LoadedEntry) {
        let group = search_index::group(&loaded.entry.pending.id);
        let (old_number, old) = self.terms_of(loaded.stored_row.as_deref());
        let (number, mut new) = self.terms_of(loaded.entry.row.as_deref());
        let is_among = |terms: &[i64], term: &i64| old_number == number && terms.binary_search(term).is_ok();
        for term in old.iter().filter(|term| !is_among(&new, term)) {
            self.tables.gone_terms.push(unit, [*term, group, old_number].map(Value::Int));
        }
        new.retain(|term| !is_among(&old, term));
        let is_new_row = number < 0;
        match &mut self.runs {
            Some(runs) if is_new_row => runs.add(&new, group, -number),
            _ if new.is_empty() => {}
            _ => self.tables.terms.push(unit, [to_json(&new).into(), group.into(), number.into()]),
        }
    }

    fn add_row(&mut self, unit: usize, key: &str, loaded: &LoadedEntry) {
        if !loaded.is_row_changed() {
            return;
        }
        self.add_terms(unit, loaded);
        let Some(row) = &loaded.entry.row else { return self.tables.gone_rows.push(unit, [key.into()]) };
        let number = self.written(row.number);
        let columns = [number.into(), key.into(), source_of(row).into(), to_json(&row.item).into()];
        self.tables.rows.by_novelty(loaded.row_version == ABSENT).push(unit, columns);
    }

    fn add_events(&mut self, unit: usize, loaded: &LoadedEntry, time: Millis) {
        let mut previous = loaded.stored_row.as_deref();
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
            self.tables.events.push(unit, event.into_row());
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
        self.tables.events.push(unit, event.into_row());
    }

    fn add_pending(&mut self, unit: usize, key: &str, loaded: &LoadedEntry) {
        if !loaded.is_pending_changed() {
            return;
        }
        let pending = &loaded.entry.pending;
        let called = loaded.entry.stapled.as_ref().unwrap_or(&pending.id);
        match pending.due() {
            Some(due) => {
                self.add_work(unit, key, loaded.work_version == ABSENT, provider_key(called), due, to_json(pending))
            }
            None => self.tables.gone_work.push(unit, [key.into()]),
        }
    }

    fn add_work(&mut self, unit: usize, key: &str, is_new: bool, lane: String, due: Millis, state: String) {
        self.earliest_due = Some(due.min(self.earliest_due()));
        self.tables.work.by_novelty(is_new).push(unit, [key.into(), lane.into(), due.into(), state.into()]);
    }

    fn add_job(&mut self, unit: usize, key: &str, job: &mut LoadedValue) {
        match job.text.take() {
            Some(state) => self.add_work(unit, key, job.is_new(), job.lane.into(), job.due, state),
            None => self.tables.gone_work.push(unit, [key.into()]),
        }
    }

    fn add_expiring(&mut self, unit: usize, key: &str, value: &mut LoadedValue) {
        match value.text.take() {
            Some(state) => self.tables.values.push(unit, [key.into(), value.due.into(), state.into()]),
            None => self.tables.gone_values.push(unit, [key.into()]),
        }
    }

    /// An object stays in the table that has it. A new one goes under its row, unless it extends another resource:
    /// it would then lie among the rows of that one's type, and not where a list of its own type looks.
    fn add_object(&mut self, unit: usize, key: &str, object: &mut LoadedValue, row: Option<&Row>) {
        let is_new = object.is_new();
        let is_directly_in_scope = |row: &Row| row.item.id.scope_key() == row.item.id.nearest_scope_key();
        let row_number = match row {
            Some(row) if is_new && is_directly_in_scope(row) => Some(self.written(row.number)),
            _ => object.row_number,
        };
        let tables = &mut self.tables;
        match (object.text.take(), row_number) {
            (Some(body), Some(number)) => {
                tables.bodies.by_novelty(is_new).push(unit, [number.into(), split_key(key).0.into(), body.into()])
            }
            (None, Some(number)) => tables.gone_bodies.push(unit, [number.into()]),
            (Some(body), None) => tables.objects.by_novelty(is_new).push(unit, [key.into(), body.into()]),
            (None, None) => tables.gone_objects.push(unit, [key.into()]),
        }
    }

    pub fn earliest_due(&self) -> Millis {
        self.earliest_due.unwrap_or(NEVER)
    }

    pub fn event_count(&self) -> i64 {
        self.tables.events.units.len() as i64
    }

    pub fn has_records(&self) -> bool {
        !self.tables.records.units.is_empty()
    }

    pub fn into_tables(self) -> Tables {
        self.tables
    }
}
