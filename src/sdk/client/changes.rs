//! Following the change feed.

use std::time::Duration;

use http::Method;

use super::connection::Client;
use super::outcome::{Error, successful};
use crate::arm::query::escape;
use crate::arm::time::{backoff, duration};
use crate::arm::{Event, ResourceId};

/// Three missed heartbeats mean that the connection is dead.
const SILENCE: Duration = Duration::from_secs(30);

/// The changes of a plane or group, as they happen.
pub struct Changes {
    client: Client,
    scope: ResourceId,
    cursor: String,
    stream: Option<reqwest::Response>,
    received: Vec<u8>,
    consumed: usize,
    failures: u32,
}

impl Client {
    /// Follows the changes after a cursor, such as [`Pages::cursor`](super::Pages::cursor).
    pub fn changes(&self, scope: &ResourceId, cursor: &str) -> Changes {
        Changes {
            client: self.clone(),
            scope: scope.clone(),
            cursor: cursor.to_owned(),
            stream: None,
            received: Vec::new(),
            consumed: 0,
            failures: 0,
        }
    }
}

impl Changes {
    /// The next event. It reconnects for as long as it takes, and loses nothing; it is safe to cancel.
    /// An error is a refusal: with status 410, the cursor is too old and the scope must be listed again.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.parse()? {
                return Ok(event);
            }
            let Some(stream) = &mut self.stream else {
                self.connect().await?;
                continue;
            };
            match tokio::time::timeout(SILENCE, stream.chunk()).await {
                Ok(Ok(Some(chunk))) => {
                    self.received.drain(..std::mem::take(&mut self.consumed));
                    self.received.extend(chunk);
                    self.failures = 0;
                }
                _ => {
                    self.stream = None;
                    self.received = Vec::new();
                    self.consumed = 0;
                }
            }
        }
    }

    fn parse(&mut self) -> Result<Option<Event>, Error> {
        while let Some(length) = self.received[self.consumed..].windows(2).position(|pair| pair == b"\n\n") {
            let block = String::from_utf8_lossy(&self.received[self.consumed..][..length]);
            self.consumed += length + 2;
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
            if let Some(id) = field("id: ") {
                id.clone_into(&mut self.cursor);
            }
            if let Some(data) = field("data: ") {
                return serde_json::from_str(data)
                    .map_err(|error| Error::Transport(format!("an event is unreadable: {error}")));
            }
        }
        Ok(None)
    }

    /// Tries once to connect, unless it is connected.
    pub(crate) async fn connect(&mut self) -> Result<(), Error> {
        if self.stream.is_some() {
            return Ok(());
        }
        if self.failures > 0 {
            tokio::time::sleep(duration(backoff(self.failures.min(6) - 1, fastrand::i64(..)))).await;
        }
        self.failures += 1;
        let target = format!("{}/changes?after={}", self.scope.url_path(), escape(&self.cursor));
        let request = match self.client.request(Method::GET, &target).await {
            Err(Error::Transport(_)) => return Ok(()),
            other => other?.header("accept", "text/event-stream"),
        };
        let Ok(response) = request.send().await else { return Ok(()) };
        let status = response.status();
        let may_pass = status.is_server_error() || status == 429;
        if status.is_success() {
            self.stream = Some(response);
        } else if !may_pass {
            successful(self.client.read(response).await?)?;
        }
        Ok(())
    }
}
