//! The resource that a command writes, with what its type says of it.

use std::path::Path;

use anyhow::{Context as _, ensure};
use serde_json::{Value, json};
use ucp::{Client, ResourceId, ServedBy, Versioned};

use super::secrets;
use crate::cli::assignment::{Assignment, FieldPath, Step, interpret};
use crate::cli::shape::Shape;
use crate::cli::target::Target;

/// The fields of a body that only a provider writes.
const MANAGED: [&str; 9] =
    ["id", "name", "type", "etag", "systemData", "generation", "finalizers", "deletionTime", "provisioningError"];

pub struct Subject {
    pub id: ResourceId,
    pub version: String,
    pub is_built_in: bool,
    /// Whether its provider is known to keep the secrets that a PUT leaves out.
    keeps_secrets: bool,
    /// Of the whole body.
    schema: Value,
}

impl Subject {
    pub async fn find(client: &Client, target: &Target) -> anyhow::Result<Self> {
        let (id, version) = target.resolve(client).await?;
        let summary = match client.in_plane(id.plane().name())?.provider(id.namespace()).await {
            // The write itself will tell what is wrong, if anything is.
            Err(error) if matches!(error.status(), Some(403 | 404)) => Default::default(),
            other => other?,
        };
        let is_built_in = summary.locations.values().any(|location| location.served_by == ServedBy::BuiltIn);
        let mut properties = json!({});
        let mut keeps_secrets = is_built_in;
        for (name, declared) in &summary.resource_types {
            let is_own_type = id.resource_type().eq_ignore_ascii_case(&format!("{}/{name}", summary.name));
            if is_own_type && let Some(declared) = declared.api_versions.get(&version) {
                properties = json!(declared.schema);
                keeps_secrets |= declared.can_plan();
            }
        }
        let tags = json!({"additionalProperties": {"type": "string"}});
        let mut schema = json!({"properties": {"properties": properties, "tags": tags}});
        rebase_references(&mut schema);
        Ok(Self { id, version, is_built_in, keeps_secrets, schema })
    }

    pub fn shape(&self) -> Shape<'_> {
        Shape::of(&self.schema)
    }

    pub fn secrets_erased_by_put(&self, before: &Value, after: &Value) -> Vec<FieldPath> {
        secrets::erased_by_put(before, after, &self.shape(), self.keeps_secrets)
    }

    pub async fn read(&self, client: &Client) -> anyhow::Result<Versioned> {
        let current = client.get_versioned(&self.id, &self.version).await?;
        current.with_context(|| format!("{} was not found; see `ucp resource list`", self.id))
    }

    /// Whether a property is the provider's by its name. A schema gives `status` to users with `readOnly: false`.
    fn is_state(&self, name: &str) -> bool {
        let is_given_to_users = self.schema["properties"]["properties"]["properties"][name]["readOnly"] == false;
        name == "provisioningState" || (name == "status" && !is_given_to_users)
    }

    /// Reads a body from a file, in which `1.10` keeps its spelling if its field takes text.
    pub fn load(&self, file: &Path) -> anyhow::Result<Value> {
        ucp::stack::load_as_typed(file, &self.schema)
    }

    /// The part of a resource that its users write.
    pub fn writable(&self, resource: &Value) -> Value {
        let mut fields = resource.as_object().cloned().unwrap_or_default();
        fields.retain(|name, value| !MANAGED.contains(&name.as_str()) && !value.is_null());
        fields.entry("tags").or_insert(json!({}));
        if let Some(properties) = fields.entry("properties").or_insert(json!({})).as_object_mut() {
            let shape = self.shape().field("properties");
            properties.retain(|name, _| !self.is_state(name));
            properties.retain(|name, _| !shape.field(name).is("readOnly"));
        }
        fields.into()
    }

    /// A path is one of a property, unless it begins with `properties.` or `tags.`.
    pub fn locate(&self, path: &FieldPath, body: &Value) -> anyhow::Result<FieldPath> {
        let mut located = path.clone();
        match &path.0[..] {
            [Step::Field(first), _, ..] if first == "properties" => {}
            [Step::Field(first), Step::Field(_)] if first == "tags" => {
                let is_declared = self.schema["properties"]["properties"]["properties"].get("tags").is_some();
                let is_ambiguous = is_declared || body["properties"].get("tags").is_some();
                ensure!(!is_ambiguous, "'{path}' could be a tag or a property; use --tag, or write properties.{path}");
            }
            _ => located.0.insert(0, Step::Field("properties".into())),
        }
        Ok(located)
    }

    pub fn assign(&self, body: &mut Value, Assignment { path, text }: &Assignment) -> anyhow::Result<()> {
        let mut assign = || {
            let path = self.locate(path, body)?;
            let shape = self.shape().at(&path.0);
            let is_state = matches!(&path.0[..], [Step::Field(first), Step::Field(name), ..]
                if first == "properties" && self.is_state(name));
            ensure!(!is_state && !shape.is("readOnly"), "only the provider writes it");
            let place = path.place_in(body)?;
            *place = interpret(text, &shape, place)?;
            Ok(())
        };
        assign().with_context(|| format!("--set {path}"))
    }
}

/// Makes the references of a type's schema lead to where it lies in the schema of a body.
fn rebase_references(schema: &mut Value) {
    if let Some(Value::String(reference)) = schema.get_mut("$ref") {
        *reference = reference.replacen('#', "#/properties/properties", 1);
    }
    match schema {
        Value::Object(fields) => fields.values_mut().for_each(rebase_references),
        Value::Array(items) => items.iter_mut().for_each(rebase_references),
        _ => {}
    }
}

/// Takes a tag out of a body, in whatever letter case. Returns whether it was there.
pub fn remove_tag(body: &mut Value, name: &str) -> bool {
    let Some(tags) = body.get_mut("tags").and_then(Value::as_object_mut) else { return false };
    let count = tags.len();
    tags.retain(|other, _| other.to_lowercase() != name.to_lowercase());
    tags.len() < count
}

pub fn set_tags(body: &mut Value, tags: &[(String, String)]) {
    for (name, value) in tags {
        remove_tag(body, name);
        json_patch::merge(body, &json!({"tags": {name: value}}));
    }
}
