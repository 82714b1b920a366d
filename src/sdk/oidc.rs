//! Finding an OpenID Connect issuer's endpoints, for the server and for `ucp login`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::redirect::Policy;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use super::client::{http_client, is_loopback};
use super::files::read_token;

const MAX_REDIRECTS: usize = 5;
/// Where a Kubernetes API server has its keys, under each of its names.
const KUBERNETES_KEYS: &str = "/openid/v1/jwks";

/// What a server tells anyone of how its users sign in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginOffer {
    pub issuer: String,
    pub audience: String,
    pub client_id: String,
    pub scopes: Vec<String>,
    /// More parameters of the request for a device code.
    pub parameters: Vec<(String, String)>,
}

#[derive(Deserialize)]
pub struct Endpoints {
    issuer: String,
    pub jwks_uri: String,
    pub device_authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    #[serde(skip)]
    found_at: Option<Url>,
}

pub struct Discovery {
    /// As it must appear in tokens.
    name: String,
    url: Url,
    http: reqwest::Client,
}

/// Whether what is wanted of `issuer` may come from `next`, to which `previous` points.
pub fn may_follow(issuer: &Url, previous: &Url, next: &Url) -> bool {
    if is_loopback(next) && !is_loopback(issuer) {
        return false;
    }
    let stays_plain_on_loopback = previous.scheme() == "http" && next.scheme() == "http" && is_loopback(next);
    next.scheme() == "https" || stays_plain_on_loopback
}

fn redirects(issuer: Url) -> Policy {
    Policy::custom(move |attempt| {
        let previous = attempt.previous().last().unwrap_or(&issuer);
        if attempt.previous().len() > MAX_REDIRECTS {
            attempt.error("there are too many redirects")
        } else if may_follow(&issuer, previous, attempt.url()) {
            attempt.follow()
        } else {
            attempt.error("a redirect leads to plain HTTP, or to loopback from elsewhere")
        }
    })
}

impl Discovery {
    pub fn new(issuer: &str, ca: Option<&Path>) -> anyhow::Result<Self> {
        let url: Url = issuer.parse().context("the issuer must be a URL")?;
        ensure!(may_follow(&url, &url, &url), "the issuer must be an https URL, or on loopback");
        let http = http_client(&url, ca)?.redirect(redirects(url.clone())).timeout(Duration::from_secs(5)).build()?;
        Ok(Self { name: issuer.into(), url, http })
    }

    /// The token goes only to the issuer's own origin; reqwest drops it at a redirect to another.
    async fn get(&self, url: Url, token_file: Option<&Path>) -> anyhow::Result<reqwest::Response> {
        let is_own = url.origin() == self.url.origin();
        let mut request = self.http.get(url);
        if is_own && let Some(file) = token_file {
            request = request.bearer_auth(read_token(file)?);
        }
        Ok(request.send().await?.error_for_status()?)
    }

    pub async fn endpoints(&self, token_file: Option<&Path>) -> anyhow::Result<Endpoints> {
        let url = format!("{}/.well-known/openid-configuration", self.name.trim_end_matches('/'));
        let response = self.get(url.parse()?, token_file).await?;
        let found_at = Some(response.url().clone());
        let endpoints = Endpoints { found_at, ..response.json().await? };
        let name = &endpoints.issuer;
        ensure!(*name == self.name, "the issuer calls itself {name}, and --oidc-issuer must say exactly that");
        Ok(endpoints)
    }

    /// One of the endpoints, if it is safe to call.
    pub fn checked(&self, endpoints: &Endpoints, endpoint: &str) -> anyhow::Result<Url> {
        let url = endpoint.parse()?;
        let is_safe = may_follow(&self.url, endpoints.found_at.as_ref().unwrap_or(&self.url), &url);
        ensure!(is_safe, "its endpoint {url} is not https, or is on loopback while the issuer is not");
        Ok(url)
    }

    pub async fn keys<T: DeserializeOwned>(&self, token_file: Option<&Path>) -> anyhow::Result<T> {
        let endpoints = self.endpoints(token_file).await?;
        let mut url = self.checked(&endpoints, &endpoints.jwks_uri)?;
        // Kubernetes names one node's address here, to which the token must not go.
        if token_file.is_some() && url.path() == KUBERNETES_KEYS {
            url = self.url.join(KUBERNETES_KEYS)?;
        }
        Ok(self.get(url, token_file).await?.json().await?)
    }
}

#[cfg(test)]
mod tests {
    use super::may_follow;

    #[test]
    fn keys_never_come_by_a_weaker_way() {
        for (issuer, previous, next, is_followed) in [
            ("https://a.test", "https://a.test", "https://b.test", true),
            ("https://a.test", "https://a.test", "http://a.test", false),
            ("https://a.test", "https://a.test", "https://localhost", false),
            ("https://localhost", "https://localhost", "http://localhost", false),
            ("http://localhost", "http://localhost", "http://127.0.0.1:1", true),
            ("http://localhost", "http://localhost", "http://a.test", false),
            ("http://localhost", "https://a.test", "http://localhost", false),
        ] {
            let [issuer, previous, next] = [issuer, previous, next].map(|url| url.parse().unwrap());
            assert_eq!(may_follow(&issuer, &previous, &next), is_followed, "{issuer} {previous} {next}");
        }
    }
}
