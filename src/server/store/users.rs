//! Finding what uses a resource. Each reference of a row is one of its terms.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use futures_util::TryStreamExt;
use serde::Deserialize;

use super::Store;
use super::connection::Connection;
use super::error::{Error, readable};
use super::pages::KeyRange;
use super::resources::{FIRST_OF_TERM, TermPosition};
use super::scan::{Scan, next_chunk};
use super::sql::{Table, Value, gather};
use super::terms::entries_after;
use crate::arm::{ResourceId, is_within};
use crate::sdk::references::Reference;
use crate::server::model::search_index::{groups_within, of_user, of_user_below};

const PAGE: usize = 1000;
/// A whole row may have 200 KB.
const ROWS_AT_ONCE: usize = 100;
// An item begins with its ID, whose JSON is no longer than this.
const START_OF_ITEM: &str = "substr(item, 1, 4010)";
const START_OF_USER: &str = "coalesce((SELECT substr(item, 1, 4010) FROM resources WHERE number = entries.number), '')";

pub struct Users {
    pub ids: Vec<ResourceId>,
    /// Where the next page begins, unless this is the last.
    pub rest: Option<TermPosition>,
}

fn leading_id(item: &str) -> Result<ResourceId, Error> {
    let rest = item.strip_prefix(r#"{"id":"#).unwrap_or_default();
    Ok(ResourceId::deserialize(&mut serde_json::Deserializer::from_str(rest))?)
}

/// The bounds of the groups that lie wholly in `scope`. A resource has none.
fn groups_in(scope: &ResourceId) -> [Value; 2] {
    let groups = if scope.is_scope() { groups_within(scope) } else { RangeInclusive::new(1, 0) };
    [*groups.start(), *groups.end()].map(Value::Int)
}

impl Connection {
    /// Those of `ids` that have a row, by key and as the inventory spells them. Their tags and references are not read.
    pub async fn listed(&mut self, ids: &[ResourceId]) -> Result<HashMap<String, ResourceId>, Error> {
        let lines = gather(&["key", START_OF_ITEM], "FROM resources WHERE key {among}");
        let keys = Table::of_keys(ids.iter().map(|id| id.key().to_owned()).collect());
        let mut listed = HashMap::new();
        for mut fields in self.run_with(&format!("SELECT {lines}"), keys).await?.iter() {
            let key = fields.text()?;
            listed.extend(readable(key, leading_id(fields.text()?)).map(|id| (key.to_owned(), id)));
        }
        Ok(listed)
    }

    /// The users of `used`, less those in the groups of `scope`.
    pub async fn users(
        &mut self,
        scope: &ResourceId,
        used: &ResourceId,
        after: TermPosition,
        limit: usize,
    ) -> Result<Users, Error> {
        self.with_term(scope, of_user(scope.plane_key(), used), after, limit).await
    }

    async fn with_term(
        &mut self,
        scope: &ResourceId,
        term: i64,
        after: TermPosition,
        limit: usize,
    ) -> Result<Users, Error> {
        let source = entries_after(self.dialect(), "term <= $1 AND grp NOT BETWEEN $4 AND $5") + " LIMIT $6 + 0";
        let [first, last] = groups_in(scope);
        let arguments = [term.into(), after.0.into(), after.1.into(), first, last, (limit + 1).into()];
        let rows = self.select(&["grp", "number", START_OF_USER], &source, &arguments).await?;
        let mut ids = Vec::new();
        let mut position = after;
        for mut fields in rows.iter().take(limit) {
            position = (fields.int()?, fields.int()?);
            ids.extend(readable("a resource's user", leading_id(fields.text()?)));
        }
        Ok(Users { ids, rest: (rows.lines().count() > limit).then_some(position) })
    }

    /// Those whose term any row has that is not in the groups of `scope`.
    async fn used_among<'a>(
        &mut self,
        scope: &ResourceId,
        ids: &'a [ResourceId],
        term_of: impl Fn(&ResourceId) -> i64,
    ) -> Result<Vec<&'a ResourceId>, Error> {
        let bounds = groups_in(scope);
        let mut table = Table::default();
        for (index, id) in ids.iter().enumerate() {
            table.push([index.into(), term_of(id).into()].into_iter().chain(bounds.clone()));
        }
        let source = "FROM {rows} WHERE (SELECT 1 FROM terms WHERE term = b AND grp NOT BETWEEN c AND d LIMIT 1) = 1";
        let rows = self.run_with(&format!("SELECT {}", gather(&["a"], source)), table).await?;
        let used: HashSet<usize> = rows.lines().filter_map(|index| index.parse().ok()).collect();
        Ok(ids.iter().enumerate().filter(|(index, _)| used.contains(index)).map(|(_, id)| id).collect())
    }
}

