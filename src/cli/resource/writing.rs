//! Sending a resource's new body, and following the write to its end.

use std::cell::RefCell;

use anyhow::ensure;
use clap::Args;
use serde_json::{Value, json};
use ucp::{Error, WriteOptions};

use super::secrets::{self, InLists};
use super::subject::Subject;
use crate::cli::arguments::short;
use crate::cli::confirm::Consent;
use crate::cli::context::Context;
use crate::cli::output::follow;
use crate::cli::replacing::{confirm_erasing, unless_changed};

#[derive(Args)]
pub struct Writing {
    /// Return once the provider has accepted it
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    pub consent: Consent,
}

pub enum Body<'a> {
    Whole(&'a Value),
    Patch(&'a Value),
}

pub struct Written {
    resource: Value,
    state: &'static str,
}

impl Written {
    pub fn unchanged(resource: Value) -> Self {
        Self { resource, state: "Unchanged" }
    }

    pub fn print(&self, context: &Context, subject: &Subject) -> anyhow::Result<()> {
        context.output.done(&self.resource, format_args!("{}: {}", short(&subject.id), self.state))
    }
}

/// A resource's writable part as it was read, and as it is to be.
pub struct Revision {
    pub before: Value,
    pub after: Value,
    pub condition: WriteOptions,
    /// Whether it removes a write-only field, which the built-in provider keeps through a PUT.
    pub removes_secret: bool,
}

pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Error>()?.status()
}

impl Writing {
    pub async fn send(
        &self,
        Context { client, .. }: &Context,
        Subject { id, version, .. }: &Subject,
        body: Body<'_>,
        condition: WriteOptions,
    ) -> anyhow::Result<Written> {
        let condition = RefCell::new(condition);
        let write = async |allowed| {
            let allow_removal = self.consent.options(id, allowed).allow_removal;
            let options = WriteOptions { allow_removal, ..condition.borrow().clone() };
            let operation = match body {
                Body::Whole(body) => client.put(id, version, body, &options).await?,
                Body::Patch(patch) => client.patch(id, version, patch, &options).await?,
            };
            if self.no_wait && operation.is_running() {
                return Ok(Written { resource: operation.body(), state: "Accepted" });
            }
            let outcome = follow(operation, &format!("Writing {}", short(id))).await;
            // A provider may ask for confirmation only as the operation ends, by when this write has moved the ETag.
            if matches!(outcome, Err(Error::Failed(_)))
                && let Ok(current) = client.get_versioned(id, version).await
            {
                condition.replace(unless_changed(current.as_ref()));
            }
            Ok(Written { resource: outcome?, state: "Succeeded" })
        };
        self.consent.attempt(write).await
    }

    /// A PUT to an outside provider would erase the secrets that it does not show, so it gets a PATCH.
    /// That repeats what stays, since some providers treat it as a replacement.
    pub async fn revise(&self, context: &Context, subject: &Subject, revision: Revision) -> anyhow::Result<Written> {
        let Revision { before, after, condition, removes_secret } = revision;
        if subject.is_built_in && !removes_secret {
            return self.send(context, subject, Body::Whole(&after), condition).await;
        }
        let confirm = |erased: &[_]| confirm_erasing(context, &subject.id, erased, self.consent.is_given());
        let InLists { unchanged, erased } = secrets::in_lists(&before, &after, &subject.shape());
        confirm(&erased)?;
        let mut whole = merge_patch(&before, &after)?;
        if let Some(tags) = after.get("tags") {
            whole["tags"] = tags.clone();
        }
        let mut patch = whole.clone();
        for list in &unchanged {
            list.remove(&mut patch);
        }
        let written = match self.send(context, subject, Body::Patch(&patch), condition.clone()).await {
            Err(error) if matches!(status_of(&error), Some(405 | 501)) => {
                confirm(&subject.secrets_erased_by_put(&before, &after))?;
                return self.send(context, subject, Body::Whole(&after), condition).await;
            }
            other => other?,
        };
        let shown = &written.resource;
        let has_dropped_list =
            shown["properties"].is_object() && unchanged.iter().any(|list| list.get(shown).is_none());
        // ARM-RPC replaces the tags, but some providers merge them too.
        let is_left_over = |name: &String| after["tags"][name].is_null() && shown["tags"][name].is_string();
        let has_left_overs = before["tags"].as_object().is_some_and(|tags| tags.keys().any(is_left_over));
        if written.state != "Succeeded" || !(has_dropped_list || has_left_overs) {
            return Ok(written);
        }
        if has_dropped_list {
            patch = whole;
        }
        if has_left_overs {
            patch["tags"] = merge_patch(&before["tags"], &after["tags"])?;
        }
        let if_match = written.resource["etag"].as_str().map(String::from);
        self.send(context, subject, Body::Patch(&patch), WriteOptions { if_match, ..WriteOptions::default() }).await
    }
}

/// All of `after`, with a null for each field that only `before` has.
fn merge_patch(before: &Value, after: &Value) -> anyhow::Result<Value> {
    let Some(fields) = after.as_object() else { return Ok(after.clone()) };
    let mut patch = json!({});
    for (name, _) in before.as_object().into_iter().flatten() {
        if !fields.contains_key(name) {
            patch[name] = Value::Null;
        }
    }
    for (name, value) in fields {
        if value.is_null() {
            let was_null = before.get(name).is_some_and(Value::is_null);
            ensure!(was_null, "a PATCH cannot make '{name}' null; remove it, or use `ucp resource create`");
        } else {
            patch[name] = merge_patch(&before[name], value)?;
        }
    }
    Ok(patch)
}
