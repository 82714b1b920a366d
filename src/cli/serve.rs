//! `ucp serve` and its config file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::bail;
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use ucp::{LocalCertificate, Server, Settings};

use super::context::Context;
use super::log::Log;
use super::output::{self, line, note, quoted};
use super::server_choice::{chosen_context, variable};
use super::signals::stop_signal;

#[derive(Args)]
pub struct Serve {
    /// A YAML file whose keys are these flags' names
    #[arg(long, env = "UCP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    log: Log,
}

/// Makes the config file's values the defaults of `serve`, so that variables and flags override them.
pub fn with_config_file(mut command: clap::Command) -> anyhow::Result<clap::Command> {
    let Some(path) = config_path(&command) else { return Ok(command) };
    let documents = ucp::files::load_all::<BTreeMap<String, Value>>(&path)?;
    for (key, mut value) in documents.into_iter().flatten() {
        if value.is_null() {
            continue;
        }
        let Some(flag) = flag_named(&command, &key) else {
            bail!("{}: '{key}' is not a setting; see `ucp serve --help`", path.display());
        };
        if flag == "admin_token" && !value.is_string() {
            // YAML reads one such as 12e34 as a number, which is written out differently.
            let as_text = serde_json::json!({"additionalProperties": {"type": "string"}});
            value = ucp::stack::load_as_typed(&path, &as_text)?[&key].take();
        }
        let set_default = |flag: clap::Arg| flag.default_value(output::text(&value));
        command = command.mut_subcommand("serve", |serve| serve.mut_arg(flag, set_default));
    }
    Ok(command)
}

/// The value of `--config`, from a first reading of the arguments that ignores their errors.
fn config_path(command: &clap::Command) -> Option<PathBuf> {
    let matches = command.clone().ignore_errors(true).try_get_matches().ok()?;
    matches.subcommand_matches("serve")?.get_one::<PathBuf>("config").cloned()
}

/// The flag of `serve` that a key of the config file means, whatever its letter case and dashes.
fn flag_named(command: &clap::Command, key: &str) -> Option<clap::Id> {
    let plain = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let mut flags = command.find_subcommand("serve")?.get_arguments().map(clap::Arg::get_id);
    flags.find(|id| *id != "config" && plain(id.as_str()) == plain(key)).cloned()
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        raise_file_limit();
        let is_text = self.log.is_text();
        let no_auth = self.settings.no_auth;
        let stop = stop_signal()?;
        self.log.start();
        let mut stop = std::pin::pin!(stop);
        let mut server = tokio::select! {
            started = Server::start(self.settings) => started?,
            () = &mut stop => return Ok(()),
        };
        // A container's home may be read-only, and its clients are elsewhere anyway.
        if let Err(error) = server.publish() {
            tracing::debug!(%error, "local commands will need UCP_URL");
        }
        tracing::info!(url = server.url(), version = env!("CARGO_PKG_VERSION"), "serving");
        if is_text {
            let _ = line(format_args!("Try: {}", sample_request(&server, no_auth)));
        }
        stop.await;
        tracing::info!("stopping once the requests in flight have ended");
        tokio::select! {
            () = server.stop() => {}
            () = stop_signal()? => note("Stopped at once; open operations will be recovered."),
        }
        Ok(())
    }
}

/// The usual soft limit of 1,024 files is far below --max-connections.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

fn sample_request(server: &Server, no_auth: bool) -> String {
    let url = quoted(&format!("{}/planes/radius/local/resources", server.url()));
    let url = match LocalCertificate::of(server.url()) {
        Some(certificate) => format!("--cacert {} {url}", quoted(&certificate.file.to_string_lossy())),
        None => url,
    };
    if no_auth {
        return format!("curl {url}");
    }
    let token = match server.token_file() {
        Some(file) => format!("$(cat {})", quoted(&file.to_string_lossy())),
        None => "$UCP_ADMIN_TOKEN".into(),
    };
    format!("curl -H \"Authorization: Bearer {token}\" {url}")
}

pub async fn print_environment(Context { client, output }: &Context, context: Option<&str>) -> anyhow::Result<()> {
    let token = client.current_token().await?;
    let variables = [("UCP_URL", Some(client.url())), ("UCP_TOKEN", token.as_deref())];
    let mut variables = BTreeMap::from(variables.map(|(name, value)| (name, value.map(String::from))));
    // Those two take the place of the context, so the rest of it must come with them, and replace another's.
    if client.plane().name() != "local" || variable("UCP_PLANE").is_some() {
        variables.insert("UCP_PLANE", Some(client.plane().name().into()));
    }
    if let Some(name) = chosen_context(context)? {
        let file = ucp::login::Contexts::of_user()?.get(&name)?.ca_file.map(|file| file.display().to_string());
        if file.is_some() || variable("UCP_CA_FILE").is_some() {
            variables.insert("UCP_CA_FILE", Some(file.unwrap_or_default()));
        }
    }
    variables.extend(for_azure_clients(client.url()).into_iter().map(|(name, value)| (name, Some(value))));
    let export = |(name, value): (&&str, &Option<String>)| match value.as_deref()? {
        "" => Some(format!("unset {name}")),
        value => Some(format!("export {name}={}", quoted(value))),
    };
    let exports: Vec<_> = variables.iter().filter_map(export).collect();
    output.done(&variables, exports.join("\n"))
}

/// What keeps `az` from calling Microsoft, and lets it and the SDKs trust a local server. They work only with TLS.
fn for_azure_clients(url: &str) -> Vec<(&'static str, String)> {
    if !url.starts_with("https:") {
        return Vec::new();
    }
    let mut variables =
        vec![("AZURE_CORE_INSTANCE_DISCOVERY", "false".into()), ("AZURE_CORE_COLLECT_TELEMETRY", "no".into())];
    if let Some(LocalCertificate { file, bundle }) = LocalCertificate::of(url) {
        variables.push(("REQUESTS_CA_BUNDLE", bundle.display().to_string()));
        variables.push(("NODE_EXTRA_CA_CERTS", file.display().to_string()));
    }
    variables
}
