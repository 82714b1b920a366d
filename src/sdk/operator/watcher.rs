//! Listing a type, then following its changes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;

use super::api::Api;
use crate::arm::ResourceId;
use crate::arm::time::{backoff, duration};
use crate::sdk::client::{Changes, Error};
use crate::sdk::crypto::fingerprint;
use crate::sdk::resource::Resource;
use crate::sdk::selector::Selector;

const READS_AT_ONCE: usize = 32;

/// A change of what the [`Cache`] holds.
#[derive(Debug)]
pub enum WatchEvent<P> {
    /// A resource that was not in it.
    Added(Arc<Resource<P>>),
    /// A resource that differs from what it held.
    Updated(Arc<Resource<P>>),
    /// A resource that is gone, as it was last seen.
    Deleted(Arc<Resource<P>>),
    /// Everything in a listing has been told: at the start, and after the feed was too far behind to resume.
    Synced,
}

struct Cached<P> {
    resource: Arc<Resource<P>>,
    /// A hash of the body, since not every provider has ETags.
    fingerprint: i64,
}

/// The last seen state of each resource. Clones share it.
pub struct Cache<P>(Arc<RwLock<HashMap<ResourceId, Cached<P>>>>);

impl<P> Clone for Cache<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P> Cache<P> {
    pub(super) fn empty() -> Self {
        Self(Arc::default())
    }

    /// One resource.
    pub fn get(&self, id: &ResourceId) -> Option<Arc<Resource<P>>> {
        self.0.read().get(id).map(|cached| cached.resource.clone())
    }

    /// All of them, in no order.
    pub fn all(&self) -> Vec<Arc<Resource<P>>> {
        self.0.read().values().map(|cached| cached.resource.clone()).collect()
    }
}

/// Follows one type. Each change is read from the provider, so several may be seen as one, but the last
/// state is never missed. A resource whose body does not fit `P` is logged and passed over.
pub struct Watcher<P> {
    api: Api<P>,
    cache: Cache<P>,
    changes: Option<Changes>,
    /// Resources to read again, each once.
    stale: VecDeque<ResourceId>,
    is_listing: bool,
    ready: VecDeque<WatchEvent<P>>,
    failures: u32,
}

impl<P: DeserializeOwned> Watcher<P> {
    /// A watcher that has not listed yet.
    pub fn new(api: Api<P>) -> Self {
        Self {
            api,
            cache: Cache::empty(),
            changes: None,
            stale: VecDeque::new(),
            is_listing: false,
            ready: VecDeque::new(),
            failures: 0,
        }
    }

    /// A watcher that empties `cache`, and fills it afresh.
    pub(super) fn refilling(api: Api<P>, cache: Cache<P>) -> Self {
        cache.0.write().clear();
        Self { cache, ..Self::new(api) }
    }

    /// What it has seen. The cache is updated before an event is returned.
    pub fn cache(&self) -> Cache<P> {
        self.cache.clone()
    }

    /// The next event. After an error, call it again: it backs off, and goes on where it was. It is safe to cancel.
    pub async fn next(&mut self) -> Result<WatchEvent<P>, Error> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(event);
            }
            if self.failures > 0 {
                tokio::time::sleep(duration(backoff(self.failures.min(6) - 1, fastrand::i64(..)))).await;
            }
            let stepped = self.step().await;
            self.failures = if stepped.is_ok() { 0 } else { self.failures + 1 };
            stepped?;
        }
    }

    async fn step(&mut self) -> Result<(), Error> {
        let Some(changes) = &mut self.changes else { return self.list().await };
        let is_own = |id: &ResourceId| id.resource_type().eq_ignore_ascii_case(&self.api.resource_type);
        // Events are taken in while reads fail too, so that one broken resource holds up no other.
        let mut known = HashSet::new();
        while self.stale.len() < READS_AT_ONCE || self.failures > 0 {
            let waits = self.stale.is_empty() && !self.is_listing;
            let event = if waits {
                Some(changes.next().await)
            } else if self.failures > 0
                && let Err(refusal) = changes.connect().await
            {
                Some(Err(refusal))
            } else {
                tokio::time::timeout(std::time::Duration::ZERO, changes.next()).await.ok()
            };
            match event {
                None => break,
                Some(Ok(event)) if is_own(&event.subject) && event.data.staple.is_none() => {
                    let is_new = known.insert(event.subject.clone());
                    if is_new {
                        self.stale.push_back(event.subject);
                    }
                }
                Some(Ok(_)) => {}
                Some(Err(error)) => {
                    self.changes = None;
                    return if error.status() == Some(410) { Ok(()) } else { Err(error) };
                }
            }
        }
        self.read().await
    }

    async fn list(&mut self) -> Result<(), Error> {
        let filter = Selector::default().of_type(&self.api.resource_type).filter();
        let mut pages = self.api.client.list(&self.api.scope, filter.as_deref());
        // A stapled resource is for the operators of its own plane.
        let listed = pages.all().await?.into_iter().filter(|item| item.staple.is_none()).map(|item| item.id);
        // What the cache has and the listing lacks is read too, and found to be gone.
        let ids: HashSet<_> = listed.chain(self.cache.0.read().keys().cloned()).collect();
        self.stale = ids.into_iter().collect();
        self.changes = Some(self.api.client.changes(&self.api.scope, pages.cursor().unwrap_or_default()));
        self.is_listing = true;
        Ok(())
    }

    async fn read(&mut self) -> Result<(), Error> {
        let count = self.stale.len().min(READS_AT_ONCE);
        let ids: Vec<_> = self.stale.iter().take(count).collect::<HashSet<_>>().into_iter().cloned().collect();
        let reads: Vec<_> = ids.iter().map(|id| self.api.get_untyped(id)).collect();
        let bodies = join_all(reads).await;
        let mut failure = Ok(());
        self.stale.drain(..count);
        for (id, body) in ids.into_iter().zip(bodies) {
            match body {
                Ok(body) => self.update(id, body),
                Err(error) => {
                    self.stale.push_back(id);
                    failure = Err(error);
                }
            }
        }
        if self.stale.is_empty() && self.is_listing {
            self.is_listing = false;
            self.ready.push_back(WatchEvent::Synced);
        }
        failure
    }

    fn update(&mut self, id: ResourceId, body: Option<serde_json::Value>) {
        let mut cache = self.cache.0.write();
        let Some(mut body) = body.filter(serde_json::Value::is_object) else {
            if let Some(gone) = cache.remove(&id) {
                self.ready.push_back(WatchEvent::Deleted(gone.resource));
            }
            return;
        };
        let fingerprint = fingerprint(&[&body.to_string()]);
        if cache.get(&id).is_some_and(|cached| cached.fingerprint == fingerprint) {
            return;
        }
        body["id"] = id.as_str().into();
        if body["properties"].is_null() {
            body["properties"] = serde_json::json!({});
        }
        match serde_path_to_error::deserialize(body).map(Arc::<Resource<P>>::new) {
            Ok(resource) => {
                let is_new = cache.insert(id, Cached { resource: resource.clone(), fingerprint }).is_none();
                self.ready.push_back(if is_new { WatchEvent::Added(resource) } else { WatchEvent::Updated(resource) });
            }
            Err(error) => tracing::warn!(%id, field = %error.path(), "a resource does not fit the watcher's type"),
        }
    }
}
