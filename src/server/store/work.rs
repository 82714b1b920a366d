//! Reading the work queue.

use super::connection::Connection;
use super::error::Error;
use super::sql::{Dialect, gather};
use crate::arm::time::Millis;

/// The columns `started` and `has_failed` of every operation. A damaged row fails no query.
const SQLITE_OPERATIONS: &str = "
    SELECT CAST(operation.value->>'started' AS INTEGER) AS started, operation.value->>'phase' = 'Failed' AS has_failed
    FROM work, jsonb_each(CASE WHEN json_valid(state) THEN state ELSE '{}' END, '$.operations') AS operation
    WHERE work.key > '/' AND work.key < '0' AND operation.type = 'object'";
/// PostgreSQL's JSON types refuse an escaped NUL, so this splits the text, in which `phase` follows `started`.
const POSTGRES_OPERATIONS: &str = r#"
    SELECT split_part(piece, ',', 1)::bigint AS started, split_part(piece, ',', 2) = '"phase":"Failed"' AS has_failed
    FROM work, unnest(string_to_array(state, ',"started":')) AS piece
    WHERE key > '/' AND key < '0' AND piece ~ '^[0-9]{1,18},'"#;

pub struct OperationCounts {
    pub open: i64,
    pub failed: i64,
    /// When the oldest open one began.
    pub oldest: Millis,
}

impl Connection {
    /// Counts the operations of all resources. With none open, the oldest is `now`.
    pub async fn count_operations(&mut self, now: Millis) -> Result<OperationCounts, Error> {
        let operations = if self.dialect() == Dialect::Sqlite { SQLITE_OPERATIONS } else { POSTGRES_OPERATIONS };
        let columns = [
            "count(*) FILTER (WHERE NOT has_failed)",
            "count(*) FILTER (WHERE has_failed)",
            "coalesce(min(started) FILTER (WHERE NOT has_failed), $1)",
        ];
        let rows = self.select(&columns, &format!("FROM ({operations}) AS operations"), &[now.into()]).await?;
        let mut fields = rows.first()?;
        Ok(OperationCounts { open: fields.int()?, failed: fields.int()?, oldest: fields.int()? })
    }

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
