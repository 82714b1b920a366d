//! The routes that Azure's own clients expect. Each is another way to say something that `ucp` already does.

pub mod locks;
pub mod providers;
pub mod sign_in;
pub mod tags;

use http::{Method, StatusCode};

use crate::arm::ResourceId;
use crate::arm::message::{self, Streamed, streamed};

/// Whether this request asks only if something in a subscription exists.
pub fn is_existence_check(method: &Method, id: &ResourceId) -> bool {
    method == Method::HEAD && id.subscription_key().is_some() && !id.is_collection()
}

/// The answer to such a request, given that to a GET. Azure's clients take any success but 204 for an error.
pub fn existence(read: Streamed) -> Streamed {
    if read.status().is_success() { streamed(message::empty(StatusCode::NO_CONTENT)) } else { read }
}
