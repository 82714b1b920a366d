//! One turn of the writer: load, decide, commit, and tell the callers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use super::{Committer, MAX_COMMANDS};
use crate::server::model::record::Record;
use crate::server::model::tracking::Moment;
use crate::server::store::batch::Batch;
use crate::server::store::catalog::RecordChange;
use crate::server::store::changes::Changes;
use crate::server::store::commit::Committed;
use crate::server::store::connection::Connection;
use crate::server::store::error::Error;
use crate::server::store::load::Kept;
use crate::server::store::needs::{Needs, Shelf};
use crate::server::store::sql::{Dialect, Table};
use crate::server::store::waiting::Command;
use crate::server::store::{ABSENT, QUEUE_TICK, Store, conditions};

/// A turn takes no more commands once they weigh this much. Changes of records have as much again.
const MAX_WEIGHT: usize = 1 << 20;

/// What becomes of a unit.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// It only read, and what it read was current.
    Answered,
    Written,
    /// It relied on something that has changed, or may have.
    Repeated,
}

impl Committer {
    /// After an error, `commands` holds those that have not been dealt with.
    pub(super) async fn take_turn(&mut self, store: &Store, commands: &mut Vec<Command>) -> Result<(), Error> {
        let mut connection = self.connect(store).await?;
        let (mut batch, is_current) = self.load(store, &mut connection, commands).await?;
        let Some(catalog_version) = self.decide(store, &mut batch, commands) else { return Ok(()) };

        let mut fates = fates(&batch, is_current, connection.dialect());
        // A caller who has only read need not wait for the others' commit.
        for command in commands.extract_if(.., |command| fates[command.unit] == Fate::Answered) {
            command.decision.finish(Ok(()));
        }
        let mut version = None;
        if fates.contains(&Fate::Written) {
            let is_written = |unit: usize| fates[unit] == Fate::Written;
            let changes = Changes::of(&mut batch, connection.dialect(), is_written);
            let is_work_due = changes.earliest_due() - batch.at.now < QUEUE_TICK;
            let conditions = match connection.dialect() {
                Dialect::Postgres => {
                    conditions::of(&batch, commands, catalog_version, self.solitude.last_number(), is_written)
                }
                Dialect::Sqlite => Table::default(),
            };
            let done = connection.commit_changes(changes, conditions, &batch.at).await?;
            drop(connection);
            for unit in &done.refused {
                fates[*unit] = Fate::Repeated;
            }
            self.publish(store, &mut batch, &fates, &done).await;
            if is_work_due {
                store.signals.work_due.notify_one();
            }
            version = Some(done.version);
        }
        self.keep(batch, &fates, version);
        self.finish(std::mem::take(commands), &fates);
        Ok(())
    }

    /// A new connection may lead to another copy of the database, which has lost commits.
    async fn connect(&mut self, store: &Store) -> Result<Connection, Error> {
        let mut connection = self.pool.acquire().await?;
        connection.make_usable().await?;
        if self.trusted_connection != Some(self.pool.opened()) {
            self.kept = Kept::default();
            connection.skip_numbers().await?;
            store.refresh().await?;
            self.trusted_connection = Some(self.pool.opened());
            *store.write_failure.lock() = None;
        }
        Ok(connection)
    }

    /// Also returns whether the catalog was found to be current.
    async fn load(
        &mut self,
        store: &Store,
        connection: &mut Connection,
        commands: &mut Vec<Command>,
    ) -> Result<(Batch, bool), Error> {
        let is_shared = connection.dialect() == Dialect::Postgres;
        if is_shared {
            self.leave_room_for_others(commands);
        } else {
            refuse_occupied(connection, commands).await?;
        }
        let at = Moment::new(self.serial, store.limits.provider_timeout, store.limits.give_up_after);
        let mut batch = Batch::new(at, 0);
        let missing = batch.reserve(commands.iter().map(|command| &command.needs), &mut self.kept, &store.catalog());
        let is_loaded = missing.is_any();
        if is_loaded {
            let asked = Instant::now();
            let counters = batch.load(connection, missing).await?;
            if self.trusted_connection != Some(self.pool.opened()) {
                // It is checked before anything is committed on it.
                self.waiting.put_back(std::mem::take(commands));
            }
            self.solitude.note_load(counters.number);
            store.clock.set(counters.clock, asked);
            store.catch_up_with(counters).await?;
            batch.committed = counters.number;
        }
        batch.at.now = store.clock.now();
        batch.at.skew = store.clock.skew();
        Ok((batch, is_loaded || !is_shared))
    }

