//! What goes with a removed record, so that a reused name inherits nothing.

use super::catalog::{Catalog, principal_key};
use super::properties::{Assignment, Location};
use super::record::{Content, Kind, Record};
use super::stranding::registration_parts;
use crate::arm::ResourceId;
use crate::sdk::registration::ResourceType;

pub struct Removal {
    /// The record, those below it, and a token's role assignments.
    pub removed: Vec<ResourceId>,
    /// The records that mentioned it, as they are without it.
    pub changed: Vec<Record>,
}

impl Removal {
    pub fn of(catalog: &Catalog, kind: Kind, id: &ResourceId) -> Self {
        let mut removed = catalog.owned_by(id.key());
        removed.push(id.clone());
        let mut changed = Vec::new();
        match kind {
            Kind::Token => removed.extend(assignments_of_token(catalog, id)),
            Kind::ResourceType | Kind::ApiVersion => changed = withdraw(catalog, id),
            _ => {}
        }
        Self { removed, changed }
    }
}

/// The roles that go when a resource is removed. Its locks stay: the row may be back with the next sweep,
/// and must not come back unprotected.
pub fn access_lost_with(catalog: &Catalog, resource: &ResourceId) -> Vec<ResourceId> {
    let below = |kind| catalog.below(kind, resource.key(), "");
    below(Kind::Assignment).chain(below(Kind::Role)).map(|record| record.id.clone()).collect()
}

fn assignments_of_token(catalog: &Catalog, token: &ResourceId) -> Vec<ResourceId> {
    let principal = principal_key(&format!("token:{}", token.name()));
    catalog
        .each::<Assignment>("")
        .filter(|(record, _)| catalog.honours_tokens_of(record.id.plane_key(), token.plane_key()))
        .filter(|(_, assignment)| principal_key(&assignment.principal) == principal)
        .map(|(record, _)| record.id.clone())
        .collect()
}

/// Takes a type, or one version of it, out of the records that name it. Returns those that change.
fn withdraw(catalog: &Catalog, id: &ResourceId) -> Vec<Record> {
    let (provider, type_name, version) = registration_parts(id);
    let is_whole_type = version.is_empty();
    let mut changed = Vec::new();
    for (record, location) in catalog.each::<Location>(provider) {
        let mut kept = location.clone();
        if is_whole_type {
            kept.resource_types.retain(|name, _| !name.eq_ignore_ascii_case(type_name));
        }
        for (name, offered) in &mut kept.resource_types {
            if name.eq_ignore_ascii_case(type_name) {
                offered.api_versions.retain(|offered, _| !offered.eq_ignore_ascii_case(version));
            }
        }
        if kept != *location {
            changed.push(Record { content: Content::Location(kept), ..record.clone() });
        }
    }
    let owner = catalog.record(Kind::ResourceType, id.lineage().nth(3).unwrap_or_default());
    if let Some(record) = owner
        && let Some(declared) = record.properties::<ResourceType>()
        && declared.default_api_version.as_deref() == Some(version)
    {
        let content = Content::ResourceType(ResourceType { default_api_version: None, ..declared.clone() });
        changed.push(Record { content, ..Record::clone(record) });
    }
    changed
}
