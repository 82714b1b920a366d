//! `ucp demo`: the real server and the sample provider, with nothing to set up.

#[path = "../../examples/provider/shop.rs"]
mod shop;

use std::path::Path;
use std::time::Duration;

use anyhow::Context as _;
use serde_json::json;
use ucp::kit::Service;
use ucp::{Client, Manifest, ResourceId, Server, Settings, Tags, WriteOptions};

use super::output::{Table, line, quoted};
use super::resource::list::{COLUMNS, row};
use super::signals::stop_signal;

const VERSION: &str = "2025-01-01";

#[derive(clap::Args)]
pub struct Demo {
    /// Stay up afterwards, and print commands to try
    #[arg(long)]
    keep: bool,
}

impl Demo {
    pub async fn run(self) -> anyhow::Result<()> {
        let folder = tempfile::tempdir()?;
        let token = ucp::new_token();
        let stop = stop_signal()?;
        let database = format!("sqlite:{}", folder.path().join("ucp.db").display());
        let flags = ["--listen", "127.0.0.1:0", "--database", &database, "--admin-token", &token];
        let server = Server::start(Settings::from_flags(flags)?).await?;
        let client = Client::new(server.url(), Some(&token))?;
        line(format_args!("ucp is serving at {}, with a temporary database.", server.url()))?;

        start_shop(&client).await?;
        let shown = tokio::time::timeout(Duration::from_secs(30), show_tracking(&client));
        shown.await.context("the inventory did not settle")??;
        if self.keep {
            let token_file = folder.path().join("token");
            ucp::files::write_private(&token_file, &token)?;
            suggest_commands(&client, server.url(), &token_file).await?;
            stop.await;
        }
        server.stop().await;
        Ok(())
    }
}

async fn start_shop(client: &Client) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = format!("http://{}", listener.local_addr()?);
    let secret = ucp::new_token();
    tokio::spawn(Service::new(shop::Shop::default(), &secret).serve(listener));
    for manifest in Manifest::parse(shop::MANIFEST)? {
        let manifest = Manifest { token: Some(secret.clone()), ..manifest.at(&address) };
        client.register(&manifest, &[]).await?;
    }
    line(format_args!("Registered the sample provider Acme.Shop, at {address}.\n"))
}

async fn suggest_commands(client: &Client, url: &str, token_file: &Path) -> anyhow::Result<()> {
    let ucp = quoted(&std::env::current_exe()?.to_string_lossy());
    let token_file = quoted(&token_file.to_string_lossy());
    let console = client.console_link().await?;
    line(format_args!(
        "
The console: {console}

In another terminal:
  export UCP_URL={url} UCP_TOKEN=$(cat {token_file})
  {ucp} resource create Acme.Shop/orders second -g demo --tag env=prod
  {ucp} resource list -g demo
  {ucp} resource history Acme.Shop/orders second -g demo
  {ucp} group delete demo

Press Ctrl-C to stop."
    ))
}

async fn show_tracking(client: &Client) -> anyhow::Result<()> {
    client.create_group("demo", &Tags::new()).await?;
    let group = client.group("demo")?;
    let body = json!({"location": "global", "tags": {"env": "demo"}});
    for (resource_type, name) in [("Acme.Shop/carts", "basket"), ("Acme.Shop/orders", "first")] {
        let id = group.resource(resource_type, name)?;
        let operation = client.put(&id, VERSION, &body, &WriteOptions::default()).await?;
        let outcome =
            if operation.is_running() { "it is still running, and the client hangs up" } else { "it is done" };
        line(format_args!("PUT {resource_type}/{name}: {}; {outcome}.", operation.status()))?;
    }
    line("\nThe group, at once:")?;
    let cursor = print_group(client, &group).await?;
    let mut changes = client.changes(&group, &cursor);
    while !client.list(&group, Some("provisioningState ne 'Succeeded'")).all().await?.is_empty() {
        changes.next().await?;
    }
    line("\nucp followed the operation by itself:")?;
    print_group(client, &group).await?;
    Ok(())
}

/// Returns the feed's cursor as of that list.
async fn print_group(client: &Client, group: &ResourceId) -> anyhow::Result<String> {
    let mut pages = client.list(group, None);
    Table::new(COLUMNS).print(pages.all().await?.iter().map(row))?;
    Ok(pages.cursor().unwrap_or_default().to_owned())
}