    /// Changes of one topic in every round trip would refuse other replicas' commits that depend on it for ever.
    fn leave_room_for_others(&self, commands: &mut [Command]) {
        for needs in commands.iter_mut().map(|command| &mut command.needs).filter(|needs| needs.changes_records) {
            needs.is_fresh |= self.last_topics.iter().any(|topic| bears_on(topic, needs));
        }
    }

    /// Runs the commands that fit this turn, and leaves just those in `commands`, in the order in which they ran.
    /// Returns the version of the catalog that they saw, or nothing if the turn must be given up.
    fn decide(&mut self, store: &Store, batch: &mut Batch, commands: &mut Vec<Command>) -> Option<i64> {
        let catalog = store.catalog();
        batch.committed = batch.committed.max(catalog.version);
        // The catalog does not show a batch's own changes of records, so those come last.
        commands.sort_by_key(|command| command.needs.changes_records);
        let offered = commands.len();
        let mut postponed = Vec::new();
        let mut was_heavy = false;
        let mut has_begun_records = false;
        let mut rest = std::mem::take(commands).into_iter();
        while let Some(mut command) = rest.next() {
            let needs = &command.needs;
            if needs.changes_records && !has_begun_records {
                has_begun_records = true;
                batch.weight = 0;
            }
            let is_full = batch.weight > MAX_WEIGHT;
            was_heavy |= is_full;
            let has_new_quota = !batch.tallies.suffice_for(needs, &catalog);
            if is_full || has_new_quota || would_miss_a_change(batch, needs) {
                postponed.push(command);
                continue;
            }
            if is_occupied_within(batch, needs) {
                command.decision.finish(Err(Error::occupied()));
                continue;
            }
            batch.begin_command(needs);
            let decided = catch_unwind(AssertUnwindSafe(|| command.decision.decide(batch, &catalog)));
            self.serial = batch.at.serial;
            if decided.is_err() {
                // It may have left the batch half changed, so the others start again without it.
                command.decision.finish(Err(Error::new("a change could not be decided")));
                commands.extend(postponed.into_iter().chain(rest));
                self.waiting.put_back(std::mem::take(commands));
                return None;
            }
            commands.push(command);
        }
        self.limit = if was_heavy { 2 * commands.len() } else { self.limit.max(2 * offered) }.clamp(2, MAX_COMMANDS);
        self.waiting.put_back(postponed);
        for (index, command) in commands.iter_mut().enumerate() {
            command.unit = batch.units.of(index);
        }
        Some(catalog.version)
    }

    /// Brings this replica's memory level with the commit, and wakes whoever waits for one.
    async fn publish(&mut self, store: &Store, batch: &mut Batch, fates: &[Fate], done: &Committed) {
        let units = &batch.units;
        let is_written = |user: Option<usize>| user.is_some_and(|user| fates[units.of(user)] == Fate::Written);
        for loaded in batch.entries.values().filter(|loaded| is_written(loaded.usage.user)) {
            store.running.announced(&loaded.entry.announcements);
        }
        self.last_topics.clear();
        let mut changes = Vec::new();
        for (key, changed) in std::mem::take(&mut batch.records) {
            if is_written(changed.user) {
                self.last_topics.insert(changed.topic);
                let record = changed.record.map(|record| Record { version: done.version, ..record });
                changes.push(RecordChange { key, version: done.version, record });
            }
        }
        let has_missed_changes = done.earlier_records > store.catalog().version;
        self.solitude.note_commit(done, has_missed_changes);
        if self.solitude.has_just_begun() {
            self.kept = Kept::default();
        }
        if !has_missed_changes {
            store.apply_records(done.number, changes);
        } else if !changes.is_empty() {
            // If this fails, the next refresh brings them.
            let _ = store.refresh().await;
        }
        store.signals.commits.notify_waiters();
        if let Some(checkpoints) = &store.checkpoints {
            checkpoints.note_commit();
        }
        if done.number > done.version {
            store.signals.announce_events(done.number);
        }
        for (user, effect) in batch.effects.drain(..) {
            if is_written(Some(user)) {
                effect();
            }
        }
    }

