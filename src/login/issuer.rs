//! The device flow (RFC 8628), and renewing and revoking its tokens.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::future::BoxFuture;
use http::Method;
use jiff::Timestamp;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AsyncHttpClient, ClientId, DeviceAuthorizationUrl, HttpRequest, HttpResponse, RefreshToken, RequestTokenError,
    Scope, StandardDeviceAuthorizationResponse, StandardRevocableToken, StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::sdk::client::{Client, http_client, is_loopback};
use crate::sdk::oidc::{Discovery, LoginOffer};

/// A token is renewed this many seconds before its end, or halfway if it is shorter than twice that.
const MARGIN: i64 = 60;
/// Seconds between tries to renew a token that still works.
const RETRY_PAUSE: i64 = 5;

#[derive(Debug, Serialize, Deserialize)]
struct IdToken {
    id_token: Option<String>,
}

impl oauth2::ExtraTokenFields for IdToken {}

type Tokens = StandardTokenResponse<IdToken, BasicTokenType>;
type OAuth = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

/// Follows no redirect, since requests hold credentials.
struct Http(reqwest::Client);

impl Http {
    fn new(url: &Url, ca: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self(http_client(url, ca)?.timeout(Duration::from_secs(30)).build()?))
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = reqwest::Error;
    type Future = BoxFuture<'c, reqwest::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let answer = self.0.execute(request.try_into()?).await?;
            let mut response = HttpResponse::default();
            *response.status_mut() = answer.status();
            *response.headers_mut() = answer.headers().clone();
            *response.body_mut() = answer.bytes().await?.into();
            Ok(response)
        })
    }
}

/// What the user must do in a browser.
pub struct DeviceCode<'a> {
    /// Who asks them to sign in.
    pub issuer: &'a str,
    /// The page to open.
    pub url: &'a str,
    /// The code to enter or confirm there.
    pub code: &'a str,
}

/// It is kept as it was at the sign-in, so that no later answer of the server can send a refresh token elsewhere.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issuer {
    client_id: String,
    audience: String,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
    ca_file: Option<PathBuf>,
}

/// The tokens of one sign-in. Times are in seconds by this machine's clock, which may differ from the issuer's.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SignIn {
    issuer: Issuer,
    token: String,
    refresh_token: Option<String>,
    renew_at: i64,
    expires_at: i64,
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

/// The seconds that a JWT lives, if it is for `audience`. Verifying it is the server's task.
fn life_for(audience: &str, token: &str) -> Option<i64> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&payload).ok()?;
    let audiences = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
    let issued = claims["iat"].as_f64().unwrap_or(now() as f64);
    let life = claims["exp"].as_f64()? - issued;
    audiences.iter().any(|named| named == audience).then_some(i64::from(life as i32))
}

impl Issuer {
    fn http(&self) -> anyhow::Result<Http> {
        Http::new(&self.token_endpoint.parse()?, self.ca_file.as_deref())
    }

    /// Some issuers make an access token for the server; others only an ID token that names it.
    fn sign_in(self, tokens: &Tokens, earlier_refresh_token: Option<&String>) -> anyhow::Result<SignIn> {
        let candidates = [Some(tokens.access_token().secret()), tokens.extra_fields().id_token.as_ref()];
        let usable = candidates.into_iter().flatten().find_map(|token| Some((token, life_for(&self.audience, token)?)));
        let (token, life) = usable.with_context(|| {
            let advice = "the server's --oidc-client-id, --oidc-scopes or --oidc-parameters must ask for one";
            format!("the issuer gave no JWT for the audience '{}'; {advice}", self.audience)
        })?;
        // Some issuers date their tokens back.
        let life = tokens.expires_in().map_or(life, |span| life.min(span.as_secs().try_into().unwrap_or(life)));
        let expires_at = now() + life;
        Ok(SignIn {
            issuer: self,
            token: token.clone(),
            refresh_token: tokens.refresh_token().map(RefreshToken::secret).or(earlier_refresh_token).cloned(),
            renew_at: expires_at - MARGIN.min(life / 2),
            expires_at,
        })
    }
}

async fn offer_of(server: &Client) -> anyhow::Result<LoginOffer> {
    let offer: LoginOffer = match server.call(Method::GET, "/login", None).await {
        Err(error) if matches!(error.status(), Some(401 | 404)) => {
            anyhow::bail!("{} has no OIDC issuer; sign in with --token-file", server.url())
        }
        other => other?,
    };
    let is_local = |url: &str| url.parse().is_ok_and(|url| is_loopback(&url));
    ensure!(is_local(server.url()) || !is_local(&offer.issuer), "the server names an issuer on your own machine");
    Ok(offer)
}

