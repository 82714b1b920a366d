//! What one turn has loaded, and what its decisions make of it. All in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::de::DeserializeOwned;

use super::error::readable;
use super::needs::{Needs, Shelf, ValueKey};
use super::objects::ABSENT;
use super::tallies::Tallies;
use super::values::{Expiring, Job, JobState};
use crate::arm::message::to_json;
use crate::arm::time::Millis;
use crate::arm::{ApiError, Change, ResourceId};
use crate::server::model::activity::RecordEvent;
use crate::server::model::catalog::Catalog;
use crate::server::model::counting::{ASSUMED, counted_state};
use crate::server::model::properties::Staple;
use crate::server::model::record::{Kind, Record};
use crate::server::model::tracking::{ChildCheck, Entry, Moment, Origin, Pending, Row};
use crate::server::model::{removal, topics};

/// What writing a row costs, in bytes of text that would cost as much.
const ROW_WEIGHT: usize = 64;

impl JobState for ChildCheck {
    const LANE: &'static str = "children";
}

/// Commands that touch the same rows form a unit, which is committed or refused as one.
#[derive(Default)]
pub(super) struct Units {
    /// For each command, an earlier one of its unit, or itself.
    leaders: Vec<usize>,
}

impl Units {
    pub fn of(&self, mut command: usize) -> usize {
        while let Some(leader) = self.leaders.get(command).filter(|leader| **leader != command) {
            command = *leader;
        }
        command
    }

    pub fn count(&self) -> usize {
        self.leaders.len()
    }

    fn present(&self) -> usize {
        self.leaders.len().saturating_sub(1)
    }

    /// Joins the present command to whichever has used a row before it.
    fn join(&mut self, user: &mut Option<usize>) {
        let present = self.present();
        let own = self.of(present);
        let other = self.of(*user.get_or_insert(present));
        if let Some(leader) = self.leaders.get_mut(own.max(other)) {
            *leader = own.min(other);
        }
    }
}

/// How a row came to be in the batch, and what becomes of it.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    /// The first command that used it.
    pub user: Option<usize>,
    /// It was remembered from an earlier turn, so another replica may have changed it.
    pub is_remembered: bool,
}

/// An entry, and how the database has it.
pub(super) struct LoadedEntry {
    pub entry: Entry,
    pub stored_row: Option<Arc<Row>>,
    pub stored_pending: Option<Pending>,
    pub row_version: i64,
    pub work_version: i64,
    pub usage: Usage,
    /// It will be needed again shortly.
    pub is_to_be_kept: bool,
}

impl LoadedEntry {
    /// It is boxed, as it is large and moves from map to map.
    pub fn absent(id: &ResourceId) -> Box<Self> {
        let entry = Entry::new(None, Pending::new(id.clone()));
        let usage = Usage::default();
        Box::new(Self {
            entry,
            stored_row: None,
            stored_pending: None,
            row_version: ABSENT,
            work_version: ABSENT,
            usage,
            is_to_be_kept: false,
        })
    }

    /// What is to be stored in the queue.
    pub fn pending(&self) -> Option<&Pending> {
        Some(&self.entry.pending).filter(|pending| !pending.operations.is_empty())
    }

    fn was_row_unreadable(&self) -> bool {
        self.stored_row.is_none() && self.row_version != ABSENT
    }

    /// The state under which the database counts it.
    pub fn stored_state(&self) -> Option<String> {
        if self.was_row_unreadable() {
            return Some(ASSUMED.to_owned());
        }
        counted_state(self.stored_row.as_deref(), self.stored_pending.as_ref())
    }

    pub fn is_row_changed(&self) -> bool {
        self.was_row_unreadable() || self.entry.row != self.stored_row || !self.entry.announcements.is_empty()
    }

    pub fn is_pending_changed(&self) -> bool {
        let was_unreadable = self.stored_pending.is_none() && self.work_version != ABSENT;
        was_unreadable || self.pending() != self.stored_pending.as_ref()
    }

    pub fn is_changed(&self) -> bool {
        self.is_row_changed() || self.is_pending_changed()
    }

    pub fn weight(&self) -> usize {
        let of_row = self.stored_row.as_deref().map_or(0, weight_of);
        of_row + 8 * ROW_WEIGHT * self.entry.pending.operations.len()
    }
}

fn weight_of(Row { item, references, .. }: &Row) -> usize {
    let tags = item.tags.iter().map(|(name, value)| name.len() + value.len() + 2 * ROW_WEIGHT);
    item.id.as_str().len() + 4 * ROW_WEIGHT + tags.sum::<usize>() + references.bytes()
}

