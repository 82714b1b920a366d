//! `ucp serve` and its config file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context as _;
use clap::Args;
use serde_json::Value;
use ucp::{Server, Settings};

use super::context::Context;
use super::log::Log;
use super::output::{self, line, note, quoted};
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
pub fn with_config_file(command: clap::Command) -> anyhow::Result<clap::Command> {
    let early = command.clone().ignore_errors(true).try_get_matches().ok();
    let Some(path) =
        early.as_ref().and_then(|matches| matches.subcommand_matches("serve")?.get_one::<PathBuf>("config"))
    else {
        return Ok(command);
    };
    let plain = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let mut command = command;
    for (key, value) in ucp::files::load_all::<BTreeMap<String, Value>>(path)?
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
    {
        let flags = command.find_subcommand("serve").into_iter().flat_map(clap::Command::get_arguments);
        let flag =
            flags.map(|flag| flag.get_id().clone()).find(|id| id != "config" && plain(id.as_str()) == plain(&key));
        let flag =
            flag.with_context(|| format!("{}: '{key}' is not a setting; see `ucp serve --help`", path.display()))?;
        let default = |flag: clap::Arg| flag.default_value(output::text(&value));
        command = command.mut_subcommand("serve", |serve| serve.mut_arg(flag, default));
    }
    Ok(command)
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        // The usual soft limit of 1,024 files is far below --max-connections.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

        let (is_text, no_auth, stop) = (self.log.is_text(), self.settings.no_auth, stop_signal()?);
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
            let token = server
                .token_file()
                .map_or("$UCP_ADMIN_TOKEN".into(), |file| format!("$(cat {})", quoted(&file.to_string_lossy())));
            let header = if no_auth { String::new() } else { format!("-H \"Authorization: Bearer {token}\" ") };
            let _ = line(format_args!(
                "Try: curl {header}{}",
                quoted(&format!("{}/planes/radius/local/resources", server.url()))
            ));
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

pub fn print_environment(Context { client, output }: &Context) -> anyhow::Result<()> {
    let variables = [("UCP_URL", Some(client.url())), ("UCP_TOKEN", client.token())];
    let exports: Vec<_> =
        variables.iter().filter_map(|(name, value)| Some(format!("export {name}={}", quoted((*value)?)))).collect();
    output.done(&BTreeMap::from(variables), exports.join("\n"))
}
