//! Telling which requests go to the server of a forwarded plane.

use super::request::Trail;
use super::routes::{Destination, Endpoint};
use crate::arm::{ApiError, LOCAL_PLANE, Path};
use crate::server::model::forwarding::FarRequest;
use crate::server::model::record::Kind;
use crate::server::store::Store;

/// Spares the most common requests a look at their plane.
pub fn is_surely_served_here(destination: &Result<Destination, ApiError>) -> bool {
    matches!(destination, Ok(Destination::Provider(id)) if id.plane_key() == LOCAL_PLANE)
}

/// Where a request goes, given where it would go if its plane were served here. `raw_path` has no path base.
pub async fn resolve(
    store: &Store,
    trail: &Trail,
    raw_path: &str,
    if_served_here: Result<Destination, ApiError>,
) -> Result<Destination, ApiError> {
    let path = Path::decode(raw_path)?;
    let Ok(plane) = path.id_of_first(3) else { return if_served_here };
    let has_record = || store.catalog().record(Kind::Plane, plane.key()).is_some();
    let is_forwarded = || store.catalog().is_forwarded(plane.key());
    if !has_record() && !is_forwarded() {
        store.refresh().await?;
    }
    if !is_forwarded() {
        return if_served_here;
    }
    if let Ok(Destination::Own(endpoint, _)) = if_served_here {
        match (endpoint, kind_of(endpoint)) {
            (Endpoint::Relay, _) | (_, Some(Kind::Lock | Kind::Role | Kind::Assignment)) => return if_served_here,
            (_, Some(Kind::Plane)) if has_record() => return if_served_here,
            (Endpoint::IssueToken, _) | (_, Some(Kind::Token)) => {
                let message = format!("{plane} is forwarded, so its roles are given to tokens of {LOCAL_PLANE}.");
                return Err(ApiError::bad_request(message));
            }
            _ => {}
        }
    }
    let destination = Destination::Forwarded(FarRequest::of(&trail.method, raw_path, &path)?.into());
    *trail.route.lock() = destination.label(&trail.method);
    Ok(destination)
}

fn kind_of(endpoint: Endpoint) -> Option<Kind> {
    match endpoint {
        Endpoint::List(kind) | Endpoint::Get(kind) | Endpoint::Put(kind) | Endpoint::Delete(kind) => Some(kind),
        _ => None,
    }
}
