//! What a revision must not hold: sensitive values, and whatever else is meant for a write-only field.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::definition::{Declared, Definition};
use super::handle::Stack;
use super::resolve::{Resolved, resource_id, template_of};
use super::template::{Found, Reference, Rendered, WITHHELD, sole_reference, value_uses};
use crate::arm::pointer::{self, covers, relative, step};
use crate::schema::each_subschema;
use crate::schema::fields::is_secret;

/// A definition without its secrets, and the pointers of the values that are secret.
pub struct Withheld {
    pub definition: Definition,
    pub values: BTreeSet<String>,
}

/// Takes keywords out of those parts of the values' schema that `applies` picks.
pub fn strip_schema(definition: &mut Definition, keywords: &[&str], applies: impl Fn(&Value) -> bool) {
    let mut schema = json!(definition.values_schema);
    each_subschema(&mut schema, &mut |part| {
        if applies(&json!(part)) {
            part.retain(|keyword, _| !keywords.contains(&keyword.as_str()));
        }
    });
    if let Value::Object(stripped) = schema {
        definition.values_schema = stripped;
    }
}

/// Takes values out, with the objects that held nothing else, since the names inside may be secret too.
/// Returns the pointers of what is missing then.
pub fn take_out(values: &mut Value, secrets: &BTreeSet<String>) -> Vec<String> {
    let mut missing = Vec::<String>::new();
    for secret in secrets {
        let mut gone = secret.as_str();
        pointer::remove(values, gone);
        while let Some((holder, _)) = gone.rsplit_once('/')
            && !holder.is_empty()
            && values.pointer(holder) == Some(&json!({}))
        {
            pointer::remove(values, holder);
            gone = holder;
        }
        if !covers(&missing, gone) {
            let gone = gone.to_owned();
            missing.retain(|inner| !covers([&gone], inner));
            missing.push(gone);
        }
    }
    missing
}

impl Resolved {
    pub async fn withhold(&mut self, stack: &Stack, definition: &Definition) -> anyhow::Result<Withheld> {
        let mut definition = definition.clone();
        let mut for_secrets = BTreeSet::new();
        let mut shown = BTreeSet::new();
        for declared in definition.declared_mut() {
            let mut template = template_of(declared);
            template["name"] = json!(declared.name);
            let write_only = self.write_only_in(stack, declared, &template).await;
            for used in value_uses(&template) {
                let parts = relative(&write_only, &used.place);
                if parts.is_empty() {
                    shown.insert(used.value.clone());
                }
                for_secrets.extend(parts.iter().map(|part| format!("{}{part}", used.value)));
            }
            for field in &write_only {
                let typed =
                    template.pointer_mut(field).filter(|typed| typed.as_str().and_then(sole_reference).is_none());
                if let Some(typed) = typed {
                    *typed = WITHHELD.into();
                }
            }
            declared.properties = serde_json::from_value(template["properties"].take())?;
        }
        strip_schema(&mut definition, &["default", "examples", "const", "enum"], is_secret);

        // A value that also stands where everyone sees it is no secret.
        for_secrets.retain(|value| !covers(&shown, value) && self.values.values.pointer(value).is_some());
        for_secrets.extend(self.values.sensitive.iter().cloned());
        Ok(Withheld { definition, values: for_secrets })
    }

    /// The resource may be of a component that was not asked for. If its type is unknown, any property may be secret.
    async fn write_only_in(&mut self, stack: &Stack, declared: &Declared, template: &Value) -> Vec<String> {
        let any_name = vec!["x"; declared.resource_type.matches('/').count()].join("/");
        let rules = match resource_id(&stack.group, &declared.resource_type, &any_name) {
            Ok(id) => self.rules(stack, &id, "").await.ok(),
            Err(_) => None,
        };
        let body = Rendered::of(template, &mut |reference| match reference {
            Reference::Value(path) => Ok(self.value(path).unwrap_or_default()),
            Reference::Resource { .. } => Ok(Found::default()),
        });
        match (rules, body) {
            (Some(rules), Ok(body)) => rules.write_only(&body.value),
            _ => declared.properties.keys().map(|name| step("/properties", name)).collect(),
        }
    }
}
