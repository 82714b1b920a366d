//! What a preview covered, in a form that is small enough to keep with the deletion.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::sdk::crypto::sha256_hex;
use crate::server::model::catalog::Catalog;
use crate::server::model::documents;
use crate::server::model::properties::Staple;
use crate::server::model::record::{Kind, Record};
use crate::server::model::tracking::Row;
use crate::server::store::{KeyRange, Store};

pub const OUTDATED: &str = "PreviewOutdated";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// Rows are numbered as they are made, so this one number stands for all that were listed.
    newest_row: i64,
    /// By hash, the resources that only their provider knew, with the number of the row that each has got since.
    unlisted: BTreeMap<String, Option<i64>>,
    /// Hashes of the records that go with the group.
    records: BTreeSet<String>,
    /// The version of the stack that was written last.
    newest_stack: i64,
}

fn hash(text: &str) -> String {
    let mut hash = sha256_hex(text);
    hash.truncate(16);
    hash
}

/// Tells a record from a later one of the same name, and a staple from itself once it takes its resource along.
pub fn life(record: &Record) -> String {
    let takes_resource = record.properties::<Staple>().is_some_and(|staple| staple.delete_with_group);
    format!("{} {} {takes_resource}", record.id.key(), record.system.created_at)
}

/// The records that go with a group. A lock never does: it stops the deletion.
pub fn records_in<'a>(catalog: &'a Catalog, group: &ResourceId) -> Vec<&'a Record> {
    let kinds = Kind::ALL.iter().filter(|kind| **kind != Kind::Lock);
    kinds.flat_map(|kind| catalog.below(*kind, group.key(), "")).map(|record| &**record).collect()
}

/// The stacks of a group, each with its name in lower case, and its version.
pub async fn stacks_in(store: &Store, group: &ResourceId) -> Result<Vec<(ResourceId, i64)>, ApiError> {
    let mut found = Vec::new();
    let mut objects = store.object_versions(KeyRange::below(&documents::object_key(group.key())));
    while let Some((key, version)) = objects.try_next().await? {
        let Some(id) = documents::current_id(&store.catalog(), &key, version) else { continue };
        found.push((group.resource(Kind::Stack.resource_type(), id.name())?, version));
    }
    Ok(found)
}

fn not_previewed() -> ApiError {
    let message = "The group holds something that the preview did not show, so the deletion has stopped. \
                   The group is usable again; preview it once more.";
    ApiError::conflict(OUTDATED, message)
}

impl Coverage {
    pub fn add_row(&mut self, row: &Row) {
        self.newest_row = self.newest_row.max(row.number);
    }

    pub fn add_unlisted(&mut self, id: &ResourceId) {
        self.unlisted.insert(hash(id.key()), None);
    }

    pub fn add_record(&mut self, record: &Record) {
        self.records.insert(hash(&life(record)));
    }

    pub fn add_stack(&mut self, version: i64) {
        self.newest_stack = self.newest_stack.max(version);
    }

    pub async fn check_stacks(&self, store: &Store, group: &ResourceId) -> Result<(), ApiError> {
        let is_any_newer = stacks_in(store, group).await?.iter().any(|(_, version)| *version > self.newest_stack);
        if is_any_newer { Err(not_previewed()) } else { Ok(()) }
    }

    /// Refuses a row that was not covered. The first row of an unlisted resource is noted as the one that was.
    pub fn admit(&mut self, row: &Row) -> Result<(), ApiError> {
        if row.number <= self.newest_row {
            return Ok(());
        }
        if let Some(number) = self.unlisted.get_mut(&hash(row.item.home().key()))
            && *number.get_or_insert(row.number) == row.number
        {
            return Ok(());
        }
        Err(not_previewed().with_details([ErrorDetail::new(OUTDATED, "It is new.").about(&row.item.id)]))
    }

    /// Names none, as whoever follows the deletion may have no right to read them.
    pub fn check_records(&self, catalog: &Catalog, group: &ResourceId) -> Result<(), ApiError> {
        let is_covered = |record: &Record| self.records.contains(&hash(&life(record)));
        if records_in(catalog, group).into_iter().all(is_covered) { Ok(()) } else { Err(not_previewed()) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn row(name: &str, number: i64) -> Row {
        let item = json!({
            "id": format!("/planes/radius/local/resourcegroups/g/providers/A.B/c/{name}"),
            "name": name, "type": "A.B/c", "tags": {}, "provisioningState": "Succeeded",
            "createdTime": "2025-01-01T00:00:00Z", "changedTime": "2025-01-01T00:00:00Z",
        });
        Row {
            number,
            item: serde_json::from_value(item).unwrap(),
            version: String::new(),
            provider_etag: None,
            references: Default::default(),
        }
    }

    #[test]
    fn any_number_of_rows_is_covered_in_a_few_bytes_and_no_later_life_is() {
        let mut coverage = Coverage::default();
        for number in 1..=12_000 {
            coverage.add_row(&row(&number.to_string(), number));
        }
        coverage.add_unlisted(&row("found", 0).item.id);
        assert!(coverage.admit(&row("found", 12_001)).is_ok());
        let stored = serde_json::to_string(&coverage).unwrap();
        assert!(stored.len() < 200);

        let mut coverage: Coverage = serde_json::from_str(&stored).unwrap();
        assert!(coverage.admit(&row("12000", 12_000)).is_ok());
        assert!(coverage.admit(&row("found", 12_001)).is_ok());
        for name in ["1", "found", "new"] {
            assert!(coverage.admit(&row(name, 12_002)).is_err(), "{name}");
        }
    }
}
