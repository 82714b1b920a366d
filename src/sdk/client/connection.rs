//! Sending requests to a server, and reading its replies.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::{Host, Url};

use super::outcome::{Error, decode, successful};
use super::token::{TokenFile, TokenSource};
use crate::arm::message::Reply;
use crate::arm::reply::retry_after;
use crate::arm::time::duration;
use crate::arm::{ApiError, ResourceId, chain, deprecation, header};
use crate::sdk::local::{Home, LocalCertificate};

const RETRIES: u32 = 4;
pub(crate) const USER_AGENT: &str = concat!("ucp/", env!("CARGO_PKG_VERSION"));

/// A connection to one plane of a server. Clones share their connections.
///
/// Requests that the server sheds (429, or 503 before anything was forwarded) are retried a few times.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub(super) url: Arc<str>,
    token: Option<Arc<str>>,
    token_source: Option<Arc<dyn TokenSource>>,
    pub(super) plane: ResourceId,
    subscription: Option<ResourceId>,
    /// Set once the server has shown that it has dry runs.
    has_dry_runs: Arc<OnceCell<()>>,
    correlation: Option<Arc<str>>,
    pub(super) is_dry_run: bool,
    is_confined: bool,
    warn: fn(&str),
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(Host::Domain("localhost")),
    }
}

/// An HTTP client for one origin that follows no redirect, so a credential goes nowhere else.
pub(crate) fn http_client(url: &Url, ca: Option<&Path>) -> anyhow::Result<reqwest::ClientBuilder> {
    let mut builder = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10));
    // Plain HTTP needs no roots, and reading the system's takes longer than most commands.
    if ca.is_some() || url.scheme() == "http" {
        let roots = ca.map(crate::sdk::crypto::certificates).transpose()?.unwrap_or_default();
        let roots: Result<Vec<_>, _> = roots.iter().map(|der| reqwest::Certificate::from_der(der)).collect();
        builder = builder.tls_certs_only(roots?);
    }
    Ok(if is_loopback(url) { builder.no_proxy() } else { builder })
}

fn scope_named(parent: &ResourceId, collection: &str, what: &str, name: &str) -> Result<ResourceId, ApiError> {
    match parent.join(&format!("{collection}/{name}")) {
        Ok(id) if id.is_scope() && id.name() == name => Ok(id),
        _ => Err(ApiError::bad_request(format!("'{name}' is not the name of a {what}."))),
    }
}

impl Client {
    /// A client of the plane `local` at `url`.
    pub fn new(url: &str, token: Option<&str>) -> anyhow::Result<Self> {
        Self::with_ca(url, token, None)
    }

    /// The same, trusting only the certificate authorities in a PEM file.
    pub fn with_ca(url: &str, token: Option<&str>, ca: Option<&Path>) -> anyhow::Result<Self> {
        let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let parsed = parsed.with_context(|| format!("'{url}' is not an http or https URL"))?;
        let http = http_client(&parsed, ca)?
            .read_timeout(Duration::from_secs(600))
            .pool_idle_timeout(Duration::from_secs(10))
            .build()?;
        Ok(Self {
            http,
            url: url.trim_end_matches('/').into(),
            token: token.map(|token| token.trim().into()),
            plane: crate::arm::LOCAL_PLANE.parse()?,
            token_source: None,
            subscription: None,
            has_dry_runs: Arc::default(),
            correlation: None,
            is_dry_run: false,
            is_confined: false,
            warn: |warning| tracing::warn!("{warning}"),
        })
    }

