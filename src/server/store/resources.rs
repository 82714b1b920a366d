//! Reading the inventory.

use std::collections::HashMap;

use super::connection::Connection;
use super::counters::Counters;
use super::error::{Error, readable};
use super::pages::{KeyRange, PageQuery, RowPage};
use super::sql::{Fields, Table, gather};
use super::terms::entries_after;
use crate::arm::message::to_json;
use crate::arm::references::References;
use crate::arm::{Item, ResourceId};
use crate::server::model::tracking::Row;

/// A place in the index of one term: the hash of a group, and the number of a row.
pub type TermPosition = (i64, i64);
pub const FIRST_OF_TERM: TermPosition = (i64::MIN, 0);

const UP_TO_GROUP: &str = "(term, grp) <= ($1, $4)";

/// Rows of the inventory, kept as text so that a page needs no parsing.
pub struct ItemPage {
    pub(super) page: RowPage,
    /// Whether each row begins with the two parts of its place in an index.
    pub(super) has_places: bool,
}

#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub key: &'a str,
    json: &'a str,
    /// Unless the page is by key: what the index is sorted by first, and the row's number.
    pub place: (&'a str, i64),
}

impl<'a> Listed<'a> {
    /// Only in a page by term.
    pub fn position(&self) -> TermPosition {
        (self.place.0.parse().unwrap_or(i64::MAX), self.place.1)
    }

    pub fn item(&self) -> Option<Item> {
        readable(self.key, serde_json::from_str(self.json).map_err(Into::into))
    }

    /// The stored text between the item's name and its times: its type, location, tags and state.
    pub fn traits(&self) -> Option<&'a str> {
        let start = memchr::memmem::find(self.json.as_bytes(), br#"","type":""#)?;
        let end = memchr::memmem::rfind(self.json.as_bytes(), br#","createdTime":""#)?;
        self.json.get(start..end)
    }

    /// The item as it is stored, unless that is plainly damaged.
    pub fn json(&self) -> Option<&'a str> {
        let is_whole = self.json.starts_with(r#"{"id":"/"#) && self.json.ends_with('}');
        if is_whole { Some(self.json) } else { self.item().map(|_| self.json) }
    }
}

impl ItemPage {
    pub fn iter(&self) -> impl Iterator<Item = Listed<'_>> {
        self.page.rows.iter().filter_map(|mut fields| {
            let place = if self.has_places { (fields.text().ok()?, fields.int().ok()?) } else { ("", 0) };
            Some(Listed { place, key: fields.text().ok()?, json: fields.text().ok()? })
        })
    }

    pub fn counters(&self) -> Counters {
        self.page.counters
    }

    pub fn is_last(&self) -> bool {
        self.page.is_last
    }

    pub fn bytes(&self) -> usize {
        self.page.rows.0.len()
    }
}

/// The column `source`: the API version, the provider's ETag, and the references if there are any.
#[derive(serde::Deserialize)]
struct Source(String, Option<String>, #[serde(default)] References);

pub(super) fn source_of(Row { version, provider_etag, references, .. }: &Row) -> String {
    if references.is_empty() {
        to_json(&(version, provider_etag))
    } else {
        to_json(&(version, provider_etag, references))
    }
}

/// Reads the columns `number`, `source` and `item`.
pub(super) fn read_row(mut fields: Fields) -> Result<Row, Error> {
    let number = fields.int()?;
    let Source(version, provider_etag, references) = fields.json()?;
    Ok(Row { number, version, provider_etag, references, item: fields.json()? })
}

impl Connection {
    pub async fn by_key(&mut self, range: &KeyRange, limit: usize) -> Result<ItemPage, Error> {
        let source = "FROM resources WHERE key >= $1 AND key < $2 ORDER BY key";
        let query = PageQuery { columns: &["key", "{large}"], large: "item", source, arguments: range.arguments() };
        Ok(ItemPage { page: self.page(query, limit).await?, has_places: false })
    }

    /// The rows of these resources, by key.
    pub async fn rows(&mut self, ids: &[ResourceId]) -> Result<HashMap<String, Row>, Error> {
        let lines = gather(&["key", "number", "source", "item"], "FROM resources WHERE key {among}");
        let keys = Table::of_keys(ids.iter().map(|id| id.key().to_owned()).collect());
        let mut rows = HashMap::new();
        for mut fields in self.run_with(&format!("SELECT {lines}"), keys).await?.iter() {
            let key = fields.text()?;
            rows.extend(readable(key, read_row(fields)).map(|row| (key.to_owned(), row)));
        }
        Ok(rows)
    }

    /// The rows with a term, after a position and up to the end of the group `last_group`.
    pub async fn by_term(
        &mut self,
        term: i64,
        after: TermPosition,
        last_group: i64,
        limit: usize,
    ) -> Result<ItemPage, Error> {
        // A term whose row was lost to damage still counts, so that the page does not pass for the last.
        let row = "coalesce((SELECT key || '\t' || {large} FROM resources WHERE number = entries.number), '\t')";
        let arguments = vec![term.into(), after.0.into(), after.1.into(), last_group.into()];
        let source = &entries_after(self.dialect(), UP_TO_GROUP);
        let query = PageQuery { columns: &["grp", "number", row], large: "item", source, arguments };
        Ok(ItemPage { page: self.page(query, limit).await?, has_places: true })
    }

    /// How many rows [`Self::by_term`] would give.
    pub async fn count_term(
        &mut self,
        term: i64,
        after: TermPosition,
        last_group: i64,
        limit: usize,
    ) -> Result<usize, Error> {
        let arguments = [term.into(), after.0.into(), after.1.into(), last_group.into(), limit.into()];
        let source = entries_after(self.dialect(), UP_TO_GROUP);
        let select = format!("SELECT '' || count(*) FROM (SELECT 1 {source} LIMIT $5 + 0) AS found");
        self.run(select, &arguments).await?.0.parse().map_err(Error::new)
    }
}
