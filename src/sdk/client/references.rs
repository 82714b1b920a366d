//! Asking which resources use which.

use http::Method;

use super::connection::Client;
use super::outcome::Error;
use crate::arm::ResourceId;
use crate::arm::query::escape;
use crate::sdk::references::{Graph, Neighbours};

impl Client {
    /// What a resource uses, and all that use it. It need not exist.
    pub async fn references(&self, id: &ResourceId) -> Result<Neighbours, Error> {
        let target = format!("{}/references?resourceId={}", id.plane().url_path(), escape(id.as_str()));
        let mut all: Neighbours = self.call(Method::GET, &target, None).await?;
        while let Some(link) = all.next_link.take() {
            let page: Neighbours = self.call(Method::GET, &link, None).await?;
            all.used_by.extend(page.used_by);
            all.hidden += page.hidden;
            all.next_link = page.next_link;
        }
        Ok(all)
    }

    /// The references that deleting a resource would leave dangling: those from elsewhere to it and to its children.
    pub async fn dangling_without(&self, id: &ResourceId) -> Result<Graph, Error> {
        let target = format!("{}/references?dangling=true&resourceId={}", id.plane().url_path(), escape(id.as_str()));
        self.call(Method::GET, &target, None).await
    }

    /// All references from and to the resources of a plane, subscription or group.
    pub async fn graph(&self, scope: &ResourceId) -> Result<Graph, Error> {
        let mut all = Graph { next_link: Some(format!("{}/references", scope.url_path())), ..Graph::default() };
        while let Some(link) = all.next_link.take() {
            let page: Graph = self.call(Method::GET, &link, None).await?;
            all.value.extend(page.value);
            all.hidden += page.hidden;
            all.truncated |= page.truncated;
            all.next_link = page.next_link;
        }
        Ok(all)
    }
}
