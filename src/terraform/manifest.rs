//! What the Terraform provider registers.

use std::collections::BTreeMap;

use super::config::{Config, TypeConfig};
use super::module::Modules;
use super::properties::schema;
use crate::sdk::manifest::{Manifest, TypeManifest, VersionManifest};

pub fn of(config: &Config, modules: &BTreeMap<String, Modules>) -> Manifest {
    let mut types = BTreeMap::new();
    for (name, declared) in &config.types {
        types.insert(name.clone(), of_type(declared, &modules[&name.to_lowercase()]));
    }
    Manifest { namespace: config.namespace.clone(), types, ..Manifest::default() }
}

fn of_type(declared: &TypeConfig, modules: &Modules) -> TypeManifest {
    let replaced_if = declared.replaced_if.clone().or(declared.stateful.then(Vec::new));
    let version = VersionManifest { schema: schema(declared, modules), ..Default::default() };
    TypeManifest {
        description: declared.description.clone(),
        default_api_version: Some(declared.api_version.clone()),
        stateful: Some(declared.stateful),
        replaced_if,
        dry_run: true,
        api_versions: [(declared.api_version.clone(), version)].into(),
        ..TypeManifest::default()
    }
}
