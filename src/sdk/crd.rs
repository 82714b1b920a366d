//! Kubernetes CustomResourceDefinitions, in and out.
//!
//! A custom resource's `spec` is a resource's `properties`, and its `status` is `properties.status`. What a
//! CRD has no place for travels in one annotation, so that an exported type comes back as it was.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::manifest::{Manifest, TypeManifest, VersionManifest};
use super::summary::{ProviderSummary, TypeSummary};
use crate::schema::each_subschema;

const ANNOTATION: &str = "ucp.dev/resource-type";
const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
/// What a structural schema may hold, besides Kubernetes's own extensions.
const KEYWORDS: [&str; 22] = [
    "type",
    "format",
    "description",
    "title",
    "default",
    "enum",
    "example",
    "nullable",
    "required",
    "properties",
    "additionalProperties",
    "items",
    "pattern",
    "minimum",
    "maximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];
/// Inlined references may multiply.
const MAX_INLINED: usize = 2000;

#[derive(Serialize, Deserialize)]
struct Original {
    namespace: String,
    name: String,
    declared: Map<String, Value>,
    /// By the CRD's name for each version.
    versions: BTreeMap<String, OriginalVersion>,
}

#[derive(Serialize, Deserialize)]
struct OriginalVersion {
    name: String,
    /// Only if the CRD's schema cannot say the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    schema: Option<Map<String, Value>>,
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
        None => Original {
            namespace: text("/spec/group")?,
            name: text("/spec/names/plural")?,
            declared: Map::new(),
            versions: BTreeMap::new(),
        },
    };
    original.declared.insert("apiVersions".into(), json!({}));
    let mut declared: TypeManifest = serde_json::from_value(original.declared.into())?;
    for version in crd["spec"]["versions"].as_array().into_iter().flatten() {
        if version["served"] == false {
            continue;
        }
        let Some(name) = version["name"].as_str() else { bail!("a version has no name") };
        let OriginalVersion { name, schema } =
            original.versions.remove(name).unwrap_or(OriginalVersion { name: name.into(), schema: None });
        let given = &version["schema"]["openAPIV3Schema"];
        // The annotation's schema counts only as long as nobody has edited the CRD's.
        let schema = schema.filter(|schema| to_kubernetes(schema) == *given).unwrap_or_else(|| from_kubernetes(given));
        if version["storage"] == true {
            declared.default_api_version.get_or_insert(name.clone());
        }
        declared.api_versions.insert(name, VersionManifest { schema });
    }
    Ok(Manifest { namespace: original.namespace, types: [(original.name, declared)].into(), ..Manifest::default() })
}

fn from_kubernetes(root: &Value) -> Map<String, Value> {
    let mut schema = root["properties"].get("spec").filter(|spec| spec.is_object()).unwrap_or(root).clone();
    let has_spec = root["properties"].get("spec").is_some();
    if !has_spec && let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|name, _| !["apiVersion", "kind", "metadata"].contains(&name.as_str()));
    }
    if let Some(status) = root["properties"].get("status")
        && *status != open_object()
        && let Some(fields) = schema.as_object_mut()
    {
        json_patch::merge(fields.entry("properties").or_insert(json!({})), &json!({"status": status}));
    }
    each_subschema(&mut schema, &mut |keywords| {
        keywords.remove(PRESERVE);
        if keywords.remove("x-kubernetes-int-or-string").is_some() {
            keywords.insert("type".into(), json!(["integer", "string"]));
        }
    });
    schema.as_object().cloned().unwrap_or_default()
}

fn open_object() -> Value {
    json!({"type": "object", PRESERVE: true})
}

fn to_kubernetes(schema: &Map<String, Value>) -> Value {
    let root = json!(schema);
    let mut spec = structural(&root, &root, &mut Vec::new(), &mut { MAX_INLINED });
    spec["type"] = json!("object");
    let status = spec.get_mut("properties").and_then(|fields| fields.as_object_mut()?.remove("status"));
    if let Some(Value::Array(required)) = spec.get_mut("required") {
        required.retain(|name| name != "status");
    }
    json!({"type": "object", "properties": {"spec": spec, "status": status.unwrap_or_else(open_object)}})
}

/// The nearest schema that Kubernetes takes. It accepts at least what the original does.
fn structural<'a>(schema: &'a Value, root: &'a Value, within: &mut Vec<&'a str>, budget: &mut usize) -> Value {
    if let Some(target) = schema["$ref"].as_str() {
        *budget = budget.saturating_sub(1);
        let may_inline = *budget > 0 && !within.contains(&target);
        let referred = match target.strip_prefix('#') {
            Some(pointer) if may_inline => root.pointer(pointer),
            _ => None,
        };
        within.push(target);
        let inlined = referred.map_or(json!({PRESERVE: true}), |referred| structural(referred, root, within, budget));
        within.pop();
        return inlined;
    }
    let mut result = schema.as_object().cloned().unwrap_or_default();
    result.retain(|keyword, _| KEYWORDS.contains(&keyword.as_str()) || keyword.starts_with("x-kubernetes-"));
    let mut inner = |schema| structural(schema, root, within, budget);
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let named: Vec<_> = types.iter().filter_map(Value::as_str).filter(|name| !["null", "any"].contains(name)).collect();
    let type_name = match named[..] {
        [only] => Some(only),
        [] if schema.get("properties").is_some() || std::ptr::eq(schema, root) => Some("object"),
        _ => None,
    };
    for keyword in ["type", "properties", "additionalProperties", "items"] {
        result.remove(keyword);
    }
    if let Some(name) = type_name {
        result.insert("type".into(), json!(name));
    }
    if types.contains(&json!("null")) {
        result.insert("nullable".into(), json!(true));
    }
    if let Some(only) = schema.get("const") {
        result.insert("enum".into(), json!([only]));
    }
    let fields = schema["properties"].as_object();
    let others = &schema["additionalProperties"];
    let is_map = fields.is_none() && others.is_object();
    match type_name {
        Some("array") => {
            result.insert("items".into(), inner(&schema["items"]));
        }
        Some("object") if is_map => {
            result.insert("additionalProperties".into(), inner(others));
        }
        Some("object") => {
            if let Some(fields) = fields {
                let converted = fields.iter().map(|(name, field)| (name.clone(), inner(field))).collect();
                result.insert("properties".into(), converted);
            }
            if *others != false {
                result.insert(PRESERVE.into(), json!(true));
            }
        }
        Some(_) => {}
        None => {
            result.insert(PRESERVE.into(), json!(true));
        }
    }
    result.into()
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
        let schema = to_kubernetes(&version.schema);
        let is_lossy = from_kubernetes(&schema) != version.schema;
        let exact = if is_lossy { Some(version.schema.clone()) } else { None };
        original.versions.insert(version_name(name), OriginalVersion { name: name.clone(), schema: exact });
        versions.push(json!({
            "name": version_name(name),
            "served": true,
            "storage": Some(name) == stored,
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": schema},
        }));
    }
    let names = json!({"plural": plural, "singular": kind.to_lowercase(), "kind": kind});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {ANNOTATION: json!(original).to_string()}},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
    })
}

impl ProviderSummary {
    /// Its types as CustomResourceDefinitions, in one YAML text.
    pub fn to_crds(&self) -> anyhow::Result<String> {
        let crds: Vec<_> =
            self.resource_types.iter().map(|(name, summary)| export(&self.name, name, summary)).collect();
        Ok(serde_saphyr::to_string_multiple(&crds)?)
    }
}
