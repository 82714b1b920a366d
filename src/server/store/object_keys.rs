//! Finding the keys of one type's objects, in order, whichever table holds each.
//!
//! The inventory is sorted by scope and not by type, so the counts tell which scopes are worth a look.

use super::connection::Connection;
use super::error::Error;
use super::objects::split_key;
use super::pages::KeyRange;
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
    /// The keys of up to `limit` objects, and what is left of `range` after them.
    pub(super) async fn object_keys(
        &mut self,
        range: &KeyRange,
        limit: usize,
    ) -> Result<(Vec<String>, KeyRange), Error> {
        let (object_type, from) = split_key(&range.from);
        let before = range.before.strip_prefix(object_type).ok_or_else(|| Error::new("a range has several types"))?;
        let rows = KeyRange { from: from.to_owned(), before: before.to_owned() };
        let Collections { ranges, end } = self.collections(object_type, rows, limit.max(LEAST_STEP)).await?;
        let end = [object_type, &end].concat();

        // One statement, so that an object which moves between the tables is found in one of them.
        let mut statement = Statement::new(self.dialect());
        statement.arguments = vec![range.from.as_str().into(), end.as_str().into(), limit.into()];
        let by_key = "FROM objects WHERE key >= $1 AND key < $2 ORDER BY key";
        let mut lines = gather(&["key"], &format!("{by_key} LIMIT $3 + 0"));
        if !ranges.is_empty() {
            statement.arguments.push(object_type.into());
            // Rows with no body are passed over, but not past the point at which `objects` alone fills the page.
            let full_at = format!("(SELECT substr(key, length($4) + 1) {by_key} LIMIT 1 OFFSET $3 - 1)");
            let source = format!(
                "FROM resources WHERE key >= a AND key < {}(b, coalesce({full_at}, b))
                   AND (SELECT 1 FROM bodies WHERE number = resources.number) = 1 ORDER BY key LIMIT $3 + 0",
                self.dialect().least()
            );
            let of_all = gather(&[&gather(&["$4 || key"], &source)], "FROM {rows}");
            lines = format!("{lines} || '\n' || {}", statement.expand(&of_all, ranges));
        }
        let found = self.run(format!("SELECT {lines}"), &statement.arguments).await?;
        let mut keys: Vec<_> = found.lines().collect();
        keys.sort_unstable();
        keys.dedup();
        keys.truncate(limit);

        let mut rest = range.clone();
        match keys.last() {
            Some(last) if keys.len() == limit => rest.pass(last),
            _ => rest.from = end,
        }
        Ok((keys.into_iter().map(str::to_owned).collect(), rest))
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
