//! Reading objects: the built-in provider's resources, and stacks. They may be large, so memory holds none.

use super::connection::Connection;
use super::error::Error;
use super::pages::{KeyRange, PageQuery};
use super::sql::Fields;

/// The version of what is not stored.
pub const ABSENT: i64 = -1;
/// A larger object is read by itself, so that no shared query waits for megabytes.
pub(super) const SMALL_OBJECT: usize = 16 << 10;

#[derive(Clone)]
pub struct Object {
    pub key: String,
    /// The commit that last wrote it.
    pub version: i64,
    pub body: String,
}

fn read(mut fields: Fields) -> Result<Object, Error> {
    Ok(Object { key: fields.text()?.to_owned(), version: fields.int()?, body: fields.text()?.to_owned() })
}

impl Connection {
    pub async fn object(&mut self, key: &str) -> Result<Option<Object>, Error> {
        let rows = self.select(&["key", "version", "body"], "FROM objects WHERE key = $1", &[key.into()]).await?;
        rows.iter().next().map(read).transpose()
    }

    /// The next objects, perhaps fewer than `limit`. Moves `range` past them, and empties it after the last.
    pub async fn objects(&mut self, range: &mut KeyRange, limit: usize) -> Result<Vec<Object>, Error> {
        let source = "FROM objects WHERE key >= $1 AND key < $2 ORDER BY key";
        let query =
            PageQuery { columns: &["key", "version", "{large}"], large: "body", source, arguments: range.arguments() };
        let page = self.page(query, limit).await?;
        let objects = page.rows.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        match objects.last() {
            Some(last) if !page.is_last => range.pass(&last.key),
            _ => range.from.clone_from(&range.before),
        }
        Ok(objects)
    }
}

impl super::Store {
    /// The keys and versions of the objects in a range, without their bodies.
    pub fn object_versions(&self, range: KeyRange) -> super::Scan<(String, i64)> {
        let source = "FROM objects WHERE key >= $1 AND key < $2 ORDER BY key";
        let read = |mut row: Fields| Ok((row.text()?.to_owned(), row.int()?));
        self.scan_by_key(super::scan::ByKey { source, columns: &["key", "key", "version"], large: "''", read }, range)
    }
}
