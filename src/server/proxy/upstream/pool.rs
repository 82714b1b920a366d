//! Connections to one address of a provider.
//!
//! A write that meets a connection just as the provider closes it has an unknown outcome, and may not
//! be sent again. So writes use only connections that have idled for well under the provider's timeout,
//! which is learned from the connections that it closes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use crate::arm::message::BoxError;

/// Below the shortest idle timeout of common servers, which is two seconds.
const IDLE_FOR_WRITES: Duration = Duration::from_millis(900);
/// A restart looks like a short timeout too, so the lesson is not kept for ever.
const LESSON_KEPT: Duration = Duration::from_secs(300);
/// Even a busy connection is replaced, so that calls follow a name to its new addresses.
const LIFETIME: Duration = Duration::from_secs(30);

pub type Addressed = Request<Full<Bytes>>;

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

pub struct Connection {
    number: u64,
    opened: Instant,
    sender: Sender,
}

impl Connection {
    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub async fn is_ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    /// The error holds the request if none of it was written.
    pub async fn send(&mut self, request: Addressed) -> Result<Response<Incoming>, TrySendError<Addressed>> {
        match &mut self.sender {
            Sender::Http1(sender) => sender.try_send_request(request).await,
            Sender::Http2(sender) => sender.try_send_request(request).await,
        }
    }
}

#[derive(Default)]
struct Idle {
    /// With the time since which each has idled; the freshest is last.
    connections: VecDeque<(Instant, Connection)>,
    /// When the provider last closed an idle connection, and after how long.
    lesson: Option<(Instant, Duration)>,
}

pub struct Pool {
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
    opened: AtomicU64,
    idle: Arc<Mutex<Idle>>,
}

impl Pool {
    pub fn new(host: String, port: u16, tls: Option<TlsConnector>) -> Self {
        Self { host, port, tls, opened: AtomicU64::new(0), idle: Arc::default() }
    }

    pub fn take(&self, is_write: bool) -> Option<Connection> {
        let now = Instant::now();
        let mut idle = self.idle.lock();
        let limit = match idle.lesson.filter(|(when, _)| now - *when < LESSON_KEPT) {
            _ if !is_write => LIFETIME,
            // A timeout this short is no timeout: the provider closes after every reply, without saying so.
            Some((_, timeout)) if timeout < Duration::from_millis(20) => Duration::ZERO,
            Some((_, timeout)) => IDLE_FOR_WRITES.min(timeout / 2),
            None => IDLE_FOR_WRITES,
        };
        // One that is too old is closed, so that each new connection takes the place of an old one.
        let (since, connection) = idle.connections.pop_back()?;
        while idle.connections.pop_front_if(|(since, _)| now - *since > LIFETIME).is_some() {}
        let is_fresh = now - since < limit && now - connection.opened < LIFETIME;
        is_fresh.then_some(connection)
    }

    pub fn put_back(&self, connection: Connection) {
        let now = Instant::now();
        let mut idle = self.idle.lock();
        match &connection.sender {
            Sender::Http1(sender) if sender.is_closed() => idle.lesson = Some((now, Duration::ZERO)),
            _ => idle.connections.push_back((now, connection)),
        }
    }

    /// Puts back a second handle to an HTTP/2 connection, which carries many calls at once.
    pub fn share(&self, connection: &Connection) {
        if let Sender::Http2(sender) = &connection.sender {
            self.put_back(Connection { sender: Sender::Http2(sender.clone()), ..*connection });
        }
    }

    pub async fn connect(&self) -> Result<Connection, BoxError> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return self.handshake(stream, false).await };
        let stream = tls.connect(ServerName::try_from(self.host.clone())?, stream).await?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        self.handshake(stream, http2).await
    }

    async fn handshake(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        http2: bool,
    ) -> Result<Connection, BoxError> {
        let number = self.opened.fetch_add(1, Ordering::Relaxed);
        let stream = TokioIo::new(stream);
        let sender = if http2 {
            let (sender, driver) = http2::handshake(TokioExecutor::new(), stream).await?;
            self.drive(number, driver);
            Sender::Http2(sender)
        } else {
            let (sender, driver) = http1::Builder::new().writev(false).handshake(stream).await?;
            self.drive(number, driver);
            Sender::Http1(sender)
        };
        Ok(Connection { number, opened: Instant::now(), sender })
    }

    fn drive(&self, number: u64, driver: impl Future<Output = hyper::Result<()>> + Send + 'static) {
        let idle = Arc::downgrade(&self.idle);
        tokio::spawn(async move {
            // A call in progress sees the same error.
            let _ = driver.await;
            let Some(idle) = idle.upgrade() else { return };
            let mut idle = idle.lock();
            let index = idle.connections.iter().position(|(_, connection)| connection.number == number);
            if let Some((since, _)) = index.and_then(|index| idle.connections.remove(index)) {
                idle.lesson = Some((Instant::now(), since.elapsed()));
            }
        });
    }
}