/// A job, an expiring value or an object.
#[derive(Default)]
pub(super) struct LoadedValue {
    /// Nothing if it is written without having been read.
    pub version: Option<i64>,
    /// Nothing if it is absent, or is an object too large to be loaded with others.
    pub text: Option<String>,
    pub lane: &'static str,
    pub due: Millis,
    /// Only for an object that is stored under its row.
    pub row_number: Option<i64>,
    pub is_changed: bool,
    pub usage: Usage,
}

impl LoadedValue {
    pub fn is_new(&self) -> bool {
        self.version == Some(ABSENT)
    }
}

pub(super) struct ChangedRecord {
    pub record: Option<Record>,
    pub topic: String,
    pub user: Option<usize>,
}

pub struct Batch {
    pub at: Moment,
    /// A number that was committed before this batch, and no earlier than the catalog's last change.
    pub committed: i64,
    pub(super) entries: HashMap<String, Box<LoadedEntry>>,
    pub(super) values: HashMap<ValueKey, LoadedValue>,
    pub(super) records: BTreeMap<String, ChangedRecord>,
    /// In order, with the command that each belongs to.
    pub(super) record_events: Vec<(usize, RecordEvent)>,
    /// By the parent's key, with the command that asked.
    pub(super) child_checks: HashMap<String, (usize, ChildCheck)>,
    /// With the command that each belongs to.
    pub(super) effects: Vec<(usize, Box<dyn FnOnce() + Send + Sync>)>,
    pub(super) tallies: Tallies,
    pub(super) units: Units,
    /// Roughly what the commands so far cost to load and write, in bytes.
    pub(super) weight: usize,
}

impl Batch {
    pub(super) fn new(at: Moment, committed: i64) -> Self {
        Self {
            at,
            committed,
            entries: HashMap::default(),
            values: HashMap::default(),
            records: BTreeMap::new(),
            record_events: Vec::new(),
            child_checks: HashMap::default(),
            effects: Vec::new(),
            tallies: Tallies::default(),
            units: Units::default(),
            weight: 0,
        }
    }

    /// Makes ready for the next command.
    pub(super) fn begin_command(&mut self, needs: &Needs) {
        self.units.leaders.push(self.units.count());
        if let Some(loaded) = needs.entry.as_ref().and_then(|id| self.entries.get_mut(id.key())) {
            self.weight += if loaded.usage.user.is_none() { loaded.weight() } else { 0 };
            self.units.join(&mut loaded.usage.user);
        }
        for key in &needs.values {
            let Some(loaded) = self.values.get_mut(key) else { continue };
            self.weight += loaded.text.as_ref().map_or(0, String::len);
            self.units.join(&mut loaded.usage.user);
        }
    }

    /// Works on an entry that the command needs.
    pub fn with_entry<R>(
        &mut self,
        id: &ResourceId,
        catalog: &Catalog,
        work: impl FnOnce(&mut Entry, &mut Self) -> R,
    ) -> R {
        let found = self.entries.remove_entry(id.key());
        let (key, mut loaded) = found.unwrap_or_else(|| (id.key().to_owned(), LoadedEntry::absent(id)));
        self.units.join(&mut loaded.usage.user);
        let entry = &mut loaded.entry;
        entry.stapled = catalog.get::<Staple>(id.key()).map(|staple| staple.resource_id.clone());
        let declared = catalog.declared(id);
        let is_known = entry.stapled.is_some() || declared.is_some();
        entry.has_home = is_known && catalog.require_scope(id).is_ok();
        entry.is_stateful = declared.is_some_and(|declared| declared.stateful == Some(true));
        let earlier_events = entry.announcements.len();
        let was_counted = entry.is_counted();
        let before = entry.begin_step(id, &mut self.at);
        let result = work(entry, self);
        entry.end_step(before, &self.at);
        if entry.is_counted() && !was_counted {
            self.tallies.add(id);
        }

        let events = &entry.announcements[earlier_events..];
        self.weight += 4 * ROW_WEIGHT + events.iter().map(|event| 2 * weight_of(&event.row)).sum::<usize>();
        if let Some(deletion) = events.iter().find(|event| event.change == Change::Deleted) {
            for revoked in removal::access_lost_with(catalog, deletion.row.item.home()) {
                self.remove_record(catalog, &deletion.origin, &revoked);
            }
        }
        if let Some(check) = entry.take_child_check() {
            self.start_child_check(&key, check);
        }
        self.entries.insert(key, loaded);
        result
    }

    fn start_child_check(&mut self, parent: &str, check: ChildCheck) {
        // A commit can write a row only once, and another of its commands is at work on this job.
        if self.values.contains_key(&(Shelf::Work, ChildCheck::key(parent))) {
            return self.put_job(parent, &Job::new(self.at.now, check));
        }
        self.child_checks.insert(parent.to_owned(), (self.units.present(), check));
    }

