//! Reading the work queue.

use super::connection::Connection;
use super::error::Error;
use super::sql::gather;
use crate::arm::time::Millis;

impl Connection {
    /// Each lane that has work, and when the first is due.
    pub async fn lanes(&mut self) -> Result<Vec<(String, Millis)>, Error> {
        // Hops from lane to lane through the index, however much work each has.
        let hop = "WITH RECURSIVE lanes (name) AS (
            SELECT (SELECT lane FROM work ORDER BY lane LIMIT 1) UNION ALL
            SELECT (SELECT lane FROM work WHERE lane > name ORDER BY lane LIMIT 1) FROM lanes WHERE name IS NOT NULL)";
        let first_due = "(SELECT due FROM work WHERE lane = name ORDER BY lane, due LIMIT 1)";
        let lines = gather(&["name", first_due], "FROM lanes WHERE name IS NOT NULL");
        let rows = self.run(format!("{hop} SELECT {lines}"), &[]).await?;
        rows.iter().map(|mut fields| Ok((fields.text()?.to_owned(), fields.int()?))).collect()
    }

    /// The keys of work that is due, oldest first.
    pub async fn due(&mut self, lane: &str, now: Millis, limit: usize) -> Result<Vec<String>, Error> {
        let source = "FROM work WHERE lane = $1 AND due <= $2 ORDER BY lane, due LIMIT $3 + 0";
        let rows = self.select(&["key"], source, &[lane.into(), now.into(), limit.into()]).await?;
        Ok(rows.lines().map(str::to_owned).collect())
    }
}
