//! Reading events backwards in time, a bounded stretch at once.

use std::ops::RangeInclusive;

use serde_json::value::RawValue;

use super::Store;
use super::connection::{Connection, PATIENCE};
use super::counters::Counters;
use super::error::{Error, readable};
use super::event_rows::{CHANGE_BITS, TYPE_BITS, UNHASHED, read_activity, type_bits, who};
use super::events::numbers_of_subject;
use super::pages::PageQuery;
use super::sql::{Dialect, Value};
use crate::arm::time::{Millis, millis};
use crate::arm::{Activity, Change, ResourceId};
use crate::sdk::crypto::fingerprint;
use crate::server::model::catalog::principal_key;
use crate::server::model::search_index;

/// More rows than this are a slow question.
const QUICK_ROWS: usize = 2000;

/// Which index to walk.
#[derive(Clone)]
pub enum Trail {
    All,
    Group(ResourceId),
    Subject(ResourceId),
    Principal(String),
    /// The events of release 0.1.0, which come before all that are indexed by principal.
    Unhashed,
}

/// Which events are wanted. The database compares only hashes, so a reader must still ask [`Self::passes`].
pub struct Sieve {
    pub since: Millis,
    pub until: Millis,
    /// Only events with higher numbers.
    pub after: i64,
    /// The hashes of the groups in question.
    pub groups: RangeInclusive<i64>,
    pub principal: Option<String>,
    pub resource_type: Option<String>,
    pub change: Option<Change>,
}

pub struct Stretch {
    pub counters: Counters,
    /// Newest first, each with its number and the ID by which rights to it are judged.
    pub entries: Vec<(i64, ResourceId, Activity<Box<RawValue>>)>,
    /// The number before which the trail goes on, if it does.
    pub rest: Option<i64>,
}

impl Sieve {
    pub fn passes<State>(&self, activity: &Activity<State>) -> bool {
        let is_by = |principal: &String| principal_key(principal) == principal_key(&activity.principal);
        let is_of = |resource_type: &String| resource_type.to_lowercase() == activity.resource_type.to_lowercase();
        self.principal.as_ref().is_none_or(is_by)
            && self.resource_type.as_ref().is_none_or(is_of)
            && self.change.is_none_or(|change| change == activity.change)
    }

    /// Its arguments are `$5` and on.
    fn condition(&self) -> (String, Vec<Value>) {
        let of_type = self.resource_type.as_deref().map_or((0, 0), |name| (TYPE_BITS, type_bits(name)));
        let of_change = self.change.map_or((0, 0), |change| (CHANGE_BITS, change as i64));
        let principal = self.principal.as_deref().map_or(UNHASHED, who);
        let text = format!(
            "time BETWEEN $5 AND $6 AND number + 0 > $7 AND grp BETWEEN $11 AND $12
             AND (who = {UNHASHED} OR ($8 IN (who, {UNHASHED}) AND (what & $9) = $10))"
        );
        let arguments =
            [self.since, self.until, self.after, principal, of_type.0 | of_change.0, of_type.1 | of_change.1];
        let groups = [*self.groups.start(), *self.groups.end()];
        (text, arguments.into_iter().chain(groups).map(Value::Int).collect())
    }
}

impl Trail {
    /// A table of its last `rows` events before a number, the order of that, and the arguments `$1` to `$4`.
    fn window(&self, dialect: Dialect, before: i64, rows: usize) -> (String, String, Vec<Value>) {
        let by = |column: &str| (dialect.before(column, "$1", "$2"), format!("{column} DESC, number DESC"));
        let by_number = |range: String| (range, "number DESC".to_owned());
        let (hash, key, (range, order)) = match self {
            Self::All => (0, "", by_number("number < $2".into())),
            Self::Group(group) => (search_index::group(group), "", by("grp")),
            Self::Principal(principal) => (who(principal), "", by("who")),
            Self::Unhashed => (UNHASHED, "", by("who")),
            Self::Subject(id) => {
                let numbers = dialect.among(&format!("SELECT n {}", numbers_of_subject(dialect)));
                (fingerprint(&[id.key()]), id.key(), by_number(format!("number {numbers}")))
            }
        };
        let table = format!("(SELECT * FROM events WHERE {range} ORDER BY {order} LIMIT $3 + 0) AS events");
        (table, order, vec![hash.into(), before.into(), rows.into(), key.into()])
    }
}

/// How much earlier an event's time may be than that of one which was committed before it.
fn disorder(dialect: Dialect) -> Millis {
    if dialect == Dialect::Sqlite { 100 } else { millis(PATIENCE) }
}

impl Connection {
    /// The number of the last event up to a time, as far as times rise with numbers; 0 if there is none.
    pub(super) async fn last_event_by(&mut self, time: Millis) -> Result<i64, Error> {
        // A binary search, which spares every write an index by time.
        let search = "WITH RECURSIVE search(low, step) AS (
                SELECT CAST(0 AS BIGINT), CAST(1 AS BIGINT) << 54
                UNION ALL
                SELECT CASE WHEN (SELECT time FROM events WHERE number >= low + step ORDER BY number LIMIT 1) <= $1
                            THEN low + step ELSE low END, step / 2
                FROM search WHERE step > 0
            ) SELECT '' || max(low) FROM search";
        self.run(search, &[time.into()]).await?.first()?.int()
    }
}

impl Store {
    /// A number that comes after every event up to a time.
    pub async fn first_number_after(&self, time: Millis) -> Result<i64, Error> {
        let mut reader = self.reader().await?;
        Ok(reader.last_event_by(time + disorder(reader.dialect())).await? + 1)
    }

    /// Up to `limit` events that may pass the sieve, from among the trail's last `rows` before a number.
    /// The catalog, by which readers judge them, is then at least as new.
    pub async fn activity(
        &self,
        trail: &Trail,
        sieve: &Sieve,
        before: i64,
        rows: usize,
        limit: usize,
    ) -> Result<Stretch, Error> {
        let mut reader = if rows > QUICK_ROWS { self.slow_reader().await? } else { self.reader().await? };
        let (window, order, mut arguments) = trail.window(reader.dialect(), before, rows);
        let (condition, wanted) = sieve.condition();
        arguments.extend(wanted);
        let source = &format!("FROM {window} WHERE {condition} ORDER BY {order}");
        let columns = &["number", "time", "born", "cause", "{large}"];
        let page = reader.page(PageQuery { columns, large: "item", source, arguments }, limit).await?;
        let mut stretch = Stretch { counters: page.counters, entries: Vec::new(), rest: None };
        for mut fields in page.rows.iter() {
            let number = fields.int()?;
            stretch.rest = Some(number);
            stretch
                .entries
                .extend(readable("an event", read_activity(fields)).map(|(home, entry)| (number, home, entry)));
        }
        if page.is_last {
            let (window, _, arguments) = trail.window(reader.dialect(), before.min(page.counters.number + 1), rows);
            let columns = ["count(*)", "coalesce(min(number), 0)", "coalesce(max(time), 0)"];
            let extent = reader.select(&columns, &format!("FROM {window}"), &arguments).await?;
            let mut fields = extent.first()?;
            let is_whole = fields.int()? == rows as i64;
            let oldest = fields.int()?;
            let is_recent_enough = fields.int()? >= sieve.since - disorder(reader.dialect());
            stretch.rest = (is_whole && is_recent_enough && oldest > sieve.after).then_some(oldest);
        }
        drop(reader);
        self.catch_up_with(page.counters).await?;
        Ok(stretch)
    }
}