    fn keep(&mut self, batch: Batch, fates: &[Fate], version: Option<i64>) {
        let is_known = |user: Option<usize>| user.is_some_and(|user| fates[batch.units.of(user)] != Fate::Repeated);
        for (key, mut loaded) in batch.entries {
            // The number of a new row is not known here.
            if !loaded.is_to_be_kept || loaded.is_row_changed() || !is_known(loaded.usage.user) {
                continue;
            }
            if let Some(version) = version.filter(|_| loaded.is_pending_changed()) {
                loaded.stored_pending = loaded.pending().cloned();
                loaded.work_version = if loaded.stored_pending.is_some() { version } else { ABSENT };
            }
            self.kept.keep_entry(key, loaded);
        }
        for (key, loaded) in batch.values {
            if key.0 == Shelf::Objects && !loaded.is_changed && is_known(loaded.usage.user) {
                self.kept.keep_object(key, loaded);
            }
        }
    }

    fn finish(&mut self, commands: Vec<Command>, fates: &[Fate]) {
        let mut repeated = Vec::new();
        for mut command in commands {
            match fates[command.unit] {
                Fate::Answered | Fate::Written => command.decision.finish(Ok(())),
                Fate::Repeated if command.needs.vacancy.is_some() => command.decision.finish(Err(Error::occupied())),
                Fate::Repeated => {
                    command.needs.is_fresh = true;
                    repeated.push(command);
                }
            }
        }
        self.waiting.put_back(repeated);
    }
}

fn bears_on(topic: &String, needs: &Needs) -> bool {
    needs.topics().iter().any(|topics| topics.contains(topic))
}

fn would_miss_a_change(batch: &Batch, needs: &Needs) -> bool {
    if !needs.changes_records || batch.records.is_empty() {
        return false;
    }
    let topics = needs.topics();
    batch.records.values().any(|changed| topics.iter().any(|topics| topics.contains(&changed.topic)))
}

fn is_occupied_within(batch: &Batch, needs: &Needs) -> bool {
    let Some(vacancy) = &needs.vacancy else { return false };
    batch.entries.iter().any(|(key, loaded)| loaded.is_changed() && vacancy.covers(key))
}

async fn refuse_occupied(connection: &mut Connection, commands: &mut Vec<Command>) -> Result<(), Error> {
    let mut index = 0;
    while let Some(command) = commands.get(index) {
        match command.needs.vacancy.clone() {
            Some(vacancy) if !vacancy.holds(connection).await? => {
                commands.remove(index).decision.finish(Err(Error::occupied()));
            }
            _ => index += 1,
        }
    }
    Ok(())
}

/// The fate of each unit, by its first command, unless the commit refuses it.
fn fates(batch: &Batch, is_catalog_current: bool, dialect: Dialect) -> Vec<Fate> {
    let unverified = if is_catalog_current { Fate::Answered } else { Fate::Repeated };
    let mut fates = vec![unverified; batch.units.count()];
    let entries = batch.entries.values().map(|loaded| (loaded.usage, loaded.is_changed()));
    let values = batch.values.values().map(|loaded| (loaded.usage, loaded.is_changed));
    for (usage, is_changed) in entries.chain(values) {
        let Some(unit) = usage.user.map(|user| batch.units.of(user)) else { continue };
        let may_be_stale = usage.is_remembered && dialect == Dialect::Postgres;
        if is_changed {
            fates[unit] = Fate::Written;
        } else if may_be_stale && fates[unit] == Fate::Answered {
            fates[unit] = Fate::Repeated;
        }
    }
    let of_records = batch.records.values().filter_map(|changed| changed.user);
    for user in of_records.chain(batch.child_checks.values().map(|(user, _)| *user)) {
        fates[batch.units.of(user)] = Fate::Written;
    }
    fates
}
