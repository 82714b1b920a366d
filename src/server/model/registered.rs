//! Finding the records that route a resource. Every request does so, and a write several times.

use std::sync::Arc;

use foldhash::HashMap;

use super::keys::REGISTRATIONS;
use super::record::{Kind, Record};
use crate::arm::ResourceId;

/// By the plane's key.
#[derive(Default)]
pub struct Registered(HashMap<String, Routing>);

#[derive(Default)]
struct Routing {
    /// By the namespace.
    global_locations: HashMap<String, Arc<Record>>,
    /// By `namespace/type`.
    types: HashMap<String, Arc<Record>>,
}

impl Registered {
    pub fn add(&mut self, record: &Arc<Record>) {
        self.replace(record, Some(record.clone()));
    }

    pub fn remove(&mut self, record: &Record) {
        self.replace(record, None);
    }

    fn replace(&mut self, record: &Record, by: Option<Arc<Record>>) {
        let Some((plane_key, registration)) = record.id.key().split_once(REGISTRATIONS) else { return };
        let [namespace, _, name] = registration.split('/').collect::<Vec<_>>()[..] else { return };
        let routing = self.0.entry(plane_key.to_owned()).or_default();
        match (record.content.kind(), by) {
            (Kind::Location, _) if name != "global" => {}
            (Kind::Location, Some(location)) => drop(routing.global_locations.insert(namespace.to_owned(), location)),
            (Kind::Location, None) => drop(routing.global_locations.remove(namespace)),
            (Kind::ResourceType, Some(declared)) => drop(routing.types.insert(format!("{namespace}/{name}"), declared)),
            (Kind::ResourceType, None) => drop(routing.types.remove(&format!("{namespace}/{name}"))),
            _ => {}
        }
        if routing.global_locations.is_empty() && routing.types.is_empty() {
            self.0.remove(plane_key);
        }
    }

    pub fn global_location(&self, plane_key: &str, namespace: &str) -> Option<&Arc<Record>> {
        self.0.get(plane_key)?.global_locations.get(namespace)
    }

    /// The record of the top-level type of `id`.
    pub fn type_of(&self, id: &ResourceId) -> Option<&Arc<Record>> {
        self.0.get(id.plane_key())?.types.get(id.routed_type_key())
    }
}
