//! Serves the provider in `shop.rs`, and registers it with the local `ucp`: `cargo run --example provider`.

mod shop;

use ucp::kit::Service;
use ucp::{Client, Manifest};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = format!("http://{}", listener.local_addr()?);
    let token = ucp::new_token();
    let client = Client::from_environment()?;
    for manifest in Manifest::parse(shop::MANIFEST)? {
        client.register(&Manifest { token: Some(token.clone()), ..manifest.at(&address) }, &[]).await?;
    }
    println!("Serving Acme.Shop at {address}");
    Service::new(shop::Shop::default(), &token).serve(listener).await;
    Ok(())
}
