//! Reading the inventory, and the built-in provider's resources.

use std::collections::HashMap;

use super::Error;
use super::connection::Connection;
use super::counters::Counters;
use super::sql::{Fields, Rows, Table, gather};
use crate::arm::{Item, ResourceId};
use crate::server::model::tracking::Row;

/// The keys strictly between two bounds.
#[derive(Clone, Debug)]
pub struct KeyRange {
    pub after: String,
    pub before: String,
}

impl KeyRange {
    /// Everything below `scope`. `0` is the character after `/`.
    pub fn below(scope: &str) -> Self {
        Self { after: format!("{scope}/"), before: format!("{scope}0") }
    }

    /// `key` alone. No key holds a control character.
    pub fn only(key: &str) -> Self {
        let mut after = key.to_owned();
        let last = after.pop().map_or(0, u32::from);
        after.extend((0..last).rev().find_map(char::from_u32).into_iter().chain([char::MAX]));
        Self { after, before: format!("{key}\u{1}") }
    }
}

/// A place in the index of one term: the hash of a group, and the number of a row.
pub type TermPosition = (i64, i64);
pub const FIRST_OF_TERM: TermPosition = (i64::MIN, 0);

/// Rows of the inventory, kept as text so that a page needs no parsing.
pub struct ItemPage {
    pub head: Counters,
    rows: Rows,
}

pub struct Listed<'a> {
    pub key: &'a str,
    pub json: &'a str,
    /// Only in a listing by term.
    pub position: TermPosition,
}

impl Listed<'_> {
    pub fn item(&self) -> Result<Item, Error> {
        Ok(serde_json::from_str(self.json)?)
    }
}

impl ItemPage {
    pub fn iter(&self) -> impl Iterator<Item = Listed<'_>> {
        self.rows.iter().filter_map(|mut fields| {
            let (key, json) = (fields.text().ok()?, fields.text().ok()?);
            let position = fields.int().ok().zip(fields.int().ok()).unwrap_or_default();
            Some(Listed { key, json, position })
        })
    }

    pub fn bytes(&self) -> usize {
        self.rows.0.len()
    }

    pub fn items(&self) -> Result<Vec<Item>, Error> {
        self.iter().map(|listed| listed.item()).collect()
    }
}

pub(super) fn read_row(number: i64, mut fields: Fields) -> Result<Row, Error> {
    let (version, provider_etag) = fields.json()?;
    Ok(Row { number, version, provider_etag, item: fields.json()? })
}

impl Connection {
    pub async fn by_key(&mut self, range: &KeyRange, limit: usize) -> Result<ItemPage, Error> {
        let source = "FROM resources WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3";
        let arguments = [range.after.as_str().into(), range.before.as_str().into(), limit.into()];
        let (head, rows) = self.select_with_counters(&["key", "item"], source, &arguments).await?;
        Ok(ItemPage { head, rows })
    }

    /// The next page of items. Moves `range` past them; an empty page is the last.
    pub async fn items(&mut self, range: &mut KeyRange, limit: usize) -> Result<Vec<Item>, Error> {
        let items = self.by_key(range, limit).await?.items()?;
        if let Some(last) = items.last() {
            range.after = last.id.key().to_owned();
        }
        Ok(items)
    }

    /// The next page of rows. Moves `range` past them; an empty page is the last.
    pub(super) async fn rows_in(&mut self, range: &mut KeyRange, limit: usize) -> Result<Vec<Row>, Error> {
        let source = "FROM resources WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3";
        let arguments = [range.after.as_str().into(), range.before.as_str().into(), limit.into()];
        let mut rows = Vec::new();
        for mut fields in self.select(&["key", "number", "source", "item"], source, &arguments).await?.iter() {
            fields.text()?.clone_into(&mut range.after);
            rows.push(read_row(fields.int()?, fields)?);
        }
        Ok(rows)
    }

    /// The rows of these resources, by key.
    pub async fn rows(&mut self, ids: &[ResourceId]) -> Result<HashMap<String, Row>, Error> {
        let select =
            format!("SELECT {}", gather(&["key", "number", "source", "item"], "FROM resources WHERE key {among}"));
        let rows = self.run_with(&select, Table::of_keys(ids.iter().map(|id| id.key().to_owned()).collect())).await?;
        rows.iter().map(|mut fields| Ok((fields.text()?.to_owned(), read_row(fields.int()?, fields)?))).collect()
    }

    /// The rows with a term, after a position and up to the end of the group `last_group`.
    pub async fn by_term(
        &mut self,
        term: i64,
        after: TermPosition,
        last_group: i64,
        limit: usize,
    ) -> Result<ItemPage, Error> {
        let row = "(SELECT key || '\t' || item FROM resources WHERE number = terms.number)";
        let arguments = [term.into(), after.0.into(), after.1.into(), last_group.into(), limit.into()];
        let (head, rows) = self.select_with_counters(&[row, "grp", "number"], TERM_RANGE, &arguments).await?;
        Ok(ItemPage { head, rows })
    }

    /// How many rows [`Self::by_term`] would give.
    pub async fn count_term(
        &mut self,
        term: i64,
        after: TermPosition,
        last_group: i64,
        limit: usize,
    ) -> Result<i64, Error> {
        let arguments = [term.into(), after.0.into(), after.1.into(), last_group.into(), limit.into()];
        let count =
            self.run(format!("SELECT '' || count(*) FROM (SELECT 1 {TERM_RANGE}) AS found"), &arguments).await?;
        count.0.parse().map_err(Error::new)
    }

    /// The body of one of the built-in provider's resources.
    pub async fn object(&mut self, key: &str) -> Result<Option<String>, Error> {
        let rows = self.select(&["body"], "FROM objects WHERE key = $1", &[key.into()]).await?;
        Ok(Some(rows.0).filter(|body| !body.is_empty()))
    }

    /// The keys and bodies of the built-in provider's resources.
    pub async fn objects(&mut self, range: &KeyRange, limit: usize) -> Result<Vec<(String, String)>, Error> {
        let source = "FROM objects WHERE key > $1 AND key < $2 ORDER BY key LIMIT $3";
        let arguments = [range.after.as_str().into(), range.before.as_str().into(), limit.into()];
        let rows = self.select(&["key", "body"], source, &arguments).await?;
        rows.iter().map(|mut fields| Ok((fields.text()?.to_owned(), fields.text()?.to_owned()))).collect()
    }
}

const TERM_RANGE: &str = "FROM terms WHERE (term, grp, number) > ($1, $2, $3) AND (term, grp) <= ($1, $4)
                          ORDER BY term, grp, number LIMIT $5";
