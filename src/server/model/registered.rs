//! Finding the records that route a resource. Every request does so, and a write several times.

use std::sync::Arc;

use foldhash::HashMap;

use super::keys::REGISTRATIONS;
use super::record::{Kind, Record};
use crate::arm::ResourceId;

/// By the plane's key, and then the namespace.
#[derive(Default)]
pub struct Registered(HashMap<String, HashMap<String, Routing>>);

#[derive(Default)]
struct Routing {
    global_location: Option<Arc<Record>>,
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
        let of_plane = self.0.entry(plane_key.to_owned()).or_default();
        let routing = of_plane.entry(namespace.to_owned()).or_default();
        match (record.content.kind(), by) {
            (Kind::Location, location) if name == "global" => routing.global_location = location,
            (Kind::ResourceType, Some(declared)) => drop(routing.types.insert(name.to_owned(), declared)),
            (Kind::ResourceType, None) => drop(routing.types.remove(name)),
            _ => {}
        }
        if routing.global_location.is_none() && routing.types.is_empty() {
            of_plane.remove(namespace);
        }
        if of_plane.is_empty() {
            self.0.remove(plane_key);
        }
    }

    pub fn global_location(&self, plane_key: &str, namespace: &str) -> Option<&Arc<Record>> {
        self.0.get(plane_key)?.get(namespace)?.global_location.as_ref()
    }

    /// The record of the top-level type of `id`.
    pub fn type_of(&self, id: &ResourceId) -> Option<&Arc<Record>> {
        let (namespace, type_name) = id.route_key();
        self.0.get(id.plane_key())?.get(namespace)?.types.get(type_name)
    }
}
