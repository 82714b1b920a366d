//! Signing a browser in without showing it a long-lived token: a ticket that works once, and briefly,
//! is traded for a token that stands for the same caller for a working day, or until it signs out.

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use crate::arm::ApiError;
use crate::arm::message::{self, Reply};
use crate::arm::time::{HOUR, MINUTE, Millis, timestamp};
use crate::sdk::crypto::{new_token, sha256_hex};
use crate::server::jobs::sessions::Session;
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::store::{Batch, Job, Store};

pub const TOKEN_PREFIX: &str = "session_";
const TICKET_LIFE: Millis = 10 * MINUTE;
const SESSION_LIFE: Millis = 8 * HOUR;
/// How many sessions may be made one from another. Each costs a read on every request.
const MAX_GENERATIONS: usize = 8;

/// Whether the caller's session, or one that it was made from, has ended. Other callers cost no read.
pub async fn has_ended(store: &Store, caller: &Caller) -> Result<bool, ApiError> {
    for name in caller.sessions() {
        if store.reader().await?.job::<Session>(name).await?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Ends the caller's session, and with it the tickets and sessions that were made from it.
pub async fn sign_out(store: &Store, caller: &Caller) -> Result<Reply, ApiError> {
    let Some(name) = caller.sessions().last() else {
        return Err(ApiError::bad_request("This token is not a session's. End an API token with `ucp token revoke`."));
    };
    let own = name.clone();
    let end = move |batch: &mut Batch, _: &Catalog| batch.remove_job::<Session>(&own);
    store.update_job::<Session, _>(name, end).await?;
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
        let (ticket, caller) = (format!("ticket_{}", new_token()), caller.clone());
        self.save(&ticket, caller, TICKET_LIFE).await?;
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
        self.store
            .reader()
            .await?
            .job::<Session>(&name)
            .await?
            .filter(|_| ticket.starts_with("ticket_"))
            .ok_or_else(used)?;
        let own = name.clone();
        let take = move |batch: &mut Batch, _: &Catalog| {
            let job = batch.job::<Session>(&own).filter(|job| job.due > batch.at.now)?;
            batch.remove_job::<Session>(&own);
            Some(job.data.0)
        };
        let caller = self.store.update_job::<Session, _>(&name, take).await?.ok_or_else(used)?;
        if has_ended(self.store, &caller).await? {
            return Err(used());
        }
        let (token, principal) = (format!("{TOKEN_PREFIX}{}", new_token()), caller.name.clone());
        self.save(&token, caller, SESSION_LIFE).await?;
        Ok(message::ok(&json!({"token": token, "principal": principal})))
    }

    pub async fn caller(&self, token: &str) -> Result<Option<Caller>, ApiError> {
        let name = self.name(token);
        let Some(job) = self.store.reader().await?.job::<Session>(&name).await? else { return Ok(None) };
        let Session(maker) = job.data;
        if has_ended(self.store, &maker).await? {
            return Ok(None);
        }
        Ok(Some(maker.in_session(name)))
    }

    async fn save(&self, secret: &str, caller: Caller, life: Millis) -> Result<(), ApiError> {
        let (name, own) = (self.name(secret), self.name(secret));
        let save = move |batch: &mut Batch, _: &Catalog| {
            let caller = caller.until(timestamp(batch.at.time().as_millisecond() + SESSION_LIFE));
            batch.put_job(&own, &Job::new(batch.at.now + life, Session(caller)));
        };
        Ok(self.store.update_job::<Session, _>(&name, save).await?)
    }
}
