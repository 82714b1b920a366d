//! What the inventory is indexed by.
//!
//! Terms are stored as hashes, which keeps the index small. A collision costs only time, because
//! every row that the index offers is checked against the filter.

use std::ops::RangeInclusive;

use super::counting::counted_type;
use super::tracking::Row;
use crate::arm::filter::{Field, Filter};
use crate::arm::text::lowercase;
use crate::arm::{Item, ResourceId};
use crate::sdk::crypto::fingerprint;

/// The groups of a subscription differ only in these bits, so that they lie together.
const WITHIN_SUBSCRIPTION: i64 = 0xffff_ffff;

/// Stands for the group of `id`, or for its subscription or plane if it has none.
pub fn group(id: &ResourceId) -> i64 {
    let own = fingerprint(&[id.nearest_scope_key()]);
    let Some(subscription) = id.subscription_key() else { return own };
    (fingerprint(&[subscription]) & !WITHIN_SUBSCRIPTION) | (own & WITHIN_SUBSCRIPTION)
}

/// The values that [`group`] has for everything at and below `scope`. Two such ranges are nested or apart.
pub fn groups_within(scope: &ResourceId) -> RangeInclusive<i64> {
    let own = group(scope);
    if scope.key() == scope.plane_key() {
        i64::MIN..=i64::MAX
    } else if scope.subscription_key() == Some(scope.key()) {
        own & !WITHIN_SUBSCRIPTION..=own | WITHIN_SUBSCRIPTION
    } else {
        own..=own
    }
}

/// The two terms that together find every row routed by one type: its own, and its children.
pub fn routed_by(plane_key: &str, namespace: &str, type_name: &str) -> [i64; 2] {
    let resource_type = format!("{namespace}/{type_name}").to_lowercase();
    ["type", "child of"].map(|field| fingerprint(&[plane_key, field, &resource_type]))
}

fn of_item(item: &Item) -> Vec<i64> {
    let plane = item.home().plane_key();
    let mut terms = Vec::with_capacity(3 + 2 * item.tags.len());
    terms.extend(of_field(plane, Field::Type, &counted_type(&item.id)));
    terms.extend(of_field(plane, Field::State, &item.provisioning_state.to_lowercase()));
    if item.home().is_child() {
        let (namespace, type_name) = item.id.route_key();
        let [_, as_child] = routed_by(plane, namespace, type_name);
        terms.push(as_child);
    }
    for (name, value) in &item.tags {
        let name = lowercase(name);
        terms.extend([of_tag(plane, &name, None), of_tag(plane, &name, Some(value))]);
    }
    terms
}

/// The term of the rows in a plane that refer to `used`.
pub fn of_user(plane_key: &str, used: &ResourceId) -> i64 {
    fingerprint(&[plane_key, "uses", used.key()])
}

/// The term of the rows in a plane that refer to any child of the top-level resource with this key.
pub fn of_user_below(plane_key: &str, top_level_key: &str) -> i64 {
    fingerprint(&[plane_key, "uses below", top_level_key])
}

/// Every term of a row, sorted.
pub fn of_row(row: &Row) -> Vec<i64> {
    let mut terms = of_item(&row.item);
    let plane = row.item.home().plane_key();
    for used in &row.references.ids {
        terms.push(of_user(plane, used));
        terms.extend(used.is_child().then(|| of_user_below(plane, used.top_level_key())));
    }
    terms.sort_unstable();
    terms.dedup();
    terms
}

/// Terms that every match of the filter has.
pub fn required_by(filter: &Filter, plane: &str) -> Vec<i64> {
    match filter {
        Filter::Equals(field, value) => of_field(plane, *field, value).into_iter().collect(),
        Filter::Tag { name, value } => vec![of_tag(plane, name, value.as_deref())],
        Filter::All(parts) => parts.iter().flat_map(|part| required_by(part, plane)).collect(),
        _ => Vec::new(),
    }
}

/// A text that the key of every match of the filter contains. It is ASCII, whose lower case is the same everywhere.
pub fn required_in_key(filter: &Filter) -> Option<String> {
    let part = match filter {
        Filter::NameContains(part) => part.clone(),
        Filter::NameStartsWith(start) | Filter::Equals(Field::Name, start) => format!("/{start}"),
        Filter::All(parts) => return parts.iter().filter_map(required_in_key).max_by_key(String::len),
        _ => return None,
    };
    let longest = part.split(|c: char| !c.is_ascii_graphic()).max_by_key(|run| run.len())?;
    (!longest.is_empty()).then(|| longest.to_owned())
}

fn of_field(plane: &str, field: Field, value: &str) -> Option<i64> {
    match field {
        Field::Type => Some(fingerprint(&[plane, "type", value])),
        // Nearly every row has succeeded, so a scan finds those as quickly.
        Field::State if value != "succeeded" => Some(fingerprint(&[plane, "state", value])),
        _ => None,
    }
}

fn of_tag(plane: &str, name: &str, value: Option<&str>) -> i64 {
    match value {
        Some(value) => fingerprint(&[plane, "tag", name, value]),
        None => fingerprint(&[plane, "tag", name]),
    }
}
