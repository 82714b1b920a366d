//! The schemas of API versions, each compiled when a write first needs it.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::RwLock;
use serde_json::Value;

use crate::arm::ApiError;
use crate::schema::Schema;
use crate::schema::budget::{spend, spend_much};
use crate::schema::costs::Costs;
use crate::schema::fields::FieldRules;
use crate::schema::marks::{has_part, is_secret};
use crate::sdk::registration::ApiVersion;
use crate::server::model::record::Record;

/// A unit of weight is a byte of a schema or a state of its patterns, and takes some tens of bytes when compiled.
const MAX_WEIGHT: usize = 4 << 20;
const LEAST_WEIGHT: usize = 512;

/// Schemas by the key of their version.
#[derive(Default)]
pub struct Compiled(RwLock<HashMap<String, Arc<Version>>>);

pub struct Version {
    etag: i64,
    weight: usize,
    source: Value,
    pub may_have_secrets: bool,
    schema: OnceLock<Result<Schema, ApiError>>,
}

impl Version {
    /// These need no compiling, so a resource can be read and deleted even if its schema is past the limits.
    pub fn field_rules(&self) -> FieldRules<'_> {
        FieldRules(&self.source)
    }

    /// The pointers of the write-only fields in `properties`.
    pub fn secrets(&self, properties: &Value) -> Vec<String> {
        if self.may_have_secrets { self.field_rules().secrets(properties) } else { Vec::new() }
    }

    pub fn schema(&self) -> Result<&Schema, ApiError> {
        if self.schema.get().is_none() {
            // Waiting for another thread to compile it is as slow as compiling.
            spend_much();
        }
        let compile = || Schema::compile_registered(self.source.as_object().unwrap_or(&serde_json::Map::new()));
        self.schema.get_or_init(compile).as_ref().map_err(Clone::clone)
    }
}

impl Compiled {
    pub fn version(&self, record: &Record, version: &ApiVersion) -> Arc<Version> {
        let key = record.id.key();
        if let Some(cached) = self.0.read().get(key)
            && cached.etag == record.etag
        {
            return cached.clone();
        }
        spend(record.bytes);
        let source = Value::Object(version.schema.clone());
        let weight = Costs::of(&source).pattern_states.saturating_add(record.bytes).clamp(LEAST_WEIGHT, MAX_WEIGHT);
        let may_have_secrets = has_part(&source, is_secret);
        let fresh = Arc::new(Version { etag: record.etag, weight, source, may_have_secrets, schema: OnceLock::new() });
        let evicted = self.insert(key, fresh.clone());
        if !evicted.is_empty() {
            // Freeing a large schema takes long, and this may be the reactor's thread.
            tokio::task::spawn_blocking(move || drop(evicted));
        }
        fresh
    }

    /// Returns what had to go. The heaviest go first, so that a few huge schemas cannot push out all others.
    fn insert(&self, key: &str, version: Arc<Version>) -> Vec<Arc<Version>> {
        let mut cache = self.0.write();
        let mut evicted = Vec::from_iter(cache.remove(key));
        let mut weight = version.weight + cache.values().map(|cached| cached.weight).sum::<usize>();
        while weight > MAX_WEIGHT {
            let heaviest = cache.iter().max_by_key(|(_, cached)| cached.weight).map(|(key, _)| key.clone());
            let Some(removed) = heaviest.and_then(|key| cache.remove(&key)) else { break };
            weight -= removed.weight;
            evicted.push(removed);
        }
        cache.insert(key.to_owned(), version);
        evicted
    }
}
