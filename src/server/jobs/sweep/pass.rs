//! What the steps of one sweep share.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::Options;
use crate::arm::{ApiError, ErrorDetail, ResourceId};
use crate::server::model::routing::Route;
use crate::server::model::tracking::{ORPHANED, Origin};
use crate::server::proxy::{Proxy, settling};

pub const CALLS_AT_ONCE: usize = 16;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub checked: usize,
    pub adopted: usize,
    pub repaired: usize,
    pub removed: usize,
    /// Rows on which the provider gave no answer.
    pub unanswered: usize,
    /// Resources that cannot be adopted, and the first of them.
    pub without_group: usize,
    pub resources_without_group: Vec<ResourceId>,
    pub listing_errors: Vec<ErrorDetail>,
    /// Whether a listing or a resource has shown that the provider is there, and not just some gateway.
    #[serde(skip)]
    pub is_present: bool,
    /// Fingerprints of the resources that a listing has settled.
    #[serde(skip)]
    pub confirmed: HashSet<i64>,
    /// The latest sign that the provider cannot be reached.
    #[serde(skip)]
    pub unreachable: Option<ErrorDetail>,
}

pub struct Pass<'a> {
    pub proxy: &'a Arc<Proxy>,
    pub provider: &'a ResourceId,
    pub route: &'a Route,
    pub origin: &'a Arc<Origin>,
    pub options: Options,
}

#[derive(Default)]
pub struct Requeried {
    pub existing: usize,
    pub gone: usize,
    pub unanswered: usize,
}

pub fn fingerprint(key: &str) -> i64 {
    crate::sdk::crypto::fingerprint(&[key])
}

impl Pass<'_> {
    pub async fn requery(&self, ids: &[ResourceId]) -> Result<Requeried, ApiError> {
        let requeries: Vec<_> = ids.iter().map(|id| settling::requery(self.proxy, id, self.origin)).collect();
        let outcomes: Vec<_> = stream::iter(requeries).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        let mut requeried = Requeried::default();
        for outcome in outcomes {
            match outcome {
                Ok(Some(_)) => requeried.existing += 1,
                Ok(None) => requeried.gone += 1,
                Err(error) if error.code == ORPHANED => {}
                Err(_) => requeried.unanswered += 1,
            }
        }
        Ok(requeried)
    }
}
