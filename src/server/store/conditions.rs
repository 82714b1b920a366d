//! What must still be true at a unit's commit. PostgreSQL checks it under the lock, in the function `begin_commit`.
//! SQLite has one writer, so only a vacancy, which was found before the turn, can have gone stale.

use std::borrow::Cow;

use foldhash::HashMap;

use super::batch::Batch;
use super::connection::Connection;
use super::error::Error;
use super::needs::{Needs, Shelf, Vacancy};
use super::objects::split_key;
use super::sql::{Table, Value, unit_list};
use super::tallies::Claim;
use super::waiting::Command;
use crate::server::model::properties::Quota;

#[derive(PartialEq, Eq, Hash)]
struct Condition<'a> {
    kind: &'static str,
    key: Cow<'a, str>,
    other: String,
    number: i64,
}

/// Each with the units that rely on it. Most of a batch depends on the same few topics.
#[derive(Default)]
struct Conditions<'a>(HashMap<Condition<'a>, Vec<usize>>);

impl<'a> Conditions<'a> {
    fn add(&mut self, condition: Condition<'a>, unit: usize) {
        self.0.entry(condition).or_default().push(unit);
    }

    fn add_topics(&mut self, needs: &Needs, catalog_version: i64, unit: usize) {
        for topics in needs.topics() {
            let (first, last) = topics.into_inner();
            self.add(Condition { kind: "topic", key: first.into(), other: last, number: catalog_version }, unit);
        }
    }

    /// That the rows and the uses of quotas are as they were loaded.
    fn add_loaded(&mut self, batch: &'a Batch, is_included: impl Fn(usize) -> bool) {
        let unit_of = |user: Option<usize>| user.map(|user| batch.units.of(user)).filter(|unit| is_included(*unit));
        for (key, loaded) in &batch.entries {
            let Some(unit) = unit_of(loaded.usage.user) else { continue };
            self.add(version_is("resources", key, loaded.row_version), unit);
            self.add(version_is("work", key, loaded.work_version), unit);
        }
        for ((shelf, key), loaded) in &batch.values {
            let Some((unit, version)) = unit_of(loaded.usage.user).zip(loaded.version) else { continue };
            let row_key = if *shelf == Shelf::Objects { split_key(key).1 } else { "" };
            self.add(Condition { other: row_key.to_owned(), ..version_is(shelf.table(), key, version) }, unit);
        }
        for claim in &batch.tallies.claims {
            let Some(unit) = unit_of(Some(claim.command)) else { continue };
            self.add(claim.condition(), unit);
        }
    }

    fn into_table(self) -> Table {
        let texts = || Value::Texts(Vec::new());
        let mut table = Table::of_columns([texts(), texts(), texts(), texts(), Value::Ints(Vec::new())]);
        for (Condition { kind, key, other, number }, units) in self.0 {
            table.push([unit_list(&units).into(), kind.into(), key.into_owned().into(), other.into(), number.into()]);
        }
        table
    }
}

fn version_is<'a>(table: &'static str, key: &'a str, number: i64) -> Condition<'a> {
    Condition { kind: table, key: key.into(), other: String::new(), number }
}

impl Claim {
    fn condition(&self) -> Condition<'_> {
        let patterns = self.quota.properties::<Quota>().into_iter().flat_map(|quota| quota.resource_types.iter());
        let patterns: Vec<_> = patterns.map(|it| it.to_lowercase().replace('_', "\\_").replace('*', "%")).collect();
        let other = if patterns.is_empty() { "%".to_owned() } else { patterns.join(" ") };
        Condition { kind: "quota", key: self.quota.id.scope_key().into(), other, number: self.most }
    }
}

impl Vacancy {
    /// Names may hold `_`, which matches any character. That can only make a change try again.
    fn conditions(&self) -> Vec<Condition<'_>> {
        let unchanged = |kind, key, pattern: &str| Condition {
            kind,
            key: Cow::Borrowed(key),
            other: pattern.to_owned(),
            number: self.since,
        };
        let Some((provider, parts)) = &self.of_provider else {
            let below = format!("{}/%", self.scope);
            return vec![unchanged("new rows", "", &below), unchanged("work in scope", &self.scope, "")];
        };
        let mut conditions = Vec::new();
        for part in parts {
            let pattern = format!("{}%{part}%", self.scope);
            conditions.extend([unchanged("new rows", "", &pattern), unchanged("work in lane", provider, &pattern)]);
        }
        conditions
    }

    /// Whether it still holds, on SQLite.
    pub(super) async fn holds(&self, connection: &mut Connection) -> Result<bool, Error> {
        for Condition { kind, key, other, number } in self.conditions() {
            let source = match kind {
                "new rows" => "FROM resources WHERE number > $3 AND key || '' LIKE $2 LIMIT 1",
                "work in scope" => "FROM work WHERE key > $1 || '/' AND key < $1 || '0' AND version > $3 LIMIT 1",
                _ => "FROM work WHERE lane = $1 AND version > $3 AND key || '' LIKE $2 LIMIT 1",
            };
            let found =
                connection.select(&["key"], source, &[key.into_owned().into(), other.into(), number.into()]).await?;
            if !found.0.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The conditions of the included units, as the arrays that `begin_commit` takes. Given the `last_number` of a writer
/// that is alone, they are as few as on SQLite.
pub(super) fn of(
    batch: &Batch,
    commands: &[Command],
    catalog_version: i64,
    last_number: Option<i64>,
    is_included: impl Fn(usize) -> bool,
) -> Table {
    let mut conditions = Conditions::default();
    for Command { needs, unit, .. } in commands.iter().filter(|command| is_included(command.unit)) {
        for condition in needs.vacancy.iter().flat_map(Vacancy::conditions) {
            conditions.add(condition, *unit);
        }
        match last_number {
            Some(number) => conditions.add(version_is("last number", "", number), *unit),
            None => conditions.add_topics(needs, catalog_version, *unit),
        }
    }
    if last_number.is_none() {
        conditions.add_loaded(batch, is_included);
    }
    conditions.into_table()
}