    /// Uses `UCP_URL`, `UCP_TOKEN` or `UCP_TOKEN_FILE`, `UCP_CA_FILE`, `UCP_PLANE` and `UCP_SUBSCRIPTION`,
    /// or else the server that this user runs on this machine.
    pub fn from_environment() -> anyhow::Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let home = Home::find().ok();
        let local = home.as_ref().and_then(Home::url);
        let url = variable("UCP_URL").or(local);
        let url = url.context(
            "no local server is running; start one with `ucp serve`, run `ucp login URL`, or set UCP_URL and UCP_TOKEN",
        )?;
        // The local admin token goes to no other server.
        let is_local = home.as_ref().is_some_and(|home| home.serves_at(&url));
        let mut token = variable("UCP_TOKEN");
        let token_file = variable("UCP_TOKEN_FILE");
        anyhow::ensure!(token.is_none() || token_file.is_none(), "set UCP_TOKEN or UCP_TOKEN_FILE, not both");
        if token.is_none() && token_file.is_none() && is_local {
            token = variable("UCP_ADMIN_TOKEN").or_else(|| home?.token());
        }
        let ca = variable("UCP_CA_FILE").map(Into::into).or_else(|| Some(LocalCertificate::of(&url)?.file));
        let mut client = Self::with_ca(&url, token.as_deref(), ca.as_deref())?;
        if let Some(file) = token_file {
            client = client.with_token_source(Arc::new(TokenFile(file.into())));
        }
        let client = client.in_plane(&variable("UCP_PLANE").unwrap_or("local".into()))?;
        match variable("UCP_SUBSCRIPTION") {
            Some(name) => Ok(client.in_subscription(&name)?),
            None => Ok(client),
        }
    }

    /// A client of another plane of the same server.
    pub fn in_plane(&self, name: &str) -> Result<Self, ApiError> {
        let plane = format!("/planes/radius/{name}").parse::<ResourceId>()?.plane();
        let subscription = self.subscription.clone().filter(|_| plane == self.plane);
        Ok(Self { plane, subscription, ..self.clone() })
    }

    /// A client whose groups are those of a subscription.
    pub fn in_subscription(&self, name: &str) -> Result<Self, ApiError> {
        Ok(Self { subscription: Some(self.subscription(name)?), ..self.clone() })
    }

    /// A client whose requests all have this correlation ID, which their events and audit lines then show.
    pub fn correlated(&self, id: &str) -> Self {
        Self { correlation: Some(id.into()), ..self.clone() }
    }

    /// A client that tells `warn` of each use of a deprecated API version, in place of logging it.
    pub fn with_warnings(&self, warn: fn(&str)) -> Self {
        Self { warn, ..self.clone() }
    }

    /// A client whose writes are only checked. They fail on a route, or a server, that has no dry runs.
    pub fn dry_run(&self) -> Self {
        Self { is_dry_run: true, ..self.clone() }
    }

    /// A client for which [`Self::group`] and [`Self::own`] refuse what lies outside its scope.
    pub fn confined(&self) -> Self {
        Self { is_confined: true, ..self.clone() }
    }

    /// The same ID, unless the client is [confined](Self::confined) to a scope that does not hold it.
    pub fn own(&self, id: ResourceId) -> Result<ResourceId, ApiError> {
        if self.is_confined && !crate::arm::is_within(id.key(), self.scope().key()) {
            return Err(ApiError::bad_request(format!("{id} is not in {}, which was asked for.", self.scope())));
        }
        Ok(id)
    }

    /// The server's URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A client that asks `source` for the token of each request.
    pub fn with_token_source(&self, source: Arc<dyn TokenSource>) -> Self {
        Self { token: None, token_source: Some(source), ..self.clone() }
    }

    /// The token that it would send now.
    pub async fn current_token(&self) -> Result<Option<String>, Error> {
        match &self.token_source {
            Some(source) => source.token().await.map(Some),
            None => Ok(self.token().map(String::from)),
        }
    }

    /// The token that it sends, if that never changes.
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// The ID of its plane.
    pub fn plane(&self) -> &ResourceId {
        &self.plane
    }

    /// The ID of its subscription, or else of its plane.
    pub fn scope(&self) -> &ResourceId {
        self.subscription.as_ref().unwrap_or(&self.plane)
    }

    /// The ID of a subscription.
    pub fn subscription(&self, name: &str) -> Result<ResourceId, ApiError> {
        if self.plane.key() != crate::arm::LOCAL_PLANE {
            return Err(ApiError::bad_request("Only the plane local has subscriptions."));
        }
        scope_named(&self.plane, "subscriptions", "subscription", name)
    }

    /// The ID of a group in its scope; or, for `SUBSCRIPTION/GROUP`, in that subscription.
    pub fn group(&self, name: &str) -> Result<ResourceId, ApiError> {
        match name.split_once('/') {
            Some((subscription, name)) => {
                self.own(scope_named(&self.subscription(subscription)?, "resourcegroups", "group", name)?)
            }
            None => scope_named(self.scope(), "resourcegroups", "group", name),
        }
    }

    /// `target` is a path with its query, or a link from a reply. A link is followed on this client's server,
    /// whatever host it names.
    pub(super) async fn request(&self, method: Method, target: &str) -> Result<reqwest::RequestBuilder, Error> {
        let is_link = !target.starts_with('/');
        let path = if is_link { crate::arm::split_at_id(target).map_or(target, |(_, path)| path) } else { target };
        let path = path.trim_start_matches('/');
        let mut url = format!("{}/{path}", self.url);
        if self.is_dry_run && !method.is_safe() {
            url.push(if path.contains('?') { '&' } else { '?' });
            url.push_str("dryRun=true");
        }
        let mut request = self.http.request(method, url);
        if let Some(id) = &self.correlation {
            request = request.header(header::CORRELATION_ID, &**id);
        }
        if let Some(token) = self.current_token().await? {
            request = request.bearer_auth(token);
        }
        Ok(request)
    }

    fn transport(&self, error: reqwest::Error) -> Error {
        let advice = if error.is_connect() { ". Is the server running, and UCP_URL right?" } else { "" };
        Error::Transport(format!("no answer from {}: {}{advice}", self.url, chain(&error.without_url())))
    }

    pub(super) async fn read(&self, mut response: reqwest::Response) -> Result<Reply, Error> {
        let mut reply = crate::arm::message::empty(response.status());
        *reply.headers_mut() = std::mem::take(response.headers_mut());
        if let Some(warning) = deprecation::warning_in(reply.headers()) {
            (self.warn)(&warning);
        }
        *reply.body_mut() = response.bytes().await.map_err(|error| self.transport(error))?;
        Ok(reply)
    }

    /// Release 0.1.0 would ignore the parameter and make the write. It has no `/whoami` either.
    async fn require_dry_runs(&self) -> Result<(), Error> {
        let response = self.request(Method::GET, "/whoami").await?.send().await;
        let reply = self.read(response.map_err(|error| self.transport(error))?).await?;
        if reply.status() == 404 {
            let message = format!("The server at {} has no dry runs, so nothing was sent. Upgrade it.", self.url);
            return Err(ApiError::bad_request(message).into());
        }
        successful(reply).map(drop)
    }

    /// Makes any request, and returns the reply whatever its status. `target` is a path with its query, or a link.
    pub async fn exchange(
        &self,
        method: Method,
        target: &str,
        headers: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<http::Response<bytes::Bytes>, Error> {
        if self.is_dry_run && !method.is_safe() {
            self.has_dry_runs.get_or_try_init(|| self.require_dry_runs()).await?;
        }
        let mut retries = 0;
        loop {
            let mut request = self.request(method.clone(), target).await?;
            for (name, value) in headers {
                request = request.header(*name, *value);
            }
            if let Some(body) = body {
                request = request.json(body);
            }
            let response = request.send().await.map_err(|error| self.transport(error))?;
            let reply = self.read(response).await?;
            let code = header::text(reply.headers(), &header::ERROR_CODE);
            let is_shed = reply.status() == 429 || matches!(code, Some("ServerBusy" | "ProviderBusy" | "ShuttingDown"));
            if !is_shed || retries == RETRIES {
                return Ok(reply);
            }
            let Some(wait) = retry_after(reply.headers()) else { return Ok(reply) };
            retries += 1;
            let jitter = fastrand::i64(0..=wait / 2);
            tokio::time::sleep(duration(wait + jitter)).await;
        }
    }

    /// Makes any request; a status that is not 2xx is an error.
    pub async fn send(
        &self,
        method: Method,
        target: &str,
        body: Option<&Value>,
    ) -> Result<http::Response<bytes::Bytes>, Error> {
        successful(self.exchange(method, target, &[], body).await?)
    }

    /// Makes any request, and reads its JSON.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        body: Option<&Value>,
    ) -> Result<T, Error> {
        decode(&self.send(method, target, body).await?)
    }
}
