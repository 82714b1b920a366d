//! Reading manifests from files, which may hold CustomResourceDefinitions too.

use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::manifest::Manifest;
use super::{crd, files};

impl Manifest {
    /// Reads a file of manifests, of Kubernetes CustomResourceDefinitions, or of both.
    /// Given a folder, it reads the YAML and JSON files in it, and makes one manifest of each namespace.
    pub fn load(path: &Path) -> anyhow::Result<Vec<Self>> {
        if path.is_dir() {
            return super::manifest_folder::load(path);
        }
        Self::from_documents(files::load_all(path)?).with_context(|| format!("reading {}", path.display()))
    }

    /// The same, from text.
    pub fn parse(text: &str) -> anyhow::Result<Vec<Self>> {
        Self::from_documents(files::parse_all(text)?)
    }

    fn from_documents(documents: Vec<Value>) -> anyhow::Result<Vec<Self>> {
        ensure!(!documents.is_empty(), "it is empty");

        let mut manifests = Vec::new();
        for document in documents.into_iter().flat_map(unlisted) {
            manifests.push(Self::from_document(document)?);
        }
        Ok(manifests)
    }

    fn from_document(document: Value) -> anyhow::Result<Self> {
        let manifest = if document.get("kind").is_some() {
            crd::import(document)?
        } else {
            serde_path_to_error::deserialize::<_, Self>(document)?
        };
        ensure!(
            manifest.location.keys().all(|name| name.eq_ignore_ascii_case("global")),
            "location: only 'global' is routed to"
        );
        for (name, declared) in &manifest.types {
            ensure!(!declared.api_versions.is_empty(), "types.{name}.apiVersions: name at least one version");
            let is_known =
                declared.default_api_version.iter().all(|default| declared.api_versions.contains_key(default));
            ensure!(is_known, "types.{name}.defaultApiVersion: it is not among its apiVersions");
        }
        Ok(manifest)
    }
}

/// `kubectl get` wraps what it prints in a list.
fn unlisted(mut document: Value) -> Vec<Value> {
    match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    }
}
