//! Keeping the in-memory catalog level with the database.

use std::time::Instant;

use super::Store;
use super::counters::Counters;
use super::error::{Error, readable};
use super::pages::PageQuery;
use super::sql::read_stored;
use crate::arm::ApiError;
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Record;

const PAGE: usize = 1000;

/// A record as a commit left it; nothing if that removed it.
pub(super) struct RecordChange {
    pub key: String,
    pub version: i64,
    pub record: Option<Record>,
}

impl Store {
    pub fn set_other_planes(&self, url: Option<String>) {
        self.catalog.write().other_planes = url;
    }

    /// Asks the catalog. A refusal is checked against the database, since another replica may just have changed it.
    pub async fn look_up<T>(&self, ask: impl Fn(&Catalog) -> Result<T, ApiError>) -> Result<T, ApiError> {
        if let Ok(found) = { ask(&self.catalog()) } {
            return Ok(found);
        }
        self.refresh().await?;
        ask(&self.catalog())
    }

    /// Refuses a caller whose token or roles may have been revoked long ago, unknown to this replica.
    pub fn require_fresh_access(&self, caller: &Caller) -> Result<(), ApiError> {
        if caller.is_admin() || self.last_contact.lock().elapsed() <= self.limits.stale_access {
            return Ok(());
        }
        let message = "The database has been away for too long to know whether your access still holds.";
        Err(ApiError::unavailable("DatabaseUnavailable", message))
    }

    /// Makes the catalog at least as new as rows that were read with these counters.
    pub async fn catch_up_with(&self, counters: Counters) -> Result<(), Error> {
        let is_behind = counters.records > self.catalog().version;
        if is_behind { self.refresh().await } else { Ok(()) }
    }

    /// Brings the catalog up to what was committed before this call. Callers that wait together share one read.
    pub async fn refresh(&self) -> Result<(), Error> {
        let asked = Instant::now();
        let mut last = self.last_refresh.lock().await;
        if let Some((began, result)) = &*last
            && *began > asked
        {
            return result.clone();
        }
        let began = Instant::now();
        // Every request may come here, and few do.
        let result = Box::pin(self.read_changes()).await;
        if result.is_ok() {
            *self.last_contact.lock() = began;
        }
        *last = Some((began, result.clone()));
        result
    }

    async fn read_changes(&self) -> Result<(), Error> {
        let known = self.catalog().version;
        let mut changes = Vec::new();
        let number = match self.read_records(known, |change| changes.push(change)).await? {
            Some(number) => {
                self.apply_records(number, changes);
                number
            }
            None => self.read_afresh().await?,
        };
        if number != known {
            self.signals.commits.notify_waiters();
            self.signals.announce_events(number);
        }
        Ok(())
    }

    /// After a long absence, a restore, or a failover that lost commits.
    async fn read_afresh(&self) -> Result<i64, Error> {
        let mut fresh = Catalog::default();
        fresh.other_planes.clone_from(&self.catalog().other_planes);
        let number = self.read_records(0, |change| fresh.apply(change.key, change.record)).await?;
        fresh.version = number.ok_or_else(|| Error::new("the database changed while it was read"))?;
        let number = fresh.version;
        *self.catalog.write() = fresh;
        self.tail.void();
        Ok(number)
    }

    /// Reads the changes after `known`. Returns the number that they reach, or nothing if some are not to be had.
    async fn read_records(&self, known: i64, mut take: impl FnMut(RecordChange)) -> Result<Option<i64>, Error> {
        let mut version = known + 1;
        let mut key = String::new();
        loop {
            let query = PageQuery {
                columns: &["key", "version", "{large}"],
                large: "body",
                source: "FROM records WHERE (version, key) > ($1, $2) ORDER BY version, key",
                arguments: vec![version.into(), key.as_str().into()],
            };
            let asked = Instant::now();
            let page = self.reader().await?.page_after(known, query, PAGE).await?;
            self.clock.set(page.counters.clock, asked);
            if known != 0 && !page.is_continuous {
                return Ok(None);
            }
            for mut fields in page.rows.iter() {
                fields.text()?.clone_into(&mut key);
                version = fields.int()?;
                let text = fields.text().unwrap_or_default();
                if let Some(record) = readable(&key, read_stored::<Option<Record>>(text)) {
                    let record = record.map(|record| Record { version, bytes: text.len(), ..record });
                    take(RecordChange { key: key.clone(), version, record });
                }
            }
            if page.is_last {
                return Ok(Some(page.counters.number));
            }
        }
    }

    /// Applies all changes between the catalog's version and `number`. Those that it has already are skipped.
    pub(super) fn apply_records(&self, number: i64, changes: Vec<RecordChange>) {
        let mut catalog = self.catalog.write();
        let known = catalog.version;
        for change in changes.into_iter().filter(|change| change.version > known) {
            catalog.apply(change.key, change.record);
        }
        catalog.version = known.max(number);
    }
}
