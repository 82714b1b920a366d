//! Requests in deprecated API versions: each reply says so, and each request is counted.

use std::collections::HashMap;
use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Call, Proxy};
use crate::arm::message::{Streamed, streamed};
use crate::arm::time::{DAY, Millis};
use crate::arm::{ApiError, ResourceId, deprecation};
use crate::sdk::registration::ApiVersion;
use crate::sdk::usage::Requests;
use crate::server::model::access::Caller;
use crate::server::model::catalog::Catalog;
use crate::server::model::keys::type_key;
use crate::server::model::record::{Kind, Record};
use crate::server::store::{self, Batch, Expiring, Needs, Store};

/// How long a count outlives the last request.
const COUNT_KEPT: Millis = 400 * DAY;

impl Expiring for Requests {
    const KIND: &'static str = "requests";
}

/// The name of a deprecated version's count. One that is deprecated anew begins at zero.
pub fn count_name(version: &Record) -> Option<String> {
    let since = version.properties::<ApiVersion>()?.deprecated_since?;
    Some(format!("{}@{}", version.id.key(), since.as_millisecond()))
}

/// Such as `Acme.Shop/carts`, for the ID of one of its versions.
pub fn type_of_version(version: &ResourceId) -> String {
    let name = |from_end| version.as_str().rsplit('/').nth(from_end).unwrap_or_default();
    format!("{}/{}", name(4), name(2))
}

/// One request in a deprecated version.
pub struct Notice {
    version: Arc<Record>,
    caller: Arc<Caller>,
}

impl Notice {
    /// Polls are left out: their version is the provider's choice.
    pub fn of(proxy: &Proxy, call: &Call, id: &ResourceId) -> Option<Self> {
        let catalog = proxy.store.catalog();
        if !catalog.has_deprecated_versions() || id.is_operation() {
            return None;
        }
        let key = [&type_key(id), "/apiversions/", &*call.version(id).ok()?].concat();
        let version = catalog.record(Kind::ApiVersion, &key)?;
        let is_deprecated = version.properties::<ApiVersion>()?.deprecated;
        is_deprecated.then(|| Self { version: version.clone(), caller: call.caller.clone() })
    }

    /// A caller without the right to its request is no user of the version, and learns nothing of it.
    pub fn serve(self, proxy: &Proxy, answer: Result<Streamed, ApiError>) -> Result<Streamed, ApiError> {
        let Some(declared) = self.version.properties::<ApiVersion>() else { return answer };
        let mut response = match answer {
            Err(refusal) if refusal.status == StatusCode::FORBIDDEN => return Err(refusal),
            Err(error) => streamed(error.into()),
            Ok(response) => response,
        };
        let resource_type = type_of_version(&self.version.id);
        let name = self.version.id.name();
        let mut warning = format!("The API version {name} of {resource_type} is deprecated");
        if let Some(sunset) = declared.sunset {
            warning += &format!(", and may be removed from {} on", sunset.strftime("%F"));
        }
        warning = format!("{warning}. {}", declared.deprecation_warning.as_deref().unwrap_or_default());
        let since = declared.deprecated_since.unwrap_or_default();
        deprecation::announce(response.headers_mut(), since, declared.sunset, warning.trim_end());

        proxy.metrics.deprecated_request(&resource_type, name);
        if let Some(count) = count_name(&self.version) {
            proxy.deprecated_requests.add(count, Requests::one(&self.caller.name, Timestamp::now()));
        }
        Ok(response)
    }
}

/// The requests that this replica has yet to add to the stored counts, so that none waits for the database.
#[derive(Default)]
pub struct Tally {
    unsaved: Mutex<HashMap<String, Requests>>,
    saving: tokio::sync::Mutex<()>,
}

impl Tally {
    fn add(&self, name: String, requests: Requests) {
        self.unsaved.lock().entry(name).or_default().add(requests);
    }

    /// What cannot be saved is kept for the next time.
    pub async fn save(&self, store: &Store) -> Result<(), store::Error> {
        let _alone = self.saving.lock().await;
        let names: Vec<_> = self.unsaved.lock().keys().cloned().collect();
        for name in names {
            let requests = self.unsaved.lock().remove(&name).unwrap_or_default();
            if let Err(error) = add_to_stored(store, name.clone(), requests.clone()).await {
                self.add(name, requests);
                return Err(error);
            }
        }
        Ok(())
    }
}

async fn add_to_stored(store: &Store, name: String, requests: Requests) -> Result<(), store::Error> {
    let needs = Needs::default().value::<Requests>(&name);
    let add = move |batch: &mut Batch, _: &Catalog| {
        let mut total = batch.value::<Requests>(&name).unwrap_or_default();
        total.add(requests.clone());
        batch.put_value(&name, &total, batch.at.now + COUNT_KEPT);
    };
    store.change(needs, add).await
}
