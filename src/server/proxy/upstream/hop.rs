//! One step from this server to that of a forwarded plane.

use http::header::VIA;
use http::{HeaderValue, StatusCode};

use crate::arm::ApiError;
use crate::server::model::routing::Route;
use crate::server::proxy::outgoing::Outgoing;

const HOP: &str = "1.1 ucp";
/// Counting needs no name for each server, and so finds a loop through several replicas as surely.
const MAX_HOPS: usize = 4;

/// Makes a request fit for the far side, unless it has been going round in a loop.
pub(super) fn prepare(route: &Route, request: &mut Outgoing) -> Result<(), ApiError> {
    let passed = request.headers.get_all(VIA).iter().filter_map(|hops| hops.to_str().ok());
    if passed.flat_map(|hops| hops.split(',')).filter(|hop| hop.trim() == HOP).count() >= MAX_HOPS {
        let message = format!("{} has been forwarded {MAX_HOPS} times. Its URL leads in a loop.", route.0.id.plane());
        return Err(ApiError::new(StatusCode::LOOP_DETECTED, "ForwardingLoop", message));
    }
    request.headers.append(VIA, HeaderValue::from_static(HOP));
    if route.drops_plane() {
        let uri = &request.uri;
        let inside = uri.path().splitn(5, '/').nth(4).unwrap_or_default();
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        request.uri = format!("/{inside}{query}").try_into().map_err(ApiError::internal)?;
    }
    Ok(())
}
