//! Reading the configured modules and installing what they need, at start.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use tokio_util::sync::CancellationToken;

use super::config::{Config, Source, TypeConfig, literals};
use super::module::{Module, Modules, OWNERS_VARIABLE};
use super::process::Tool;
use super::properties::provider_properties;
use super::types::Type;
use super::workspace::write_variables;
use crate::arm::is_within;
use crate::arm::pointer::step;
use crate::sdk::resource::Properties;
use crate::sdk::spellings::Spellings;
use crate::sdk::{crypto, files};

/// The modules of every type, by its name in lower case.
pub async fn install_all(
    config: &mut Config,
    stopping: &CancellationToken,
) -> anyhow::Result<BTreeMap<String, Modules>> {
    let names: Vec<_> = config.types.keys().cloned().collect();
    let mut all = BTreeMap::new();
    for name in names {
        let modules = install_type(config, &name, stopping).await.with_context(|| format!("types.{name}"))?;
        all.insert(name.to_lowercase(), modules);
    }
    Ok(all)
}

/// Reads a type's module and its `acl` folder, and installs their providers, once for all resources.
async fn install_type(config: &mut Config, name: &str, stopping: &CancellationToken) -> anyhow::Result<Modules> {
    let path = config.folder.join(&config.types[name].module);
    let hash = crypto::sha256_hex(name.to_lowercase());
    let folder_name = &hash[..16];
    let values = literals(config.types[name].variables.iter().flatten());
    let main = install_module(config, &path, folder_name, &values, stopping).await?;
    let acl_path = path.join("acl");
    let mut acl = None;
    if acl_path.is_dir() {
        acl =
            Some(install_module(config, &acl_path, &format!("{folder_name}-acl"), &Properties::new(), stopping).await?);
    }

    let declared = config.types.get_mut(name).context("no such type")?;
    bind_variables(declared, &main)?;
    respell_literals(declared, &main, &config.spellings, &(step("/types", name) + "/variables"));
    if let Some(backend) = &declared.backend {
        let has_type = backend.type_name.is_some() || main.declared.backend.is_some();
        ensure!(has_type, "backend: the module has no backend block; add one, or name its type here");
        declared.write_only.extend(backend.secret_settings().filter_map(|(_, source)| source.property()));
    }
    let modules = Modules { main, acl };
    if let Some(taken) = provider_properties(&modules).into_iter().find(|name| declared.reads(name)) {
        bail!("the provider writes properties.{taken} itself; under `variables`, take the value from another property");
    }
    Ok(modules)
}

async fn install_module(
    config: &Config,
    path: &Path,
    folder_name: &str,
    values: &Properties,
    stopping: &CancellationToken,
) -> anyhow::Result<Module> {
    let folder = config.data_dir.join("modules").join(folder_name);
    files::create_private_folder(&folder)?;
    let tool = Tool::new(config, folder, stopping);
    let mut module = Module::load(path, &config.folder, &config.data_dir, &tool).await?;
    let pins_versions = path.join(".terraform.lock.hcl").exists();
    init(&tool, &module, values, pins_versions).await?;
    if module.take_in_neighbors()? {
        init(&tool, &module, values, pins_versions).await?;
    }
    Ok(module)
}

async fn init(tool: &Tool, module: &Module, values: &Properties, pins_versions: bool) -> anyhow::Result<()> {
    // In OpenTofu, the source of a module may depend on a variable.
    write_variables(&module.installed, values)?;
    // Versions stay as they were first chosen, for as long as the module allows them.
    if let Err(error) = tool.run(&module.installed, &["init", "-no-color", "-backend=false"]).await {
        ensure!(!pins_versions, "{error}");
        let upgrade = ["init", "-no-color", "-backend=false", "-upgrade"];
        tool.run(&module.installed, &upgrade).await.map_err(|error| anyhow!("{error}"))?;
    }
    Ok(())
}

/// Checks that each of the module's variables gets a value, and notes the properties that feed secret ones.
fn bind_variables(declared: &mut TypeConfig, module: &Module) -> anyhow::Result<()> {
    let sources = declared.variables.get_or_insert(default_sources(module)?);
    if let Some(unknown) = sources.keys().find(|name| !module.declared.variables.contains_key(*name)) {
        bail!("variables.{unknown}: the module declares no such variable");
    }
    for (name, variable) in &module.declared.variables {
        let source = sources.get(name);
        let is_from_owners = name == OWNERS_VARIABLE && declared.owners.is_some();
        let is_given = source.is_some() || is_from_owners;
        ensure!(is_given || variable.is_optional, "variables.{name} is missing, and the module has no default for it");
        if variable.is_secret()
            && let Some(property) = source.and_then(Source::property)
        {
            declared.write_only.push(property);
        }
    }
    Ok(())
}

/// Gives an unquoted `1.10` its spelling back where its variable is a string. `at` is the pointer of `variables`.
fn respell_literals(declared: &mut TypeConfig, module: &Module, spellings: &Spellings, at: &str) {
    for (name, source) in declared.variables.iter_mut().flatten() {
        let (Source::Literal(value), Some(variable)) = (source, module.declared.variables.get(name)) else { continue };
        let own = step(at, name);
        for (pointer, typed) in spellings.iter().filter(|(pointer, _)| is_within(pointer, &own)) {
            let inner = &pointer[own.len()..];
            let is_text = variable.kind.at(inner) == Some(&Type::String);
            if is_text && let Some(place) = value.pointer_mut(inner) {
                *place = typed.as_str().into();
            }
        }
    }
}

/// Each variable is taken from the property of the same name.
fn default_sources(module: &Module) -> anyhow::Result<BTreeMap<String, Source>> {
    let mut sources = BTreeMap::new();
    for name in module.declared.variables.keys() {
        if name != OWNERS_VARIABLE {
            let path = format!("$.properties['{name}']");
            sources.insert(name.clone(), Source::parse(path.into())?);
        }
    }
    Ok(sources)
}
