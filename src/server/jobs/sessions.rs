//! A browser's session or ticket, which the queue drops when it expires.

use crate::server::model::access::Caller;
use crate::server::store::JobState;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Session(pub Caller);

impl JobState for Session {
    const LANE: &'static str = "session";
}
