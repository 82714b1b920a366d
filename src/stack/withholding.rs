//! What a revision or a saved plan must not hold: sensitive values, and whatever else is meant for a write-only field.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::definition::{Declared, Definition};
use super::deployment::Deployment;
use super::handle::Stack;
use super::resolve::{Resolved, resource_id, template_of};
use super::template::{Found, Reference, Rendered, WITHHELD, sole_reference, value_uses};
use crate::arm::pointer::{self, covers, relative, step, touches};
use crate::schema::each_subschema;
use crate::schema::marks::is_secret;

/// The pointers of values, by where the resources put them.
#[derive(Default)]
struct Destinations {
    /// Into a field that is not write-only, a tag or a name.
    shown: BTreeSet<String>,
    /// Into a field that is write-only, or whose type is unknown.
    hidden: BTreeSet<String>,
    /// Those hidden ones that are all of a write-only field, and not just a part of its text, such as a host in a URL.
    whole: BTreeSet<String>,
}

impl Destinations {
    fn add(&mut self, template: &Value, write_only: &[String], is_type_known: bool) {
        for used in value_uses(template) {
            let parts = relative(write_only, &used.place);
            if parts.is_empty() {
                self.shown.insert(used.value.clone());
            }
            let is_alone = template.pointer(&used.place).is_some_and(is_reference);
            for value in parts.iter().map(|part| format!("{}{part}", used.value)) {
                if is_alone && is_type_known {
                    self.whole.insert(value.clone());
                }
                self.hidden.insert(value);
            }
        }
    }
}

fn is_reference(template: &Value) -> bool {
    template.as_str().and_then(sole_reference).is_some()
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

/// The keys of the resources that a template refers to.
fn resources_in(template: &Value) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    let _ = Rendered::of(template, &mut |reference| {
        if let Reference::Resource { key, .. } = reference {
            keys.insert(key.to_owned());
        }
        Ok(Found::default())
    });
    keys
}

impl Resolved {
    /// Finds the values that are secret, and returns the definition without the secrets that were typed into it.
    pub async fn withhold(&mut self, stack: &Stack, deployment: &Deployment) -> anyhow::Result<Definition> {
        let mut definition = deployment.definition.clone();
        let mut destinations = Destinations::default();
        for declared in definition.declared_mut() {
            let mut template = template_of(declared);
            template["name"] = json!(declared.name);
            let known = self.write_only_in(stack, declared, &template).await;
            let is_type_known = known.is_some();
            let any_property = || declared.properties.keys().map(|name| step("/properties", name)).collect();
            let write_only = known.unwrap_or_else(any_property);
            destinations.add(&template, &write_only, is_type_known);
            for field in &write_only {
                if let Some(typed) = template.pointer_mut(field).filter(|typed| !is_reference(typed)) {
                    declared.depends_on.extend(resources_in(typed));
                    *typed = WITHHELD.into();
                }
            }
            declared.properties = serde_json::from_value(template["properties"].take())?;
            declared.spellings.retain(|pointer, _| !covers(&write_only, pointer));
        }
        strip_schema(&mut definition, &["default", "examples", "const", "enum"], is_secret);
        self.mark_secret_values(destinations);
        // Such a default need not be marked, and may be a part of another.
        let has_secret_default = self.secret_pointers.iter().any(|secret| !deployment.is_given(secret));
        if has_secret_default {
            strip_schema(&mut definition, &["default"], |_| true);
        }
        Ok(definition)
    }

    fn mark_secret_values(&mut self, Destinations { shown, hidden, whole }: Destinations) {
        for value in hidden {
            if self.values.values.pointer(&value).is_none() {
                continue;
            }
            if whole.contains(&value) && touches(&shown, &value) {
                // As a sensitive value, it reaches those other places only if that is allowed.
                self.values.sensitive.push(value);
            } else if !covers(&shown, &value) {
                self.secret_pointers.insert(value);
            }
        }
        self.secret_pointers.extend(self.values.sensitive.iter().cloned());
    }

    /// Nothing if that cannot be told. The resource may be of a component that was not asked for.
    async fn write_only_in(&mut self, stack: &Stack, declared: &Declared, template: &Value) -> Option<Vec<String>> {
        let any_name = vec!["x"; declared.resource_type.matches('/').count()].join("/");
        let id = resource_id(&stack.group, &declared.resource_type, &any_name).ok()?;
        let rules = self.rules(stack, &id, "").await.ok()?;
        let body = Rendered::of(template, &mut |reference| match reference {
            Reference::Value(path) => Ok(self.value(path).unwrap_or_default()),
            Reference::Resource { .. } => Ok(Found::default()),
        });
        Some(rules.write_only(&body.ok()?.value))
    }
}
