//! The plane's providers as a subscription shows them. `az` finds a type's API version here.

use serde_json::{Value, json};

use crate::arm::message::{self, Reply};
use crate::arm::{ApiError, Page, Path, ResourceId};
use crate::sdk::registration::{REGISTRY, ResourceType};
use crate::server::api::records;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::{Kind, Record};
use crate::server::proxy::Call;
use crate::server::store::Store;

/// Anyone with a role in the subscription may see what can be created there.
fn admit(call: &Call, catalog: &Catalog, subscription: &ResourceId) -> Result<(), ApiError> {
    if !call.caller.has_role_for(catalog, subscription) {
        return Err(call.caller.refusal("System.Resources/resourceProviders/read", subscription));
    }
    // Types have no aliases and providers no metadata, so these add nothing.
    call.query().allow_expansion_of(&["resourceTypes/aliases", "metadata"])?;
    catalog.require_scope(subscription).map(drop)
}

fn view(catalog: &Catalog, subscription: &ResourceId, provider: &Record) -> Value {
    let types = catalog.each::<ResourceType>(provider.id.key()).map(|(record, declared)| {
        let name = record.id.name();
        json!({
            "resourceType": name,
            "apiVersions": catalog.versions_by_preference(provider.id.key(), name),
            "defaultApiVersion": declared.default_api_version,
            "locations": ["global"],
        })
    });
    json!({
        "id": format!("{subscription}/providers/{}", provider.id.name()),
        "namespace": provider.id.name(),
        "registrationState": "Registered",
        "registrationPolicy": "RegistrationFree",
        "resourceTypes": types.collect::<Vec<_>>(),
    })
}

pub async fn list(store: &Store, call: &Call, subscription: &ResourceId) -> Result<Reply, ApiError> {
    store.refresh().await?;
    let catalog = store.catalog();
    admit(call, &catalog, subscription)?;
    let url = call.url(subscription) + "/providers";
    let found = records::page(call, &catalog, Kind::Provider, subscription.plane_key(), &url, |_| true)?;
    let value = found.value.iter().map(|provider| view(&catalog, subscription, provider)).collect();
    Ok(message::ok(&Page::new(value, found.next_link)))
}

/// Also the answer to a provider's registration, since every subscription has every provider.
pub async fn get(store: &Store, call: &Call, path: &Path) -> Result<Reply, ApiError> {
    let ["", _, subscription, _, namespace, ..] = path.as_str().split('/').collect::<Vec<_>>()[..] else {
        return Err(ApiError::not_found(path.as_str()));
    };
    let subscription = &format!("/subscriptions/{subscription}").parse::<ResourceId>()?;
    store.refresh().await?;
    let catalog = store.catalog();
    admit(call, &catalog, subscription)?;
    let id = subscription.plane().join(&format!("{REGISTRY}/{namespace}"))?;
    let provider = catalog.record(Kind::Provider, id.key());
    let provider = provider.ok_or_else(|| ApiError::not_found(format!("The provider '{namespace}'")))?;
    Ok(message::ok(&view(&catalog, subscription, provider)))
}
