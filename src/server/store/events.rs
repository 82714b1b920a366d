//! Reading the change feed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::value::RawValue;
use tokio::sync::Mutex;

use super::Store;
use super::connection::Connection;
use super::error::{Error, readable};
use super::event_rows::{OF_RECORD, read_cause, unpack};
use super::pages::PageQuery;
use super::sql::{Dialect, Fields, Rows};
use crate::arm::time::timestamp;
use crate::arm::{Change, Event, ResourceId};
use crate::sdk::crypto::fingerprint;
use crate::server::model::search_index;

const TAIL_BYTES: usize = 2 << 20;
const TAIL_PAGE: usize = 512;
/// What one follower takes from the tail at once, and may then hold for as long as its client is slow.
const FOLLOWED_BYTES: usize = 128 << 10;

/// An event as it is sent, and what readers filter it by.
pub struct StoredEvent {
    pub number: i64,
    pub time: jiff::Timestamp,
    pub change: Change,
    /// For a stapled resource, the ID of its staple.
    pub subject: ResourceId,
    /// The resource's own ID.
    pub resource: ResourceId,
    pub json: Box<RawValue>,
}

impl StoredEvent {
    pub fn bytes(&self) -> usize {
        self.json.get().len()
    }
}

/// Events in order, and the number up to which none is missing.
pub struct Stretch {
    pub events: Vec<Arc<StoredEvent>>,
    pub end: i64,
    pub is_last: bool,
}

/// The newest events, which all followers of this replica share.
#[derive(Default)]
pub(super) struct Tail {
    window: Mutex<Window>,
    is_void: AtomicBool,
}

#[derive(Default)]
struct Window {
    after: i64,
    end: i64,
    events: VecDeque<Arc<StoredEvent>>,
    bytes: usize,
}

impl Tail {
    /// Forgets it all, since the database may have lost some of it.
    pub fn void(&self) {
        self.is_void.store(true, Ordering::Relaxed);
    }
}

impl Window {
    fn extend(&mut self, more: Stretch) {
        while self.bytes > TAIL_BYTES
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= oldest.bytes();
            self.after = oldest.number;
        }
        self.bytes += more.events.iter().map(|event| event.bytes()).sum::<usize>();
        self.events.extend(more.events);
        self.end = more.end;
    }

    fn after(&self, cursor: i64, newest: i64) -> Stretch {
        let mut stretch = Stretch { events: Vec::new(), end: cursor, is_last: false };
        let mut bytes = 0;
        for event in self.events.range(self.events.partition_point(|event| event.number <= cursor)..) {
            if bytes >= FOLLOWED_BYTES {
                return stretch;
            }
            bytes += event.bytes();
            stretch.end = event.number;
            stretch.events.push(event.clone());
        }
        Stretch { end: self.end, is_last: self.end >= newest, ..stretch }
    }
}

fn read(number: i64, mut fields: Fields) -> Result<Arc<StoredEvent>, Error> {
    let millis = fields.int()?;
    let time = timestamp(millis);
    let (change, principal, correlationid) = read_cause(&mut fields)?;
    let (data, _) = unpack(fields.text()?, millis)?;
    let subject = data.id.clone();
    let home = data.home().clone();
    let source = home.nearest_scope().url_path().into_owned();
    let id = number.to_string();
    let event = Event { specversion: "1.0".into(), id, source, change, subject, time, principal, correlationid, data };
    let json = serde_json::value::to_raw_value(&event)?;
    Ok(Arc::new(StoredEvent { number, time, change, subject: home, resource: event.subject, json }))
}

/// The events in these rows, and the number of the last row.
fn read_all(rows: &Rows) -> Result<(Vec<Arc<StoredEvent>>, i64), Error> {
    let mut events = Vec::new();
    let mut number = 0;
    for mut fields in rows.iter() {
        number = fields.int()?;
        events.extend(readable("an event", read(number, fields)));
    }
    Ok((events, number))
}

