//! Signing a browser in without showing it a long-lived token: a ticket that works once, and briefly,
//! is traded for a token that stands for the same caller for a working day, or until it signs out.

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use crate::arm::ApiError;
use crate::arm::message::{self, Reply};
use crate::arm::time::{HOUR, MINUTE, Millis, timestamp};
use crate::sdk::crypto::{new_token, sha256_hex};
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::store::{Batch, Needs, Session, Store};

pub const TOKEN_PREFIX: &str = "session_";
const TICKET_LIFE: Millis = 10 * MINUTE;
const SESSION_LIFE: Millis = 8 * HOUR;
/// How many sessions may be made one from another. Each costs a read on every request.
const MAX_GENERATIONS: usize = 8;

fn needs(name: &str, caller: &Caller) -> Needs {
    Needs::default().value::<Session>(name).on_behalf_of(caller.identity())
}

/// Ends the caller's session, and with it the tickets and sessions that were made from it.
pub async fn sign_out(store: &Store, caller: &Caller) -> Result<Reply, ApiError> {
    let Some(name) = caller.sessions().last() else {
        return Err(ApiError::bad_request("This token is not a session's. End an API token with `ucp token revoke`."));
    };
    let own = name.clone();
    let end = move |batch: &mut Batch, _: &Catalog| batch.remove_value::<Session>(&own);
    store.change(needs(name, caller), end).await?;
    Ok(message::empty(StatusCode::NO_CONTENT))
}

/// `salt` is the admin token, so that changing it ends every session.
pub struct Sessions<'a> {
    pub store: &'a Store,
    pub salt: &'a str,
}

impl Sessions<'_> {
    fn name(&self, secret: &str) -> String {
        sha256_hex([self.salt, secret].concat())
    }

    pub async fn issue_ticket(&self, caller: &Caller) -> Result<Reply, ApiError> {
        if caller.sessions().len() >= MAX_GENERATIONS {
            let message = format!("At most {MAX_GENERATIONS} sessions may be made one from another. Use a token.");
            return Err(ApiError::bad_request(message));
        }
        let ticket = format!("ticket_{}", new_token());
        self.save(&ticket, caller.clone(), TICKET_LIFE).await?;
        Ok(message::ok(&json!({"ticket": ticket})))
    }

    pub async fn redeem(&self, body: &[u8]) -> Result<Reply, ApiError> {
        #[derive(Deserialize)]
        struct Request {
            ticket: String,
        }
        let Request { ticket } = message::parse(body)?;
        let used = || {
            ApiError::new(
                StatusCode::UNAUTHORIZED,
                "InvalidTicket",
                "This link was used, or is too old. Run `ucp console` again.",
            )
        };
        let name = self.name(&ticket);
        // A read first, so that a stranger cannot make the writers wait.
        let found = if ticket.starts_with("ticket_") { self.store.value(&name).await? } else { None };
        let Session(caller) = found.ok_or_else(used)?;
        let own = name.clone();
        let take = move |batch: &mut Batch, _: &Catalog| {
            batch.value::<Session>(&own)?;
            batch.remove_value::<Session>(&own);
            Some(())
        };
        self.store.change(needs(&name, &caller), take).await?.ok_or_else(used)?;
        if self.store.has_session_ended(&caller).await? {
            return Err(used());
        }
        let principal = caller.name.clone();
        let token = self.begin(caller, SESSION_LIFE).await?;
        Ok(message::ok(&json!({"token": token, "principal": principal})))
    }

    /// Makes a session, and returns its token.
    pub async fn begin(&self, caller: Caller, life: Millis) -> Result<String, ApiError> {
        let token = format!("{TOKEN_PREFIX}{}", new_token());
        self.save(&token, caller, life).await?;
        Ok(token)
    }

    pub async fn caller(&self, token: &str) -> Result<Option<Caller>, ApiError> {
        let name = self.name(token);
        let Some(Session(maker)) = self.store.value(&name).await? else { return Ok(None) };
        if self.store.has_session_ended(&maker).await? {
            return Ok(None);
        }
        Ok(Some(maker.in_session(name)))
    }

    async fn save(&self, secret: &str, caller: Caller, life: Millis) -> Result<(), ApiError> {
        let name = self.name(secret);
        let needs = needs(&name, &caller);
        let save = move |batch: &mut Batch, _: &Catalog| {
            let caller = caller.until(timestamp(batch.at.time().as_millisecond() + SESSION_LIFE));
            batch.put_value(&name, &Session(caller), batch.at.now + life);
        };
        Ok(self.store.change(needs, save).await?)
    }
}
