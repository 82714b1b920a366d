//! Accepting connections, and ending those that make no progress.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use super::peer::{Door, Peer, Waiting, Watched, stalled};
use super::tls::{Tls, client_name};
use super::{App, pipeline};

/// Room for a 16 KiB URL to be told that it is too long, and for large JWTs.
const MAX_HEAD: usize = 128 << 10;
/// Connections over the limit that are told so; any more are just closed.
const TOLD_AT_ONCE: usize = 512;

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
