//! Reading a whole resource from its provider, to judge it or a write to it.

use bytes::Bytes;
use http::header::ETAG;
use serde::Deserialize;
use tokio::time::Instant;

use super::Proxy;
use crate::arm::json::{decode, off_reactor};
use crate::arm::reply::sighting;
use crate::arm::{ErrorDetail, ResourceId, header};
use crate::server::model::tracking::Origin;

pub struct Shown {
    pub body: Bytes,
    pub etag: Option<String>,
}

fn etag_in(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Tagged {
        etag: String,
    }
    decode(body).ok().map(|Tagged { etag }| etag).filter(|etag| !etag.is_empty())
}

impl Proxy {
    /// Gives nothing if the provider says that the resource is absent.
    pub async fn read_resource(
        &self,
        id: &ResourceId,
        version: &str,
        origin: &Origin,
        deadline: Instant,
    ) -> Result<Option<Shown>, Box<ErrorDetail>> {
        let route = self.store.catalog().route_operation(id).map_err(|error| error.detail)?;
        let target = id.target(route.version_for(id, version));
        let mut request = self.own_get(&target, origin).map_err(|error| error.detail)?;
        let reply = self.upstream.call(&route, &mut request, deadline).await.map_err(|failure| failure.error.detail)?;
        off_reactor(reply.body(), || {
            if sighting(&reply).map_err(|setback| setback.error)?.is_none() {
                return Ok(None);
            }
            let etag = header::text(reply.headers(), &ETAG).map(str::to_owned).or_else(|| etag_in(reply.body()));
            Ok(Some(Shown { body: reply.body().clone(), etag }))
        })
    }
}
