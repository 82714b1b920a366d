//! Dropping what is no longer kept, a little at a time. None of it changes what a reader sees, so it takes no turn.

use super::Store;
use super::error::Error;
use super::pages::KeyRange;
use super::sql::Value;
use crate::arm::time::Millis;

const ROWS_AT_ONCE: usize = 500;
/// Each may have megabytes.
const OBJECTS_AT_ONCE: usize = 8;

impl Store {
    /// Declares some of the events that are older than `retention` gone from the feed. Returns whether any were.
    pub async fn advance_horizon(&self, retention: Millis) -> Result<bool, Error> {
        let source = "FROM (SELECT number, time FROM events WHERE number > (SELECT horizon FROM counters)
                            ORDER BY number LIMIT 5000) AS oldest WHERE time < $1 ORDER BY number DESC LIMIT 1";
        let oldest_kept = self.clock.now() - self.clock.skew() - retention;
        let found = self.reader().await?.select(&["number"], source, &[oldest_kept.into()]).await?;
        let Some(mut fields) = found.iter().next() else { return Ok(false) };
        let update = "UPDATE counters SET horizon = $1 WHERE horizon < $1 RETURNING ''";
        self.writer.acquire().await?.run(update, &[fields.int()?.into()]).await?;
        Ok(true)
    }

    /// Deletes what lies behind the horizon, unless the activity still shows it, and values whose time is up.
    pub async fn drop_expired(&self) -> Result<(), Error> {
        let behind = "<= (SELECT horizon FROM counters)";
        let last_outdated = self.reader().await?.last_event_by(self.activity_start()).await?;
        let unused = format!("number {behind} AND number <= $1 AND time <= $2");
        let bounds = [last_outdated.into(), self.activity_start().into()];
        self.delete_all("events", "number", &unused, &bounds, ROWS_AT_ONCE).await?;
        self.delete_all("records", "key", &format!("version {behind} AND body = 'null'"), &[], ROWS_AT_ONCE).await?;
        self.delete_all("gaps", "high", &format!("high {behind}"), &[], ROWS_AT_ONCE).await?;
        self.drop_empty_counts().await?;
        self.delete_all("expiring", "key", "due <= $1", &[self.clock.now().into()], ROWS_AT_ONCE).await
    }

    /// Deletes the objects in a range that no commit after `version` has written.
    pub async fn drop_objects(&self, range: &KeyRange, version: i64) -> Result<(), Error> {
        let mut arguments = range.arguments();
        arguments.push(version.into());
        self.delete_all("objects", "key", "key >= $1 AND key < $2 AND version <= $3", &arguments, OBJECTS_AT_ONCE).await
    }

    async fn delete_all(
        &self,
        table: &str,
        key: &str,
        condition: &str,
        arguments: &[Value],
        at_once: usize,
    ) -> Result<(), Error> {
        // The condition is repeated, since a row may be written again between being found and being deleted.
        let some = self.writer.dialect().among(&format!("SELECT {key} FROM {table} WHERE {condition} LIMIT {at_once}"));
        let delete = format!("DELETE FROM {table} WHERE {key} {some} AND ({condition}) IS TRUE RETURNING 'deleted'");
        loop {
            let deleted = self.writer.acquire().await?.run(delete.as_str(), arguments).await?;
            if deleted.0.is_empty() {
                return Ok(());
            }
        }
    }
}
