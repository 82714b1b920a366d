//! Translating the names of principals, by a table or a command.

use std::collections::BTreeMap;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::config::Config;
use crate::arm::ApiError;
use crate::arm::message::invalid;

const TRANSLATION_TIMEOUT: Duration = Duration::from_secs(20);

/// The principals as the infrastructure knows them, joined by commas.
pub async fn translate(config: &Config, principals: &[String]) -> Result<String, ApiError> {
    if let Some(odd) = principals.iter().find(|principal| !is_plain(principal)) {
        return Err(invalid(format!("The principal {odd:?} is empty, or holds a comma or a control character.")));
    }

    let translated = match (&config.principals.table, config.principals.command.as_deref()) {
        (Some(table), _) => by_table(table, principals)?,
        (_, Some([program, arguments @ ..])) if !principals.is_empty() => {
            by_command(config, program, arguments, principals).await?
        }
        _ => principals.to_vec(),
    };
    let is_one_for_each = translated.len() == principals.len();
    let are_plain = translated.iter().all(|name| is_plain(name));
    if !is_one_for_each || !are_plain {
        return Err(ApiError::internal("The translation of principals must give one name, with no comma, for each."));
    }
    Ok(translated.join(","))
}

fn is_plain(principal: &str) -> bool {
    !principal.is_empty() && !principal.contains(|c: char| c == ',' || c.is_control())
}

fn by_table(table: &BTreeMap<String, String>, principals: &[String]) -> Result<Vec<String>, ApiError> {
    let mut translated = Vec::new();
    for name in principals {
        let Some(found) = table.get(name) else {
            return Err(invalid(format!("The principal '{name}' is not in the provider's table.")));
        };
        translated.push(found.clone());
    }
    Ok(translated)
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
    let input = principals.join("\n") + "\n";
    let output = match tokio::time::timeout(TRANSLATION_TIMEOUT, pipe_through(command, &input)).await {
        Ok(Ok(output)) => output,
        Ok(Err(error)) => return Err(not_run(error)),
        Err(elapsed) => return Err(not_run(elapsed)),
    };
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(invalid(format!("The principals were not translated: {}", complaint.trim())));
    }
    let printed = String::from_utf8_lossy(&output.stdout);
    Ok(printed.lines().map(|line| line.trim().to_owned()).collect())
}

fn not_run(cause: impl std::fmt::Display) -> ApiError {
    ApiError::internal(format!("The command that translates principals did not run: {cause}."))
}

/// Writes and reads at once, so that neither side waits on a full pipe.
async fn pipe_through(mut command: tokio::process::Command, input: &str) -> std::io::Result<Output> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let stdin = child.stdin.take();
    let write = async move {
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let ((), output) = tokio::join!(write, child.wait_with_output());
    output
}
