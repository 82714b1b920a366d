//! JWTs of one OpenID Connect issuer.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use parking_lot::{Mutex, RwLock};
use serde::Deserialize;
use serde_json::Value;

use super::unauthorized;
use crate::arm::ApiError;
use crate::sdk::files::read_token;
use crate::sdk::oidc::Discovery;
use crate::server::model::access::Caller;
use crate::server::settings::Settings;

/// A key that the issuer withdraws works for about this long more.
const KEYS_KEPT: Duration = Duration::from_secs(300);
/// Made-up key IDs cannot make us ask the issuer more often than this.
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
const MAX_REMEMBERED: usize = 4096;

pub struct Oidc(Arc<Issuer>);

struct Issuer {
    url: String,
    audience: String,
    groups_claim: String,
    discovery: Discovery,
    token_file: Option<PathBuf>,
    keys: RwLock<Vec<(Option<String>, DecodingKey)>>,
    /// When the last fetch began, and whether it worked. Held during a fetch.
    last_fetch: tokio::sync::Mutex<Option<(Instant, bool)>>,
    /// Tokens that were verified with the present keys, since a signature costs more than the rest of a request.
    verified: Mutex<HashMap<[u8; 32], Arc<Caller>>>,
}

impl Oidc {
    pub fn new(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let Some((url, audience)) = settings.oidc_issuer.clone().zip(settings.oidc_audience.clone()) else {
            return Ok(None);
        };
        let discovery = Discovery::new(&url, settings.oidc_ca.as_deref()).context("--oidc-issuer")?;
        let token_file = settings.oidc_token_file.clone();
        token_file.as_deref().map(read_token).transpose().context("--oidc-token-file")?;
        let issuer = Arc::new(Issuer {
            url,
            audience,
            groups_claim: settings.oidc_groups_claim.clone(),
            discovery,
            token_file,
            keys: Default::default(),
            last_fetch: Default::default(),
            verified: Default::default(),
        });
        let weak = Arc::downgrade(&issuer);
        tokio::spawn(async move {
            while let Some(issuer) = weak.upgrade() {
                issuer.refresh().await;
                drop(issuer);
                tokio::time::sleep(KEYS_KEPT).await;
            }
        });
        Ok(Some(Self(issuer)))
    }

    /// The caller's own expiry is checked on each use.
    pub async fn identify(&self, token: &str) -> Result<Arc<Caller>, ApiError> {
        let issuer = &self.0;
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, token.as_bytes())
            .as_ref()
            .try_into()
            .map_err(ApiError::internal)?;
        if let Some(caller) = issuer.verified.lock().get(&digest) {
            return Ok(caller.clone());
        }
        let refused = |reason: &dyn std::fmt::Display| unauthorized(format!("The JWT is refused: {reason}."));
        let header = jsonwebtoken::decode_header(token).map_err(|error| refused(&error))?;
        let candidates = || -> Vec<DecodingKey> {
            let fits = |id: &Option<String>, key: &DecodingKey| {
                key.family().algorithms().contains(&header.alg) && (header.kid.is_none() || *id == header.kid)
            };
            issuer.keys.read().iter().filter(|(id, key)| fits(id, key)).map(|(_, key)| key.clone()).collect()
        };
        if candidates().is_empty() && !issuer.refresh().await {
            return Err(ApiError::unavailable("IssuerUnavailable", "The OIDC issuer's keys could not be fetched."));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&issuer.url]);
        validation.set_audience(&[&issuer.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.validate_nbf = true;
        let decoded =
            candidates().iter().map(|key| jsonwebtoken::decode::<Value>(token, key, &validation)).reduce(Result::or);
        let claims =
            decoded.ok_or_else(|| refused(&"the issuer has no such key"))?.map_err(|error| refused(&error))?.claims;
        let caller = Arc::new(issuer.caller(&claims).ok_or_else(|| refused(&"its 'sub' or 'exp' is not usable"))?);
        let mut verified = issuer.verified.lock();
        if verified.len() >= MAX_REMEMBERED {
            verified.clear();
        }
        verified.insert(digest, caller.clone());
        Ok(caller)
    }
}

impl Issuer {
    fn caller(&self, claims: &Value) -> Option<Caller> {
        let subject =
            claims["sub"].as_str().filter(|subject| !subject.is_empty() && !subject.contains(char::is_control))?;
        let expires = Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()?;
        let groups = &claims[&self.groups_claim];
        let groups =
            groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice).iter().filter_map(Value::as_str);
        Some(Caller::new(format!("oidc:{subject}"), groups.map(|group| format!("oidc-group:{group}")), Some(expires)))
    }

    /// Fetches the keys as they are after this call began. Returns whether that worked; the old ones stay if not.
    async fn refresh(&self) -> bool {
        let asked = Instant::now();
        let mut last = self.last_fetch.lock().await;
        match *last {
            Some((began, worked)) if began >= asked => return worked,
            Some((began, _)) => tokio::time::sleep_until((began + BETWEEN_FETCHES).into()).await,
            None => {}
        }
        let began = Instant::now();
        let fetched = self.fetch().await;
        if let Err(error) = &fetched {
            tracing::warn!(error = format!("{error:#}"), "the OIDC keys were not fetched");
        }
        *last = Some((began, fetched.is_ok()));
        fetched.is_ok()
    }

    async fn fetch(&self) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let KeySet { keys } = self.discovery.keys(self.token_file.as_deref()).await?;
        *self.keys.write() = keys.into_iter().filter_map(signing_key).collect();
        self.verified.lock().clear();
        Ok(())
    }
}

/// A key with its ID, if it is fit to verify a token.
fn signing_key(jwk: Value) -> Option<(Option<String>, DecodingKey)> {
    let jwk: Jwk = serde_json::from_value(jwk).ok()?;
    let key = DecodingKey::from_jwk(&jwk).ok()?;
    let is_for_encryption = jwk.common.public_key_use == Some(PublicKeyUse::Encryption);
    // Anyone can read the key set, so a shared secret in it would let anyone sign.
    let is_shared_secret = key.family() == AlgorithmFamily::Hmac;
    if is_for_encryption || is_shared_secret {
        return None;
    }
    Some((jwk.common.key_id, key))
}
