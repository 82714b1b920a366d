//! GETs, lists and `listSecrets`.

use super::{Kinds, MAX_STORED, object_key, read};
use crate::arm::ApiError;
use crate::sdk::kit::{Acted, Deleted, Provider, Request, Written, no_such_action};
use crate::sdk::resource::Resource;
use crate::server::store::KeyRange;

pub struct Reading(pub Kinds);

impl Reading {
    async fn load(&self, request: &Request) -> Result<Option<Resource>, ApiError> {
        let key = object_key(&request.id, request.id.key())?;
        let object = self.0.store.reader().await?.object(&key).await?;
        object.map(|object| read(&object.body)).transpose()
    }
}

fn not_a_read() -> ApiError {
    ApiError::internal("A write must be committed with its row.")
}

impl Provider for Reading {
    async fn get(&self, request: &Request) -> Result<Option<Resource>, ApiError> {
        let Some(mut resource) = self.load(request).await? else { return Ok(None) };
        self.0.versions(request)?.hide_secrets(&mut resource.properties);
        Ok(Some(resource))
    }

    async fn list(&self, request: &Request, after: &str, limit: usize) -> Result<Vec<Resource>, ApiError> {
        let mut range = KeyRange::below(&object_key(&request.id, request.id.scope_key())?);
        range.pass(&object_key(&request.id, after)?);
        let versions = self.0.versions(request)?;
        let mut found = Vec::new();
        let mut bytes = 0;
        // The kit ends a page that is this large, and links to the next if one more is found.
        while !range.is_empty() && found.len() < limit && bytes < 2 * MAX_STORED {
            for object in self.0.store.reader().await?.objects(&mut range, limit - found.len()).await? {
                let Ok(mut resource) = read(&object.body) else {
                    tracing::error!(key = object.key, "an unreadable resource is left out");
                    continue;
                };
                versions.hide_secrets(&mut resource.properties);
                bytes += object.body.len();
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
        let resource = self.load(request).await?.ok_or_else(|| ApiError::not_found(&request.id))?;
        Ok(Acted::Now(self.0.versions(request)?.secrets(resource.properties)))
    }
}
