//! Reading objects: the built-in provider's resources, and stacks. They may be large, so memory holds none.
//!
//! An object's key is a type, and then the key of a resource. An index of random keys costs a page for each write, so
//! the object of a new resource shares that of the inventory: it is stored in `bodies`, under the number of its row.
//! A trigger moves it to `objects` if it loses that row. Stacks, and resources that extend others, are always there.

use super::connection::Connection;
use super::error::Error;
use super::pages::KeyRange;
use super::sql::{Fields, Table, gather};

/// The version of what is not stored.
pub const ABSENT: i64 = -1;
/// In place of a row's number, for an object that is stored by key.
pub(super) const BY_KEY: i64 = 0;
/// A larger object is read by itself, so that no shared query waits for megabytes.
pub(super) const SMALL_OBJECT: usize = 16 << 10;

#[derive(Clone)]
pub struct Object {
    pub key: String,
    /// The commit that last wrote it.
    pub version: i64,
    pub body: String,
}

/// An object's type, and the key of the row that it may have.
pub(super) fn split_key(key: &str) -> (&str, &str) {
    let type_length = memchr::memchr_iter(b'/', key.as_bytes()).nth(1);
    key.split_at(type_length.unwrap_or(key.len()))
}

/// The `{rows}` in which [`stored`] finds objects.
pub(super) fn named(keys: impl IntoIterator<Item = String>) -> Table {
    let mut table = Table::default();
    for key in keys {
        let row_key = split_key(&key).1.into();
        table.push([key.into(), row_key]);
    }
    table
}

/// An expression for the version, the row's number and the `text` of the object `a`. It is null if there is none.
pub(super) fn stored(text: &str) -> String {
    let under_row = under_row("(SELECT number FROM resources WHERE key = b)", text);
    format!("coalesce({under_row}, (SELECT {} FROM objects WHERE key = a))", by_key(text))
}

/// The same, for the body under the row with this number.
pub(super) fn under_row(number: &str, text: &str) -> String {
    format!("(SELECT version || '\t' || number || '\t' || {text} FROM bodies WHERE number = {number})")
}

/// The same, for the present row of `objects`.
pub(super) fn by_key(text: &str) -> String {
    format!("version || '\t{BY_KEY}\t' || {text}")
}

/// Reads a key and what [`stored`] gave for it.
pub(super) fn read(mut fields: Fields) -> Result<Object, Error> {
    let key = fields.text()?.to_owned();
    let version = fields.int()?;
    let _row_number = fields.int()?;
    Ok(Object { key, version, body: fields.text()?.to_owned() })
}

impl Connection {
    pub async fn object(&mut self, key: &str) -> Result<Option<Object>, Error> {
        Ok(self.find_objects(vec![key.to_owned()], "body").await?.pop())
    }

    /// Those that exist, each with the expression `text` as its body.
    pub(super) async fn find_objects(&mut self, keys: Vec<String>, text: &str) -> Result<Vec<Object>, Error> {
        let lines = gather(&["a", &stored(text)], "FROM {rows}");
        let rows = self.run_with(&format!("SELECT {lines}"), named(keys)).await?;
        rows.iter().map(read).collect()
    }
}

impl super::Store {
    /// The keys and versions of the stacks or revisions in a range, without their bodies.
    pub fn object_versions(&self, range: KeyRange) -> super::Scan<(String, i64)> {
        let source = "FROM objects WHERE key >= $1 AND key < $2 ORDER BY key";
        let read = |mut row: Fields| Ok((row.text()?.to_owned(), row.int()?));
        self.scan_by_key(super::scan::ByKey { source, columns: &["key", "key", "version"], large: "''", read }, range)
    }
}
