//! Reading the inventory in other ways than by key or term: by part of a key, by time of change, and all of it.

use super::connection::Connection;
use super::error::Error;
use super::pages::{KeyRange, PageQuery};
use super::resources::ItemPage;
use super::sql::{Dialect, Value};
use super::terms;

/// How many keys one step of a search looks at.
const KEYS_AT_ONCE: usize = 25_000;

/// The rows to sort. All of them have an index; any others are sorted for each page, and so must be few.
pub enum Among {
    All,
    Keys(KeyRange),
    Term(i64),
}

/// A walk through rows in the order of their `changedTime`.
pub struct ByChange {
    pub among: Among,
    pub is_newest_first: bool,
    /// The place of the last row that was passed.
    pub after: Option<(String, i64)>,
}

/// As in the index `resources_by_change`.
fn changed_time(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Sqlite => r#"trim(substr(CAST(item AS BLOB), -26), 'e":Z}')"#,
        Dialect::Postgres => r#"(btrim(right(item, 26), 'e":Z}') COLLATE "C")"#,
    }
}

impl Connection {
    /// Like [`Self::by_key`], but it skips most rows whose key lacks `part`.
    pub async fn by_part_of_key(&mut self, range: &KeyRange, part: &str, limit: usize) -> Result<ItemPage, Error> {
        let far = format!("FROM resources WHERE key >= $1 AND key < $2 ORDER BY key LIMIT 1 OFFSET {KEYS_AT_ONCE}");
        let far = self.select(&["key"], &far, &range.arguments()).await?.0;
        let before = if far.is_empty() { range.before.clone() } else { KeyRange::only(&far).before };
        let find = if self.dialect() == Dialect::Sqlite { "instr" } else { "strpos" };
        // The far row is given too, which tells the reader how far the search has come. So are stapled
        // resources, whose keys do not hold their names.
        let keys = format!(
            "SELECT key FROM resources WHERE key >= $1 AND key < $2
               AND ({find}(key, $3) > 0 OR {find}(key, '/staples/') > 0 OR key || '' = $4)
             ORDER BY key LIMIT $5 + 0"
        );
        let source = &format!("FROM resources WHERE key {} ORDER BY key", self.dialect().among(&keys));
        let arguments = vec![range.from.as_str().into(), before.into(), part.into(), far.as_str().into(), limit.into()];
        let query = PageQuery { columns: &["key", "{large}"], large: "item", source, arguments };
        let mut page = self.page(query, limit).await?;
        page.is_last &= far.is_empty();
        Ok(ItemPage { page, has_places: false })
    }

    pub async fn by_change(&mut self, walk: &ByChange, limit: usize) -> Result<ItemPage, Error> {
        let (beyond, direction, start) = if walk.is_newest_first { ("<", "DESC", "~") } else { (">", "ASC", "") };
        let (time, number) = walk.after.clone().unwrap_or((start.into(), 0));
        let mut arguments: Vec<Value> = vec![time.into(), number.into()];
        let indexed = changed_time(self.dialect());
        // An expression that no index has keeps the planner from walking past all other rows.
        let unindexed = format!("({indexed} || '')");
        let (rows, changed) = match &walk.among {
            Among::All => ("true".into(), indexed),
            Among::Keys(range) => {
                arguments.extend(range.arguments());
                ("key >= $3 AND key < $4".into(), unindexed.as_str())
            }
            Among::Term(term) => {
                arguments.push((*term).into());
                let entries = terms::entries(self.dialect());
                let numbers = self.dialect().among(&format!("SELECT number FROM {entries} WHERE term = $3"));
                (format!("number {numbers}"), unindexed.as_str())
            }
        };
        let source = &format!(
            "FROM resources WHERE {rows} AND {changed} {beyond}= $1 AND ({changed}, number) {beyond} ($1, $2)
             ORDER BY {changed} {direction}, number {direction}"
        );
        let query = PageQuery { columns: &[changed, "number", "key", "{large}"], large: "item", source, arguments };
        Ok(ItemPage { page: self.page(query, limit).await?, has_places: true })
    }

    /// The rows with numbers after one and up to another. It is the quickest way to read all of them.
    pub async fn by_number(&mut self, after: i64, last: i64, limit: usize) -> Result<ItemPage, Error> {
        let source = "FROM resources WHERE number > $1 AND number <= $2 ORDER BY number";
        let arguments = vec![after.into(), last.into()];
        let query = PageQuery { columns: &["'-'", "number", "key", "{large}"], large: "item", source, arguments };
        Ok(ItemPage { page: self.page(query, limit).await?, has_places: true })
    }
}
