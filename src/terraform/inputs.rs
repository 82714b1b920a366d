//! From a resource to what Terraform is given: variables, backend settings, imports and principals.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::{Config, Source, TypeConfig};
use super::module::{Module, Variable};
use super::principals::translate;
use super::syntax::is_address;
use crate::arm::ApiError;
use crate::arm::message::{convert, invalid};
use crate::sdk::crypto::sha256_hex;
use crate::sdk::resource::Properties;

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
    let items = ["list(", "set(", "tuple("].iter().find_map(|list| variable.type_name.strip_prefix(list));
    let gathers = |only: &Value| {
        items.is_some_and(|items| !only.is_array() || items.starts_with("list(") || items.starts_with("set("))
    };
    match found[..] {
        [] => None,
        [only] if !((text.contains(['*', '?', ':', ',']) || text.contains("..")) && gathers(only)) => {
            Some(only.clone())
        }
        _ => Some(found.into_iter().cloned().collect()),
    }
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
            let Some(variable) = module.variables.get(name) else { continue };
            if let Source::Path(_, path) = source
                && variable.is_sensitive
            {
                let places = path.query_located(resource).into_iter().map(|found| found.location().to_json_pointer());
                inputs.write_only.extend(places.filter_map(|at| at.strip_prefix("/properties").map(str::to_owned)));
            }
            match select(source, resource, variable) {
                Some(value) => drop(inputs.variables.insert(name.clone(), value)),
                None if variable.has_default => {}
                None => return Err(unmatched(format!("the variable '{name}'"), source)),
            }
        }
        if let Some(backend) = &declared.backend {
            for (name, source) in backend.config.iter().filter(|(_, source)| matches!(source, Source::Path(..))) {
                let value = select(source, resource, &Variable::default())
                    .ok_or_else(|| unmatched(format!("the backend setting '{name}'"), source))?;
                inputs.backend.insert(name.clone(), value);
            }
            let is_postgres = backend.type_name.as_ref().or(module.backend.as_ref()).is_some_and(|name| name == "pg");
            let key = state_key(&inputs.backend[&backend.state_key], is_postgres)?;
            inputs.backend.insert(backend.state_key.clone(), key.as_str().into());
            inputs.state_key = Some(key);
        }
        if let Some(source) = &declared.owners {
            let owners = select(source, resource, &Variable::default());
            if owners.is_none() && module.variables.get("ownerPrincipals").is_some_and(|variable| !variable.has_default)
            {
                return Err(unmatched("the variable 'ownerPrincipals'".into(), source));
            }
            if let Some(owners) =
                owners.map(|owners| if owners.is_array() { owners } else { Value::Array(vec![owners]) })
            {
                let translated = translate(config, &convert::<Vec<String>>(owners, "owners")?).await?;
                inputs.variables.extend(
                    module
                        .variables
                        .contains_key("ownerPrincipals")
                        .then(|| ("ownerPrincipals".into(), translated.as_str().into())),
                );
                inputs.owners = Some(translated);
            }
        }
        let property = |name: &str| resource["properties"][name].clone();
        inputs.imports = convert::<Option<_>>(property("imports"), "properties.imports")?.unwrap_or_default();
        inputs.skips_safety_checks =
            convert::<Option<_>>(property("skipSafetyChecks"), "properties.skipSafetyChecks")?.unwrap_or_default();
        if let Some(odd) = inputs.imports.iter().find(|import| !is_address(&import.address)) {
            return Err(invalid(format!(
                "'{}' is not the address of a resource, such as module.a.b.c[\"key\"].",
                odd.address
            )));
        }
        Ok(inputs)
    }
}

fn state_key(value: &Value, is_postgres: bool) -> Result<String, ApiError> {
    // Backends that are file systems or object stores read these as other keys.
    let is_plain = |key: &&str| {
        !key.contains('\\')
            && key.strip_prefix('/').unwrap_or(key).split('/').all(|part| !matches!(part, "" | "." | ".."))
    };
    let key = value
        .as_str()
        .filter(is_plain)
        .ok_or_else(|| invalid("The state key must be text, with no empty, '.' or '..' part."))?;
    if is_postgres && key.len() > MAX_SCHEMA_NAME {
        return Ok(format!("{}_{}", &key[key.ceil_char_boundary(key.len() - 26)..], &sha256_hex(key)[..32]));
    }
    Ok(key.to_owned())
}