impl Store {
    /// The references from outside `scope` to `top` and what lies below it, where that `matters`. It stops once it
    /// has more than `enough`.
    pub async fn references_below(
        &self,
        scope: &ResourceId,
        top: &ResourceId,
        matters: impl Fn(&ResourceId) -> bool,
        enough: usize,
    ) -> Result<Vec<Reference>, Error> {
        let mut found = Vec::new();
        for range in [KeyRange::only(top.key()), KeyRange::below(top.key())] {
            let mut ids: Scan<_> = Box::pin(self.items(range).map_ok(|item| item.id));
            while found.len() <= enough {
                let mut chunk = next_chunk(&mut ids, PAGE).await?;
                if chunk.is_empty() {
                    break;
                }
                chunk.retain(&matters);
                found.extend(self.references_into(scope, &chunk, enough - found.len()).await?);
            }
        }
        Ok(found)
    }

    /// The references to `ids` from outside `scope`, which holds them. It stops once it has more than `enough`.
    pub async fn references_into(
        &self,
        scope: &ResourceId,
        ids: &[ResourceId],
        enough: usize,
    ) -> Result<Vec<Reference>, Error> {
        let mut found = Vec::new();
        for chunk in ids.chunks(PAGE) {
            let all_used = self.reader().await?.used_among(scope, chunk, |id| of_user(scope.plane_key(), id)).await?;
            for used in all_used {
                let mut rest = Some(FIRST_OF_TERM);
                while let Some(after) = rest {
                    let users = self.reader().await?.users(scope, used, after, PAGE).await?;
                    let outside = users.ids.into_iter().filter(|user| !is_within(user.key(), scope.key()));
                    found.extend(outside.map(|user| Reference { user, used: used.clone(), missing: false }));
                    if found.len() > enough {
                        return Ok(found);
                    }
                    rest = users.rest;
                }
            }
            let term_of = |id: &ResourceId| of_user_below(scope.plane_key(), id.key());
            let parents = self.reader().await?.used_among(scope, chunk, term_of).await?;
            for parent in parents {
                let mut rest = Some(FIRST_OF_TERM);
                while let Some(after) = rest {
                    let mut users = self.reader().await?.with_term(scope, term_of(parent), after, ROWS_AT_ONCE).await?;
                    users.ids.retain(|user| !is_within(user.key(), scope.key()));
                    found.extend(self.references_to_unlisted_children(parent, &users.ids).await?);
                    if found.len() > enough {
                        return Ok(found);
                    }
                    rest = users.rest;
                }
            }
        }
        Ok(found)
    }

    /// A provider may make children from their parent's body, as Azure makes subnets. Those have no rows.
    async fn references_to_unlisted_children(
        &self,
        parent: &ResourceId,
        users: &[ResourceId],
    ) -> Result<Vec<Reference>, Error> {
        let mut found = Vec::new();
        if users.is_empty() {
            return Ok(found);
        }
        let rows = self.reader().await?.rows(users).await?;
        for row in rows.into_values() {
            let children =
                row.references.ids.into_iter().filter(|used| used != parent && used.top_level_key() == parent.key());
            found.extend(children.map(|used| Reference { user: row.item.id.clone(), used, missing: false }));
        }
        let mut listed = HashMap::new();
        for some in found.chunks(PAGE) {
            let children: Vec<_> = some.iter().map(|reference| reference.used.clone()).collect();
            listed.extend(self.reader().await?.listed(&children).await?);
        }
        found.retain(|reference| !listed.contains_key(reference.used.key()));
        found.sort_by(|one, other| (one.used.key(), one.user.key()).cmp(&(other.used.key(), other.user.key())));
        Ok(found)
    }
}
