//! The checks of a registration that read whole schemas, and so are made before its commit.

use std::sync::Arc;

use crate::arm::message::invalid;
use crate::arm::{ApiError, ResourceId};
use crate::schema::Schema;
use crate::sdk::registration::{ApiVersion, ResourceType, ServedBy};
use crate::server::compute;
use crate::server::model::catalog::Catalog;
use crate::server::model::protection::uncomparable_path;
use crate::server::model::record::{Content, Kind, Record};
use crate::server::model::stranding::registration_parts;

/// The other records that a new one is checked with.
#[derive(Clone, Default)]
pub struct SchemaChecks {
    /// The type of a version.
    owner: Option<Arc<Record>>,
    versions: Vec<Arc<Record>>,
    /// Whether the schemas are to be enforced, or used by the built-in provider.
    must_compile: bool,
}

impl PartialEq for SchemaChecks {
    fn eq(&self, other: &Self) -> bool {
        let etags = |checks: &Self| checks.owner.iter().chain(&checks.versions).map(|it| it.etag).collect::<Vec<_>>();
        self.must_compile == other.must_compile && etags(self) == etags(other)
    }
}

fn compile(record: &Record) -> Result<(), ApiError> {
    let Some(ApiVersion { schema, .. }) = record.properties() else { return Ok(()) };
    let Err(error) = Schema::compile(schema) else { return Ok(()) };
    let message = format!("{} It is that of {}.", error.detail.message, record.id);
    Err(ApiError::new(error.status, &error.detail.code, message).about(&record.id))
}

impl SchemaChecks {
    pub fn of(catalog: &Catalog, id: &ResourceId, old: Option<&Content>, new: &Content, unaddressed: ServedBy) -> Self {
        let (provider, ..) = registration_parts(id);
        let versions_below = |key: &str| {
            let others = catalog.below(Kind::ApiVersion, key, "").filter(|version| version.id != *id);
            others.cloned().collect()
        };
        let is_built_in =
            |content: &Content| matches!(content, Content::Location(it) if it.served_by == ServedBy::BuiltIn);
        let is_validated = |content: &Content| matches!(content, Content::ResourceType(it) if it.is_validated());
        match new {
            Content::ResourceType(_) => {
                let must_compile = is_validated(new) && !old.is_some_and(is_validated);
                Self { owner: None, versions: versions_below(id.key()), must_compile }
            }
            Content::ApiVersion(_) => {
                let type_key = id.lineage().nth(3).unwrap_or_default();
                let owner = catalog.record(Kind::ResourceType, type_key).cloned();
                let route = catalog.route_to(provider);
                let is_built_in = route.map_or(unaddressed == ServedBy::BuiltIn, |route| route.is_built_in());
                let must_compile = is_built_in || owner.as_ref().is_some_and(|owner| is_validated(&owner.content));
                Self { owner, versions: versions_below(type_key), must_compile }
            }
            _ if is_built_in(new) && !old.is_some_and(is_built_in) => {
                Self { owner: None, versions: versions_below(provider), must_compile: true }
            }
            _ => Self::default(),
        }
    }

    pub async fn run(&self, principal: &str, record: &Record) -> Result<(), ApiError> {
        let reads_schemas = self.must_compile || self.owner.is_some() || !self.versions.is_empty();
        if !reads_schemas && record.content.kind() != Kind::ResourceType {
            return Ok(());
        }
        let checks = self.clone();
        let record = record.clone();
        // Registrations are rare, and even a short one can name a long walk through its schemas.
        compute::run(principal, usize::MAX, move || checks.check(&record)).await
    }

    fn check(&self, record: &Record) -> Result<(), ApiError> {
        if self.must_compile && record.content.kind() == Kind::ApiVersion {
            compile(record)?;
        } else if self.must_compile {
            self.versions.iter().try_for_each(|version| compile(version))?;
        }
        let Some(declared) = self.owner.as_deref().unwrap_or(record).properties::<ResourceType>() else {
            return Ok(());
        };
        let versions = self.versions.iter().map(|version| &**version).chain([record]);
        let schemas = versions.filter_map(Record::properties::<ApiVersion>).map(|version| &version.schema);
        match uncomparable_path(declared, schemas) {
            Some(reason) => {
                Err(invalid(format!("The type's replacedIf path {reason}.")).about("properties.replacedIf"))
            }
            None => Ok(()),
        }
    }
}
