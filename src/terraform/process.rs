//! Running Terraform so that it always gets to save its state.
//!
//! Its output goes to a file and not a pipe, so that it survives our death. It inherits a lock on that
//! file, by which the next provider process knows that it is still running.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::config::Config;
use crate::arm::ErrorDetail;

/// How long Terraform has to wind down after an interrupt.
const GRACE: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(3600);
const OUTPUT: &str = "output";
const PID: &str = "pid";

#[derive(Clone)]
pub struct Tool {
    pub binary: PathBuf,
    /// A private folder for the output of the running command.
    pub folder: PathBuf,
    pub deadline: Instant,
    pub stopping: CancellationToken,
}

pub fn cut_off(why: &str) -> ErrorDetail {
    ErrorDetail::new(
        "Interrupted",
        format!("The run was cut off: {why}. Part of it may have been done; send the request again."),
    )
}

impl Tool {
    /// Returns what the command printed. An error has Terraform's diagnostics.
    pub async fn run(&self, directory: &Path, arguments: &[&str]) -> Result<String, ErrorDetail> {
        let ran = self
            .execute(directory, arguments)
            .await
            .map_err(|error| ErrorDetail::new("TerraformNotRun", format!("{error:#}")))?;
        let (succeeded, output, errors) = ran?;
        if succeeded {
            return Ok(output);
        }
        let describe = |line: Value| {
            let (diagnostic, text) =
                (&line["diagnostic"], |name: &str| line["diagnostic"][name].as_str().unwrap_or_default());
            let error = ErrorDetail::new(
                "Diagnostic",
                format!("{}: {}", text("summary"), text("detail")).trim_end_matches([':', ' ']),
            );
            (diagnostic["severity"] == "error")
                .then(|| ErrorDetail { target: diagnostic["address"].as_str().map(Into::into), ..error })
        };
        let details: Vec<_> = lines(&output).filter_map(describe).take(20).collect();
        let cause = details.first().map_or(errors.trim(), |first| &first.message);
        let error =
            ErrorDetail::new("TerraformFailed", format!("{} failed. {cause}", arguments.first().unwrap_or(&"")));
        Err(ErrorDetail { details, ..error })
    }

    async fn execute(
        &self,
        directory: &Path,
        arguments: &[&str],
    ) -> anyhow::Result<Result<(bool, String, String), ErrorDetail>> {
        if self.stopping.is_cancelled() {
            return Ok(Err(cut_off("the provider was shut down")));
        }
        let (path, mut errors) = (self.folder.join(OUTPUT), tempfile::tempfile_in(&self.folder)?);
        let output = File::create(&path)?;
        output.lock()?;
        let mut command = tokio::process::Command::new(&self.binary);
        command
            .args(arguments)
            .current_dir(directory)
            .stdin(Stdio::null())
            .stdout(output)
            .stderr(errors.try_clone()?)
            .process_group(0);
        // A module must not get our token, and these would log secrets or share one state among all resources.
        let is_withheld = |name: &str| {
            ["UCP_", "TF_LOG", "TF_CLI_ARGS", "TF_WORKSPACE", "TF_DATA_DIR", "TF_PLUGIN_CACHE_DIR"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !is_withheld(&name.to_string_lossy())));
        command.envs([("TF_IN_AUTOMATION", "1"), ("TF_INPUT", "0"), ("CHECKPOINT_DISABLE", "1")]);
        let mut child = command.spawn().with_context(|| format!("starting {}", self.binary.display()))?;
        drop(command);
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("the process has no ID")?;
        let _ = std::fs::write(self.folder.join(PID), pid.as_raw_nonzero().to_string());

        let ended = tokio::select! {
            status = child.wait() => Ok(status?.success()),
            () = sleep_until(self.deadline) => Err(cut_off("it ran past its timeout")),
            () = self.stopping.cancelled() => Err(cut_off("the provider was shut down")),
        };
        if ended.is_err() {
            interrupt(pid, child.wait()).await;
            child.wait().await?;
        }
        let output = String::from_utf8_lossy(&std::fs::read(&path)?).into_owned();
        std::fs::remove_file(path)?;
        std::io::Seek::rewind(&mut errors)?;
        Ok(ended.map(|succeeded| (succeeded, output, std::io::read_to_string(errors).unwrap_or_default())))
    }
}

/// The children of a provisioner outlive Terraform, so its group is ended last.
async fn interrupt(pid: Pid, ended: impl Future) {
    let _ = kill_process(pid, Signal::INT);
    let _ = timeout(GRACE, ended).await;
    let _ = kill_process_group(pid, Signal::KILL);
}

/// Winds down a run that an earlier provider process left behind in this folder.
pub async fn stop_leftover(folder: &Path) {
    let Ok(output) = File::open(folder.join(OUTPUT)) else { return };
    let is_running = || matches!(output.try_lock(), Err(TryLockError::WouldBlock));
    let pid = std::fs::read_to_string(folder.join(PID)).ok().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
    if let Some(pid) = pid.filter(|_| is_running()) {
        let ended = async {
            while is_running() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        interrupt(pid, ended).await;
    }
    let _ = std::fs::remove_file(folder.join(OUTPUT));
}

/// The messages of `-json` output.
pub fn lines(output: &str) -> impl Iterator<Item = Value> {
    output.lines().filter_map(|line| serde_json::from_str(line).ok())
}

pub fn tool(config: &Config, folder: PathBuf, stopping: &CancellationToken) -> Tool {
    let deadline = tokio::time::Instant::now() + config.timeout.unwrap_or(TIMEOUT);
    Tool { binary: config.binary.clone(), folder, deadline, stopping: stopping.clone() }
}
