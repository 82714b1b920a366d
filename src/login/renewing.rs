//! Renewing a context's token. Issuers end a sign-in whose refresh token is used twice, so processes take turns.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::StatusCode;
use tokio::sync::Mutex;

use super::contexts::{Contexts, Credential};
use super::issuer::SignIn;
use crate::arm::ApiError;
use crate::sdk::client::{Client, Error, TokenSource};

impl Contexts {
    /// A client of a context's server, which renews its token when that is due.
    pub fn client(&self, name: &str) -> anyhow::Result<Client> {
        let saved = self.get(name)?;
        let client = saved.client()?;
        match saved.credential {
            None => anyhow::bail!("you are signed out of the context '{name}'; run `ucp login --context {name}`"),
            Some(Credential::Token(_)) => Ok(client),
            Some(Credential::Oidc(sign_in)) => {
                Ok(client.with_token_source(Arc::new(Renewing::new(self.clone(), name, &saved.url, *sign_in))))
            }
        }
    }
}

struct Renewing {
    contexts: Contexts,
    name: String,
    url: String,
    latest: Mutex<SignIn>,
}

impl Renewing {
    fn new(contexts: Contexts, name: &str, url: &str, sign_in: SignIn) -> Self {
        Self { contexts, name: name.into(), url: url.into(), latest: Mutex::new(sign_in) }
    }

    async fn current(&self) -> Result<String, Error> {
        let mut latest = self.latest.lock().await;
        if latest.is_due() {
            // On a task of its own, so that a request that is given up cannot lose the new refresh token.
            let renewal = tokio::spawn(renew(self.contexts.clone(), self.name.clone(), self.url.clone()));
            match renewal.await.unwrap_or_else(|error| Err(error.into())) {
                Ok(Some(renewed)) => *latest = renewed,
                _ if !latest.has_expired() => latest.put_off_renewal(),
                Ok(None) => {
                    let message = format!("Your sign-in has ended. Run `ucp login --context {}`.", self.name);
                    return Err(ApiError::new(StatusCode::UNAUTHORIZED, "SignInEnded", message).into());
                }
                Err(error) => return Err(Error::Transport(format!("your token could not be renewed: {error:#}"))),
            }
        }
        Ok(latest.token().into())
    }
}

/// Nothing if the sign-in has ended.
async fn renew(contexts: Contexts, name: String, url: String) -> anyhow::Result<Option<SignIn>> {
    let _lock = contexts.lock(&name).await?;
    // The name may have gone to another server meanwhile.
    let Some(mut saved) = contexts.find(&name)?.filter(|saved| saved.url == url) else { return Ok(None) };
    let Some(Credential::Oidc(sign_in)) = saved.credential else { return Ok(None) };
    if !sign_in.is_due() {
        return Ok(Some(*sign_in));
    }
    let Some(renewed) = sign_in.renewed().await? else { return Ok(None) };
    saved.credential = Some(Credential::Oidc(renewed.clone().into()));
    contexts.save(&name, &saved)?;
    Ok(Some(renewed))
}

impl TokenSource for Renewing {
    fn token(&self) -> BoxFuture<'_, Result<String, Error>> {
        Box::pin(self.current())
    }
}
