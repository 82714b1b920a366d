//! Reading and pruning the change feed.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::value::RawValue;

use super::connection::Connection;
use super::counters::Counters;
use super::sql::{Fields, Statement, Table};
use super::{Error, Store};
use crate::arm::time::{Millis, timestamp};
use crate::arm::{Change, Event, ResourceId};
use crate::sdk::crypto::fingerprint;
use crate::server::model::search_index;

const COLUMNS: &[&str] = &["number", "time", "cause", "item"];
const PRUNED_AT_ONCE: usize = 5000;

/// The start of 2026, and more numbers than one database can draw.
const FIRST_DAY: Millis = 1_767_225_600_000;
const NUMBERS_PER_MILLISECOND: i64 = 256;

const TAIL_LENGTH: usize = 2048;
const TAIL_PAGE: usize = 512;

/// An event as it is sent, and what readers filter it by.
pub struct StoredEvent {
    pub number: i64,
    pub time: jiff::Timestamp,
    pub change: Change,
    pub subject: ResourceId,
    pub json: Box<RawValue>,
}

/// Events in order, and the number up to which none is missing.
pub struct Stretch {
    pub events: Vec<Arc<StoredEvent>>,
    pub end: i64,
    pub is_last: bool,
    /// As of the query, if one was made.
    head: Option<Counters>,
}

/// The newest events, from `after` to `end`, which all followers of this replica share.
#[derive(Default)]
pub(super) struct Tail {
    after: i64,
    end: i64,
    events: VecDeque<Arc<StoredEvent>>,
}

fn read(mut fields: Fields) -> Result<Arc<StoredEvent>, Error> {
    #[derive(serde::Deserialize)]
    struct Subject {
        id: ResourceId,
    }
    let (number, time) = (fields.int()?, timestamp(fields.int()?));
    let (change, principal, correlationid) = fields.json()?;
    let data: &RawValue = fields.json()?;
    let Subject { id: subject } = serde_json::from_str(data.get())?;
    let segments = if subject.group_key().is_some() { 6 } else { 4 };
    let source = subject.url_path().split('/').take(segments).collect::<Vec<_>>().join("/");
    let (specversion, id) = ("1.0".into(), number.to_string());
    let event = Event { specversion, id, source, change, subject, time, principal, correlationid, data };
    Ok(Arc::new(StoredEvent {
        number,
        time,
        change,
        json: serde_json::value::to_raw_value(&event)?,
        subject: event.subject,
    }))
}

impl Connection {
    /// The events after a number, in order: all of them, or at least those of one group.
    /// Nothing if some of them are no longer kept, or the number is from another database.
    async fn events(&mut self, group: Option<&ResourceId>, after: i64, limit: usize) -> Result<Option<Stretch>, Error> {
        let mut arguments = vec![after.into(), limit.into()];
        arguments.extend(group.map(|group| search_index::group(group).into()));
        let source = match group {
            Some(_) => "FROM events WHERE (grp, number) > ($3, $1) AND grp <= $3 ORDER BY grp, number LIMIT $2",
            None => "FROM events WHERE number > $1 ORDER BY number LIMIT $2",
        };
        let (head, rows) = self.select_with_counters(COLUMNS, source, &arguments).await?;
        if self.next_valid_cursor(after).await? != after {
            return Ok(None);
        }
        let events = rows.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let is_last = events.len() < limit;
        let end = events.last().filter(|_| !is_last).map_or(head.number, |last| last.number);
        Ok(Some(Stretch { events, end, is_last, head: Some(head) }))
    }

    /// The cursor itself if the feed can be followed from it, and otherwise the nearest from which it can.
    pub async fn next_valid_cursor(&mut self, cursor: i64) -> Result<i64, Error> {
        let source = "FROM (SELECT * FROM gaps WHERE high > $1 ORDER BY high LIMIT 1) AS gap WHERE low < $1";
        let (head, gap) = self.select_with_counters(&["high"], source, &[cursor.into()]).await?;
        let outside_gap = gap.iter().next().map_or(Ok(cursor), |mut fields| fields.int())?;
        Ok(outside_gap.max(head.horizon).min(head.number))
    }

