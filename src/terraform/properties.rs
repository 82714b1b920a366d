//! The properties of a type: which there are, their schema, and what a write keeps of the stored ones.

use serde_json::{Value, json};

use super::config::{Source, TypeConfig};
use super::inputs::INSTRUCTIONS;
use super::ledger::Account;
use super::module::Modules;
use crate::arm::message::invalid;
use crate::arm::pointer::{self, dotted, names, step};
use crate::arm::{ApiError, is_within};
use crate::sdk::resource::{ABILITIES, CAN_KEEP_DATA, CAN_PLAN, Properties, STATE};

pub const ALWAYS_OWN: [&str; 3] = [STATE, "outputs", "publicInfo"];

/// The properties that only the provider writes.
pub fn provider_properties(modules: &Modules) -> Vec<&'static str> {
    let mut names = ALWAYS_OWN.to_vec();
    if modules.acl.is_some() {
        names.push("acl");
    }
    names
}

/// The pointers of the properties that something reads. The empty pointer stands for all.
fn read_properties(declared: &TypeConfig) -> Vec<String> {
    let mut read: Vec<_> = declared.sources().filter_map(Source::reach).collect();
    let compared = declared.replaced_if.iter().flatten().filter_map(|path| path.strip_prefix("properties."));
    read.extend(compared.map(pointer::from_dotted));
    read
}

/// Refuses a property that nothing reads, unless it is stored already: what a GET gave can always be sent back.
pub fn check_known(
    properties: &Properties,
    stored: Option<&Account>,
    declared: &TypeConfig,
    modules: &Modules,
) -> Result<(), ApiError> {
    let mut known = read_properties(declared);
    known.extend(provider_properties(modules).into_iter().chain(INSTRUCTIONS).map(|name| step("", name)));
    let stored = json!(stored.map(|stored| &stored.resource.properties));
    let mut open = vec![(String::new(), properties)];
    while let Some((parent, fields)) = open.pop() {
        for (name, value) in fields {
            let at = step(&parent, name);
            let is_read = known.iter().any(|read| read.is_empty() || is_within(&at, read));
            if is_read || value.is_null() || stored.pointer(&at) == Some(value) {
                continue;
            }
            let holds_what_is_read = known.iter().any(|read| is_within(read, &at));
            if holds_what_is_read && let Value::Object(inner) = value {
                open.push((at, inner));
                continue;
            }
            let target = format!("properties.{}", dotted(&at));
            return Err(invalid(format!("No variable of this type's module is taken from {target}.")).about(&target));
        }
    }
    Ok(())
}

/// Puts back the secrets that a PUT leaves out, since no GET shows them. `null` removes one.
pub fn keep_secrets(properties: &mut Properties, stored: &Account) -> Result<(), ApiError> {
    let sent = json!(properties);
    let shown = json!(stored.shown().properties);
    let secrets = json!(stored.resource.properties);
    let mut kept = sent.clone();
    for at in &stored.inputs.write_only {
        let Some((holder, _)) = at.rsplit_once('/') else { continue };
        let Some(secret) = secrets.pointer(at) else { continue };
        let is_left_out = sent.pointer(holder).is_some() && sent.pointer(at) == shown.pointer(at);
        if !is_left_out {
            continue;
        }
        let mut ancestors = at.match_indices('/').map(|(end, _)| &at[..end]);
        let list = ancestors.find(|ancestor| secrets.pointer(ancestor).is_some_and(Value::is_array));
        if list.is_some_and(|list| sent.pointer(list) != shown.pointer(list)) {
            return Err(invalid(format!("Send the secret properties.{} again, since its list changed.", dotted(at))));
        }
        if let Some(place) = kept.pointer_mut(at) {
            *place = secret.clone();
        } else {
            pointer::insert(&mut kept, at, secret.clone());
        }
    }
    *properties = serde_json::from_value(kept).map_err(ApiError::internal)?;
    Ok(())
}

/// The schema is open, since a stored resource may have a property that its module has lost. It gives no
/// defaults: they are the module's to apply, and may be secret.
pub fn schema(declared: &TypeConfig, modules: &Modules) -> Properties {
    let mut schema = json!({"type": "object", ABILITIES: [CAN_PLAN, CAN_KEEP_DATA]});
    let mut required = std::collections::BTreeSet::new();
    for (name, source) in declared.variables.iter().flatten() {
        let Some(at) = source.whole_property() else { continue };
        let Some(variable) = modules.main.declared.variables.get(name) else { continue };
        let property = property_at(&mut schema, &at);
        *property = variable.kind.schema();
        if let Some(description) = &variable.description {
            property["description"] = json!(description);
        }
        // Clients otherwise take a property of this name for the provider's own.
        if at == "/status" {
            property["readOnly"] = false.into();
        }
        let may_be_kept = pointer::touches(&declared.write_only, &at);
        if !variable.is_optional && !may_be_kept {
            required.extend(names(&at).next());
        }
    }
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    for at in read_properties(declared) {
        if at.is_empty() {
            schema["additionalProperties"] = true.into();
        }
        // Below a list, a name is an index rather than a property.
        let has_index = names(&at).any(|name| name.parse::<usize>().is_ok());
        if !has_index {
            property_at(&mut schema, &at);
        }
    }
    for name in INSTRUCTIONS {
        property_at(&mut schema, &step("", name));
    }
    for name in provider_properties(modules) {
        schema["properties"][name] = json!({"readOnly": true});
    }
    for at in &declared.write_only {
        property_at(&mut schema, at)["writeOnly"] = true.into();
    }
    serde_json::from_value(schema).unwrap_or_default()
}

/// The schema of the property at a pointer, which is added if there is none.
fn property_at<'a>(mut schema: &'a mut Value, at: &str) -> &'a mut Value {
    for name in names(at) {
        schema = &mut schema["properties"][name];
        if schema.is_null() {
            *schema = json!({});
        }
    }
    schema
}
