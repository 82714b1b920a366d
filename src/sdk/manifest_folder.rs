//! Reading a folder of manifests, laid out as Radius's is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::manifest::Manifest;

pub fn load(folder: &Path) -> anyhow::Result<Vec<Manifest>> {
    let files = visible_files(folder).with_context(|| format!("reading {}", folder.display()))?;
    let mut by_namespace = BTreeMap::new();
    for file in files.iter().filter(|file| has_extension(file, &["yaml", "yml", "json"])) {
        for manifest in Manifest::load(file)? {
            let empty = Manifest { namespace: manifest.namespace.clone(), ..Manifest::default() };
            let merged = by_namespace.entry(manifest.namespace.to_lowercase()).or_insert(empty);
            merge(merged, manifest).with_context(|| format!("reading {}", file.display()))?;
        }
    }
    for (name, declared) in by_namespace.values_mut().flat_map(|manifest| &mut manifest.types) {
        let is_named_so = |file: &Path| file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(name));
        let icon = files.iter().find(|file| has_extension(file, &["svg"]) && is_named_so(file));
        if let (None, Some(icon)) = (&declared.icon, icon) {
            declared.icon = Some(std::fs::read_to_string(icon).with_context(|| format!("reading {}", icon.display()))?);
        }
    }
    Ok(by_namespace.into_values().collect())
}

/// Kubernetes mounts a ConfigMap as links into a hidden folder.
fn visible_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

fn merge(merged: &mut Manifest, Manifest { namespace, location, types, .. }: Manifest) -> anyhow::Result<()> {
    if !location.is_empty() {
        let agrees = merged.location.is_empty() || merged.location.values().eq(location.values());
        ensure!(agrees, "location: another manifest of {namespace} gives another address");
        merged.location = location;
    }
    for (name, declared) in types {
        let is_new = merged.types.keys().all(|known| !known.eq_ignore_ascii_case(&name));
        ensure!(is_new, "types.{name}: another manifest of {namespace} has this type too");
        merged.types.insert(name, declared);
    }
    Ok(())
}