    /// Takes a place in each quota above a resource that is about to count. The command needs it as a new entry.
    pub fn claim_place(&mut self, id: &ResourceId, catalog: &Catalog) -> Result<(), ApiError> {
        self.tallies.claim(id, catalog, self.units.present())
    }

    /// Has something done once what this command writes is committed, such as logging it.
    pub fn on_commit(&mut self, effect: impl FnOnce() + Send + Sync + 'static) {
        self.effects.push((self.units.present(), Box::new(effect)));
    }

    /// Spares the next change of this entry its loading, and that of the resource's object.
    pub fn keep(&mut self, id: &ResourceId) {
        if let Some(loaded) = self.entries.get_mut(id.key()) {
            loaded.is_to_be_kept = true;
        }
    }

    /// A job that the command needs.
    pub fn job<T: JobState>(&self, name: &str) -> Option<Job<T>> {
        self.read((Shelf::Work, T::key(name)))
    }

    pub fn put_job<T: JobState>(&mut self, name: &str, job: &Job<T>) {
        let written = self.write((Shelf::Work, T::key(name)), Some(to_json(job)));
        written.lane = T::LANE;
        written.due = job.due;
    }

    pub fn remove_job<T: JobState>(&mut self, name: &str) {
        self.write((Shelf::Work, T::key(name)), None);
    }

    /// An expiring value that the command needs, unless its time is up.
    pub fn value<T: Expiring>(&self, name: &str) -> Option<T> {
        let key = (Shelf::Expiring, T::key(name));
        let is_current = self.values.get(&key)?.due > self.at.now;
        if is_current { self.read(key) } else { None }
    }

    pub fn put_value<T: Expiring>(&mut self, name: &str, value: &T, until: Millis) {
        self.write((Shelf::Expiring, T::key(name)), Some(to_json(value))).due = until;
    }

    pub fn remove_value<T: Expiring>(&mut self, name: &str) {
        self.write((Shelf::Expiring, T::key(name)), None);
    }

    /// The version of an object that the command needs. Nothing if another command of this batch has written it.
    pub fn object_version(&self, key: &str) -> Option<i64> {
        self.values.get(&(Shelf::Objects, key.to_owned())).filter(|loaded| !loaded.is_changed)?.version
    }

    /// Its body, unless it is large. A reader must fetch that.
    pub fn small_object(&self, key: &str) -> Option<&str> {
        self.values.get(&(Shelf::Objects, key.to_owned()))?.text.as_deref()
    }

    pub fn put_object(&mut self, key: &str, body: Option<String>) {
        self.write((Shelf::Objects, key.to_owned()), body);
    }

    /// Stores a record under a new ETag.
    pub fn put_record(&mut self, catalog: &Catalog, origin: &Arc<Origin>, mut record: Record) -> Record {
        record.etag = self.at.next();
        record.bytes = to_json(&record).len();
        self.change_record(catalog, origin, &record.id, Some(record.clone()));
        record
    }

    pub fn remove_record(&mut self, catalog: &Catalog, origin: &Arc<Origin>, id: &ResourceId) {
        self.change_record(catalog, origin, id, None);
    }

    /// Adds to the activity, if the rest of what this command writes is committed.
    pub fn put_record_event(&mut self, event: Option<RecordEvent>) {
        self.weight += event.as_ref().map_or(0, |event| event.text.len());
        self.record_events.extend(event.map(|event| (self.units.present(), event)));
    }

    fn change_record(&mut self, catalog: &Catalog, origin: &Arc<Origin>, id: &ResourceId, record: Option<Record>) {
        let old = match self.records.get(id.key()) {
            Some(earlier) => earlier.record.as_ref(),
            None => Kind::of(id).and_then(|kind| catalog.record(kind, id.key())).map(|old| &**old),
        };
        self.put_record_event(RecordEvent::of(old, record.as_ref(), origin));
        self.weight += ROW_WEIGHT + record.as_ref().map_or(0, |record| record.bytes);
        let mut user = self.records.get(id.key()).and_then(|earlier| earlier.user);
        self.units.join(&mut user);
        self.records.insert(id.key().to_owned(), ChangedRecord { record, topic: topics::of_record(id).into(), user });
    }

    fn read<T: DeserializeOwned>(&self, key: ValueKey) -> Option<T> {
        let text = self.values.get(&key)?.text.as_ref()?;
        readable(&key.1, serde_json::from_str(text).map_err(Into::into))
    }

    fn write(&mut self, key: ValueKey, text: Option<String>) -> &mut LoadedValue {
        self.weight += ROW_WEIGHT + text.as_ref().map_or(0, String::len);
        let value = self.values.entry(key).or_default();
        self.units.join(&mut value.usage.user);
        value.text = text;
        value.is_changed = true;
        value
    }
}
