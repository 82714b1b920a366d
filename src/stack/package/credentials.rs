//! The registry credentials that `docker login` has saved.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::secrets::RegistryAuth;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

pub async fn find(registry: &str) -> anyhow::Result<RegistryAuth> {
    let folder =
        std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or(dirs::home_dir().map(|home| home.join(".docker")));
    let Some(path) = folder.map(|folder| folder.join("config.json")).filter(|path| path.exists()) else {
        return Ok(RegistryAuth::Anonymous);
    };
    let config: Value = crate::sdk::files::load_all(&path)?.pop().unwrap_or_default();
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    if let Some(helper) =
        config["credHelpers"][registry].as_str().or(config["credsStore"].as_str()).filter(|helper| !helper.is_empty())
        && let Some(saved) = ask(helper, server)
            .await
            .with_context(|| format!("running docker-credential-{helper}, which {} names", path.display()))?
    {
        return Ok(saved);
    }
    // Older clients saved a whole URL as the key.
    let host = |name: &'_ str| name.rsplit("://").next().and_then(|rest| rest.split('/').next()).map(str::to_owned);
    let saved = config["auths"].as_object().into_iter().flatten().find(|(name, _)| host(name) == host(server));
    let Some((_, saved)) = saved else { return Ok(RegistryAuth::Anonymous) };
    let decoded = saved["auth"]
        .as_str()
        .and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok())
        .unwrap_or_default();
    Ok(basic(decoded.split_once(':').or(saved["username"].as_str().zip(saved["password"].as_str())))
        .unwrap_or(RegistryAuth::Anonymous))
}

fn basic(pair: Option<(&str, &str)>) -> Option<RegistryAuth> {
    pair.map(|(user, password)| RegistryAuth::Basic(user.into(), password.into()))
}

/// A helper that has nothing for a server fails, and prints no JSON.
async fn ask(helper: &str, server: &str) -> std::io::Result<Option<RegistryAuth>> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{helper}"));
    let mut child = command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        let _ = stdin.write_all(server.as_bytes()).await;
    }
    let saved: Value = serde_json::from_slice(&child.wait_with_output().await?.stdout).unwrap_or_default();
    Ok(basic(saved["Username"].as_str().zip(saved["Secret"].as_str())))
}
