//! Refuses a principal that has its share of connections, requests or open streams.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Body;

use super::{Answer, Layered, Next};
use crate::arm::message::Streamed;
use crate::server::http::request::{Arrived, Authenticated};
use crate::server::in_place::pin_in_place;
use crate::server::shares::{Party, SERVED, Share, Shares};

/// A reply this small leaves at once, whether or not the client reads.
const SMALL_REPLY: u64 = 64 << 10;

pub struct Shed {
    pub shares: Arc<Shares>,
}

impl Shed {
    pub fn layer<'a>(&'a self, next: impl Next<'a, Authenticated<'a>>) -> impl Next<'a, Authenticated<'a>> {
        Layered { state: self, next, call: |own, request, next| pin_in_place(|| own.call(request, next)) }
    }

    async fn call<'a>(&self, request: Authenticated<'a>, next: impl Next<'a, Authenticated<'a>>) -> Answer {
        let Arrived { peer, trail, .. } = request.routed.arrived;
        let party = Party::named(request.caller.identity());
        peer.seat.claim(party)?;
        let _place = self.shares.requests.take_one(party)?;

        let response = SERVED.scope(party, next.pass(request)).await?;

        // A write has been made by now, so its reply is never refused.
        let is_small = response.body().size_hint().exact().is_some_and(|size| size <= SMALL_REPLY);
        if is_small || !trail.method.is_safe() {
            return Ok(response);
        }
        Ok(hold_until_sent(response, self.shares.streams.take_one(party)?))
    }
}

fn hold_until_sent(response: Streamed, share: Share) -> Streamed {
    // Of the body's adapters, this one keeps its length.
    let holding = move |error| {
        let _held = &share;
        error
    };
    response.map(|body| body.map_err(holding).boxed_unsync())
}
