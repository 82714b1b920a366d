//! The head row, and keeping the in-memory catalog level with it.

use super::clock::Reading;
use super::connection::Connection;
use super::sql::{Dialect, Fields, Rows, Value, gather};
use super::{Error, Store};
use crate::arm::ApiError;
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Record;

#[derive(Clone, Copy, Debug)]
pub struct Counters {
    /// The last number drawn by a committed transaction.
    pub number: i64,
    /// The number of the last change to a record.
    pub records: i64,
    /// Events, and the tombstones of records, up to this number are gone.
    pub horizon: i64,
    pub(super) clock: Reading,
}

impl Counters {
    fn read(rows: &Rows) -> Result<Self, Error> {
        let mut fields: Fields = rows.iter().next().ok_or_else(|| Error::new("the head row is missing"))?;
        Ok(Self {
            number: fields.int()?,
            records: fields.int()?,
            horizon: fields.int()?,
            clock: Reading { last_commit: fields.int()?, skew: fields.int()?, wall: fields.int()? },
        })
    }
}

impl Connection {
    fn head_from(&self, source: &str) -> String {
        let columns = ["number", "records", "horizon", "time", "skew", self.clock()];
        format!("(SELECT {} FROM {source})", columns.join(" || '\t' || "))
    }

    pub async fn counters(&mut self) -> Result<Counters, Error> {
        Counters::read(&self.run(format!("SELECT {}", self.head_from("head")), &[]).await?)
    }

    /// The lock is a statement of its own, so that on PostgreSQL later ones see all earlier commits.
    pub(super) async fn lock_counters(&mut self) -> Result<Counters, Error> {
        let (begin, source) = match self.dialect() {
            Dialect::Sqlite => ("BEGIN IMMEDIATE", "head"),
            Dialect::Postgres => ("BEGIN ISOLATION LEVEL READ COMMITTED", "(SELECT * FROM head FOR UPDATE) AS head"),
        };
        Counters::read(&self.begin(format!("{begin}; SELECT {}", self.head_from(source))).await?)
    }

    /// Rows, with the head as it was at the same instant.
    pub(super) async fn select_with_counters(
        &mut self,
        columns: &[&str],
        source: &str,
        arguments: &[Value],
    ) -> Result<(Counters, Rows), Error> {
        let select = format!("SELECT {} || '\n' || {}", self.head_from("head"), gather(columns, source));
        let mut rows = self.run(select, arguments).await?;
        let head = Counters::read(&rows)?;
        rows.0.drain(..rows.0.find('\n').unwrap_or(0));
        Ok((head, rows))
    }
}

impl Store {
    /// Brings the catalog up to what was committed before this call. Callers that wait together share one read.
    pub async fn refresh(&self) -> Result<(), Error> {
        let asked = std::time::Instant::now();
        let mut last = self.last_refresh.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(began, _)| *began > asked) {
            return result.clone();
        }
        let began = std::time::Instant::now();
        let result = async {
            let mut connection = self.reader().await?;
            let known = self.catalog().version;
            let head = connection.counters().await?;
            self.clock.set(head.clock, began);
            self.catch_up(&mut connection, head, known).await?;
            *self.last_contact.lock() = began;
            Ok(())
        };
        last.insert((began, result.await)).1.clone()
    }

    /// Makes the catalog at least as new as rows that were read with this head.
    pub async fn catch_up_with(&self, head: Counters) -> Result<(), Error> {
        let is_behind = head.records > self.catalog().version;
        if is_behind { self.refresh().await } else { Ok(()) }
    }

    /// Refuses a caller whose token or roles may have been revoked long ago, unknown to this replica.
    pub fn require_fresh_access(&self, caller: &Caller) -> Result<(), ApiError> {
        if caller.is_admin() || self.last_contact.lock().elapsed() <= self.limits.stale_access {
            return Ok(());
        }
        let message = "The database has been away for too long to know whether your access still holds.";
        Err(ApiError::unavailable("DatabaseUnavailable", message))
    }

    /// `known` is the catalog's version from before `head` was read.
    pub(super) async fn catch_up(&self, connection: &mut Connection, head: Counters, known: i64) -> Result<(), Error> {
        // A head that went backwards means that the database was restored, or failed over and lost commits.
        let start_over = known < head.horizon || head.number < known;
        if head.number != known {
            self.signals.committed(head.number, true, crate::arm::time::NEVER);
        }
        if !start_over && head.records <= known {
            self.apply_records(head.number, []);
            return Ok(());
        }
        let after = if start_over { 0 } else { known };
        let (head, rows) = connection
            .select_with_counters(&["key", "version", "body"], "FROM records WHERE version > $1", &[after.into()])
            .await?;
        let read = |mut fields: Fields| Ok((fields.text()?.to_owned(), fields.int()?, fields.json()?));
        let records = rows.iter().map(read).collect::<Result<Vec<_>, Error>>()?;
        if start_over {
            let mut fresh = Catalog::default();
            records.into_iter().for_each(|(key, _, record)| fresh.apply(key, record));
            fresh.version = head.number;
            let mut catalog = self.catalog.write();
            if catalog.version <= known.max(head.number) {
                *catalog = fresh;
            }
        } else {
            self.apply_records(head.number, records);
        }
        Ok(())
    }

    /// Applies all changes between the catalog's version and `number`; those it has already are skipped.
    pub(super) fn apply_records(&self, number: i64, changes: impl IntoIterator<Item = (String, i64, Option<Record>)>) {
        let mut catalog = self.catalog.write();
        let known = catalog.version;
        for (key, _, record) in changes.into_iter().filter(|(_, version, _)| *version > known) {
            catalog.apply(key, record);
        }
        catalog.version = known.max(number);
    }
}
