//! The one row that numbers all commits.

use super::clock::Reading;
use super::connection::Connection;
use super::error::Error;
use super::sql::{Dialect, Rows, Value};
use crate::arm::time::Millis;

/// The start of 2026, and more numbers than one database can draw.
const FIRST_DAY: Millis = 1_767_225_600_000;
const NUMBERS_PER_MILLISECOND: i64 = 256;

#[derive(Clone, Copy, Debug)]
pub struct Counters {
    /// The last number that a commit has drawn, for its version or for an event.
    pub number: i64,
    /// The version of the last commit that changed a record.
    pub records: i64,
    /// The feed's events, and the tombstones of records, up to this number are gone.
    pub horizon: i64,
    pub(super) clock: Reading,
}

impl Connection {
    pub async fn counters(&mut self) -> Result<Counters, Error> {
        Ok(self.with_counters("''", &[]).await?.0)
    }

    /// The lines that an expression gives, with the counters as they were at the same instant.
    pub(super) async fn with_counters(&mut self, lines: &str, arguments: &[Value]) -> Result<(Counters, Rows), Error> {
        let columns = ["number", "records", "horizon", "time", "skew", self.dialect().clock()].join(" || '\t' || ");
        let mut rows =
            self.run(format!("SELECT (SELECT {columns} FROM counters) || '\n' || {lines}"), arguments).await?;
        let mut fields = rows.iter().next().ok_or_else(|| Error::new("the row of counters is missing"))?;
        let counters = Counters {
            number: fields.int()?,
            records: fields.int()?,
            horizon: fields.int()?,
            clock: Reading { last_commit: fields.int()?, skew: fields.int()?, wall: fields.int()? },
        };
        rows.0.drain(..rows.0.find('\n').unwrap_or(0));
        Ok((counters, rows))
    }

    /// Moves the numbers on, past any that a copy of this database could have given out by now. So a cursor from
    /// after a backup falls into a gap once that is restored, and never stands for other events.
    /// Returns the new number, and how often this has been done.
    pub(super) async fn skip_numbers(&mut self) -> Result<(i64, i64), Error> {
        let by_calendar = format!("({} - {FIRST_DAY}) * {NUMBERS_PER_MILLISECOND}", self.dialect().clock());
        let gap = format!("SELECT {}({by_calendar}, number + 1), number FROM counters", self.dialect().greatest());
        let text = match self.dialect() {
            Dialect::Sqlite => format!(
                "BEGIN IMMEDIATE; INSERT INTO gaps {gap};
                 UPDATE counters SET number = (SELECT max(high) FROM gaps), starts = starts + 1;
                 COMMIT; SELECT number || '\t' || starts FROM counters"
            ),
            Dialect::Postgres => format!(
                "WITH gap AS (INSERT INTO gaps {gap} FOR UPDATE RETURNING high)
                 UPDATE counters SET number = high, starts = starts + 1 FROM gap RETURNING number || '\t' || starts"
            ),
        };
        let rows = self.run(text, &[]).await?;
        let mut fields = rows.first()?;
        Ok((fields.int()?, fields.int()?))
    }

    /// The cursor itself if the feed can be followed from it, and otherwise the nearest from which it can.
    pub async fn next_valid_cursor(&mut self, cursor: i64) -> Result<i64, Error> {
        let (counters, rows) = self.with_counters(&outside_gaps("$1"), &[cursor.into()]).await?;
        Ok(rows.first()?.int()?.max(counters.horizon).min(counters.number))
    }
}

/// An expression for a number, or for the end of the gap that it lies in.
pub(super) fn outside_gaps(number: &str) -> String {
    let next_gap = format!("(SELECT * FROM gaps WHERE high > {number} ORDER BY high LIMIT 1) AS gap");
    format!("coalesce((SELECT high FROM {next_gap} WHERE low < {number}), {number})")
}
