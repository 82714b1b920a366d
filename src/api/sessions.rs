//! Signing a browser in without showing it a long-lived token: a ticket that works once, and briefly,
//! is traded for a token that stands for the same caller for a working day.

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::arm::ApiError;
use crate::arm::message::{self, Reply};
use crate::arm::time::{HOUR, MINUTE, Millis, timestamp};
use crate::crypto::{new_token, sha256_hex};
use crate::model::access::Caller;
use crate::model::catalog::Catalog;
use crate::store::{Batch, Job, JobData, Store};

pub const TOKEN_PREFIX: &str = "session_";
const TICKET_LIFE: Millis = 10 * MINUTE;
const SESSION_LIFE: Millis = 8 * HOUR;

#[derive(Serialize, Deserialize)]
pub struct Session(Caller);

impl JobData for Session {
    const LANE: &'static str = "session";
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
        let (token, principal) = (format!("{TOKEN_PREFIX}{}", new_token()), caller.name.clone());
        self.save(&token, caller, SESSION_LIFE).await?;
        Ok(message::ok(&json!({"token": token, "principal": principal})))
    }

    pub async fn caller(&self, token: &str) -> Result<Option<Caller>, ApiError> {
        Ok(self.store.reader().await?.job::<Session>(&self.name(token)).await?.map(|job| job.data.0))
    }

    async fn save(&self, secret: &str, caller: Caller, life: Millis) -> Result<(), ApiError> {
        let (name, own) = (self.name(secret), self.name(secret));
        let save = move |batch: &mut Batch, _: &Catalog| {
            let caller = caller.until(timestamp(batch.at.now + SESSION_LIFE));
            batch.put_job(&own, &Job::new(batch.at.now + life, Session(caller)));
        };
        Ok(self.store.update_job::<Session, _>(&name, save).await?)
    }
}
