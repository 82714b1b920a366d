//! Trades a ticket for a session. The ticket is in the body, so this caller has no token yet.

use std::sync::Arc;

use super::body::BodyReader;
use super::{Answer, Layered, Next, pass_on};
use crate::arm::ApiError;
use crate::arm::message::streamed;
use crate::server::http::auth::Authenticator;
use crate::server::http::request::{Arrived, Routed};
use crate::server::http::routes::Destination;
use crate::server::shares::Shares;
use crate::server::store::Store;

const MAX_BODY: usize = 1024;

pub struct SignIn {
    pub auth: Arc<Authenticator>,
    pub store: Arc<Store>,
    pub bodies: BodyReader,
    pub shares: Arc<Shares>,
}

impl SignIn {
    pub fn layer<'a>(&'a self, next: impl Next<Routed<'a>> + 'a) -> impl Next<Routed<'a>> {
        Layered { state: self, next, call: |own, request, next| Box::pin(own.call(request, next)) }
    }

    async fn call<'a>(&self, request: Routed<'a>, next: impl Next<Routed<'a>>) -> Answer {
        if request.destination.as_ref().is_ok_and(Destination::is_sign_in) {
            return Box::pin(self.redeem(request.arrived)).await;
        }
        pass_on(request, next).await
    }

    async fn redeem(&self, mut request: Arrived<'_>) -> Answer {
        request.trail.query().allow_only(&[])?;
        let peer = request.peer;
        let Ok(_place) = peer.sign_ins.try_acquire() else {
            return Err(ApiError::unavailable("ServerBusy", "This connection's share of sign-ins is used up."));
        };
        let body = self.bodies.read(&mut request, MAX_BODY).await?;
        let _turn = self.shares.reads.turn(peer.seat.party()).await?;
        let reply = self.auth.sessions(&self.store).redeem(&body).await?;
        Ok(streamed(reply))
    }
}