    /// The events of one resource before a number, newest first.
    ///
    /// Creations are not in the index by subject, which spares each a random write. They are found
    /// through `born`, which every later event and the row itself carry.
    pub async fn history(
        &mut self,
        id: &ResourceId,
        before: i64,
        limit: usize,
    ) -> Result<Vec<Arc<StoredEvent>>, Error> {
        let later = "FROM events WHERE (subject, number) < ($1, $2) AND subject >= $1 AND born <> number
                     ORDER BY subject DESC, number DESC LIMIT $3";
        let following = "FROM events WHERE (subject, number) >= ($1, $2) AND subject <= $1 AND born <> number
                         ORDER BY subject, number LIMIT 1";
        let source = format!(
            "FROM (SELECT n FROM (SELECT number AS n {later}) AS a UNION SELECT n FROM (SELECT born AS n {later}) AS b
                   UNION SELECT n FROM (SELECT born AS n {following}) AS c UNION SELECT number FROM resources WHERE key = $4
             ) AS numbers WHERE n < $2 ORDER BY n DESC LIMIT $3"
        );
        let event = format!("(SELECT {} FROM events WHERE number = n)", COLUMNS.join(" || '\t' || "));
        let arguments = [fingerprint(&[id.key()]).into(), before.into(), limit.into(), id.key().into()];
        let events =
            self.select(&[&event], &source, &arguments).await?.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        Ok(events.into_iter().filter(|stored| stored.subject == *id).collect())
    }
}

impl Store {
    /// What [`Connection::events`] gives, with the catalog brought up to it, by which readers judge the events.
    pub async fn events(&self, group: Option<&ResourceId>, after: i64, limit: usize) -> Result<Option<Stretch>, Error> {
        let stretch = self.reader().await?.events(group, after, limit).await?;
        if let Some(head) = stretch.as_ref().and_then(|stretch| stretch.head) {
            self.catch_up_with(head).await?;
        }
        Ok(stretch)
    }

    /// Moves the numbers on, past any that a copy of this database could have given out by now. So a cursor from
    /// after a backup falls into a gap once that is restored, and never stands for other events.
    pub(super) async fn skip_numbers(&self) -> Result<(), Error> {
        let mut transaction = self.begin().await?;
        let at = &transaction.batch.at;
        let by_calendar = (at.now - at.skew - FIRST_DAY) * NUMBERS_PER_MILLISECOND;
        let table = || {
            let mut gap = Table::default();
            gap.push([by_calendar.max(at.number + 1).into(), at.number.into()]);
            gap
        };
        let statements = ["INSERT INTO gaps SELECT * FROM {rows}", "UPDATE head SET number = a FROM {rows}"];
        let statement = Statement::changes(transaction.connection.dialect(), statements.map(|text| (text, table())));
        transaction.connection.commit(statement).await?;
        *self.write_failure.lock() = None;
        Ok(())
    }

    /// Like [`Connection::events`], for those who keep up with the feed: however many they are, one query serves them.
    pub async fn follow(&self, group: Option<&ResourceId>, after: i64) -> Result<Option<Stretch>, Error> {
        let newest = *self.signals.events.borrow();
        let mut tail = self.tail.lock().await;
        if after > tail.end {
            *tail = Tail { after, end: after, events: VecDeque::new() };
        }
        if after < tail.after {
            drop(tail);
            return self.events(group, after, TAIL_PAGE).await;
        }
        if after == tail.end && tail.end < newest {
            let Some(more) = self.events(None, after, TAIL_PAGE).await? else { return Ok(None) };
            tail.events.extend(more.events);
            tail.end = more.end;
            let excess = tail.events.len().saturating_sub(TAIL_LENGTH);
            let dropped = tail.events.drain(..excess).next_back();
            tail.after = dropped.map_or(tail.after, |event| event.number);
        }
        let events = tail.events.range(tail.events.partition_point(|event| event.number <= after)..).cloned().collect();
        Ok(Some(Stretch { events, end: tail.end, is_last: tail.end >= newest, head: None }))
    }

    /// Drops some of the events that are older than `retention`. Returns whether any were.
    pub async fn prune(&self, retention: Millis) -> Result<bool, Error> {
        let mut transaction = self.begin().await?;
        let connection = &mut transaction.connection;
        let source =
            "FROM (SELECT number, time FROM events WHERE number > (SELECT horizon FROM head) ORDER BY number LIMIT $1)
                      AS oldest WHERE time < $2 ORDER BY number DESC LIMIT 1";
        let arguments =
            [PRUNED_AT_ONCE.into(), (transaction.batch.at.now - transaction.batch.at.skew - retention).into()];
        let found = connection.select(&["number"], source, &arguments).await?;
        let Some(horizon) = found.iter().next().map(|mut fields| fields.int()).transpose()? else { return Ok(false) };
        let statements = [
            "DELETE FROM events WHERE number <= (SELECT a FROM {rows})",
            "DELETE FROM records WHERE version <= (SELECT a FROM {rows}) AND body = 'null'",
            "DELETE FROM gaps WHERE high <= (SELECT a FROM {rows})",
            "UPDATE head SET horizon = a FROM {rows}",
        ];
        let with_horizon = |statement| {
            let mut table = Table::default();
            table.push([horizon.into()]);
            (statement, table)
        };
        connection.commit(Statement::changes(connection.dialect(), statements.map(with_horizon))).await?;
        Ok(true)
    }
}
