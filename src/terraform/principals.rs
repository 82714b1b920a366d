//! Translating the names of principals, by a table or a command.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::config::Config;
use crate::arm::ApiError;
use crate::arm::message::invalid;

const TRANSLATION_TIMEOUT: Duration = Duration::from_secs(20);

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
