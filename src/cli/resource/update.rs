//! `ucp resource update` and `tag`.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use clap::Args;
use ucp::Versioned;

use super::create::has_etag;
use super::secrets::is_secret;
use super::subject::{Subject, remove_tag, set_tags};
use super::writing::{Revision, Writing, status_of};
use crate::cli::arguments::pair;
use crate::cli::assignment::{Assignment, FieldPath};
use crate::cli::context::Context;
use crate::cli::replacing::unless_changed;
use crate::cli::target::Target;

/// How often a change is made anew when another write came first.
const RETRIES: u32 = 20;

#[derive(Args)]
pub struct Update {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    edits: Edits,
    #[command(flatten)]
    updating: Updating,
}

#[derive(Args, Default)]
#[group(required = true, multiple = true)]
struct Edits {
    /// One property, such as tls.port=443 or hosts[0]=a; repeat for each
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<Assignment>,
    /// A property or list item to take out, before any is set; repeat for each
    #[arg(long, value_name = "PATH")]
    remove: Vec<FieldPath>,
    /// A tag to set; repeat for each
    #[arg(long = "tag", value_name = "NAME=VALUE", value_parser = pair)]
    tags: Vec<(String, String)>,
    /// A tag to take out; repeat for each
    #[arg(long, value_name = "NAME")]
    remove_tag: Vec<String>,
}

#[derive(Args)]
struct Updating {
    /// Write only if this is still the resource's ETag
    #[arg(long, value_name = "ETAG")]
    if_match: Option<String>,
    #[command(flatten)]
    writing: Writing,
}

#[derive(Args)]
pub struct Tag {
    #[command(flatten)]
    target: Target,
    /// The tags to set; the others stay
    #[arg(value_name = "NAME=VALUE")]
    pairs: Vec<String>,
    /// The same, as `create` takes it
    #[arg(long = "tag", value_name = "NAME=VALUE", value_parser = pair)]
    tags: Vec<(String, String)>,
    /// A tag to take out; repeat for each
    #[arg(long, value_name = "NAME")]
    remove: Vec<String>,
    #[command(flatten)]
    updating: Updating,
}

impl Update {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        self.updating.run(context, &self.target, &self.edits).await
    }
}

impl Tag {
    pub async fn run(mut self, context: &Context) -> anyhow::Result<()> {
        let mut edits = Edits { tags: self.tags, remove_tag: self.remove, ..Edits::default() };
        for word in self.target.take_name_after_id().into_iter().chain(self.pairs) {
            edits.tags.push(pair(&word).with_context(|| format!("reading the tag '{word}'"))?);
        }
        ensure!(!edits.tags.is_empty() || !edits.remove_tag.is_empty(), "give NAME=VALUE, or --remove NAME");
        self.updating.run(context, &self.target, &edits).await
    }
}

impl Updating {
    async fn run(&self, context: &Context, target: &Target, edits: &Edits) -> anyhow::Result<()> {
        let subject = Subject::find(&context.client, target).await?;
        let mut retries = 0;
        loop {
            let current = subject.read(&context.client).await?;
            if let Some(etag) = &self.if_match {
                ensure!(has_etag(&current, etag), "conflict: {} no longer has the ETag {etag}", subject.id);
            }
            let revision = edits.revision(&subject, &current)?;
            match self.writing.revise(context, &subject, revision).await {
                Err(error) if status_of(&error) == Some(412) && retries < RETRIES => retries += 1,
                written => return written?.print(context, &subject),
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..20)) * retries).await;
        }
    }
}

impl Edits {
    fn revision(&self, subject: &Subject, current: &Versioned) -> anyhow::Result<Revision> {
        let mut before = subject.writable(&current.body);
        let mut after = before.clone();
        let mut removes_secret = false;
        let mut paths = Vec::new();
        for path in &self.remove {
            paths.push(subject.locate(path, &before)?);
        }
        // From the end, so that taking an item out of a list moves none that is still to go.
        paths.sort();
        paths.dedup();
        for path in paths.iter().rev() {
            if path.remove(&mut after).is_none() {
                ensure!(is_secret(&subject.shape().at(&path.0)), "there is no {path} to remove");
                *path.place_in(&mut before)? = "(write-only)".into();
                removes_secret = true;
            }
        }
        for name in &self.remove_tag {
            ensure!(remove_tag(&mut after, name), "there is no tag '{name}' to remove");
        }
        for assignment in &self.set {
            subject.assign(&mut after, assignment)?;
        }
        set_tags(&mut after, &self.tags);
        Ok(Revision { before, after, condition: unless_changed(Some(current)), removes_secret })
    }
}
