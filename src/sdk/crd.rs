//! Kubernetes CustomResourceDefinitions, in and out.
//!
//! A custom resource's `spec` is a resource's `properties`, and its `status` is `properties.status`. What a
//! CRD has no place for travels in one annotation, so that an exported type comes back as it was.

mod exporting;
mod importing;
mod keywords;

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::exporting::to_kubernetes;
use self::importing::from_kubernetes;
use super::manifest::{Manifest, TypeManifest, VersionManifest};
use super::resource::STATE;
use super::summary::{ProviderSummary, TypeSummary};
use crate::schema::marks::{SECRET_KEYWORDS, has_part, is_secret};

const ANNOTATION: &str = "ucp.dev/resource-type";
/// Kubernetes allows an object 256 KiB of annotations.
const MAX_ANNOTATION_BYTES: usize = 200 << 10;
/// Kubernetes's own groups need this annotation.
const APPROVAL: &str = "api-approved.kubernetes.io";
const LOSES_SECRETS: &str =
    "a version was edited, so its annotation no longer says which fields are secret; edit the type's manifest instead";

#[derive(Default, Serialize, Deserialize)]
struct Original {
    namespace: String,
    name: String,
    declared: Map<String, Value>,
    /// By the CRD's name for each version.
    versions: BTreeMap<String, OriginalVersion>,
}

#[derive(Default, Serialize, Deserialize)]
struct OriginalVersion {
    name: String,
    /// Turns what the CRD's schema says into the type's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    patch: Option<json_patch::Patch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sunset: Option<jiff::Timestamp>,
    /// What release 0.1.0 wrote in place of a patch.
    #[serde(default, skip_serializing)]
    schema: Option<Value>,
}

impl OriginalVersion {
    /// Whether it marks fields as secret, which a CRD's schema cannot.
    fn has_secrets(&self) -> bool {
        let sets_mark = |operation: &Value| {
            let path = operation["path"].as_str().unwrap_or_default();
            operation["value"] == true && SECRET_KEYWORDS.iter().any(|keyword| path.ends_with(keyword))
        };
        let noted = json!([self.patch, self.schema]);
        has_part(&noted, is_secret) || has_part(&noted, sets_mark)
    }

    /// What the annotation says counts only as long as nobody has edited the CRD's schema.
    fn restore(self, given: &Value, imported: Value) -> anyhow::Result<Value> {
        let has_secrets = self.has_secrets();
        let patched = self.patch.and_then(|patch| {
            let mut patched = imported.clone();
            json_patch::patch(&mut patched, &patch).ok().map(|()| patched)
        });
        if let Some(own) = patched.or(self.schema).filter(|schema| to_kubernetes(schema) == *given) {
            return Ok(own);
        }
        ensure!(!has_secrets, LOSES_SECRETS);
        Ok(imported)
    }
}

pub fn import(crd: Value) -> anyhow::Result<Manifest> {
    ensure!(
        crd["kind"] == "CustomResourceDefinition",
        "it is a {}, and only a CustomResourceDefinition can be registered",
        crd["kind"]
    );
    ensure!(crd["apiVersion"] == "apiextensions.k8s.io/v1", "apiVersion: only apiextensions.k8s.io/v1 is read");
    let text = |pointer: &str| {
        crd.pointer(pointer)
            .and_then(Value::as_str)
            .map(str::to_owned)
            .with_context(|| format!("{} is missing", pointer[1..].replace('/', ".")))
    };
    let mut original = match crd["metadata"]["annotations"][ANNOTATION].as_str() {
        Some(annotation) => serde_json::from_str(annotation).with_context(|| format!("the annotation {ANNOTATION}"))?,
        None => Original::default(),
    };
    // The annotation only knows their letter case.
    for (noted, pointer) in [(&mut original.namespace, "/spec/group"), (&mut original.name, "/spec/names/plural")] {
        let given = text(pointer)?;
        if !noted.eq_ignore_ascii_case(&given) {
            *noted = given;
        }
    }
    original.declared.insert("apiVersions".into(), json!({}));
    let mut declared: TypeManifest = serde_json::from_value(original.declared.into())?;
    let mut has_unnoted_version = false;
    for version in crd["spec"]["versions"].as_array().into_iter().flatten() {
        if version["served"] == false {
            continue;
        }
        let Some(name) = version["name"].as_str() else { bail!("a version has no name") };
        let given = &version["schema"]["openAPIV3Schema"];
        ensure!(given.is_object(), "the version {name} has no schema.openAPIV3Schema");
        let api_version = format!("{}/{name}", text("/spec/group")?);
        let imported = from_kubernetes(given, &api_version, crd["spec"]["names"]["kind"].as_str().unwrap_or_default());
        let has_state = imported["properties"].get(STATE).is_some();
        let noted = original.versions.remove(name);
        has_unnoted_version |= noted.is_none();
        ensure!(
            noted.is_some() || !has_state,
            "spec.{STATE}: every resource has a field of this name, which no client sets"
        );
        let noted = noted.unwrap_or(OriginalVersion { name: name.into(), ..OriginalVersion::default() });
        let name = noted.name.clone();
        let deprecated = version["deprecated"].as_bool();
        let sunset = noted.sunset.filter(|_| deprecated == Some(true));
        let schema = serde_json::from_value(noted.restore(given, imported)?)?;
        if version["storage"] == true {
            declared.default_api_version.get_or_insert(name.clone());
        }
        let deprecation_warning = version["deprecationWarning"].as_str().map(Into::into);
        declared.api_versions.insert(name, VersionManifest { schema, deprecated, deprecation_warning, sunset });
    }
    let has_unused_secrets = original.versions.values().any(OriginalVersion::has_secrets);
    ensure!(!(has_unnoted_version && has_unused_secrets), LOSES_SECRETS);
    Ok(Manifest { namespace: original.namespace, types: [(original.name, declared)].into(), ..Manifest::default() })
}

