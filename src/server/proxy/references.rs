//! Finding a resource's references in what its provider shows, and refusing to delete what they protect.

use bytes::Bytes;
use http::StatusCode;
use serde_json::Value;

use super::Proxy;
use crate::arm::json::off_reactor;
use crate::arm::message::{Reply, parse};
use crate::arm::references::References;
use crate::arm::reply::{Envelope, Sighting, sighting};
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::sdk::registration::ApiVersion;
use crate::server::compute;
use crate::server::model::access::Caller;
use crate::server::model::keys::type_key;
use crate::server::model::record::Kind;
use crate::server::model::references::{in_use, is_usable};
use crate::server::shares::Party;

const ENOUGH_TO_EXPLAIN: usize = 100;

impl Proxy {
    /// Gives `resource` the references in `body`, from which it was read.
    pub async fn add_references(&self, id: &ResourceId, body: &[u8], resource: Option<&mut Envelope>) {
        if let Some(resource) = resource.filter(|resource| resource.may_refer) {
            let found = Box::pin(self.find_references(id, Bytes::copy_from_slice(body))).await;
            resource.references = found.unwrap_or(References { ids: Vec::new(), truncated: true });
        }
    }

    /// What the reply to a GET shows, with its references.
    pub async fn sighting(&self, id: &ResourceId, reply: &Reply) -> Sighting {
        let mut seen = off_reactor(reply.body(), || sighting(reply))?;
        self.add_references(id, reply.body(), seen.as_mut()).await;
        Ok(seen)
    }

    async fn find_references(&self, id: &ResourceId, body: Bytes) -> Result<References, ApiError> {
        let versions: Vec<_> = self.store.catalog().below(Kind::ApiVersion, &type_key(id), "").cloned().collect();
        let schemas = self.schemas.clone();
        let user = id.clone();
        let bytes = body.len();
        let find = move || {
            let mut resource: Value = parse(&body)?;
            let Some(properties) = resource.get_mut("properties") else { return Ok(References::default()) };
            // A field that is write-only in any version is a secret in all.
            for record in &versions {
                let Some(declared) = record.properties::<ApiVersion>() else { continue };
                for pointer in schemas.version(record, declared).secrets(properties) {
                    properties.pointer_mut(&pointer).map(Value::take);
                }
            }
            Ok(References::find([&*properties], |id| is_usable(id, &user)))
        };
        compute::run(id.team_key(), bytes, find).await
    }

    /// Why `doomed`, with all below it, may not go while what lies outside `scope` stays.
    ///
    /// A user that is stored after this look comes after the deletion, so the look needs no place in a commit.
    pub async fn reasons_in_use(
        &self,
        caller: &Caller,
        doomed: &ResourceId,
        scope: &ResourceId,
    ) -> Result<Vec<ErrorDetail>, ApiError> {
        let store = &self.store;
        if !store.catalog().has_types_protected_while_used(doomed.plane_key()) {
            return Ok(Vec::new());
        }
        let is_protected = |id: &ResourceId| store.catalog().is_protected_while_used(id);
        let references = store.references_below(scope, doomed, is_protected, ENOUGH_TO_EXPLAIN).await?;
        Ok(in_use(&store.catalog(), caller, &references))
    }

    /// In a cascade, users in the same group go too.
    pub(super) async fn require_unused(
        &self,
        caller: &Caller,
        id: &ResourceId,
        is_cascade: bool,
    ) -> Result<(), ApiError> {
        if !self.store.catalog().has_types_protected_while_used(id.plane_key()) {
            return Ok(());
        }
        let _turn = self.upstream.shares.reads.turn(Party::named(caller.identity())).await?;
        let scope = if is_cascade { &id.nearest_scope() } else { id };
        let mut reasons = self.reasons_in_use(caller, id, scope).await?.into_iter();
        let Some(first) = reasons.next() else { return Ok(()) };
        Err(ApiError { status: StatusCode::CONFLICT, detail: first.into() }.with_details(reasons))
    }
}
