//! What a type's registration says about its resources, and what is known of whoever keeps them.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use serde_json::{Value, json};

use super::spelling::respell;
use crate::arm::{ApiError, ResourceId};
use crate::schema::fields::FieldRules;
use crate::schema::shape::Shape;
use crate::schema::{Schema, WRITABLE_STATUS};
use crate::sdk::registration::{ResourceType, ServedBy};
use crate::sdk::summary::ProviderSummary;

const PROPERTIES: &str = "/properties";
const AUTHORIZATION: &str = "system.authorization/";
const WEBHOOKS: &str = "system.events/subscriptions";

#[derive(Clone, Copy, PartialEq)]
pub enum Keeper {
    /// Stores just what is written, with the schema's defaults. Keeps a secret that a PUT leaves out.
    BuiltIn,
    /// Can plan. Keeps a secret that a PUT leaves out, unless it is `null`.
    Terraform,
    /// The server itself, for locks, roles, webhooks and the like.
    Server,
    /// Any other, which may add, drop or restate fields.
    Provider,
}

/// For one API version of a type. Pointers lead into a whole body.
pub struct Rules {
    pub keeper: Keeper,
    pub declared: ResourceType,
    schema: Value,
    other_versions: Vec<Value>,
    compiled: OnceLock<Result<Schema, ApiError>>,
}

/// Whether it is one of the server's own records that a stack may hold.
pub fn is_record(id: &ResourceId) -> bool {
    let resource_type = id.resource_type().to_lowercase();
    resource_type.starts_with(AUTHORIZATION) || resource_type == WEBHOOKS
}

/// Whether it is of a type such as `locks` in `System.Authorization`.
pub fn is_authorization(id: &ResourceId, name: &str) -> bool {
    id.resource_type().eq_ignore_ascii_case(&format!("{AUTHORIZATION}{name}"))
}

/// Whether it may refuse writes to other resources.
pub fn is_guard(id: &ResourceId) -> bool {
    ["locks", "policies", "quotas"].iter().any(|name| is_authorization(id, name))
}

fn in_body(pointer: String) -> String {
    format!("{PROPERTIES}{pointer}")
}

impl Rules {
    fn new(keeper: Keeper, declared: ResourceType, schema: Value) -> Self {
        Self { keeper, declared, schema, other_versions: Vec::new(), compiled: OnceLock::new() }
    }

    pub fn of_record(id: &ResourceId) -> Self {
        // Readers may not see a webhook, whose URL is often a secret too.
        let hidden = json!({"writeOnly": true});
        let is_webhook = id.resource_type().eq_ignore_ascii_case(WEBHOOKS);
        let schema = if is_webhook { json!({"properties": {"secret": hidden, "url": hidden}}) } else { json!({}) };
        Self::new(Keeper::Server, ResourceType::default(), schema)
    }

    pub fn of(provider: &ProviderSummary, id: &ResourceId, version: &str) -> Result<Self, ApiError> {
        let summary = provider.type_of(id)?;
        let is_built_in = provider.locations.get("global").is_some_and(|at| at.served_by == ServedBy::BuiltIn);
        let keeper = if is_built_in { Keeper::BuiltIn } else { Keeper::Provider };
        let mut rules = Self::new(keeper, summary.declared.clone(), json!({}));
        // A child has no schema, and no field that it is replaced for.
        if id.is_child() {
            rules.declared.replaced_if = None;
            return Ok(rules);
        }
        for (name, offered) in &summary.api_versions {
            if name != version {
                rules.other_versions.push(json!(offered.schema));
                continue;
            }
            rules.schema = json!(offered.schema);
            if !is_built_in && offered.can_plan() {
                rules.keeper = Keeper::Terraform;
            }
        }
        Ok(rules)
    }

    /// Whether `properties.status` is for an operator to write, and is kept whatever a client sends.
    pub fn has_reported_status(&self) -> bool {
        self.keeper == Keeper::BuiltIn && self.schema[WRITABLE_STATUS] != true
    }

    pub fn replaced_if(&self) -> &[String] {
        self.declared.replaced_if.as_deref().unwrap_or_default()
    }

    pub fn compiled(&self) -> Result<&Schema, ApiError> {
        let compile = || Schema::compile_registered(&self.schema.as_object().cloned().unwrap_or_default());
        self.compiled.get_or_init(compile).as_ref().map_err(Clone::clone)
    }

    /// The fields of `body` that are write-only in any version.
    pub fn write_only(&self, body: &Value) -> Vec<String> {
        let schemas = self.other_versions.iter().chain([&self.schema]);
        let found: BTreeSet<_> = schemas.flat_map(|schema| FieldRules(schema).secrets(&body["properties"])).collect();
        found.into_iter().map(in_body).collect()
    }

    /// The fields of a resource that only other versions declare, and that a write therefore leaves alone.
    pub fn of_other_versions(&self, resource: &Value) -> Vec<String> {
        if self.other_versions.is_empty() {
            return Vec::new();
        }
        let declared = |schema| FieldRules(schema).declared(&resource["properties"]);
        let own = declared(&self.schema);
        self.other_versions.iter().flat_map(declared).filter(|pointer| !own.contains(pointer)).map(in_body).collect()
    }

    pub fn add_defaults(&self, resource: &mut Value) {
        if let Some(properties) = resource.get_mut("properties") {
            // Defaults without end are refused by whoever applies them.
            let _ = FieldRules(&self.schema).apply_defaults(properties);
        }
    }

    pub fn shape(&self, body: &Value, pointer: &str) -> Shape<'_> {
        match pointer.strip_prefix(PROPERTIES) {
            Some(inner) => Shape::of(&self.schema).at_pointer(&body["properties"], inner),
            None => Shape::of(&Value::Null),
        }
    }

    /// Whether the order of a list means nothing. That of a keyed list does, where it is kept.
    pub fn is_unordered(&self, body: &Value, pointer: &str) -> bool {
        let shape = self.shape(body, pointer);
        let is_of_type = |list_type| shape.has("x-kubernetes-list-type", list_type);
        is_of_type("set") || (is_of_type("map") && self.keeper != Keeper::BuiltIn)
    }

    /// Gives a value that could be text or a number the type that its field wants.
    pub fn respell(&self, body: &mut Value, pointer: &str, typed: &str) {
        if let Some(inner) = pointer.strip_prefix(PROPERTIES) {
            respell(&mut body["properties"], inner, typed, &self.schema);
        } else if let Some(text) = body.pointer_mut(pointer) {
            *text = typed.into();
        }
    }
}
