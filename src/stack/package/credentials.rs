//! The registry credentials that `docker login` has saved.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::secrets::RegistryAuth;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

pub async fn find(registry: &str) -> anyhow::Result<RegistryAuth> {
    let Some(path) = config_file() else { return Ok(RegistryAuth::Anonymous) };
    let config: Value = crate::sdk::files::load_all(&path)?.pop().unwrap_or_default();
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    let helper = config["credHelpers"][registry].as_str().or(config["credsStore"].as_str()).unwrap_or_default();
    if !helper.is_empty() {
        let attempt = || format!("running docker-credential-{helper}, which {} names", path.display());
        if let Some(saved) = ask_helper(helper, server).await.with_context(attempt)? {
            return Ok(saved);
        }
    }
    Ok(saved_in_file(&config, server).unwrap_or(RegistryAuth::Anonymous))
}

/// Docker's config file, if there is one.
fn config_file() -> Option<PathBuf> {
    let folder = match std::env::var_os("DOCKER_CONFIG") {
        Some(folder) => PathBuf::from(folder),
        None => dirs::home_dir()?.join(".docker"),
    };
    let path = folder.join("config.json");
    if path.exists() { Some(path) } else { None }
}

fn saved_in_file(config: &Value, server: &str) -> Option<RegistryAuth> {
    let (_, saved) = config["auths"].as_object()?.iter().find(|(name, _)| host(name) == host(server))?;
    let encoded = saved["auth"].as_str().unwrap_or_default();
    let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    let decoded = String::from_utf8(decoded).unwrap_or_default();
    match decoded.split_once(':') {
        Some((user, password)) => Some(RegistryAuth::Basic(user.into(), password.into())),
        None => basic(&saved["username"], &saved["password"]),
    }
}

/// Older clients saved a whole URL as the key.
fn host(server: &str) -> Option<&str> {
    let without_scheme = server.rsplit("://").next()?;
    without_scheme.split('/').next()
}

fn basic(user: &Value, password: &Value) -> Option<RegistryAuth> {
    Some(RegistryAuth::Basic(user.as_str()?.into(), password.as_str()?.into()))
}

/// A helper that has nothing for a server fails, and prints no JSON.
async fn ask_helper(helper: &str, server: &str) -> std::io::Result<Option<RegistryAuth>> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{helper}"));
    let mut child = command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        let _ = stdin.write_all(server.as_bytes()).await;
    }
    let output = child.wait_with_output().await?;
    let saved: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    Ok(basic(&saved["Username"], &saved["Secret"]))
}
