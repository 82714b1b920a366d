//! Reading the objects of one type in the order of their keys, whichever table holds each.
//!
//! The inventory is sorted by scope and not by type, so the counts tell which scopes are worth a look.

use super::connection::Connection;
use super::error::Error;
use super::objects::{self, Object, split_key};
use super::pages::{KeyRange, PAGE_BYTES, SMALL, size_in, text_or_size};
use super::sql::{Statement, Table, gather};

/// As in the index `counts_by_type`: the first key after a scope's own resources.
const END_OF_SCOPE: &str = "(scope || '/providers0')";

/// However short a page is, scopes that turn out to hold no object are passed this many at a time.
const LEAST_STEP: usize = 64;

/// Where the next rows of a type are.
struct Collections {
    /// A range of rows' keys for each scope.
    ranges: Table,
    /// The key up to which no other scope has any.
    end: String,
}

impl Connection {
    /// Of the next objects, perhaps fewer than `limit`, those with a wanted key. Moves `range` past them all, and empties
    /// it after the last.
    pub async fn objects(
        &mut self,
        range: &mut KeyRange,
        limit: usize,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Object>, Error> {
        let mut page = Vec::new();
        // A long stretch of unwanted ones must not keep the connection from other readers.
        let mut has_passed_over_any = false;
        while page.is_empty() && !has_passed_over_any && !range.is_empty() {
            let (found, end) = self.small_objects(range, limit).await?;
            let mut bytes = 0;
            let mut is_full = false;
            for (count, object) in (1..).zip(found) {
                range.pass(&object.key);
                if is_wanted(&object.key) {
                    bytes += size_in(&object.body).unwrap_or(object.body.len());
                    page.push(object);
                } else {
                    has_passed_over_any = true;
                }
                is_full = count == limit || bytes >= PAGE_BYTES;
                if is_full {
                    break;
                }
            }
            if !is_full {
                range.from = end;
            }
            self.fetch_large(&mut page).await?;
        }
        Ok(page)
    }

    /// Replaces each size with its body, and leaves out what has gone meanwhile.
    async fn fetch_large(&mut self, page: &mut Vec<Object>) -> Result<(), Error> {
        let large = page.extract_if(.., |object| size_in(&object.body).is_some());
        let keys: Vec<_> = large.map(|object| object.key).collect();
        if !keys.is_empty() {
            page.extend(self.find_objects(keys, "body").await?);
            page.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        }
        Ok(())
    }

    /// Objects in order, with a size in place of each large body, and the key at which the search ended.
    /// Only the first `limit` are sure to have no gaps. If there are fewer, they are all that lie before that key.
    async fn small_objects(&mut self, range: &KeyRange, limit: usize) -> Result<(Vec<Object>, String), Error> {
        let (object_type, from) = split_key(&range.from);
        let before = range.before.strip_prefix(object_type).ok_or_else(|| Error::new("a range has several types"))?;
        let rows = KeyRange { from: from.to_owned(), before: before.to_owned() };
        let Collections { ranges, end } = self.collections(object_type, rows, limit.max(LEAST_STEP)).await?;
        let end = [object_type, &end].concat();

        // One statement, so that an object which moves between the tables is found in one of them.
        let mut statement = Statement::new(self.dialect());
        statement.arguments = vec![range.from.as_str().into(), end.as_str().into(), limit.into()];
        let text = text_or_size("body", SMALL);
        let by_key = "FROM objects WHERE key >= $1 AND key < $2 ORDER BY key";
        let mut lines = gather(&["key", &objects::by_key(&text)], &format!("{by_key} LIMIT $3 + 0"));
        if !ranges.is_empty() {
            statement.arguments.push(object_type.into());
            // Rows with no body are passed over, but not past the point at which `objects` alone fills the page.
            let full_at = format!("(SELECT substr(key, length($4) + 1) {by_key} LIMIT 1 OFFSET $3 - 1)");
            let source = format!(
                "FROM resources WHERE key >= a AND key < {}(b, coalesce({full_at}, b))
                   AND (SELECT 1 FROM bodies WHERE number = resources.number) = 1 ORDER BY key LIMIT $3 + 0",
                self.dialect().least()
            );
            let of_one = gather(&["$4 || key", &objects::under_row("resources.number", &text)], &source);
            lines = format!("{lines} || '\n' || {}", statement.expand(&gather(&[&of_one], "FROM {rows}"), ranges));
        }
        let rows = self.run(format!("SELECT {lines}"), &statement.arguments).await?;
        let mut found = rows.iter().map(objects::read).collect::<Result<Vec<_>, _>>()?;
        found.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        Ok((found, end))
    }

    /// Enough of them for about `limit` rows, however few are left in the first.
    async fn collections(&mut self, resource_type: &str, within: KeyRange, limit: usize) -> Result<Collections, Error> {
        let source = format!(
            "FROM counts WHERE type = $3 AND {END_OF_SCOPE} > $1 AND {END_OF_SCOPE} <= $2
             ORDER BY type, {END_OF_SCOPE} LIMIT $4 + 1"
        );
        let arguments = [within.arguments(), vec![resource_type.into(), limit.into()]].concat();
        let counts = self.select(&["scope", END_OF_SCOPE, "total"], &source, &arguments).await?;
        let mut ranges = Table::default();
        let mut end = "";
        let mut expected = 0;
        for (index, mut fields) in counts.iter().enumerate() {
            let rows = KeyRange::below(&[fields.text()?, "/providers/", resource_type].concat());
            // A scope has a count for each state.
            let previous_end = std::mem::replace(&mut end, fields.text()?);
            if end != previous_end {
                ranges.push([rows.from.max(within.from.clone()).into(), rows.before.into()]);
            }
            if index > 0 {
                expected += usize::try_from(fields.int()?).unwrap_or(0).max(1);
            }
            if expected >= limit {
                return Ok(Collections { ranges, end: end.to_owned() });
            }
        }
        Ok(Collections { ranges, end: within.before })
    }
}
