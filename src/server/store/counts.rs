//! How many resources each scope has, by type and state. Every commit keeps the numbers exact.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use foldhash::HashMap;
use futures_util::TryStreamExt;

use super::Store;
use super::connection::Connection;
use super::error::{Error, readable};
use super::pages::KeyRange;
use super::resources::read_row;
use super::scan::{ByKey, RESOURCES, next_chunk};
use super::sql::{Dialect, Fields, Statement, Table, Value, unit_list};
use crate::arm::{ResourceId, is_within};
use crate::server::model::counting::{ASSUMED, UNLISTED, counted_state, counted_type};

pub(super) const COLUMNS: [&str; 3] = ["type", "state", "total"];
const LOOKED_UP_AT_ONCE: usize = 100;

pub struct Count {
    /// In lower case.
    pub resource_type: String,
    pub state: String,
    pub total: i64,
}

impl Count {
    pub(super) fn read(fields: &mut Fields) -> Result<Self, Error> {
        Ok(Self { resource_type: fields.text()?.to_owned(), state: fields.text()?.to_owned(), total: fields.int()? })
    }
}

/// What is to be added to the counts.
#[derive(Default)]
pub(super) struct Differences(HashMap<Counted, Difference>);

#[derive(PartialEq, Eq, Hash)]
struct Counted {
    sample: Sample,
    state: String,
    /// 1 or -1.
    step: i64,
}

/// A resource that stands for all of its type in its scope.
struct Sample(ResourceId);

impl Sample {
    fn scope_and_type(&self) -> (&str, Cow<'_, str>) {
        (self.0.nearest_scope_key(), counted_type(&self.0))
    }
}

impl PartialEq for Sample {
    fn eq(&self, other: &Self) -> bool {
        self.scope_and_type() == other.scope_and_type()
    }
}

impl Eq for Sample {}

impl Hash for Sample {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.scope_and_type().hash(state);
    }
}

#[derive(Default)]
struct Difference {
    total: i64,
    /// The unit behind each step that might yet be refused.
    units: Vec<usize>,
}

impl Differences {
    pub fn add(&mut self, id: &ResourceId, state: String, step: i64, unit: Option<usize>) {
        let difference = self.0.entry(Counted { sample: Sample(id.clone()), state, step }).or_default();
        difference.total += step;
        difference.units.extend(unit);
    }

    /// The scope, type, state, total and units. Several rows may be for the same count.
    pub fn rows(&self) -> impl Iterator<Item = [Value; 5]> {
        self.0.iter().flat_map(|(Counted { sample: Sample(id), state, .. }, Difference { total, units })| {
            let resource_type = counted_type(id);
            let units = unit_list(units);
            let row = move |scope: &str| {
                [scope.into(), (*resource_type).into(), state.as_str().into(), (*total).into(), units.as_str().into()]
            };
            id.scope_keys().map(row)
        })
    }
}

impl Connection {
    /// The counts of a plane or group, with all that lies in it.
    pub async fn counts(&mut self, scope: &str) -> Result<Vec<Count>, Error> {
        let rows = self.select(&COLUMNS, "FROM counts WHERE scope = $1 AND total <> 0", &[scope.into()]).await?;
        rows.iter().map(|mut fields| Count::read(&mut fields)).collect()
    }

    /// The counts of a scope and of each scope in it, at one instant, with their keys.
    pub async fn counts_by_scope(&mut self, scope: &str) -> Result<Vec<(String, Count)>, Error> {
        let source = "FROM counts WHERE scope >= $1 AND scope < $1 || '0' AND total <> 0";
        let mut counts = Vec::new();
        for mut fields in self.select(&["scope", "type", "state", "total"], source, &[scope.into()]).await?.iter() {
            let key = fields.text()?;
            if is_within(key, scope) {
                counts.push((key.to_owned(), Count::read(&mut fields)?));
            }
        }
        Ok(counts)
    }
}

impl Store {
    /// Fills the counts of a database that has just been migrated or copied. No replica commits before that is done,
    /// so those that start together count the same rows, and the first to finish stores its result.
    pub(super) async fn count_once(&self) -> Result<(), Error> {
        let counted = self.reader().await?.select(&["counted"], "FROM counters", &[]).await?;
        if counted.first()?.int()? != 0 {
            return Ok(());
        }
        let mut counts = Differences::default();
        self.count_rows(&mut counts).await?;
        self.count_creates(&mut counts).await?;
        let mut table = Table::default();
        for row in counts.rows() {
            table.push(row);
        }
        let mut writer = self.writer.acquire().await?;
        let mark = "UPDATE counters SET counted = 1 WHERE counted = 0 RETURNING ''";
        if table.is_empty() {
            return writer.run(mark, &[]).await.map(drop);
        }
        let mut statement = Statement::new(writer.dialect());
        let insert = statement.expand("INSERT INTO counts SELECT a, b, c, sum(d) FROM {rows}", table);
        let text = match writer.dialect() {
            Dialect::Sqlite => format!("BEGIN IMMEDIATE; {insert} GROUP BY a, b, c; {mark}; COMMIT"),
            Dialect::Postgres => {
                format!("WITH first AS ({mark}) {insert} WHERE EXISTS (SELECT FROM first) GROUP BY a, b, c")
            }
        };
        writer.run(text, &statement.arguments).await.map(drop)
    }

    async fn count_rows(&self, counts: &mut Differences) -> Result<(), Error> {
        let read = |mut fields: Fields| {
            let key = fields.text()?;
            Ok(match readable(key, read_row(fields)) {
                Some(row) => (counted_state(Some(&row), None), row.item.id),
                None => (None, key.parse().map_err(Error::new)?),
            })
        };
        let columns = &["key", "key", "number", "source", "{large}"];
        let mut rows = self.scan_by_key(ByKey { source: RESOURCES, columns, large: "item", read }, KeyRange::below(""));
        while let Some((state, id)) = rows.try_next().await? {
            counts.add(&id, state.unwrap_or(ASSUMED.into()), 1, None);
        }
        Ok(())
    }

    async fn count_creates(&self, counts: &mut Differences) -> Result<(), Error> {
        let mut all = self.pending(KeyRange::below(""));
        loop {
            let chunk = next_chunk(&mut all, LOOKED_UP_AT_ONCE).await?;
            if chunk.is_empty() {
                return Ok(());
            }
            let ids: Vec<_> = chunk.iter().map(|pending| pending.id.clone()).collect();
            let listed = self.reader().await?.rows(&ids).await?;
            for pending in chunk {
                if pending.may_create() && !listed.contains_key(pending.id.key()) {
                    counts.add(&pending.id, UNLISTED.into(), 1, None);
                }
            }
        }
    }

    /// Deletes the counts that have come down to nothing. It waits for no commit, so that none can wait for it in turn.
    pub(super) async fn drop_empty_counts(&self) -> Result<(), Error> {
        let lock = if self.writer.dialect() == Dialect::Postgres { "FOR UPDATE SKIP LOCKED" } else { "" };
        let empty = format!("SELECT scope, type, state FROM counts WHERE total = 0 LIMIT 5000 {lock}");
        let delete = format!("DELETE FROM counts WHERE (scope, type, state) IN ({empty}) AND total = 0");
        self.writer.acquire().await?.run(delete, &[]).await.map(drop)
    }
}
