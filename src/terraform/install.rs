//! Reading the configured modules and installing what they need, at start.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use tokio_util::sync::CancellationToken;

use super::config::{Config, Source};
use super::module::Module;
use super::process::tool;
use crate::sdk::{crypto, files};

pub struct Modules {
    pub main: Module,
    pub acl: Option<Module>,
}

/// Reads a type's module and its `acl` folder, and installs their providers, once for all resources.
pub async fn install(config: &mut Config, name: &str, stopping: &CancellationToken) -> anyhow::Result<Modules> {
    let path = config.folder.join(&config.types[name].module);
    let load = async |path: &Path, part: &str| {
        let folder =
            config.data_dir.join("modules").join(crypto::sha256_hex(name.to_lowercase())[..16].to_owned() + part);
        files::create_private_folder(&folder)?;
        let module = Module::load(path, &config.folder, &config.data_dir, &folder.join("copy"))?;
        let (tool, init) = (tool(config, folder, stopping), ["init", "-no-color", "-backend=false", "-upgrade"]);
        // Versions stay as they were first chosen, for as long as the module allows them.
        if let Err(error) = tool.run(&module.installed, &init[..3]).await {
            ensure!(!path.join(".terraform.lock.hcl").exists(), "{error}");
            tool.run(&module.installed, &init).await.map_err(|error| anyhow!("{error}"))?;
        }
        anyhow::Ok(module)
    };
    let main = load(&path, "").await?;
    let acl = if path.join("acl").is_dir() { Some(load(&path.join("acl"), "-acl").await?) } else { None };

    let declared = config.types.get_mut(name).context("no such type")?;
    let by_name = |name: &String| Ok((name.clone(), Source::parse(format!("$.properties['{name}']").into())?));
    let own =
        main.variables.keys().filter(|name| *name != "ownerPrincipals").map(by_name).collect::<anyhow::Result<_>>()?;
    let sources = declared.variables.get_or_insert(own);
    if let Some(unknown) = sources.keys().find(|name| !main.variables.contains_key(*name)) {
        anyhow::bail!("variables.{unknown}: the module declares no such variable");
    }
    for (name, variable) in &main.variables {
        let is_given = sources.contains_key(name)
            || (name == "ownerPrincipals" && declared.owners.is_some())
            || std::env::var_os(format!("TF_VAR_{name}")).is_some();
        ensure!(
            is_given || variable.has_default || main.has_variable_files,
            "variables.{name} is missing, and the module has no default for it"
        );
        declared.write_only.extend(sources.get(name).filter(|_| variable.is_sensitive).and_then(Source::property));
    }
    let has_backend = declared.backend.iter().all(|backend| backend.type_name.is_some() || main.backend.is_some());
    ensure!(has_backend, "backend: the module has no backend block; add one, or name its type here");
    Ok(Modules { main, acl })
}
