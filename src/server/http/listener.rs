//! Accepting connections, and ending those that make no progress.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::peer::{Door, Peer, Waiting, Watched};
use super::pipeline::Pipeline;
use super::seats::Seats;
use super::socket::Socket;
use super::tls::{Tls, client_name};

/// Room for a 16 KiB URL to be told that it is too long, and for large JWTs.
const MAX_HEAD: usize = 128 << 10;

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// What one listening socket needs to serve its connections.
pub struct Listener {
    pub door: Door,
    pub tls: Option<Arc<Tls>>,
    pub pipeline: Arc<Pipeline>,
    pub seats: Arc<Seats>,
    pub client_timeout: Duration,
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

impl Listener {
    pub async fn accept(self, socket: TcpListener) {
        let listener = Arc::new(self);
        let mut arrivals = 0;
        while let Some(accepted) = listener.stopping.run_until_cancelled(socket.accept()).await {
            let (stream, address) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "a connection was not accepted");
                    // Most likely the process is out of file descriptors, and a stranger can give one back.
                    let has_made_room = listener.seats.close_oldest_stranger();
                    sleep(Duration::from_millis(if has_made_room { 1 } else { 100 })).await;
                    continue;
                }
            };
            let Ok(local) = stream.local_addr() else { continue };
            arrivals += 1;
            listener.seats.admit(arrivals, |seat| {
                let peer = Peer::new(listener.door, address, local, seat);
                listener.tasks.spawn(listener.clone().handshake(stream, peer)).abort_handle()
            });
        }
    }

    async fn handshake(self: Arc<Self>, stream: TcpStream, mut peer: Peer) {
        let _ = stream.set_nodelay(true);
        let stream = Socket(stream);
        let Some(tls) = &self.tls else { return Box::pin(self.serve(stream, peer)).await };
        let handshake = Box::pin(tls.acceptor().accept(stream));
        let Ok(Ok(stream)) = timeout(self.client_timeout, handshake).await else { return };
        peer.is_tls = true;
        peer.certificate_name = client_name(stream.get_ref().1);
        Box::pin(self.serve(stream, peer)).await;
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Peer) {
        let peer = Arc::new(peer);
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(MAX_HEAD);
        builder.http2().max_header_list_size(MAX_HEAD as u32).max_concurrent_streams(256);
        let service = service_fn(|request| answer(self.pipeline.clone(), Waiting::begin(&peer), request));
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // On a task of its own, so that the connection's many wake-ups do not poll its timers too.
        let (closing, mut close) = oneshot::channel();
        let watchdog = watch(self.stopping.clone(), peer.clone(), self.client_timeout, closing);
        let _watchdog = AbortOnDropHandle::new(tokio::spawn(watchdog));
        tokio::select! {
            biased;
            _ = &mut connection => {}
            _ = &mut close => {
                connection.as_mut().graceful_shutdown();
                tokio::select! {
                    _ = connection => {}
                    () = peer.stalled(Duration::from_secs(1)) => {}
                }
            }
        }
    }
}

async fn answer(
    pipeline: Arc<Pipeline>,
    waiting: Waiting,
    request: Request<Incoming>,
) -> Result<Response<Watched>, Infallible> {
    let response = pipeline.answer(waiting.peer(), request).await;
    Ok(response.map(|body| Watched::new(body, waiting.peer().clone())))
}

/// Says when a connection is to be closed.
async fn watch(stopping: CancellationToken, peer: Arc<Peer>, patience: Duration, closing: oneshot::Sender<()>) {
    stopping.run_until_cancelled(peer.stalled(patience)).await;
    let _ = closing.send(());
}
