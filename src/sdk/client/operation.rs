//! Following an operation to its end.

use http::Method;
use serde_json::Value;

use super::connection::Client;
use super::outcome::{Error, decode, found};
use crate::arm::message::Reply;
use crate::arm::reply::{Envelope, Poll, PollStyle, Progress, Setback, Verdict, classify, progress, sighting};
use crate::arm::time::{Millis, SECOND, backoff, duration};
use crate::arm::{ErrorDetail, OperationStatus, ResourceId, header};

/// Polls that may fail in a row: about three minutes of a server being away.
const MAX_SETBACKS: u32 = 14;

/// A write that was accepted, and may still be running. `ucp` follows it to its end whether or not anyone waits.
pub struct Operation {
    client: Client,
    method: Method,
    /// The path and query that read the resource.
    resource: String,
    reply: Reply,
    verdict: Verdict,
}

impl Operation {
    pub(crate) fn new(client: &Client, method: Method, id: &ResourceId, resource: String, reply: Reply) -> Self {
        let verdict = match classify(&method, id, &reply) {
            _ if client.is_dry_run => Verdict::Done,
            // It was accepted with nothing to poll, so only the resource can tell when it has gone.
            Verdict::Unknown(_) if method == Method::DELETE => {
                Verdict::Running { poll: None, resource: None, retry_after: None }
            }
            verdict => verdict,
        };
        Self { client: client.clone(), verdict, method, resource, reply }
    }

    /// Whether the first reply said that the work goes on.
    pub fn is_running(&self) -> bool {
        matches!(self.verdict, Verdict::Running { .. })
    }

    /// The first reply's status: for a DELETE, 204 means that there was nothing to delete.
    pub fn status(&self) -> u16 {
        self.reply.status().as_u16()
    }

    /// The first reply's body; `null` if it has none.
    pub fn body(&self) -> Value {
        decode(&self.reply).unwrap_or_default()
    }

    /// Waits for the end. Returns the resource after a PUT or PATCH, and otherwise the result, if there is one.
    pub async fn wait(self) -> Result<Value, Error> {
        self.wait_with(|_| ()).await
    }

    /// The same, telling of each status that it reads.
    pub async fn wait_with(self, mut report: impl FnMut(&OperationStatus)) -> Result<Value, Error> {
        let Verdict::Running { mut poll, retry_after: mut asked, .. } = self.verdict.clone() else {
            return self.outcome(self.body());
        };
        let mut polls = 0;
        let mut setbacks = 0;
        let last = loop {
            tokio::time::sleep(duration(pause(asked, polls, setbacks))).await;
            polls += 1;
            let target = poll.as_ref().map_or(&self.resource, |poll| &poll.url);
            let reply = self.client.exchange(Method::GET, target, &[], None).await;
            let step = match (&reply, &poll) {
                (Err(error), _) => Progress::Retry(ErrorDetail::new("NoAnswer", error.to_string()).into()),
                (Ok(reply), Some(poll)) => progress(poll.style, reply),
                (Ok(reply), None) if self.method == Method::DELETE => match sighting(reply) {
                    Ok(None) => return Ok(Value::Null),
                    Ok(Some(resource)) => while_still_there(&resource),
                    Err(setback) => Progress::Retry(setback),
                },
                (Ok(reply), None) => watched(reply, self.status() == 202),
            };
            let polls_status = matches!(poll, Some(Poll { style: PollStyle::Status, .. }));
            if polls_status
                && let Ok(reply) = &reply
                && let Ok(status) = decode(reply)
            {
                report(&status);
            }
            match step {
                Progress::Running { moved_to, retry_after } => {
                    if let Some(poll) = &mut poll
                        && let Some(url) = moved_to
                    {
                        poll.url = url;
                    }
                    asked = retry_after.or(asked);
                    setbacks = 0;
                }
                Progress::Retry(setback) if setbacks < MAX_SETBACKS => {
                    asked = setback.retry_after;
                    setbacks += 1;
                }
                Progress::Retry(Setback { error, .. }) | Progress::Lost(error) => {
                    return Err(Error::Transport(format!(
                        "the operation's status cannot be read, and it may still be running: {error}"
                    )));
                }
                Progress::Failed(error) => return Err(Error::Failed(error.into())),
                Progress::Succeeded => break decode(&reply?).unwrap_or_default(),
            }
        };
        let result_url = header::text(self.reply.headers(), &http::header::LOCATION);
        let result = match (&self.method, poll.map(|poll| poll.style)) {
            (&Method::PUT | &Method::PATCH, Some(_)) => Some(self.resource.as_str()),
            (&Method::POST, Some(PollStyle::Status)) => result_url,
            _ => None,
        };
        let Some(target) = result else { return self.outcome(last) };
        let result: Option<Value> = found(self.client.call(Method::GET, target, None).await)?;
        Ok(result.filter(|result| !result.is_null()).unwrap_or(last))
    }

    /// A write that leaves its resource `Failed` has failed, whatever the HTTP status. A dry run may show an old state.
    fn outcome(&self, body: Value) -> Result<Value, Error> {
        let has_written = matches!(self.method, Method::PUT | Method::PATCH) && !self.client.is_dry_run;
        match body["properties"]["provisioningState"].as_str() {
            Some(state @ ("Failed" | "Canceled")) if has_written => {
                let given = serde_json::from_value(body["provisioningError"].clone());
                let error =
                    given.unwrap_or_else(|_| ErrorDetail::new(state, format!("The resource's state is {state}.")));
                Err(Error::Failed(error.into()))
            }
            _ => Ok(body),
        }
    }
}

/// A wait of one second is the least that a provider can ask for, so the first polls after it come sooner.
fn pause(asked: Option<Millis>, polls: u32, setbacks: u32) -> Millis {
    match asked {
        Some(asked) if asked > SECOND => asked,
        _ if setbacks > 0 => backoff(setbacks, polls.into()),
        _ => (backoff(polls, 0) / 10).min(asked.unwrap_or(Millis::MAX)),
    }
}

/// What a GET of the resource says of an operation that has no URL of its own.
fn watched(reply: &Reply, may_be_absent: bool) -> Progress {
    let running = Progress::Running { moved_to: None, retry_after: None };
    match reply.status().as_u16() {
        404 if may_be_absent => running,
        200 if Envelope::parse(reply.body()).is_some_and(|resource| resource.is_running()) => running,
        _ => progress(PollStyle::Location, reply),
    }
}

/// What a resource that is still there says of its deletion. One that stays at rest is not waited for without end.
fn while_still_there(resource: &Envelope) -> Progress {
    if resource.is_running() {
        return Progress::Running { moved_to: None, retry_after: None };
    }
    Progress::Retry(ErrorDetail::new("NotDeleted", "The resource is still there.").into())
}
