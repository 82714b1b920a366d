//! A write transaction. Each first locks the head row, so all writers of all replicas take turns:
//! checks made inside one hold until it commits, and numbers are drawn in commit order.

use super::batch::{Batch, Loaded};
use super::connection::Connection;
use super::counters::Counters;
use super::sql::{Statement, Table, gather};
use super::{Error, Store};
use crate::arm::ResourceId;
use crate::server::model::record::Kind;
use crate::server::model::tracking::{Entry, Moment, Pending};

/// The rows that some work needs loaded.
#[derive(Default)]
pub struct Needs {
    pub entries: Vec<ResourceId>,
    pub jobs: Vec<String>,
    pub objects: Vec<String>,
}

/// Dropping it rolls back.
pub struct Transaction<'a> {
    store: &'a Store,
    head: Counters,
    /// For reads that see no other writer's changes until the commit.
    pub connection: Connection,
    pub batch: Batch,
}

impl Store {
    /// Begins a transaction, during which [`Store::catalog`] is exactly what the database holds.
    pub async fn begin(&self) -> Result<Transaction<'_>, Error> {
        let mut connection = self.writer.acquire().await?;
        let known = self.catalog().version;
        let asked = std::time::Instant::now();
        let head =
            connection.lock_counters().await.inspect_err(|error| *self.write_failure.lock() = Some(error.clone()))?;
        self.clock.set(head.clock, asked);
        self.catch_up(&mut connection, head, known).await?;
        let (provider_timeout, give_up_after) = (self.limits.provider_timeout, self.limits.give_up_after);
        let batch = Batch::new(Moment {
            now: self.clock.now(),
            skew: self.clock.skew(),
            number: head.number,
            provider_timeout,
            give_up_after,
        });
        Ok(Transaction { store: self, head, connection, batch })
    }
}

impl Transaction<'_> {
    pub async fn load(&mut self, mut needs: Needs) -> Result<(), Error> {
        let batch = &mut self.batch;
        needs.entries.retain(|id| !batch.entries.contains_key(id.key()));
        if !needs.objects.is_empty() {
            let select = format!("SELECT {}", gather(&["key", "body"], "FROM objects WHERE key {among}"));
            for mut object in self.connection.run_with(&select, Table::of_keys(needs.objects)).await?.iter() {
                batch.loaded_objects.insert(object.text()?.to_owned(), object.text()?.to_owned());
            }
        }
        let keys: Vec<String> = needs.entries.iter().map(|id| id.key().to_owned()).chain(needs.jobs).collect();
        if keys.is_empty() {
            return Ok(());
        }
        let select = format!(
            "SELECT {} || '\n' || {}",
            gather(&["key", "number", "source", "item"], "FROM resources WHERE key {among}"),
            gather(&["key", "0", "state"], "FROM work WHERE key {among}"),
        );
        let rows = self.connection.run_with(&select, Table::of_keys(keys)).await?;
        for id in needs.entries {
            let key = id.key().to_owned();
            let entry = Entry::new(None, Pending::new(id));
            batch.entries.entry(key).or_insert(Loaded { entry, stored_row: None, stored_state: None });
        }
        for mut fields in rows.iter() {
            let key = fields.text()?;
            match (batch.entries.get_mut(key), fields.int()?) {
                (None, _) => drop(batch.loaded_jobs.insert(key.to_owned(), fields.text()?.to_owned())),
                (Some(loaded), 0) => {
                    let state = fields.text()?;
                    (loaded.entry.pending, loaded.stored_state) =
                        (serde_json::from_str(state)?, Some(state.to_owned()));
                }
                (Some(loaded), number) => {
                    let row = super::resources::read_row(number, fields)?;
                    loaded.entry.pending.id = row.item.id.clone();
                    (loaded.entry.row, loaded.stored_row) = (Some(row.clone()), Some(row));
                }
            }
        }
        Ok(())
    }

    pub async fn commit(mut self) -> Result<(), Error> {
        self.follow_removals().await?;
        let dialect = self.connection.dialect();
        for event in self.batch.entries.values().flat_map(|loaded| &loaded.entry.announcements) {
            self.store.running.announced(event);
        }
        let changes = self.batch.changes();
        let (earliest_due, has_events) = (changes.earliest_due(), changes.has_events());
        let mut statements = changes.into_statements(dialect);
        if statements.is_empty() {
            return Ok(());
        }
        let (number, records) = (self.batch.at.number, std::mem::take(&mut self.batch.records));
        let mut head = Table::default();
        let last_record = if records.is_empty() { self.head.records } else { number };
        head.push([number, last_record, self.batch.at.now, self.batch.at.skew].map(Into::into));
        statements.push(("UPDATE head SET number = a, records = b, time = c, skew = d FROM {rows}", head));
        let committed = self.connection.commit(Statement::changes(dialect, statements)).await;
        *self.store.write_failure.lock() = committed.clone().err();
        committed?;

        self.store.apply_records(number, records.into_iter().map(|(key, record)| (key, number, record)));
        self.store.signals.committed(number, has_events, earliest_due - self.batch.at.now);
        Ok(())
    }

    /// Opens requeries below whatever may have been deleted, and drops the roles on whatever is gone.
    async fn follow_removals(&mut self) -> Result<(), Error> {
        let mut parents = std::collections::HashMap::new();
        let mut gone = Vec::new();
        for (key, Loaded { entry, .. }) in &mut self.batch.entries {
            parents.extend(entry.requery_below.take().map(|origin| (key.clone(), origin)));
            if entry.announcements.iter().any(|event| event.change == crate::arm::Change::Deleted) {
                gone.push(entry.pending.id.clone());
            }
        }
        for id in gone {
            // Its locks stay: the row may be back with the next sweep, and must not come back unprotected.
            let catalog = self.store.catalog();
            let access = [Kind::Assignment, Kind::Role].into_iter().flat_map(|kind| catalog.below(kind, id.key(), ""));
            access.for_each(|record| self.batch.remove_record(&record.id));
        }
        if parents.is_empty() {
            return Ok(());
        }
        let below = |table| gather(&["key"], &format!("FROM {table} WHERE key > a || '/' AND key < a || '0'"));
        let select = format!(
            "SELECT {}",
            gather(&[&format!("{} || '\n' || {}", below("resources"), below("work"))], "FROM {rows}")
        );
        let stored = self.connection.run_with(&select, Table::of_keys(parents.keys().cloned().collect())).await?;
        let entries =
            stored.iter().map(|mut fields| fields.text()?.parse().map_err(Error::new)).collect::<Result<_, _>>()?;
        self.load(Needs { entries, ..Needs::default() }).await?;

        let Batch { entries, at, .. } = &mut self.batch;
        for Loaded { entry, .. } in entries.values_mut() {
            let id = entry.pending.id.clone();
            let origin = id.lineage().filter(|key| *key != id.key()).find_map(|key| parents.get(key));
            let version = entry.pending.operations.first().map(|op| op.intent.version.clone());
            if let Some(origin) = origin.filter(|_| entry.row.is_some() || version.is_some()) {
                entry.refresh(origin.clone(), &version.unwrap_or_default(), at);
            }
        }
        Ok(())
    }
}
