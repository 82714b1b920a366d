//! Reading manifests from files, which may hold CustomResourceDefinitions too.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::manifest::Manifest;
use super::manifest_text::keep_text;
use super::{crd, files, spellings};

impl Manifest {
    /// Reads a file of manifests, of Kubernetes CustomResourceDefinitions, or of both.
    /// Given a folder, it reads the YAML and JSON files in it, and makes one manifest of each namespace.
    pub fn load(path: &Path) -> anyhow::Result<Vec<Self>> {
        if path.is_dir() {
            return super::manifest_folder::load(path);
        }
        let read = || Self::parse(&files::read_text(path)?);
        read().with_context(|| format!("reading {}", path.display()))
    }

    /// The same, from text.
    pub fn parse(text: &str) -> anyhow::Result<Vec<Self>> {
        let mut documents: Vec<Value> = files::parse_all(text)?;
        ensure!(!documents.is_empty(), "it is empty");
        for (document, spellings) in documents.iter_mut().zip(spellings::find(text)?) {
            keep_text(document, &spellings);
        }

        let mut manifests = Vec::new();
        let mut types = HashSet::new();
        for document in documents.into_iter().flat_map(unlisted) {
            let manifest = Self::from_document(document)?;
            for name in manifest.types.keys() {
                let full_name = format!("{}/{name}", manifest.namespace);
                ensure!(types.insert(full_name.to_lowercase()), "it declares {full_name} twice");
            }
            manifests.push(manifest);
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
