//! A rate limit for each principal, on this replica. A caller may use one second's allowance at once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;

use crate::arm::ApiError;
use crate::server::model::access::Caller;

const BURST: Duration = Duration::from_secs(1);

pub struct RateLimit {
    per_second: usize,
    /// When each principal's allowance will be whole again.
    whole_at: Mutex<HashMap<String, Instant>>,
}

impl RateLimit {
    pub fn new(per_second: usize) -> Self {
        Self { per_second, whole_at: Mutex::default() }
    }

    pub fn admit(&self, caller: &Caller) -> Result<(), ApiError> {
        let (now, mut whole_at) = (Instant::now(), self.whole_at.lock());
        if whole_at.len() == whole_at.capacity() {
            whole_at.retain(|_, time| *time > now);
        }
        let time = whole_at.entry(caller.identity().to_owned()).or_insert(now);
        let next = now.max(*time) + BURST.div_f64(self.per_second as f64);
        if next > now + BURST {
            let message = format!("{} may make {} requests a second.", caller.name, self.per_second);
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message));
        }
        *time = next;
        Ok(())
    }
}
