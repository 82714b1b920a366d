//! What is known about a connection, and whether its client makes progress.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::seats::Seat;
use crate::arm::message::{Body, BoxError};

const SIGN_INS_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Door {
    Main,
    /// For providers that send no token.
    Providers,
    Metrics,
    /// For the server's calls to itself as it starts.
    Own,
}

/// What is known about a connection.
pub struct Peer {
    pub door: Door,
    pub address: SocketAddr,
    /// The same as text, for each of its audit lines.
    pub shown_address: String,
    pub local: SocketAddr,
    pub is_tls: bool,
    pub certificate_name: Option<String>,
    pub seat: Seat,
    /// Sign-ins need no token, so each connection has its own limit of them.
    pub sign_ins: Semaphore,
    /// How many requests and response bodies are waiting for us rather than for the client.
    waiting: AtomicUsize,
    progress: AtomicUsize,
}

impl Peer {
    pub fn new(door: Door, address: SocketAddr, local: SocketAddr, seat: Seat) -> Self {
        Self {
            door,
            address,
            shown_address: address.to_string(),
            local,
            is_tls: false,
            certificate_name: None,
            seat,
            sign_ins: Semaphore::new(SIGN_INS_AT_ONCE),
            waiting: AtomicUsize::new(0),
            progress: AtomicUsize::new(0),
        }
    }

    /// Returns once the client has neither finished a request's head nor read anything for `patience`.
    pub async fn stalled(&self, patience: Duration) {
        const LOOKS: u32 = 4;
        let mut seen = self.progress.load(Relaxed);
        let mut quiet_looks = 0;
        while quiet_looks < LOOKS {
            sleep(patience / LOOKS).await;
            let progress = self.progress.load(Relaxed);
            let is_quiet = progress == seen && self.waiting.load(Relaxed) == 0;
            quiet_looks = if is_quiet { quiet_looks + 1 } else { 0 };
            seen = progress;
        }
    }
}

/// While one exists, the connection's silence is ours and not the client's.
pub struct Waiting(Arc<Peer>);

impl Waiting {
    pub fn begin(peer: &Arc<Peer>) -> Self {
        peer.waiting.fetch_add(1, Relaxed);
        Self(peer.clone())
    }

    pub fn peer(&self) -> &Arc<Peer> {
        &self.0
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
        self.0.progress.fetch_add(1, Relaxed);
    }
}

/// A response body. hyper asks for more only when the client reads, so each frame is progress.
pub struct Watched {
    body: Body,
    peer: Arc<Peer>,
    waiting: Option<Waiting>,
}

impl Watched {
    pub fn new(body: Body, peer: Arc<Peer>) -> Self {
        Self { body, peer, waiting: None }
    }
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.peer.progress.fetch_add(1, Relaxed);
        self.waiting = if polled.is_pending() { Some(Waiting::begin(&self.peer)) } else { None };
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
