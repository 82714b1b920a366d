//! Publishes each `Acme.Web/pages` resource as a file: `cargo run --example operator -- FOLDER`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use serde::Deserialize;
use serde_json::json;
use ucp::operator::{Action, Api, Controller, Lifecycle};
use ucp::{Client, Resource};

/// The `properties` of `pages.yaml`.
#[derive(Deserialize)]
struct Page {
    text: String,
    copies: usize,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let folder = PathBuf::from(std::env::args().nth(1).context("name the folder to publish into")?);
    let api = Api::<Page>::new(&Client::from_environment()?, "Acme.Web/pages", "2025-01-01");
    Controller::new(api.clone()).run(|page| reconcile(api.clone(), folder.clone(), page)).await;
    Ok(())
}

async fn reconcile(api: Api<Page>, folder: PathBuf, page: Arc<Resource<Page>>) -> anyhow::Result<Action> {
    // Groups of different subscriptions may have the same name.
    let group = page.id.group_name().unwrap_or("_");
    let group = page.id.subscription_name().map_or(group.into(), |subscription| format!("{group}@{subscription}"));
    // No segment of an ID is empty or `..`, so this stays inside the folder.
    let path = folder.join(group).join(format!("{}.txt", page.name));
    let work = async |step| {
        match step {
            Lifecycle::Apply => publish(&api, &page, &path).await?,
            Lifecycle::Cleanup => match tokio::fs::remove_file(&path).await {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            },
        }
        Ok(Action::Done)
    };
    api.with_finalizer(&page, "acme.web/file", work).await
}

async fn publish(api: &Api<Page>, page: &Resource<Page>, path: &Path) -> anyhow::Result<()> {
    let text = format!("{}\n", page.properties.text).repeat(page.properties.copies);
    tokio::fs::create_dir_all(path.parent().context("the path has no folder")?).await?;
    tokio::fs::write(path, &text).await?;
    Ok(api.succeed(page, json!({"path": path, "bytes": text.len()})).await?)
}
