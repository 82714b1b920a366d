//! Finding out who calls.

mod oidc;

use std::sync::Arc;

use http::header::{AUTHORIZATION, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, StatusCode};
use oidc::Oidc;

use super::peer::{Door, Peer};
use crate::arm::{ApiError, header};
use crate::sdk::crypto::{same_secret, sha256_hex};
use crate::sdk::oidc::LoginOffer;
use crate::server::api::identity::login_offer;
use crate::server::api::sessions::{self, Sessions};
use crate::server::in_place::pin_in_place;
use crate::server::model::access::{Caller, UNAUTHENTICATED_PROVIDER};
use crate::server::model::catalog::Catalog;
use crate::server::settings::Settings;
use crate::server::store::Store;

pub struct Authenticator {
    admin_token: String,
    admin: Arc<Caller>,
    no_auth: bool,
    front_proxy_names: Vec<String>,
    oidc: Option<Oidc>,
    pub login: Option<LoginOffer>,
}

fn unauthorized(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "InvalidAuthenticationInfo", message)
}

fn bad_token() -> ApiError {
    unauthorized("The token is unknown, revoked or expired. On the server's machine, `ucp env` prints one that works.")
}

impl Authenticator {
    pub fn new(settings: &Settings, admin_token: String) -> anyhow::Result<Self> {
        Ok(Self {
            admin_token,
            admin: Arc::new(Caller::admin("admin")),
            no_auth: settings.no_auth,
            front_proxy_names: settings.front_proxy_names.iter().filter(|name| !name.is_empty()).cloned().collect(),
            oidc: Oidc::new(settings)?,
            login: login_offer(settings)?,
        })
    }

    pub fn sessions<'a>(&'a self, store: &'a Store) -> Sessions<'a> {
        Sessions { store, salt: &self.admin_token }
    }

    pub async fn identify(
        &self,
        store: &Store,
        peer: &Peer,
        host: &Authority,
        headers: &HeaderMap,
        token: Option<&str>,
    ) -> Result<Arc<Caller>, ApiError> {
        let is_open = self.no_auth || peer.door == Door::Providers;
        if is_open {
            refuse_web_pages(peer, host, headers)?;
        }
        if let Some(caller) = self.front_proxy_user(peer, headers) {
            return Ok(Arc::new(caller));
        }
        match token {
            Some(token) if same_secret(token, &self.admin_token) => Ok(self.admin.clone()),
            Some(token) => match pin_in_place(|| self.by_token(store, token)).await {
                // SDKs insist on sending some token.
                Err(_) if self.no_auth && peer.door == Door::Main && !token.starts_with("ucp_") => {
                    Ok(Arc::new(Caller::admin("anonymous")))
                }
                found => found,
            },
            None if peer.door == Door::Providers => {
                Ok(Arc::new(Caller::new(UNAUTHENTICATED_PROVIDER.into(), [], None)))
            }
            None if is_open => Ok(Arc::new(Caller::admin("anonymous"))),
            None if headers.contains_key(AUTHORIZATION) => Err(bad_token()),
            None => Err(unauthorized(
                "Send 'Authorization: Bearer TOKEN'. On the server's machine, `ucp env` prints a token.",
            )),
        }
    }

    /// The caller whom a lasting token stands for. One that expires by itself may not be traded for another.
    pub async fn by_secret(&self, store: &Store, secret: &str) -> Result<Arc<Caller>, ApiError> {
        if same_secret(secret, &self.admin_token) {
            return Ok(self.admin.clone());
        }
        if secret.starts_with("ucp_") { self.by_token(store, secret).await } else { Err(bad_token()) }
    }

    async fn by_token(&self, store: &Store, token: &str) -> Result<Arc<Caller>, ApiError> {
        let caller = match &self.oidc {
            _ if token.starts_with("ucp_") => {
                let hash = sha256_hex(token);
                let find = |catalog: &Catalog| {
                    catalog.token(&hash).and_then(|record| Some(Caller::of_token(record, record.properties()?)))
                };
                Arc::new(store.look_up(|catalog| find(catalog).ok_or_else(bad_token)).await?)
            }
            _ if token.starts_with(sessions::TOKEN_PREFIX) => {
                Arc::new(self.sessions(store).caller(token).await?.ok_or_else(bad_token)?)
            }
            Some(oidc) if token.contains('.') => oidc.identify(token).await?,
            _ => return Err(bad_token()),
        };
        if caller.is_valid(&store.catalog()) { Ok(caller) } else { Err(bad_token()) }
    }

    /// The user that a Kubernetes API server vouches for, if it has proved to be one.
    fn front_proxy_user(&self, peer: &Peer, headers: &HeaderMap) -> Option<Caller> {
        let name = peer.certificate_name.as_ref()?;
        let is_allowed = self.front_proxy_names.is_empty() || self.front_proxy_names.contains(name);
        if !is_allowed {
            return None;
        }
        let user = header::text(headers, &HeaderName::from_static("x-remote-user"))?;
        let groups =
            headers.get_all("x-remote-group").iter().filter_map(|group| std::str::from_utf8(group.as_bytes()).ok());
        Some(Caller::new(format!("k8s:{user}"), groups.map(|group| format!("k8s-group:{group}")), None))
    }
}

/// With no token to ask for, any page in a local browser could call: directly, or by a name that it points at loopback.
fn refuse_web_pages(peer: &Peer, host: &Authority, headers: &HeaderMap) -> Result<(), ApiError> {
    let name = host.host().trim_matches(['[', ']']);
    let is_local = name.eq_ignore_ascii_case("localhost")
        || name.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
    let is_own = |origin: &http::HeaderValue| {
        origin.to_str().ok().and_then(|origin| origin.split_once("://")).is_some_and(|(_, origin)| host == origin)
    };
    let from_elsewhere = headers.get(ORIGIN).is_some_and(|origin| !is_local || !is_own(origin));
    let is_rebound = !is_local && peer.local.ip().is_loopback();
    if from_elsewhere || is_rebound {
        let message = "This listener takes no token, so it refuses requests with a foreign Host or Origin.";
        return Err(ApiError::new(StatusCode::FORBIDDEN, "ForeignOrigin", message));
    }
    Ok(())
}
