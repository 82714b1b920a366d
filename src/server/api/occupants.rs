//! Refusing a change of a record that would strand resources.

use http::Method;

use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::sdk::stateful::loss;
use crate::server::model::protection::{Confirmed, refuse};
use crate::server::model::record::Kind;
use crate::server::model::stranding::Stranded;
use crate::server::proxy::Call;
use crate::server::store::occupants::Occupancy;
use crate::server::store::{Store, Vacancy};

/// Returns what the commit must insist on.
pub async fn require_vacancy(
    store: &Store,
    call: &Call,
    id: &ResourceId,
    stranded: &Stranded,
) -> Result<Option<Vacancy>, ApiError> {
    // Deleting a version cannot be confirmed, since it may also leave resources with no route.
    let exposed = match stranded {
        Stranded::Secrets(field) if call.method != Method::DELETE => id.parent().zip(Some(field)),
        _ => None,
    };
    if exposed.as_ref().is_some_and(|(owner, _)| Confirmed::from_query(call.query()).names(owner)) {
        return Ok(None);
    }
    let mut found = match store.occupancy(id, stranded).await? {
        Occupancy::Vacant(vacancy) => return Ok(vacancy),
        Occupancy::Occupied(found) => found,
    };
    if let Some((owner, field)) = exposed {
        refuse(vec![loss(&owner, format!("{field} would no longer be writeOnly, so Readers could see it"))])?;
    }
    found.retain(|other| call.caller.may(&store.catalog(), other, "read"));
    let example = found.first().map(|first| format!(", such as {first}")).unwrap_or_default();
    let advice = match Kind::of(id) {
        Some(Kind::Group) => "Delete them first, or add cascade=true.",
        Some(Kind::ApiVersion) => "Delete them first, or offer another version that has all of its writeOnly fields.",
        _ => "Delete them first.",
    };
    let message = format!("{id} still has resources, or writes in flight{example}. {advice}");
    let details = found.iter().map(|other| ErrorDetail::new("ResourceExists", "It still exists.").about(other));
    Err(ApiError::conflict("Conflict", message).about(id).with_details(details))
}
