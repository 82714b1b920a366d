//! The rules of the child types that a type declares.

use http::Method;
use serde_json::Value;

use super::{Check, Finding, answered, body};
use crate::arm::ResourceId;
use crate::sdk::client::Error;

impl Check<'_> {
    /// Creates one child of each type, and returns those that exist, parents first.
    pub(super) async fn create_children(&mut self, types: &[String], wanted: &Value) -> Result<Vec<ResourceId>, Error> {
        let mut paths: Vec<_> = types.iter().collect();
        paths.sort_by_key(|path| path.matches('/').count());
        let mut children = Vec::new();
        for path in paths {
            let segments: Vec<_> = path.split('/').flat_map(|name| [name, "check"]).collect();
            let child = self.id.join(&segments.join("/"))?;
            let has_parent = child.parent().is_some_and(|parent| parent == *self.id || children.contains(&parent));
            if !has_parent {
                continue;
            }
            let mut check = self.of(&child);
            let exists = check.create_child(wanted).await?;
            let named =
                |finding: Finding| Finding { breach: finding.breach.map(|it| format!("{path}: {it}")), ..finding };
            let findings: Vec<_> = check.findings.into_iter().map(named).collect();
            self.findings.extend(findings);
            if exists {
                children.push(child);
            }
        }
        Ok(children)
    }

    async fn create_child(&mut self, wanted: &Value) -> Result<bool, Error> {
        let reply = self.send(Method::PUT, &[], Some(wanted)).await?;
        let failure = self.finish(Method::PUT, reply).await.err();
        if !self.require("PUT creates a child", failure.is_none(), failure.unwrap_or_default()) {
            return Ok(false);
        }
        let reply = self.send(Method::GET, &[], None).await?;
        let is_shown = reply.status() == 200 && self.describes(&body(&reply));
        self.require("GET finds a child, with its id, name and type", is_shown, answered(&reply));

        let collection: ResourceId = self.id.as_str().rsplit_once('/').unwrap_or_default().0.parse()?;
        let failure = self.find_in(&collection).await.err();
        self.require("A parent's collection lists its child", failure.is_none(), failure.unwrap_or_default());
        Ok(true)
    }

    /// Deletes those that are left.
    pub(super) async fn children_are_gone(&mut self, children: &[ResourceId]) -> Result<(), Error> {
        for child in children.iter().rev() {
            let mut check = self.of(child);
            let found = check.send(Method::GET, &[], None).await?;
            if found.status().is_success() {
                let deletion = check.send(Method::DELETE, &[], None).await?;
                let _ = check.finish(Method::DELETE, deletion).await;
            }
            let instead = format!("for {}, {}", child.resource_type(), answered(&found));
            self.require("Children go with their parent", found.status() == 404, instead);
        }
        Ok(())
    }
}