/// `2025-01-01-preview` becomes `v20250101preview`.
fn version_name(name: &str) -> String {
    if name.starts_with('v') { name.to_owned() } else { format!("v{}", name.replace('-', "")) }
}

/// `policies` becomes `Policy`.
fn kind_of(plural: &str) -> String {
    let singular = if let Some(stem) = plural.strip_suffix("ies") {
        format!("{stem}y")
    } else if let Some(stem) = plural.strip_suffix('s') {
        stem.to_owned()
    } else {
        format!("{plural}Item")
    };
    let initial = singular.chars().take(1).flat_map(char::to_uppercase);
    let rest = singular.chars().skip(1).filter(|c| *c != '-');
    initial.chain(rest).collect()
}

fn export(namespace: &str, name: &str, summary: &TypeSummary) -> Value {
    let group = namespace.to_lowercase();
    let plural = name.to_lowercase();
    let kind = kind_of(name);
    let stored = match &summary.declared.default_api_version {
        Some(default) if summary.api_versions.contains_key(default) => Some(default),
        _ => summary.api_versions.keys().next_back(),
    };
    let mut declared = json!(summary.declared).as_object().cloned().unwrap_or_default();
    declared.remove("iconHash");
    let mut original = Original { namespace: namespace.into(), name: name.into(), declared, versions: BTreeMap::new() };
    let mut versions = Vec::new();
    for (name, version) in &summary.api_versions {
        let own = json!(version.schema);
        let schema = to_kubernetes(&own);
        let imported = from_kubernetes(&schema, &format!("{group}/{}", version_name(name)), &kind);
        let patch = (imported != own).then(|| json_patch::diff(&imported, &own));
        original.versions.insert(
            version_name(name),
            OriginalVersion { name: name.clone(), patch, sunset: version.sunset, schema: None },
        );
        let mut exported = json!({
            "name": version_name(name),
            "served": true,
            "storage": Some(name) == stored,
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": schema},
        });
        if version.deprecated {
            json_patch::merge(
                &mut exported,
                &json!({"deprecated": true, "deprecationWarning": version.deprecation_warning}),
            );
        }
        versions.push(exported);
    }
    if json!(original).to_string().len() > MAX_ANNOTATION_BYTES {
        original
            .versions
            .values_mut()
            .filter(|version| !version.has_secrets())
            .for_each(|version| version.patch = None);
    }
    let mut annotations = json!({ANNOTATION: json!(original).to_string()});
    let is_kubernetes_group =
        ["k8s.io", "kubernetes.io"].iter().any(|own| format!(".{group}").ends_with(&format!(".{own}")));
    if is_kubernetes_group {
        annotations[APPROVAL] = "unapproved, exported from ucp".into();
    }
    let names = json!({"plural": plural, "singular": kind.to_lowercase(), "kind": kind});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": annotations},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
    })
}

impl ProviderSummary {
    /// Its types as CustomResourceDefinitions, in one YAML text.
    pub fn to_crds(&self) -> anyhow::Result<String> {
        let with_versions = self.resource_types.iter().filter(|(_, summary)| !summary.api_versions.is_empty());
        let crds: Vec<_> = with_versions.map(|(name, summary)| export(&self.name, name, summary)).collect();
        Ok(serde_saphyr::to_string_multiple(&crds)?)
    }
}
