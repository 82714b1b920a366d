//! Reading one page of rows, bounded in bytes as well as in number.

use super::connection::Connection;
use super::counters::{Counters, outside_gaps};
use super::error::Error;
use super::sql::{Rows, Value, gather};

/// A value up to this size is read without asking for its size first.
pub(super) const SMALL: usize = 4096;
/// A page of larger values ends once it has this many bytes.
pub const PAGE_BYTES: usize = 1 << 20;

/// The keys from one up to, but not including, another.
#[derive(Clone, Debug)]
pub struct KeyRange {
    pub from: String,
    pub before: String,
}

/// The first key after this one. No key holds a control character.
fn successor(key: &str) -> String {
    [key, "\u{1}"].concat()
}

impl KeyRange {
    /// Everything below `scope`. `0` is the character after `/`.
    pub fn below(scope: &str) -> Self {
        Self { from: format!("{scope}/"), before: format!("{scope}0") }
    }

    pub fn only(key: &str) -> Self {
        Self { from: key.to_owned(), before: successor(key) }
    }

    /// Leaves out `key`, and all before it.
    pub fn pass(&mut self, key: &str) {
        if key >= self.from.as_str() {
            self.from = successor(key);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.from >= self.before
    }

    pub(super) fn prefixed(&self, prefix: &str) -> Self {
        Self { from: [prefix, &self.from].concat(), before: [prefix, &self.before].concat() }
    }

    pub(super) fn arguments(&self) -> Vec<Value> {
        vec![self.from.as_str().into(), self.before.as_str().into()]
    }
}

pub(super) struct PageQuery<'a> {
    /// The last of them ends in `{large}`, which stands for the column that may be large.
    pub columns: &'a [&'a str],
    pub large: &'a str,
    /// Up to and including `ORDER BY`.
    pub source: &'a str,
    pub arguments: Vec<Value>,
}

pub(super) struct RowPage {
    pub counters: Counters,
    pub rows: Rows,
    pub is_last: bool,
    /// Whether every change since the number that was asked about is still kept.
    pub is_continuous: bool,
}

/// An expression for a column's text or, if it is larger than `limit`, for a hash sign and its size.
pub(super) fn text_or_size(column: &str, limit: usize) -> String {
    format!("CASE WHEN octet_length({column}) <= {limit} THEN {column} ELSE '#' || octet_length({column}) END")
}

/// The size that [`text_or_size`] gave, unless it gave the text.
pub(super) fn size_in(text: &str) -> Option<usize> {
    text.strip_prefix('#')?.parse().ok()
}

/// How many rows fit a page, if the text of some was left out.
fn rows_that_fit(rows: &Rows) -> Option<usize> {
    if !rows.0.contains("\t#") {
        return None;
    }
    let mut bytes = 0;
    let has_room = |line: &&str| {
        let had_room = bytes < PAGE_BYTES;
        bytes += line.rsplit('\t').next().and_then(size_in).unwrap_or(line.len());
        had_room
    };
    Some(rows.lines().take_while(has_room).count())
}

impl Connection {
    pub(super) async fn page(&mut self, query: PageQuery<'_>, limit: usize) -> Result<RowPage, Error> {
        self.read_page(None, query, limit).await
    }

    /// A page of what has changed since `cursor`.
    pub(super) async fn page_after(
        &mut self,
        cursor: i64,
        query: PageQuery<'_>,
        limit: usize,
    ) -> Result<RowPage, Error> {
        self.read_page(Some(cursor), query, limit).await
    }

    async fn read_page(&mut self, cursor: Option<i64>, query: PageQuery<'_>, limit: usize) -> Result<RowPage, Error> {
        let page = self.ask(cursor, &query, &text_or_size(query.large, SMALL), limit).await?;
        match rows_that_fit(&page.rows) {
            // With room for one more, a page that holds all that is left is known to be the last.
            Some(count) if page.is_last && count == page.rows.lines().count() => {
                self.ask(cursor, &query, query.large, limit.min(count + 1)).await
            }
            Some(count) => self.ask(cursor, &query, query.large, count).await,
            None => Ok(page),
        }
    }

    async fn ask(
        &mut self,
        cursor: Option<i64>,
        query: &PageQuery<'_>,
        large: &str,
        limit: usize,
    ) -> Result<RowPage, Error> {
        let mut arguments = query.arguments.clone();
        arguments.push(limit.into());
        // SQLite would compile the statement again for each bare bound limit.
        let source = format!("{} LIMIT ${} + 0", query.source, arguments.len());
        let mut lines = gather(query.columns, &source).replace("{large}", large);
        if let Some(cursor) = cursor {
            arguments.push(cursor.into());
            lines = format!("{} || '\n' || {lines}", outside_gaps(&format!("${}", arguments.len())));
        }
        let (counters, mut rows) = self.with_counters(&lines, &arguments).await?;
        let mut is_continuous = true;
        if let Some(cursor) = cursor {
            is_continuous = rows.take_first_int()? == cursor && (counters.horizon..=counters.number).contains(&cursor);
        }
        let is_last = rows.lines().count() < limit;
        Ok(RowPage { counters, rows, is_last, is_continuous })
    }
}
