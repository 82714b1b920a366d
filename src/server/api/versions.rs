//! Questions about API versions: how much each is used, and which stored resources another schema would refuse.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::validation::require_owner;
use crate::arm::message::{self, Reply};
use crate::arm::{ApiError, Page, ResourceId};
use crate::sdk::registration::ApiVersion;
use crate::sdk::usage::{Requests, VersionUsage};
use crate::server::compute;
use crate::server::model::keys::type_key;
use crate::server::model::names::check_name;
use crate::server::model::record::Kind;
use crate::server::proxy::deprecation::{count_name, type_of_version};
use crate::server::proxy::{Call, Proxy};
use crate::server::store::{Store, next_chunk};

const ROWS_AT_ONCE: usize = 500;

pub async fn usage(proxy: &Proxy, call: &Call, provider: &ResourceId) -> Result<Reply, ApiError> {
    let store = &proxy.store;
    store.refresh().await?;
    call.caller.require(&store.catalog(), provider, "read")?;
    require_owner(&store.catalog(), Kind::ResourceType, provider)?;
    let names_principals = call.caller.may(&store.catalog(), provider, "write");
    proxy.deprecated_requests.save(store).await?;

    let resources = count_resources(store, provider).await?;
    let versions: Vec<_> = store.catalog().below(Kind::ApiVersion, provider.key(), "").cloned().collect();
    let mut value = Vec::new();
    for version in versions {
        let Some(declared) = version.properties::<ApiVersion>() else { continue };
        let mut requests = None;
        if let Some(name) = count_name(&version) {
            let counted = requests.insert(store.value::<Requests>(&name).await?.unwrap_or_default());
            if !names_principals {
                counted.principals.clear();
            }
        }
        value.push(VersionUsage {
            resource_type: type_of_version(&version.id),
            name: version.id.name().to_owned(),
            deprecated_since: declared.deprecated_since,
            sunset: declared.sunset,
            resources: resources.get(version.id.key()).copied().unwrap_or(0),
            requests,
        });
    }
    Ok(message::ok(&Page::new(value, None)))
}

/// By the key of the version in which each was last written.
async fn count_resources(store: &Store, provider: &ResourceId) -> Result<HashMap<String, u64>, ApiError> {
    let mut counts = HashMap::new();
    let mut items = store.routed_items(provider);
    loop {
        let ids: Vec<_> = next_chunk(&mut items, ROWS_AT_ONCE).await?.into_iter().map(|item| item.id).collect();
        if ids.is_empty() {
            return Ok(counts);
        }
        for row in store.reader().await?.rows(&ids).await?.into_values() {
            *counts.entry(format!("{}/apiversions/{}", type_key(&row.item.id), row.version)).or_default() += 1;
        }
    }
}

/// One page of the built-in resources that would not fit `version` if it had the schema in the body.
pub async fn misfits(proxy: &Proxy, call: &Call, version: &ResourceId) -> Result<Reply, ApiError> {
    #[derive(Deserialize)]
    struct Body {
        schema: Map<String, Value>,
    }
    let store = &proxy.store;
    store.refresh().await?;
    call.caller.require(&store.catalog(), version, "write")?;
    check_name(Kind::ApiVersion, version.name())?;
    let owner = version.parent().ok_or_else(|| ApiError::not_found(version))?;
    require_owner(&store.catalog(), Kind::ApiVersion, &owner)?;

    let body = call.body.clone();
    let parse = move || message::convert_exactly::<Body>(message::parse(&body)?, "");
    let Body { schema } = compute::run(call.caller.identity(), call.body.len(), parse).await?;
    let after = call.query().position()?.unwrap_or_default();
    let (mut page, last) = proxy.kinds.misfits(&call.caller, version, schema, &after).await?;
    page.next_link = last.map(|last| call.query().next_link(&(call.url(version) + "/listMisfits"), &last));
    Ok(message::ok(&page))
}
