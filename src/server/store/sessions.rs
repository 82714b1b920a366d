//! The sessions of browsers, and the tickets that are traded for them.

use serde::{Deserialize, Serialize};

use super::Store;
use super::error::Error;
use super::values::Expiring;
use crate::server::model::access::Caller;

/// A ticket or a session, and who it stands for.
#[derive(Serialize, Deserialize)]
pub struct Session(pub Caller);

impl Expiring for Session {
    const KIND: &'static str = "session";
}

impl Store {
    /// Whether the caller's session, or one that it was made from, has ended. Other callers cost no read.
    pub async fn has_session_ended(&self, caller: &Caller) -> Result<bool, Error> {
        for name in caller.sessions() {
            if self.value::<Session>(name).await?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
