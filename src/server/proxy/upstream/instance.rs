//! One address of a provider: an attempt at a call, and what that shows of its health.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;
use hyper::body::Body as _;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::remote::{self, Remote};
use super::standing::{Sign, Standing};
use super::{Answer, Failure};
use crate::arm::message::Reply;
use crate::sdk::summary::InstanceHealth;
use crate::server::proxy::headers;
use crate::server::proxy::outgoing::Outgoing;
use crate::server::shares::{Party, Shares};

/// The largest reply that is read whole: twice what ARM-RPC allows.
const MAX_REPLY: usize = 16 << 20;
/// A body this small goes to the client in one write with its headers.
const SMALL_REPLY: u64 = 64 << 10;
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

/// What holds for every attempt at one call.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub deadline: Instant,
    /// Whether a large reply is passed on as it arrives.
    pub stream: bool,
    pub shares: &'a Shares,
    pub provider: Party,
}

pub struct Attempt {
    pub outcome: Result<Answer, Failure>,
    pub was_sent: bool,
    /// Whether another address might do better.
    pub has_failed: bool,
}

pub struct Instance {
    pub address: String,
    pub remote: Arc<Remote>,
    pub standing: Mutex<Standing>,
    calls: AtomicUsize,
    is_being_probed: AtomicBool,
}

struct InFlight<'a>(&'a AtomicUsize);

impl<'a> InFlight<'a> {
    fn begin(calls: &'a AtomicUsize) -> Self {
        calls.fetch_add(1, Relaxed);
        Self(calls)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Instance {
    pub fn new(address: &str, remote: Remote, standing: Standing) -> Self {
        Self {
            address: address.to_owned(),
            remote: Arc::new(remote),
            standing: Mutex::new(standing),
            calls: AtomicUsize::new(0),
            is_being_probed: AtomicBool::new(false),
        }
    }

    pub fn calls_in_flight(&self) -> usize {
        self.calls.load(Relaxed)
    }

    pub fn note(&self, sign: Sign) {
        self.standing.lock().note(sign, Instant::now());
    }

    pub fn health(&self) -> InstanceHealth {
        let standing = self.standing.lock();
        InstanceHealth {
            address: Some(self.address.clone()),
            status: standing.status(),
            calls_in_flight: self.calls_in_flight(),
            error: standing.aside.as_ref().map(|aside| aside.error.clone()),
            failing_since: standing.aside.as_ref().map(|aside| aside.since),
        }
    }

    /// Makes the call here, unless there is no connection by `connect_by`.
    pub async fn attempt(&self, request: &Outgoing, terms: Terms<'_>, connect_by: Instant) -> Attempt {
        let _in_flight = InFlight::begin(&self.calls);
        let mut was_sent = false;
        // Pinned here, so that its kilobyte is not copied.
        let in_time = timeout_at(terms.deadline, pin!(self.exchange(request, terms, connect_by, &mut was_sent))).await;
        let outcome = in_time.unwrap_or_else(|_| Err(Failure::timed_out(was_sent)));
        let sign = sign(&outcome, was_sent);
        let has_failed = !matches!(sign, Sign::Answered);
        self.note(sign);
        Attempt { outcome, was_sent, has_failed }
    }

    async fn exchange(
        &self,
        request: &Outgoing,
        terms: Terms<'_>,
        connect_by: Instant,
        was_sent: &mut bool,
    ) -> Result<Answer, Failure> {
        let mut response = self.remote.send(request, connect_by, terms.deadline, was_sent).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            return Err(self.remote.refusal());
        }
        headers::clean_reply(response.headers_mut());
        let is_small = response.body().size_hint().exact().is_some_and(|size| size <= SMALL_REPLY);
        if terms.stream && !is_small {
            return Ok(Answer::Arriving(response));
        }
        let (parts, mut body) = response.into_parts();
        let read = terms.shares.buffers.read(&mut body, MAX_REPLY, Some(terms.provider)).await;
        let read = read.map_err(|refusal| Failure { sent: true, error: refusal })?;
        let body = read.map_err(|error| remote::unreachable(&error, true))?;
        Ok(Answer::Whole(Reply::from_parts(parts, body)))
    }

    /// Opens a connection in the background and sends nothing, if no call has lately shown that one can be had.
    pub fn probe_if_due(self: &Arc<Self>) {
        let is_due = self.standing.lock().needs_probe(Instant::now());
        if !is_due || self.is_being_probed.swap(true, Relaxed) {
            return;
        }
        let instance = self.clone();
        tokio::spawn(async move {
            let connected = instance.remote.connect(Instant::now() + PROBE_PATIENCE).await;
            instance.note(match connected {
                Ok(_) => Sign::Connected,
                Err(failure) => Sign::Unreachable(failure.error.detail.brief()),
            });
            instance.is_being_probed.store(false, Relaxed);
        });
    }
}

fn sign(outcome: &Result<Answer, Failure>, was_sent: bool) -> Sign {
    match outcome {
        // A 501 says what the provider lacks, which its other instances lack too.
        Ok(answer) if answer.status() == StatusCode::NOT_IMPLEMENTED => Sign::Answered,
        Ok(answer) => answer.server_error().map_or(Sign::Answered, Sign::Faulty),
        Err(Failure { error, .. }) if !was_sent => Sign::Unreachable(error.detail.brief()),
        Err(Failure { error, .. }) => match error.status {
            StatusCode::GATEWAY_TIMEOUT => Sign::Silent(error.detail.brief()),
            StatusCode::BAD_GATEWAY => Sign::Faulty(error.detail.brief()),
            // This server had no room for the reply.
            _ => Sign::Answered,
        },
    }
}
