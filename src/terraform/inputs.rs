//! From a resource to what Terraform is given: variables, backend settings, imports and principals.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::config::{Backend, Config, Source, TypeConfig};
use super::declarations::Variable;
use super::module::{Module, OWNERS_VARIABLE};
use super::principals::translate;
use super::syntax::is_address;
use super::types::Type;
use crate::arm::ApiError;
use crate::arm::message::{convert, invalid};
use crate::sdk::crypto::sha256_hex;
use crate::sdk::resource::Properties;

/// What a caller may say to the provider itself, unless a variable has the name.
pub const INSTRUCTIONS: [&str; 2] = ["imports", "skipSafetyChecks"];
pub const ACL_SUFFIX: &str = ".acl";
/// PostgreSQL cuts a schema's name at 63 bytes, silently.
const MAX_SCHEMA_NAME: usize = 63 - ACL_SUFFIX.len();

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Import {
    #[serde(alias = "to")]
    pub address: String,
    pub id: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inputs {
    pub variables: Properties,
    /// The backend settings that come from the resource, the state key among them.
    pub backend: Properties,
    pub state_key: Option<String>,
    pub owners: Option<String>,
    pub imports: Vec<Import>,
    pub skips_safety_checks: bool,
    pub write_only: Vec<String>,
}

/// What a source gives for a resource. A path that can match several values gives a list, unless it
/// matches one and the variable is no list.
fn select(source: &Source, resource: &Value, variable: &Variable) -> Option<Value> {
    let (text, mut found) = match source {
        Source::Literal(value) => return Some(value.clone()),
        Source::Path(text, path) => (text, path.query(resource).all()),
    };
    found.retain(|value| !value.is_null());
    let can_match_several = text.contains(['*', '?', ':', ',']) || text.contains("..");
    match found[..] {
        // The default is for a list that was left out, and not for one that gives nothing.
        [] if can_match_several && is_list(variable) && leading(source, resource).is_array() => Some(json!([])),
        [] => None,
        [only] if can_match_several && is_item_of(variable, only) => Some(Value::Array(vec![only.clone()])),
        [only] => Some(only.clone()),
        _ => Some(found.into_iter().cloned().collect()),
    }
}

/// The property that holds all that a source selects, or null.
fn leading<'a>(source: &Source, resource: &'a Value) -> &'a Value {
    source.property().and_then(|pointer| resource["properties"].pointer(&pointer)).unwrap_or(&Value::Null)
}

fn is_list(variable: &Variable) -> bool {
    matches!(variable.kind, Type::List(_)) || (variable.kind == Type::Any && variable.has_list_default)
}

/// Whether the variable is a list, and the value is one of its items rather than the whole of it.
fn is_item_of(variable: &Variable, value: &Value) -> bool {
    match &variable.kind {
        Type::List(item) => !value.is_array() || matches!(**item, Type::List(_) | Type::Tuple(_)),
        Type::Tuple(_) => !value.is_array(),
        Type::Any => variable.has_list_default && !value.is_array(),
        _ => false,
    }
}

/// The variables for a run that applies nothing new: the config's literals as they are now,
/// and the resource's values as they were applied.
pub fn as_applied(applied: &Properties, resource: &Value, declared: &TypeConfig, module: &Module) -> Properties {
    let mut values = Properties::new();
    for (name, variable) in &module.declared.variables {
        let as_applied = applied.get(name).cloned();
        let value = match declared.variables.as_ref().and_then(|sources| sources.get(name)) {
            Some(Source::Literal(value)) => Some(value.clone()),
            Some(source) if as_applied.is_none() && !variable.is_optional => select(source, resource, variable),
            Some(_) => as_applied,
            None if name == OWNERS_VARIABLE => as_applied,
            None => None,
        };
        if let Some(value) = value {
            values.insert(name.clone(), value);
        }
    }
    values
}

fn unmatched(what: String, source: &Source) -> ApiError {
    let path = if let Source::Path(text, _) = source { text.as_str() } else { "" };
    invalid(format!("{path} matches nothing, and {what} needs a value.")).about(path)
}

impl Inputs {
    pub async fn of(
        resource: &Value,
        config: &Config,
        declared: &TypeConfig,
        module: &Module,
    ) -> Result<Self, ApiError> {
        let mut inputs = Self { write_only: declared.write_only.clone(), ..Self::default() };
        for (name, source) in declared.variables.iter().flatten() {
            if let Some(variable) = module.declared.variables.get(name) {
                inputs.add_variable(resource, name, source, variable)?;
            }
        }
        if let Some(backend) = &declared.backend {
            inputs.add_backend(resource, backend, module)?;
        }
        if let Some(source) = &declared.owners {
            inputs.add_owners(resource, source, config, module).await?;
        }
        let mut instructions = Properties::new();
        for name in INSTRUCTIONS.into_iter().filter(|name| !declared.reads(name)) {
            instructions.insert(name.into(), resource["properties"][name].clone());
        }
        inputs.add_imports(&instructions.into())?;
        Ok(inputs)
    }

