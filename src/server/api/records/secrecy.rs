//! Whether changing a version of a built-in kind would show secrets, which are hidden only while some version marks them.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::arm::pointer::dotted;
use crate::arm::{ApiError, ResourceId};
use crate::schema::exposure::exposed_field;
use crate::sdk::registration::ApiVersion;
use crate::server::compute;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::{Kind, Record};
use crate::server::model::stranding::registration_parts;

/// The version that is to change, and then the others of its type.
#[derive(Clone, Default)]
pub struct Secrecy(Vec<Arc<Record>>);

impl PartialEq for Secrecy {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(|record| record.etag).eq(other.0.iter().map(|record| record.etag))
    }
}

fn schema_of(record: &Record) -> Value {
    json!(record.properties::<ApiVersion>().map(|version| &version.schema))
}

impl Secrecy {
    pub fn of(catalog: &Catalog, id: &ResourceId) -> Self {
        let Some(old) = catalog.record(Kind::ApiVersion, id.key()) else { return Self::default() };
        if !catalog.route_to(registration_parts(id).0).is_some_and(|route| route.is_built_in()) {
            return Self::default();
        }
        let type_key = id.lineage().nth(3).unwrap_or_default();
        let others = catalog.below(Kind::ApiVersion, type_key, "").filter(|version| version.id != *id);
        Self(std::iter::once(old).chain(others).cloned().collect())
    }

    /// A field that would be shown if the version became `new`, or were deleted.
    pub async fn exposed_by(&self, principal: &str, new: Option<&Record>) -> Result<Option<String>, ApiError> {
        let Some((old, others)) = self.0.split_first() else { return Ok(None) };
        let old = old.clone();
        let remaining: Vec<_> = others.iter().cloned().chain(new.cloned().map(Arc::new)).collect();
        let compare = move || {
            let remaining: Vec<_> = remaining.iter().map(|version| schema_of(version)).collect();
            Ok(exposed_field(&schema_of(&old), &remaining).map(|pointer| format!("properties.{}", dotted(&pointer))))
        };
        compute::run(principal, usize::MAX, compare).await
    }
}