/// The numbers, as `n`, of at least the last `$3` events before `$2` of the subject with the hash `$1` and the key `$4`.
///
/// Creations are not in the index by subject, which spares each a random write. They are found
/// through `born`, which every later event and the row itself carry.
pub(super) fn numbers_of_subject(dialect: Dialect) -> String {
    let before = dialect.before("subject", "$1", "$2");
    let later =
        format!("FROM events WHERE {before} AND born <> number ORDER BY subject DESC, number DESC LIMIT $3 + 0");
    let following = "FROM events WHERE (subject, number) >= ($1, $2) AND subject <= $1 AND born <> number
                     ORDER BY subject, number LIMIT 1";
    format!(
        "FROM (SELECT n FROM (SELECT number AS n {later}) AS a UNION SELECT n FROM (SELECT born AS n {later}) AS b
               UNION SELECT n FROM (SELECT born AS n {following}) AS c UNION SELECT number FROM resources WHERE key = $4
         ) AS numbers WHERE n < $2"
    )
}

impl Connection {
    /// The events of one resource before a number, newest first; and, if there may be more, where to go on from.
    pub async fn history(
        &mut self,
        id: &ResourceId,
        before: i64,
        limit: usize,
    ) -> Result<(Vec<Arc<StoredEvent>>, Option<i64>), Error> {
        let numbers = numbers_of_subject(self.dialect());
        let source = format!("{numbers} AND n > (SELECT horizon FROM counters) ORDER BY n DESC");
        let event = &format!(
            "(SELECT number || '\t' || time || '\t' || cause || '\t' || {{large}} FROM events
              WHERE number = n AND born <> {OF_RECORD})"
        );
        let arguments = vec![fingerprint(&[id.key()]).into(), before.into(), limit.into(), id.key().into()];
        let page = self.page(PageQuery { columns: &[event], large: "item", source: &source, arguments }, limit).await?;
        let (mut events, last) = read_all(&page.rows)?;
        events.retain(|event| event.subject == *id);
        Ok((events, (!page.is_last).then_some(last)))
    }
}

impl Store {
    /// The events after a number, in order: all of them, or at least those of one group. Nothing if the feed cannot
    /// be followed from that number. The catalog, by which readers judge the events, is then at least as new.
    pub async fn events(&self, group: Option<&ResourceId>, after: i64, limit: usize) -> Result<Option<Stretch>, Error> {
        let mut arguments = vec![after.into()];
        arguments.extend(group.map(|group| search_index::group(group).into()));
        let (range, order) = match group {
            Some(_) => (self.readers.dialect().after("grp", "$2", "$1"), "grp, number"),
            None => ("number > $1".into(), "number"),
        };
        let source = &format!("FROM events WHERE {range} AND born <> {OF_RECORD} ORDER BY {order}");
        let query = PageQuery { columns: &["number", "time", "cause", "{large}"], large: "item", source, arguments };
        let page = self.reader().await?.page_after(after, query, limit).await?;
        if !page.is_continuous {
            return Ok(None);
        }
        self.catch_up_with(page.counters).await?;
        let (events, last) = read_all(&page.rows)?;
        let end = if page.is_last { page.counters.number } else { last };
        Ok(Some(Stretch { events, end, is_last: page.is_last }))
    }

    /// Like [`Self::events`], for those who keep up with the feed: however many they are, one query serves them.
    pub async fn follow(&self, group: Option<&ResourceId>, after: i64) -> Result<Option<Stretch>, Error> {
        let newest = *self.signals.events.borrow();
        let mut window = self.tail.window.lock().await;
        if self.tail.is_void.swap(false, Ordering::Relaxed) || after > window.end {
            *window = Window { after, end: after, ..Window::default() };
        }
        if after < window.after {
            drop(window);
            return self.events(group, after, TAIL_PAGE).await;
        }
        if after == window.end && window.end < newest {
            let Some(more) = self.events(None, after, TAIL_PAGE).await? else { return Ok(None) };
            window.extend(more);
        }
        Ok(Some(window.after(after, newest)))
    }
}
