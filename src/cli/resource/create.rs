//! `ucp resource create`.

use anyhow::{Context as _, ensure};
use serde_json::{Value, json};
use ucp::{ResourceId, Versioned, WriteOptions};

use super::subject::{Subject, set_tags};
use super::writing::{self, Writing};
use crate::cli::arguments::{Body, object, pair};
use crate::cli::assignment::Assignment;
use crate::cli::context::Context;
use crate::cli::replacing::{confirm_erasing, left_out, unless_changed};
use crate::cli::target::Target;

#[derive(clap::Args)]
pub struct Create {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    body: Body,
    /// Its properties as JSON, in place of the body's
    #[arg(short, long, value_name = "JSON", value_parser = object)]
    properties: Option<Value>,
    /// One property, such as tls.port=443 or hosts[0]=a; repeat for each
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<Assignment>,
    /// Repeat for each tag
    #[arg(long = "tag", value_name = "NAME=VALUE", value_parser = pair)]
    tags: Vec<(String, String)>,
    #[command(flatten)]
    writing: Writing,
}

impl Create {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let Self { target, body, properties, set, tags, writing } = self;
        let subject = Subject::find(&context.client, &target).await?;
        let mut body = with_properties(body.read_with(|file| subject.load(file))?, properties)?;
        for assignment in &set {
            subject.assign(&mut body, assignment)?;
        }
        set_tags(&mut body, &tags);
        let etag = take_etag(&mut body, &subject.id)?;

        let yes = writing.consent.is_given();
        let current = match context.client.get_versioned(&subject.id, &subject.version).await {
            Err(_) if yes && etag.is_none() => None,
            other => other.context("reading what exists; --yes writes without that")?,
        };
        if let Some(etag) = &etag {
            let is_fresh = current.as_ref().is_some_and(|current| has_etag(current, etag));
            ensure!(
                is_fresh,
                "conflict: {} has changed since this body was read; read it again, or take out the body's etag",
                subject.id
            );
        }
        if body.get("location").is_none() {
            let present = current.as_ref().and_then(|current| current.body["location"].as_str());
            body["location"] = present.unwrap_or("global").into();
        }
        if let Some(current) = &current {
            let before = subject.writable(&current.body);
            let mut erased = left_out(&before, &body, &subject.shape());
            erased.extend(subject.secrets_erased_by_put(&before, &body));
            confirm_erasing(context, &subject.id, &erased, yes)?;
        }
        let is_unconditional = yes && etag.is_none();
        let condition = if is_unconditional { WriteOptions::default() } else { unless_changed(current.as_ref()) };
        let written = writing.send(context, &subject, writing::Body::Whole(&body), condition).await?;
        written.print(context, &subject)
    }
}

/// Quotes are optional, since a shell or YAML easily loses them.
pub fn has_etag(resource: &Versioned, etag: &str) -> bool {
    let bare = |tag: &str| tag.trim_start_matches("W/").trim_matches('"').to_owned();
    resource.etag.as_deref().is_some_and(|own| bare(own) == bare(etag))
}

/// The ETag of a body that was read from this resource. That of a copy of another says nothing.
fn take_etag(body: &mut Value, id: &ResourceId) -> anyhow::Result<Option<String>> {
    let etag = body.as_object_mut().and_then(|fields| fields.remove("etag")).unwrap_or_default();
    let source = body["id"].as_str().and_then(|source| source.parse::<ResourceId>().ok());
    if etag.is_null() || source.is_some_and(|source| source != *id) {
        return Ok(None);
    }
    Ok(Some(etag.as_str().context("the body's etag must be a string")?.into()))
}

fn with_properties(mut body: Value, properties: Option<Value>) -> anyhow::Result<Value> {
    let has_known_field = ["properties", "tags", "location"].iter().any(|field| body.get(field).is_some());
    ensure!(
        has_known_field || body == json!({}),
        "the body has no 'properties', 'tags' or 'location'; put the resource's own fields under 'properties'"
    );
    if let Some(properties) = properties {
        body["properties"] = properties;
    } else if body["properties"].is_null() {
        body["properties"] = json!({});
    }
    Ok(body)
}