    /// Refuses a new value that does not fit its variable's type.
    pub fn check_values(&self, stored: Option<&Self>, module: &Module) -> Result<(), ApiError> {
        for (name, variable) in &module.declared.variables {
            let Some(value) = self.variables.get(name) else { continue };
            let is_unchanged = stored.is_some_and(|stored| stored.variables.get(name) == Some(value));
            if !is_unchanged && let Some(misfit) = variable.kind.misfit(value) {
                return Err(invalid(format!("The variable '{name}' {misfit}.")));
            }
        }
        Ok(())
    }

    fn add_variable(
        &mut self,
        resource: &Value,
        name: &str,
        source: &Source,
        variable: &Variable,
    ) -> Result<(), ApiError> {
        if variable.is_secret()
            && let Source::Path(_, path) = source
        {
            for found in path.query_located(resource) {
                let pointer = found.location().to_json_pointer();
                if let Some(property) = pointer.strip_prefix("/properties") {
                    self.write_only.push(property.to_owned());
                }
            }
        }
        let is_misshapen = matches!(leading(source, resource), Value::String(_) | Value::Number(_) | Value::Bool(_));
        if let Some(value) = select(source, resource, variable) {
            self.variables.insert(name.to_owned(), value);
        } else if !variable.is_optional || is_misshapen {
            return Err(unmatched(format!("the variable '{name}'"), source));
        }
        Ok(())
    }

    fn add_backend(&mut self, resource: &Value, backend: &Backend, module: &Module) -> Result<(), ApiError> {
        for (name, source) in &backend.config {
            if matches!(source, Source::Literal(_)) {
                continue;
            }
            let Some(value) = select(source, resource, &Variable::default()) else {
                return Err(unmatched(format!("the backend setting '{name}'"), source));
            };
            self.backend.insert(name.clone(), value);
        }
        let value = &self.backend[&backend.state_key];
        let is_address = matches!(backend.state_key.as_str(), "address" | "conn_str");
        let key = match value.as_str() {
            Some(url) if is_address && is_plain_url(url) => url.to_owned(),
            _ => state_key(value, backend_type(backend, module) == "pg")?,
        };
        self.backend.insert(backend.state_key.clone(), key.as_str().into());
        self.state_key = Some(key);
        Ok(())
    }

    async fn add_owners(
        &mut self,
        resource: &Value,
        source: &Source,
        config: &Config,
        module: &Module,
    ) -> Result<(), ApiError> {
        let variable = module.declared.variables.get(OWNERS_VARIABLE);
        let is_required = variable.is_some_and(|variable| !variable.is_optional);
        let owners = match select(source, resource, &Variable::default()) {
            Some(Value::Array(owners)) => owners,
            Some(owner) => vec![owner],
            None if is_required => return Err(unmatched(format!("the variable '{OWNERS_VARIABLE}'"), source)),
            None => return Ok(()),
        };
        let owners: Vec<String> = convert(Value::Array(owners), "owners")?;
        let translated = translate(config, &owners).await?;
        if variable.is_some() {
            self.variables.insert(OWNERS_VARIABLE.into(), translated.as_str().into());
        }
        self.owners = Some(translated);
        Ok(())
    }

    fn add_imports(&mut self, properties: &Value) -> Result<(), ApiError> {
        let imports: Option<Vec<Import>> = convert(properties["imports"].clone(), "properties.imports")?;
        self.imports = imports.unwrap_or_default();
        let skips: Option<bool> = convert(properties["skipSafetyChecks"].clone(), "properties.skipSafetyChecks")?;
        self.skips_safety_checks = skips.unwrap_or_default();
        for Import { address, .. } in &self.imports {
            if !is_address(address) {
                let message = format!("'{address}' is not the address of a resource, such as module.a.b.c[\"key\"].");
                return Err(invalid(message));
            }
        }
        Ok(())
    }
}

pub fn backend_type<'a>(backend: &'a Backend, module: &'a Module) -> &'a str {
    let of_module = module.declared.backend.as_ref().map(|block| &block.type_name);
    backend.type_name.as_ref().or(of_module).map_or("", String::as_str)
}

/// A fragment is never sent, so two URLs that differ only there are one state.
fn is_plain_url(url: &str) -> bool {
    url.split_once("://").is_some_and(|(_, rest)| is_plain_key(rest) && !rest.contains('#'))
}

fn state_key(value: &Value, is_postgres: bool) -> Result<String, ApiError> {
    let key = match value.as_str() {
        Some(key) if is_plain_key(key) => key,
        _ => return Err(invalid("The state key must be text, with no empty, '.' or '..' part.")),
    };
    if is_postgres && key.len() > MAX_SCHEMA_NAME {
        let tail = &key[key.ceil_char_boundary(key.len() - 26)..];
        let hash = sha256_hex(key);
        return Ok(format!("{tail}_{}", &hash[..32]));
    }
    Ok(key.to_owned())
}

/// Backends that are file systems or object stores would read any other key as a different one.
fn is_plain_key(key: &str) -> bool {
    let relative = key.strip_prefix('/').unwrap_or(key);
    let has_odd_part = relative.split('/').any(|part| matches!(part, "" | "." | ".."));
    !has_odd_part && !key.contains('\\')
}
