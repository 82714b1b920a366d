//! A provider with two types, kept in memory: `carts` are made at once, and `orders` take a while.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use ucp::kit::{Deleted, Provider, Request, Written};
use ucp::{ApiError, Resource};

pub const MANIFEST: &str = include_str!("manifest.yaml");
const WORK: Duration = Duration::from_millis(800);

/// Resources by the key of their ID.
#[derive(Clone, Default)]
pub struct Shop(Arc<Mutex<BTreeMap<String, Resource>>>);

impl Shop {
    /// Stands for slow work. Afterwards the resource has succeeded or, if it was being deleted, is gone.
    fn work_on(&self, key: &str) {
        let shop = self.clone();
        let key = key.to_owned();
        tokio::spawn(async move {
            tokio::time::sleep(WORK).await;
            let mut resources = shop.0.lock().await;
            let Some(mut resource) = resources.remove(&key) else { return };
            if resource.state() != "Deleting" {
                resource.finish(Ok(()));
                resources.insert(key, resource);
            }
        });
    }
}

fn is_slow(request: &Request) -> bool {
    request.id.resource_type().to_lowercase().ends_with("/orders")
}

fn refuse_if_busy(current: Option<&Resource>) -> Result<(), ApiError> {
    match current {
        Some(resource) if resource.is_running() => {
            Err(ApiError::conflict("Conflict", "An operation is still running."))
        }
        _ => Ok(()),
    }
}

impl Provider for Shop {
    async fn get(&self, request: &Request) -> Result<Option<Resource>, ApiError> {
        Ok(self.0.lock().await.get(request.id.key()).cloned())
    }

    async fn list(&self, request: &Request, after: &str, limit: usize) -> Result<Vec<Resource>, ApiError> {
        let resources = self.0.lock().await;
        let rest =
            resources.range(after.to_owned()..).filter(|(key, found)| *key != after && request.id.contains(&found.id));
        Ok(rest.take(limit).map(|(_, resource)| resource.clone()).collect())
    }

    async fn put(&self, request: &Request) -> Result<Written, ApiError> {
        let key = request.id.key();
        let mut resources = self.0.lock().await;
        refuse_if_busy(resources.get(key))?;
        let mut resource = request.apply(resources.get(key))?;
        if is_slow(request) {
            resource.set_state("Provisioning");
            self.work_on(key);
        }
        let is_new = resources.insert(key.to_owned(), resource.clone()).is_none();
        Ok(Written { resource, is_new })
    }

    async fn delete(&self, request: &Request) -> Result<Deleted, ApiError> {
        let key = request.id.key();
        let mut resources = self.0.lock().await;
        let Some(resource) = resources.get_mut(key) else { return Ok(Deleted::Absent) };
        refuse_if_busy(Some(resource))?;
        request.check(Some(resource))?;
        if is_slow(request) {
            resource.set_state("Deleting");
            self.work_on(key);
            return Ok(Deleted::Later(resource.clone().into()));
        }
        resources.retain(|other, _| other != key && !other.starts_with(&format!("{key}/")));
        Ok(Deleted::Now)
    }
}
