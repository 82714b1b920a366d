//! Refusing a change of a record that would strand resources.

use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::server::model::record::Kind;
use crate::server::model::stranding::Stranded;
use crate::server::proxy::Call;
use crate::server::store::{Connection, Store, occupants};

pub async fn refuse(
    store: &Store,
    call: &Call,
    connection: &mut Connection,
    id: &ResourceId,
    stranded: Stranded,
) -> Result<(), ApiError> {
    let mut found = occupants::find(connection, id, &stranded).await?;
    if found.is_empty() {
        return Ok(());
    }
    found.retain(|other| call.caller.may(&store.catalog(), other, "read"));
    let example = found.first().map(|first| format!(", such as {first}")).unwrap_or_default();
    let advice = match Kind::of(id) {
        Some(Kind::Group) => "Delete them first, or add cascade=true.",
        Some(Kind::ApiVersion) => "Delete them first, or offer another version that has all of its writeOnly fields.",
        _ => "Delete them first.",
    };
    let error =
        ApiError::conflict("Conflict", format!("{id} still has resources, or writes in flight{example}. {advice}"));
    Err(error
        .about(id)
        .with_details(found.iter().map(|other| ErrorDetail::new("ResourceExists", "It still exists.").about(other))))
}
