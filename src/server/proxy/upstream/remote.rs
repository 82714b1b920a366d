//! Sending one request to a provider that has an address.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, HOST, USER_AGENT};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, timeout_at};
use tokio_rustls::TlsConnector;
use url::{Host, Position, Url};

use super::Failure;
use super::pool::{Addressed, Connection, Pool};
use crate::arm::message::BoxError;
use crate::arm::{ApiError, chain};
use crate::sdk::client;
use crate::server::proxy::outgoing::Outgoing;

pub struct Remote {
    /// Scheme and authority, which HTTP/2 wants in the URI.
    origin: String,
    host: HeaderValue,
    /// The path of the address, with no final slash.
    pub prefix: String,
    authorization: Option<HeaderValue>,
    pool: Pool,
}

impl Remote {
    pub fn new(address: &str, token: Option<&str>, tls: impl FnOnce() -> TlsConnector) -> Result<Self, BoxError> {
        let url = Url::parse(address)?;
        let host = match url.host().ok_or("the address has no host")? {
            Host::Ipv6(address) => address.to_string(),
            other => other.to_string(),
        };
        let mut authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose()?;
        if let Some(value) = &mut authorization {
            value.set_sensitive(true);
        }
        Ok(Self {
            origin: url[..Position::BeforePath].to_owned(),
            host: url[Position::BeforeHost..Position::BeforePath].parse()?,
            prefix: url.path().trim_end_matches('/').to_owned(),
            authorization,
            pool: Pool::new(host, url.port_or_known_default().unwrap_or(80), (url.scheme() == "https").then(tls)),
        })
    }

    /// Opens a connection. The host's name is resolved each time.
    pub async fn connect(&self, by: Instant) -> Result<Connection, Failure> {
        let connected = timeout_at(by, self.pool.connect()).await.map_err(|_| Failure::timed_out(false))?;
        connected.map_err(|error| unreachable(&*error, false))
    }

    /// Sends a request, never after `deadline`. `sent` is set while the provider may have received it.
    pub async fn send(
        self: &Arc<Self>,
        request: &Outgoing,
        connect_by: Instant,
        deadline: Instant,
        sent: &mut bool,
    ) -> Result<Response<Arriving>, Failure> {
        let is_write = !request.method.is_safe();
        let mut may_reuse = true;
        loop {
            let idle = if may_reuse { self.pool.take(is_write) } else { None };
            let reused = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Box::pin(self.connect(connect_by)).await?,
            };
            if !connection.is_ready().await && reused {
                continue;
            }
            self.pool.share(&connection);
            let addressed = self.address(request, connection.is_http2()).map_err(|error| unreachable(&error, false))?;
            // The process may have been stopped for any time since it last looked at the clock.
            let patience = deadline.saturating_duration_since(Instant::now());
            if patience.is_zero() {
                return Err(Failure::timed_out(false));
            }
            *sent = true;
            match connection.send(addressed).await {
                Ok(response) => {
                    let is_reusable = !announces_close(&response) && !connection.is_http2();
                    let home = if is_reusable { Some((self.clone(), connection)) } else { None };
                    return Ok(response.map(|body| Arriving::new(body, home, patience)));
                }
                Err(mut error) => {
                    *sent = error.take_message().is_none();
                    let may_have_effect = is_write && *sent;
                    if may_have_effect || !reused {
                        return Err(unreachable(&error.into_error(), *sent));
                    }
                    may_reuse = false;
                }
            }
        }
    }

    /// What a 401 means. It is about `ucp`'s credentials, since the caller's never reach a provider.
    pub fn refusal(&self) -> Failure {
        let cause =
            if self.authorization.is_some() { "refuses ucp's token" } else { "wants a token, and ucp has none" };
        let message = format!(
            "The provider answered 401: it {cause}. An Owner can set one with `ucp provider register --token-file`."
        );
        Failure { sent: false, error: ApiError::new(StatusCode::BAD_GATEWAY, "ProviderAuthenticationFailed", message) }
    }

    fn address(&self, outgoing: &Outgoing, http2: bool) -> Result<Addressed, http::uri::InvalidUri> {
        let mut request = outgoing.to_request().map(Full::new);
        let headers = request.headers_mut();
        if let Some(value) = &self.authorization {
            headers.insert(AUTHORIZATION, value.clone());
        }
        // Replies are read here, and a request that names no encoding accepts any.
        headers.insert(ACCEPT_ENCODING, const { HeaderValue::from_static("identity") });
        headers.entry(USER_AGENT).or_insert(const { HeaderValue::from_static(client::USER_AGENT) });
        if !http2 {
            headers.insert(HOST, self.host.clone());
        }
        let origin = if http2 { self.origin.as_str() } else { "" };
        if http2 || !self.prefix.is_empty() {
            *request.uri_mut() = format!("{origin}{}{}", self.prefix, outgoing.uri).try_into()?;
        }
        Ok(request)
    }
}

fn announces_close(response: &Response<Incoming>) -> bool {
    let connection = response.headers().get(CONNECTION);
    let says_close = connection.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"));
    says_close || response.version() == http::Version::HTTP_10
}

pub fn unreachable(cause: &(dyn std::error::Error + 'static), sent: bool) -> Failure {
    let what = if sent {
        "The provider's reply broke off, so the outcome is unknown"
    } else {
        "The provider cannot be reached"
    };
    Failure { sent, error: ApiError::new(StatusCode::BAD_GATEWAY, "BadGateway", format!("{what}: {}.", chain(cause))) }
}

/// A response body. It fails if the provider falls silent, and at its end frees the connection for reuse.
pub struct Arriving {
    body: Incoming,
    home: Option<(Arc<Remote>, Connection)>,
    patience: Duration,
    silence: Option<Pin<Box<Sleep>>>,
}

impl Arriving {
    fn new(body: Incoming, home: Option<(Arc<Remote>, Connection)>, patience: Duration) -> Self {
        let mut arriving = Self { body, home, patience, silence: None };
        arriving.free_if(false);
        arriving
    }

    fn free_if(&mut self, ended: bool) {
        let is_done = ended || self.body.is_end_stream();
        if is_done && let Some((remote, connection)) = self.home.take() {
            remote.pool.put_back(connection);
        }
    }
}

impl Body for Arriving {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            let patience = self.patience;
            ready!(self.silence.get_or_insert_with(|| Box::pin(tokio::time::sleep(patience))).as_mut().poll(cx));
            return Poll::Ready(Some(Err("the provider fell silent".into())));
        };
        self.silence = None;
        if !matches!(frame, Some(Err(_))) {
            self.free_if(frame.is_none());
        }
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
