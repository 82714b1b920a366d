//! GETs, lists and `listSecrets`.

use std::sync::Arc;

use super::versions::Versions;
use super::{Kinds, MAX_STORED, object_key, read};
use crate::arm::ApiError;
use crate::arm::message::to_json;
use crate::arm::query::Query;
use crate::sdk::kit::{Acted, Deleted, Provider, Request, Written, no_such_action};
use crate::sdk::resource::Resource;
use crate::server::compute;
use crate::server::shares::Party;
use crate::server::store::{Found, KeyRange};

/// A page of resources this small is bounded well enough by their number.
const SMALL: usize = 4096;

pub struct Reading(pub Kinds);

impl Reading {
    async fn load(&self, request: &Request) -> Result<Option<Arc<str>>, ApiError> {
        let key = || object_key(&request.id, request.id.key());
        match self.0.store.look_up_object(key()?).await? {
            Found::Absent => Ok(None),
            Found::Small(body) => Ok(Some(body)),
            Found::Large => Box::pin(self.load_large(&key()?)).await,
        }
    }

    async fn load_large(&self, key: &str) -> Result<Option<Arc<str>>, ApiError> {
        let _turn = self.0.shares.reads.turn(Party::served()).await?;
        let object = self.0.store.reader().await?.object(key).await?;
        Ok(object.map(|object| object.body.into()))
    }

    /// Parses a stored resource, and gives what `view` makes of it.
    async fn convert<T: Send + 'static>(
        &self,
        request: &Request,
        body: Arc<str>,
        view: fn(&Versions, Resource) -> T,
    ) -> Result<T, ApiError> {
        let kinds = self.0.clone();
        let id = request.id.clone();
        let version = request.api_version.clone();
        let bytes = body.len();
        compute::run(request.principal(), bytes, move || Ok(view(&kinds.versions(&id, &version), read(&body)?))).await
    }
}

fn without_secrets(versions: &Versions, mut resource: Resource) -> Resource {
    versions.hide_secrets(&mut resource.properties);
    resource
}

fn not_a_read() -> ApiError {
    ApiError::internal("A write must be committed with its row.")
}

impl Provider for Reading {
    async fn get(&self, request: &Request) -> Result<Option<Resource>, ApiError> {
        let Some(body) = self.load(request).await? else { return Ok(None) };
        self.convert(request, body, without_secrets).await.map(Some)
    }

    async fn list(&self, request: &Request, after: &str, limit: usize) -> Result<Vec<Resource>, ApiError> {
        Query(&request.query).allow_only(&["$filter", "$top", "$skipToken"])?;
        let mut range = KeyRange::below(&object_key(&request.id, request.id.scope_key())?);
        range.pass(&object_key(&request.id, after)?);
        let _turn = self.0.shares.reads.turn(Party::served()).await?;
        let mut found = Vec::new();
        let mut bytes = 0;
        // The kit ends a page that is this large, and links to the next if one more is found.
        while !range.is_empty() && found.len() < limit && bytes < 2 * MAX_STORED {
            let objects = self.0.store.reader().await?.objects(&mut range, limit - found.len(), |_| true).await?;
            for object in objects {
                let is_large = object.body.len() > SMALL;
                let Ok(resource) = self.convert(request, object.body.into(), without_secrets).await else {
                    tracing::error!(key = object.key, "an unreadable resource is left out");
                    continue;
                };
                // As the kit will see it, without its secrets.
                bytes += if is_large { to_json(&resource).len() } else { 0 };
                found.push(resource);
            }
        }
        Ok(found)
    }

    async fn put(&self, _: &Request) -> Result<Written, ApiError> {
        Err(not_a_read())
    }

    async fn delete(&self, _: &Request) -> Result<Deleted, ApiError> {
        Err(not_a_read())
    }

    async fn action(&self, request: &Request, name: &str) -> Result<Acted, ApiError> {
        if name != "listsecrets" {
            return Err(no_such_action(request, name));
        }
        let body = self.load(request).await?.ok_or_else(|| ApiError::not_found(&request.id))?;
        let secrets = self.convert(request, body, |versions, resource| versions.secrets(resource.properties)).await?;
        Ok(Acted::Now(secrets))
    }
}
