//! Running Terraform so that it always gets to save its state.
//!
//! Its output goes to a file and not a pipe, so that it survives our death. It inherits a lock on that
//! file, by which the next provider process knows that it is still running.

use std::fs::{File, TryLockError};
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::config::Config;
use crate::arm::ErrorDetail;

/// How long Terraform has to wind down after an interrupt.
const GRACE: Duration = Duration::from_secs(60);
const OVERTIME: Duration = Duration::from_secs(20);
const TIMEOUT: Duration = Duration::from_secs(3600);
pub const INTERRUPTED: &str = "Interrupted";
const OUTPUT: &str = "output";
const PID: &str = "pid";

const MAX_DIAGNOSTICS: usize = 20;
/// How the names of the environment variables begin that Terraform does not get. A module must not have our token,
/// and the others would log secrets or share one state among all resources.
const WITHHELD: [&str; 6] = ["UCP_", "TF_LOG", "TF_CLI_ARGS", "TF_WORKSPACE", "TF_DATA_DIR", "TF_PLUGIN_CACHE_DIR"];

/// How a command ended.
enum Ending {
    Succeeded { output: String },
    Failed { output: String, errors: String },
    CutOff { why: &'static str },
}

/// OpenTofu or Terraform, for the commands of one run.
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
        INTERRUPTED,
        format!("The run was cut off: {why}. Part of it may have been done; send the request again."),
    )
}

impl Tool {
    pub fn new(config: &Config, folder: PathBuf, stopping: &CancellationToken) -> Self {
        let deadline = Instant::now() + config.timeout.unwrap_or(TIMEOUT);
        Self { binary: config.binary.clone(), folder, deadline, stopping: stopping.clone() }
    }

    /// The same, with a little time of its own if the run has been cut off.
    pub fn in_overtime(&self) -> Self {
        let is_cut_off = self.stopping.is_cancelled() || Instant::now() >= self.deadline;
        if !is_cut_off {
            return self.clone();
        }
        Self { deadline: Instant::now() + OVERTIME, stopping: CancellationToken::new(), ..self.clone() }
    }

    /// Returns what the command printed. An error has Terraform's diagnostics.
    pub async fn run(&self, directory: &Path, arguments: &[&str]) -> Result<String, ErrorDetail> {
        match self.execute(directory, arguments).await {
            Ok(Ending::Succeeded { output }) => Ok(output),
            Ok(Ending::Failed { output, errors }) => {
                let subcommand = arguments.first().copied().unwrap_or_default();
                Err(failure(subcommand, &output, &errors))
            }
            Ok(Ending::CutOff { why }) => Err(cut_off(why)),
            Err(error) => Err(ErrorDetail::new("TerraformNotRun", format!("{error:#}"))),
        }
    }

    async fn execute(&self, directory: &Path, arguments: &[&str]) -> anyhow::Result<Ending> {
        if self.stopping.is_cancelled() {
            return Ok(Ending::CutOff { why: "the provider was shut down" });
        }
        let mut errors = tempfile::tempfile_in(&self.folder)?;
        let output_path = self.folder.join(OUTPUT);
        let output = File::create(&output_path)?;
        output.lock()?;
        let mut child = self.spawn(directory, arguments, output, errors.try_clone()?)?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("the process has no ID")?;
        let _ = std::fs::write(self.folder.join(PID), pid.as_raw_nonzero().to_string());

        let exited = tokio::select! {
            status = child.wait() => match status? {
                status if status.code().is_none() => Err("Terraform was killed"),
                status => Ok(status),
            },
            () = sleep_until(self.deadline) => Err("it ran past its timeout"),
            () = self.stopping.cancelled() => Err("the provider was shut down"),
        };
        let is_running = child.id().is_some();
        if is_running {
            interrupt(pid, child.wait()).await;
            child.wait().await?;
        } else if exited.is_err() {
            let _ = kill_process_group(pid, Signal::KILL);
        }
        let output = String::from_utf8_lossy(&std::fs::read(&output_path)?).into_owned();
        std::fs::remove_file(output_path)?;
        errors.rewind()?;
        Ok(match exited {
            Ok(status) if status.success() => Ending::Succeeded { output },
            Ok(_) => Ending::Failed { output, errors: std::io::read_to_string(errors).unwrap_or_default() },
            Err(why) => Ending::CutOff { why },
        })
    }

    /// Once this returns, only the child has `output` open, and with it the lock.
    fn spawn(&self, directory: &Path, arguments: &[&str], output: File, errors: File) -> anyhow::Result<Child> {
        let mut command = Command::new(&self.binary);
        command.args(arguments).current_dir(directory).process_group(0);
        command.stdin(Stdio::null()).stdout(output).stderr(errors);
        command.env_clear();
        for (name, value) in std::env::vars_os() {
            let is_withheld = WITHHELD.iter().any(|start| name.to_string_lossy().starts_with(start));
            if !is_withheld {
                command.env(name, value);
            }
        }
        command.envs([("TF_IN_AUTOMATION", "1"), ("TF_INPUT", "0"), ("CHECKPOINT_DISABLE", "1")]);
        command.spawn().with_context(|| format!("starting {}", self.binary.display()))
    }
}

fn failure(subcommand: &str, output: &str, errors: &str) -> ErrorDetail {
    let reported = messages(output).filter(|message| message["diagnostic"]["severity"] == "error");
    let details: Vec<_> = reported.take(MAX_DIAGNOSTICS).map(|message| describe(&message["diagnostic"])).collect();
    let cause = details.first().map_or(errors.trim(), |first| &first.message);
    let error = ErrorDetail::new("TerraformFailed", format!("{subcommand} failed. {cause}"));
    ErrorDetail { details, ..error }
}

fn describe(diagnostic: &Value) -> ErrorDetail {
    let summary = diagnostic["summary"].as_str().unwrap_or_default();
    let detail = diagnostic["detail"].as_str().unwrap_or_default();
    let message = format!("{summary}: {detail}");
    let mut error = ErrorDetail::new("Diagnostic", message.trim_end_matches([':', ' ']));
    error.target = diagnostic["address"].as_str().map(Into::into);
    error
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
    if let Some(pid) = saved_pid(folder)
        && is_running()
    {
        let ended = async {
            while is_running() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        interrupt(pid, ended).await;
    }
    let _ = std::fs::remove_file(folder.join(OUTPUT));
}

fn saved_pid(folder: &Path) -> Option<Pid> {
    let text = std::fs::read_to_string(folder.join(PID)).ok()?;
    Pid::from_raw(text.parse().ok()?)
}

/// The messages of `-json` output.
pub fn messages(output: &str) -> impl Iterator<Item = Value> {
    output.lines().filter_map(|line| serde_json::from_str(line).ok())
}
