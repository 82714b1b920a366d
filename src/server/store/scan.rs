//! Reading any number of rows as a stream. It holds one page at a time, and no connection between pages.

#![allow(dead_code)]

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::{Connection, Error, Job, JobState, KeyRange, Store};
use crate::arm::Item;
use crate::server::model::tracking::{Pending, Row};

const PAGE: usize = 1000;

pub type Scan<T> = BoxStream<'static, Result<T, Error>>;

impl Store {
    /// `read` gives the page at a position, and the position after it. An empty page is the last.
    pub(super) fn scan<P, T, F>(&self, start: P, read: fn(Connection, P) -> F) -> Scan<T>
    where
        P: Send + 'static,
        T: Send + 'static,
        F: Future<Output = Result<(Vec<T>, P), Error>> + Send + 'static,
    {
        let pages = stream::try_unfold((self.readers.clone(), start), move |(readers, position)| async move {
            let (page, next) = read(readers.acquire().await?, position).await?;
            if page.is_empty() {
                return Ok::<_, Error>(None);
            }
            Ok(Some((stream::iter(page).map(Ok), (readers, next))))
        });
        pages.try_flatten().fuse().boxed()
    }

    /// The listed resources in a range, by key.
    pub fn items(&self, range: KeyRange) -> Scan<Item> {
        self.scan(range, |mut reader, mut range| async move { Ok((reader.items(&mut range, PAGE).await?, range)) })
    }

    /// The same, with all that is stored about each.
    pub fn rows(&self, range: KeyRange) -> Scan<Row> {
        self.scan(range, |mut reader, mut range| async move { Ok((reader.rows_in(&mut range, PAGE).await?, range)) })
    }

    /// The resources in a range that have operations, by key.
    pub fn pending(&self, range: KeyRange) -> Scan<Pending> {
        self.scan(range, |mut reader, mut range| async move { Ok((reader.pending(&mut range, PAGE).await?, range)) })
    }

    /// The jobs of one kind whose names are in a range, with those names.
    pub fn jobs<T: JobState>(&self, range: KeyRange) -> Scan<(String, Job<T>)> {
        self.scan(range, |mut reader, mut range| async move { Ok((reader.jobs(&mut range, PAGE).await?, range)) })
    }
}

/// A scan's next items, up to `limit`. None are left when there are none.
pub async fn next_chunk<T>(scan: &mut Scan<T>, limit: usize) -> Result<Vec<T>, Error> {
    scan.take(limit).try_collect().await
}
