//! Begins sessions: for the console's ticket, or for an API token as an OAuth client's secret. Each is in the body, so
//! these callers send no bearer token yet.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use tokio::sync::SemaphorePermit;

use super::body::BodyReader;
use super::rate::RateLimit;
use super::{Answering, Layered, Next, accept, at_once, authenticate};
use crate::arm::ApiError;
use crate::arm::message::{Reply, streamed};
use crate::server::api::azure::sign_in::{self as azure, Credentials};
use crate::server::http::auth::Authenticator;
use crate::server::http::request::{Arrived, Routed};
use crate::server::http::routes::{Destination, Endpoint};
use crate::server::shares::Shares;
use crate::server::store::Store;

const MAX_BODY: usize = 4096;
/// For each principal, and for the failures of each address.
pub const TOKENS_PER_SECOND: usize = 10;

pub struct SignIn {
    pub auth: Arc<Authenticator>,
    pub store: Arc<Store>,
    pub bodies: BodyReader,
    pub shares: Arc<Shares>,
    pub public_url: Option<String>,
    pub token_rate: RateLimit,
}

impl SignIn {
    pub fn layer<'a>(&'a self, next: impl Next<'a, Routed<'a>>) -> impl Next<'a, Routed<'a>> {
        Layered { state: self, next, call: Self::call }
    }

    fn call<'a>(&'a self, request: Routed<'a>, next: impl Next<'a, Routed<'a>>) -> Answering<'a> {
        let Ok(Destination::Own(endpoint, _)) = &request.destination else { return next.pass(request) };
        match endpoint {
            Endpoint::SignIn => Box::pin(async { self.redeem(request.arrived).await.map(streamed) }),
            Endpoint::AzureCloud => at_once(self.root(&request).map(|root| streamed(azure::cloud(&root)))),
            Endpoint::AzureDiscovery => at_once(self.root(&request).map(|root| streamed(azure::discovery(&root)))),
            Endpoint::AzureToken => {
                Box::pin(async { Ok(streamed(self.grant(request.arrived).await.unwrap_or_else(azure::refusal))) })
            }
            _ => next.pass(request),
        }
    }

    fn root(&self, request: &Routed) -> Result<String, ApiError> {
        let host = authenticate::host(&request.arrived)?;
        Ok(accept::root(self.public_url.as_deref(), request.arrived.peer, &host, request.base))
    }

    /// The body, and the place among its connection's sign-ins that it holds.
    async fn read<'a>(&self, request: &mut Arrived<'a>) -> Result<(Bytes, SemaphorePermit<'a>), ApiError> {
        let Ok(place) = request.peer.sign_ins.try_acquire() else {
            return Err(ApiError::unavailable("ServerBusy", "This connection's share of sign-ins is used up."));
        };
        Ok((self.bodies.read(request, MAX_BODY).await?, place))
    }

    async fn redeem(&self, mut request: Arrived<'_>) -> Result<Reply, ApiError> {
        request.trail.query().allow_only(&[])?;
        let (body, _place) = self.read(&mut request).await?;
        let _turn = self.shares.reads.turn(request.peer.seat.party()).await?;
        self.auth.sessions(&self.store).redeem(&body).await
    }

    /// Failures are counted apart, so that a stranger behind the same proxy cannot lock anyone out.
    async fn grant(&self, mut request: Arrived<'_>) -> Result<Reply, ApiError> {
        let (body, _place) = self.read(&mut request).await?;
        let credentials = Credentials::read(request.headers, &body)?;
        let checking = self.shares.token_checks.take_one(request.peer.seat.party());
        let found = self.auth.by_secret(&self.store, &credentials.secret);
        let found = match checking {
            Ok(_place) => found.await,
            // A token that is known needs no place.
            Err(busy) => found.now_or_never().unwrap_or(Err(busy)),
        };
        let caller = match found {
            Ok(caller) if credentials.name(&caller) => request.trail.caller.get_or_init(|| caller),
            Err(error) if error.status != StatusCode::UNAUTHORIZED => return Err(error),
            _ => {
                self.token_rate.admit(&request.peer.address.ip().to_string(), "An address with wrong secrets")?;
                return Err(azure::invalid_client());
            }
        };
        self.token_rate.admit(caller.identity(), &caller.name)?;
        azure::grant(self.auth.sessions(&self.store), caller).await
    }
}
