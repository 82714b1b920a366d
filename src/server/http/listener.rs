//! Accepting connections, and ending those that make no progress.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use super::tls::{Tls, client_name};
use super::{App, pipeline};
use crate::arm::message::{Body, BoxError};

/// Room for a 16 KiB URL to be told that it is too long, and for large JWTs.
const MAX_HEAD: usize = 128 << 10;
/// Connections over the limit that are told so; any more are just closed.
const TOLD_AT_ONCE: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Door {
    Main,
    /// For providers that send no token.
    Providers,
    Metrics,
}

/// What is known about a connection.
pub struct Peer {
    pub door: Door,
    pub address: SocketAddr,
    pub local: SocketAddr,
    pub is_tls: bool,
    pub certificate_name: Option<String>,
    pub is_over_limit: bool,
    /// How many requests and response bodies are waiting for us rather than for the client.
    waiting: AtomicUsize,
    progress: AtomicUsize,
}

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

pub async fn accept(app: Arc<App>, listener: TcpListener, door: Door, tls: Option<Arc<Tls>>) {
    let open = Arc::new(());
    while let Some(accepted) = app.proxy.stopping.run_until_cancelled(listener.accept()).await {
        let Ok((stream, address)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "a connection was not accepted"))
        else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (count, limit) = (Arc::strong_count(&open), app.settings.max_connections);
        let Some(local) = stream.local_addr().ok().filter(|_| count <= limit + TOLD_AT_ONCE) else { continue };
        let (waiting, progress) = Default::default();
        let peer = Peer {
            door,
            address,
            local,
            is_tls: tls.is_some(),
            certificate_name: None,
            is_over_limit: count > limit,
            waiting,
            progress,
        };
        let (own, tls, open) = (app.clone(), tls.clone(), open.clone());
        app.proxy.tasks.spawn(async move {
            handshake(own, stream, peer, tls).await;
            drop(open);
        });
    }
}

async fn handshake(app: Arc<App>, stream: TcpStream, mut peer: Peer, tls: Option<Arc<Tls>>) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return Box::pin(serve(app, stream, peer)).await };
    if let Ok(Ok(stream)) = timeout(app.settings.client_timeout, Box::pin(tls.acceptor().accept(stream))).await {
        peer.certificate_name = client_name(stream.get_ref().1);
        Box::pin(serve(app, stream, peer)).await;
    }
}

async fn serve(app: Arc<App>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Peer) {
    let peer = Arc::new(peer);
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_HEAD).keep_alive(!peer.is_over_limit);
    builder.http2().max_header_list_size(MAX_HEAD as u32).max_concurrent_streams(256);
    let service = tower::service_fn({
        let (app, peer) = (app.clone(), peer.clone());
        move |request| {
            let (app, waiting) = (app.clone(), Waiting::begin(&peer));
            Box::pin(async move {
                let response = pipeline::answer(app, &waiting.0, request).await;
                Ok::<_, Infallible>(response.map(|body| Watched { body, peer: waiting.0.clone(), waiting: None }))
            })
        }
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
    let patience = if peer.is_over_limit { Duration::from_secs(1) } else { app.settings.client_timeout };
    // On a task of its own, so that the connection's many wake-ups do not poll its timers too.
    let (closing, mut close) = tokio::sync::oneshot::channel();
    let watchdog = tokio::spawn(watch(app.clone(), peer.clone(), patience, closing));
    tokio::select! {
        biased;
        _ = &mut connection => {}
        _ = &mut close => {
            connection.as_mut().graceful_shutdown();
            tokio::select! {
                _ = connection => {}
                () = stalled(&peer, Duration::from_secs(1)) => {}
            }
        }
    }
    watchdog.abort();
}

async fn watch(app: Arc<App>, peer: Arc<Peer>, patience: Duration, closing: tokio::sync::oneshot::Sender<()>) {
    let stalled = async { if peer.is_over_limit { sleep(patience).await } else { stalled(&peer, patience).await } };
    app.proxy.stopping.run_until_cancelled(stalled).await;
    let _ = closing.send(());
}

/// Returns once the client has neither finished a request's head nor read anything for `patience`.
async fn stalled(peer: &Peer, patience: Duration) {
    const LOOKS: u32 = 4;
    let (mut seen, mut quiet) = (peer.progress.load(Relaxed), 0);
    while quiet < LOOKS {
        sleep(patience / LOOKS).await;
        let progress = peer.progress.load(Relaxed);
        quiet = if progress == seen && peer.waiting.load(Relaxed) == 0 { quiet + 1 } else { 0 };
        seen = progress;
    }
}

/// While one exists, the connection's silence is ours and not the client's.
struct Waiting(Arc<Peer>);

impl Waiting {
    fn begin(peer: &Arc<Peer>) -> Self {
        peer.waiting.fetch_add(1, Relaxed);
        Self(peer.clone())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
        self.0.progress.fetch_add(1, Relaxed);
    }
}

/// A response body. hyper asks for more only when the client reads, so each frame is progress.
struct Watched {
    body: Body,
    peer: Arc<Peer>,
    waiting: Option<Waiting>,
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.peer.progress.fetch_add(1, Relaxed);
        self.waiting = polled.is_pending().then(|| Waiting::begin(&self.peer));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
