//! The list of planes.

use super::records;
use crate::arm::message::{self, Reply};
use crate::arm::{ApiError, Page, Path};
use crate::server::model::record::Kind;
use crate::server::proxy::Call;
use crate::server::store::Store;

/// Lists all planes, or those of the type that `path` names.
pub async fn list(store: &Store, call: &Call, path: &Path) -> Result<Reply, ApiError> {
    store.refresh().await?;
    let catalog = store.catalog();
    let url = [&call.root, path.key()].concat();
    let found =
        records::page(call, &catalog, Kind::Plane, path.key(), &url, |id| call.caller.is_known_in(&catalog, id))?;
    Ok(message::ok(&Page::new(found.value.iter().map(|record| record.view()).collect(), found.next_link)))
}