impl SignIn {
    /// Asks `server` for its issuer, shows the user a code, and waits until they have confirmed it there.
    pub async fn by_device_flow(
        server: &Client,
        issuer_ca: Option<PathBuf>,
        show: impl FnOnce(DeviceCode<'_>),
    ) -> anyhow::Result<Self> {
        let offer = offer_of(server).await?;
        let discovery = Discovery::new(&offer.issuer, issuer_ca.as_deref())?;
        let endpoints = discovery.endpoints(None).await.with_context(|| format!("asking {}", offer.issuer))?;
        let checked = |endpoint: &Option<String>| {
            endpoint.as_deref().map(|endpoint| discovery.checked(&endpoints, endpoint)).transpose()
        };
        let urls = checked(&endpoints.device_authorization_endpoint)?.zip(checked(&endpoints.token_endpoint)?);
        let (device_url, token_url) = urls.with_context(|| format!("{} has no device flow", offer.issuer))?;
        let issuer = Issuer {
            client_id: offer.client_id.clone(),
            audience: offer.audience,
            token_endpoint: token_url.to_string(),
            revocation_endpoint: checked(&endpoints.revocation_endpoint)?.map(String::from),
            ca_file: issuer_ca,
        };
        let http = issuer.http()?;
        let oauth = OAuth::new(ClientId::new(offer.client_id))
            .set_device_authorization_url(DeviceAuthorizationUrl::from_url(device_url))
            .set_token_uri(TokenUrl::from_url(token_url));

        let mut request = oauth.exchange_device_code().add_scopes(offer.scopes.into_iter().map(Scope::new));
        for (name, value) in offer.parameters {
            request = request.add_extra_param(name, value);
        }
        let code: StandardDeviceAuthorizationResponse =
            request.request_async(&http).await.context("asking the issuer for a code")?;
        let url = code.verification_uri_complete().map_or(code.verification_uri().as_str(), |url| url.secret());
        show(DeviceCode { issuer: &offer.issuer, url, code: code.user_code().secret() });
        let waiting = oauth.exchange_device_access_token(&code).request_async(&http, tokio::time::sleep, None);
        let tokens = waiting.await.context("you were not signed in")?;
        issuer.sign_in(&tokens, None)
    }

    pub(super) fn token(&self) -> &str {
        &self.token
    }

    /// Whether it can outlast its first token.
    pub fn is_renewable(&self) -> bool {
        self.refresh_token.is_some()
    }

    pub(super) fn is_due(&self) -> bool {
        now() >= self.renew_at
    }

    pub(super) fn has_expired(&self) -> bool {
        now() >= self.expires_at
    }

    pub(super) fn put_off_renewal(&mut self) {
        self.renew_at = self.expires_at.min(now() + RETRY_PAUSE);
    }

    /// Nothing if the issuer has ended the sign-in.
    pub(super) async fn renewed(&self) -> anyhow::Result<Option<Self>> {
        let Some(refresh_token) = self.refresh_token.clone().map(RefreshToken::new) else { return Ok(None) };
        let http = self.issuer.http()?;
        let oauth = OAuth::new(ClientId::new(self.issuer.client_id.clone()))
            .set_token_uri(TokenUrl::new(self.issuer.token_endpoint.clone())?);
        let answer = oauth.exchange_refresh_token(&refresh_token).request_async(&http).await;
        match answer {
            Err(RequestTokenError::ServerResponse(refusal)) if refusal.error().as_ref() == "invalid_grant" => Ok(None),
            other => self.issuer.clone().sign_in(&other?, self.refresh_token.as_ref()).map(Some),
        }
    }

    /// Ends it at the issuer, if that can be done. The library would refuse an issuer on loopback.
    pub async fn revoke(&self) -> anyhow::Result<()> {
        let (Some(url), Some(token)) = (&self.issuer.revocation_endpoint, &self.refresh_token) else { return Ok(()) };
        let fields = [("token", token.as_str()), ("client_id", &self.issuer.client_id)];
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = self.issuer.http()?.0.post(url).header("content-type", "application/x-www-form-urlencoded");
        request.body(form).send().await?.error_for_status()?;
        Ok(())
    }
}
