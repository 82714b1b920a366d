//! `ucp resource wait`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::bail;
use serde_json::{Value, json};
use ucp::{Client, Error};

use super::subject::Subject;
use crate::cli::arguments::short;
use crate::cli::assignment::Assignment;
use crate::cli::context::Context;
use crate::cli::output::text;
use crate::cli::target::Target;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Wait {
    #[command(flatten)]
    target: Target,
    /// succeeded, failed, exists, deleted, or PATH=VALUE
    #[arg(long = "for", value_name = "CONDITION", default_value = "succeeded")]
    condition: Condition,
    /// Then the command fails
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Clone)]
enum Condition {
    State(&'static str),
    Exists,
    Deleted,
    Field(Assignment),
}

impl FromStr for Condition {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(match text.to_lowercase().as_str() {
            "succeeded" => Self::State("Succeeded"),
            "failed" => Self::State("Failed"),
            "exists" => Self::Exists,
            "deleted" => Self::Deleted,
            _ if text.contains('=') => Self::Field(text.parse()?),
            _ => bail!("expected succeeded, failed, exists, deleted or PATH=VALUE"),
        })
    }
}

fn state_of(resource: &Value) -> &str {
    resource["properties"]["provisioningState"].as_str().unwrap_or("Succeeded")
}

/// `2.0` and `2` are one number. Large integers are not compared as floats, which would round them.
fn is_same(one: &Value, other: &Value) -> bool {
    let has_float = one.is_f64() || other.is_f64();
    if has_float { one.as_f64() == other.as_f64() } else { one == other }
}

impl Condition {
    /// It is an error if waiting longer cannot help.
    fn is_met(&self, subject: &Subject, resource: Option<&Value>) -> anyhow::Result<bool> {
        let resource = match (self, resource) {
            (Self::Exists, _) => return Ok(resource.is_some()),
            (Self::Deleted, _) => return Ok(resource.is_none()),
            (_, None) => bail!("{} was not found; `--for exists` waits for it", subject.id),
            (_, Some(resource)) => resource,
        };
        let state = state_of(resource);
        let is_met = match self {
            Self::Field(Assignment { path, text: wanted }) => {
                let is_wanted = |value: &Value| {
                    let means_the_same = serde_json::from_str(wanted).is_ok_and(|parsed| is_same(&parsed, value));
                    means_the_same || text(value) == *wanted
                };
                subject.locate(path, resource)?.get(resource).is_some_and(is_wanted)
            }
            _ => matches!(self, Self::State(wanted) if state.eq_ignore_ascii_case(wanted)),
        };
        let has_failed = state.eq_ignore_ascii_case("Failed") || state.eq_ignore_ascii_case("Canceled");
        if has_failed && !is_met {
            let cause = resource["provisioningError"]["message"].as_str().unwrap_or("its provider gives no cause");
            bail!("{} is {state}: {cause}", short(&subject.id));
        }
        Ok(is_met)
    }
}

impl Wait {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let subject = Subject::find(client, &self.target).await?;
        let name = short(&subject.id);
        let mut last_seen = "there was no answer".to_owned();
        // Even the shortest timeout allows one look.
        let timeout = self.timeout.max(Duration::from_secs(1));
        let Ok(resource) = tokio::time::timeout(timeout, self.poll(client, &subject, &mut last_seen)).await else {
            bail!("timed out after {} of waiting for {name}: {last_seen}", humantime::format_duration(self.timeout));
        };
        match resource? {
            Some(resource) => output.done(&resource, format_args!("{name}: {}", state_of(&resource))),
            None => output.done(&json!({"id": subject.id, "deleted": true}), format_args!("There is no {name}")),
        }
    }

    async fn poll(&self, client: &Client, subject: &Subject, last_seen: &mut String) -> anyhow::Result<Option<Value>> {
        let mut pause = FIRST_PAUSE;
        loop {
            *last_seen = match client.get::<Value>(&subject.id, &subject.version).await {
                Ok(resource) if self.condition.is_met(subject, resource.as_ref())? => return Ok(resource),
                Ok(resource) => format!("it is {}", resource.as_ref().map_or("absent", state_of)),
                Err(error) if may_pass(&error) => error.to_string(),
                Err(error) => return Err(error.into()),
            };
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

fn may_pass(error: &Error) -> bool {
    error.status().is_none_or(|status| status == 429 || status >= 500)
}
