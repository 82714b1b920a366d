//! How Azure's clients find the token endpoint, and the OAuth 2.0 messages that they exchange with it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, CACHE_CONTROL};
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::arm::message::{self, Reply, set, to_json};
use crate::arm::query::Query;
use crate::arm::time::{HOUR, Millis, SECOND};
use crate::arm::{ApiError, header};
use crate::server::api::sessions::Sessions;
use crate::server::model::access::Caller;
use crate::server::model::catalog::principal_key;
use crate::server::model::record::TENANT;

const TOKEN_LIFE: Millis = HOUR;

/// What `az cloud register` reads. `root` is the server's URL.
pub fn cloud(root: &str) -> Reply {
    message::ok(&json!({
        "name": "ucp",
        "resourceManager": root,
        "portal": format!("{root}/console"),
        "suffixes": {},
        "authentication": {"loginEndpoint": format!("{root}/{TENANT}"), "audiences": [root], "tenant": TENANT},
    }))
}

/// Clients insist on each of these URLs, though only the token endpoint is served.
pub fn discovery(root: &str) -> Reply {
    let issuer = format!("{root}/{TENANT}");
    message::ok(&json!({
        "token_endpoint": format!("{issuer}/oauth2/token"),
        "authorization_endpoint": format!("{issuer}/oauth2/authorize"),
        "jwks_uri": format!("{issuer}/discovery/keys"),
        "grant_types_supported": ["client_credentials"],
        "issuer": issuer,
    }))
}

/// An API token and its name, as an OAuth client's secret and ID.
pub struct Credentials {
    name: String,
    pub secret: String,
}

pub fn invalid_client() -> ApiError {
    let message = "The client's ID must be the name of an API token, or admin, and its secret must be that token.";
    ApiError::new(StatusCode::UNAUTHORIZED, "invalid_client", message)
}

impl Credentials {
    pub fn read(headers: &HeaderMap, body: &[u8]) -> Result<Self, ApiError> {
        let form = Query(std::str::from_utf8(body).unwrap_or_default());
        if form.get("grant_type")?.as_deref() != Some("client_credentials") {
            let message = "Send a form with grant_type=client_credentials. For az, use `az login --service-principal`.";
            return Err(ApiError::new(StatusCode::BAD_REQUEST, "unsupported_grant_type", message));
        }
        let in_form = form.get("client_id")?.zip(form.get("client_secret")?);
        let in_form = in_form.map(|(name, secret)| Self { name: name.into(), secret: secret.into() });
        in_form.or_else(|| Self::of_basic_header(headers)).ok_or_else(invalid_client)
    }

    fn of_basic_header(headers: &HeaderMap) -> Option<Self> {
        let encoded = header::text(headers, &AUTHORIZATION)?.strip_prefix("Basic ")?;
        let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        let (name, secret) = pair.split_once(':')?;
        let [name, secret] = [name, secret].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
        Some(Self { name, secret })
    }

    /// Whether they give the name of the caller whom the secret stands for.
    pub fn name(&self, caller: &Caller) -> bool {
        let spellings = [self.name.clone(), format!("token:{}", self.name)];
        spellings.iter().any(|name| principal_key(name) == principal_key(&caller.name))
    }
}

/// Issues an access token, which is a session: it ends early with the token that it was issued for.
pub async fn grant(sessions: Sessions<'_>, caller: &Caller) -> Result<Reply, ApiError> {
    let token = sessions.begin(caller.clone(), TOKEN_LIFE).await?;
    let left = caller.expires().map(|expires| expires.as_millisecond() - jiff::Timestamp::now().as_millisecond());
    let seconds = left.unwrap_or(TOKEN_LIFE).clamp(0, TOKEN_LIFE) / SECOND;
    let mut reply = message::ok(&json!({"access_token": token, "token_type": "Bearer", "expires_in": seconds}));
    set(reply.headers_mut(), CACHE_CONTROL, "no-store");
    Ok(reply)
}

/// An error in the form of RFC 6749, section 5.2.
pub fn refusal(error: ApiError) -> Reply {
    let code = match error.status.as_u16() {
        _ if error.detail.code.contains('_') => error.detail.code.as_str(),
        429 | 500.. => "temporarily_unavailable",
        _ => "invalid_request",
    };
    let body = to_json(&json!({"error": code, "error_description": error.detail.message}));
    Reply::from(error).map(|_| body.into())
}
