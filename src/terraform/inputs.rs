//! From a resource to what Terraform is given: variables, backend settings, imports and principals.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::config::{Config, Source, TypeConfig};
use super::module::{Module, Variable};
use crate::arm::ApiError;
use crate::arm::message::{convert, invalid};
use crate::sdk::crypto::sha256_hex;
use crate::sdk::resource::Properties;

pub const ACL_SUFFIX: &str = ".acl";
const TRANSLATION_TIMEOUT: Duration = Duration::from_secs(20);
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

/// An address is code, so it may hold only names and plain keys.
fn is_address(address: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    let is_key = |key: &str| {
        let quoted = key.strip_prefix('"').and_then(|key| key.strip_suffix('"'));
        key.parse::<u32>().is_ok()
            || quoted.is_some_and(|key| !key.contains(|c: char| "\"\\$%".contains(c) || c.is_control()))
    };
    let mut parts = address.split('[');
    let mut names = parts.next().unwrap_or_default().to_owned();
    let has_plain_keys = parts.all(|part| {
        part.split_once(']')
            .is_some_and(|(key, rest)| (names += rest, is_key(key) && (rest.is_empty() || rest.starts_with('.'))).1)
    });
    has_plain_keys && names.contains('.') && names.split('.').all(is_name)
}

/// A value as an HCL expression that no template can hide in.
pub fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => {
            let escape = |c: char| {
                if "\"\\$%".contains(c) || c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() }
            };
            format!("\"{}\"", text.chars().map(escape).collect::<String>())
        }
        Value::Array(items) => format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|(name, value)| format!("{} = {}", literal(&name.as_str().into()), literal(value)))
                .collect();
            format!("{{{}}}", fields.join(", "))
        }
        other => other.to_string(),
    }
}

/// The principals as the infrastructure knows them, joined by commas.
pub async fn translate(config: &Config, principals: &[String]) -> Result<String, ApiError> {
    let is_plain =
        |principal: &String| !principal.is_empty() && !principal.contains(|c: char| c == ',' || c.is_control());
    if let Some(odd) = principals.iter().find(|principal| !is_plain(principal)) {
        return Err(invalid(format!("The principal {odd:?} is empty, or holds a comma or a control character.")));
    }
    let by_table = |table: &BTreeMap<String, String>| {
        let find = |name: &String| {
            table
                .get(name)
                .cloned()
                .ok_or_else(|| invalid(format!("The principal '{name}' is not in the provider's table.")))
        };
        principals.iter().map(find).collect::<Result<Vec<_>, _>>()
    };
    let translated = match (&config.principals.table, config.principals.command.as_deref()) {
        (Some(table), _) => by_table(table)?,
        (_, Some([program, arguments @ ..])) if !principals.is_empty() => {
            by_command(config, program, arguments, principals).await?
        }
        _ => principals.to_vec(),
    };
    if translated.len() != principals.len() || !translated.iter().all(is_plain) {
        return Err(ApiError::internal("The translation of principals must give one name, with no comma, for each."));
    }
    Ok(translated.join(","))
}

/// One principal on each line goes in, and one comes out.
async fn by_command(
    config: &Config,
    program: &str,
    arguments: &[String],
    principals: &[String],
) -> Result<Vec<String>, ApiError> {
    let mut command = tokio::process::Command::new(config.program(program.as_ref()));
    command.args(arguments).current_dir(&config.folder).env_remove("UCP_TOKEN").kill_on_drop(true);
    let run = async {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (stdin, input) = (child.stdin.take(), principals.join("\n") + "\n");
        let write = async move {
            if let Some(mut stdin) = stdin {
                let _ = stdin.write_all(input.as_bytes()).await;
            }
        };
        tokio::join!(write, child.wait_with_output()).1
    };
    let failed = |cause: &dyn std::fmt::Display| {
        ApiError::internal(format!("The command that translates principals did not run: {cause}."))
    };
    let output = tokio::time::timeout(TRANSLATION_TIMEOUT, run)
        .await
        .map_err(|error| failed(&error))?
        .map_err(|error| failed(&error))?;
    if !output.status.success() {
        return Err(invalid(format!(
            "The principals were not translated: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).lines().map(|line| line.trim().to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::is_address;

    #[test]
    fn an_address_cannot_hold_code() {
        for good in ["a.b", "module.m[0].a.b[\"k.x\"]"] {
            assert!(is_address(good), "{good}");
        }
        for bad in ["a", "a.b\n}", "a.b[var.x]", "a.b[\"${file(\"x\")}\"]", "a.b[0]x", "a.b[\"x\"", "a..b", "f(a.b)"] {
            assert!(!is_address(bad), "{bad}");
        }
    }
}
