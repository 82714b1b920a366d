//! Reading any number of rows as a stream. It holds one page at a time, and no connection between pages.

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::Store;
use super::connection::Connection;
use super::error::{Error, readable};
use super::pages::{KeyRange, PageQuery};
use super::resources::read_row;
use super::sql::Fields;
use super::values::Expiring;
use crate::arm::Item;
use crate::server::model::tracking::{Pending, Row};

const PAGE: usize = 1000;

pub type Scan<T> = BoxStream<'static, Result<T, Error>>;

/// How to read the rows of one table by key.
pub(super) struct ByKey<T> {
    pub source: &'static str,
    /// The key comes first, and `{large}` last.
    pub columns: &'static [&'static str],
    pub large: &'static str,
    pub read: fn(Fields) -> Result<T, Error>,
}

impl<T> ByKey<T> {
    async fn page(&self, reader: &mut Connection, mut range: KeyRange) -> Result<(Vec<T>, Option<KeyRange>), Error> {
        let query =
            PageQuery { columns: self.columns, large: self.large, source: self.source, arguments: range.arguments() };
        let page = reader.page(query, PAGE).await?;
        let mut found = Vec::new();
        let mut last = "";
        for mut fields in page.rows.iter() {
            last = fields.text()?;
            found.extend(readable(last, (self.read)(fields)));
        }
        range.pass(last);
        Ok((found, (!page.is_last).then_some(range)))
    }
}

pub(super) const RESOURCES: &str = "FROM resources WHERE key >= $1 AND key < $2 ORDER BY key";

impl Store {
    /// `read` gives the page at a position and, unless it is the last, the position after it.
    pub(super) fn scan<P, T, F>(&self, start: P, read: fn(Connection, P) -> F) -> Scan<T>
    where
        P: Send + 'static,
        T: Send + 'static,
        F: Future<Output = Result<(Vec<T>, Option<P>), Error>> + Send + 'static,
    {
        let pages = stream::try_unfold((self.readers.clone(), Some(start)), move |(readers, position)| async move {
            let Some(position) = position else { return Ok::<_, Error>(None) };
            let (page, next) = read(readers.acquire().await?, position).await?;
            Ok(Some((stream::iter(page).map(Ok), (readers, next))))
        });
        pages.try_flatten().fuse().boxed()
    }

    pub(super) fn scan_by_key<T: Send + 'static>(&self, table: ByKey<T>, range: KeyRange) -> Scan<T> {
        self.scan((table, range), |mut reader, (table, range)| async move {
            let (found, rest) = table.page(&mut reader, range).await?;
            Ok((found, rest.map(|rest| (table, rest))))
        })
    }

    /// The listed resources in a range, by key.
    pub fn items(&self, range: KeyRange) -> Scan<Item> {
        let table =
            ByKey { source: RESOURCES, columns: &["key", "{large}"], large: "item", read: |mut row| row.json() };
        self.scan_by_key(table, range)
    }

    /// The same, with all that is stored about each.
    pub fn rows(&self, range: KeyRange) -> Scan<Row> {
        let columns = &["key", "number", "source", "{large}"];
        self.scan_by_key(ByKey { source: RESOURCES, columns, large: "item", read: read_row }, range)
    }

    /// The resources in a range that have operations, by key.
    pub fn pending(&self, range: KeyRange) -> Scan<Pending> {
        let source = "FROM work WHERE key >= $1 AND key < $2 ORDER BY key";
        self.scan_by_key(
            ByKey { source, columns: &["key", "{large}"], large: "state", read: |mut row| row.json() },
            range,
        )
    }

    /// The values of one kind whose names are in a range.
    pub fn expiring<T: Expiring>(&self, names: KeyRange) -> Scan<T> {
        let source = "FROM expiring WHERE key >= $1 AND key < $2 ORDER BY key";
        let table = ByKey { source, columns: &["key", "{large}"], large: "state", read: |mut row| row.json() };
        self.scan_by_key(table, names.prefixed(&T::key("")))
    }
}

/// A scan's next items, up to `limit`. None are left when there are none.
pub async fn next_chunk<T>(scan: &mut Scan<T>, limit: usize) -> Result<Vec<T>, Error> {
    scan.take(limit).try_collect().await
}
