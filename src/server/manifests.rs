//! Registering the folder of `--manifests`, before the first client is served.

use std::net::Ipv4Addr;

use anyhow::Context;

use super::http::listener;
use super::http::peer::Door;
use super::{Server, local_url};
use crate::sdk::client::{Client, Error};
use crate::sdk::manifest::Manifest;

/// Replicas that start together get in each other's way.
const ATTEMPTS: usize = 3;

impl Server {
    /// It calls its own API, so that every check and audit line is that of `ucp provider register`. The calls take a
    /// listener of their own on loopback, since the main one's certificate need not be valid there.
    pub(super) async fn register_at_start(&self, manifests: &[Manifest], admin_token: &str) -> anyhow::Result<()> {
        if manifests.is_empty() {
            return Ok(());
        }
        let socket =
            listener::bind((Ipv4Addr::LOCALHOST, 0).into()).context("listening on loopback, for --manifests")?;
        let client = Client::new(&local_url(&socket, false)?, Some(admin_token))?;
        let done = self.proxy.stopping.child_token();
        let _closes_listener = done.clone().drop_guard();
        self.proxy.tasks.spawn(self.listener(Door::Own, None, done).accept(socket));

        for manifest in manifests {
            let namespace = &manifest.namespace;
            match register(&client, manifest).await {
                Ok(0) => {}
                Ok(changes) => tracing::info!(namespace, changes, "registered a manifest"),
                // The cause may be another's lock or token, which must not keep the server from starting.
                Err(error) => tracing::error!(namespace, %error, "a manifest was not registered whole"),
            }
        }
        Ok(())
    }
}

/// Returns how much it changed. What is registered already is not written again.
async fn register(client: &Client, manifest: &Manifest) -> Result<usize, Error> {
    let changes = client.registration_changes(manifest).await?.len();
    if changes == 0 {
        return Ok(0);
    }
    for _ in 1..ATTEMPTS {
        match client.register(manifest, &[]).await {
            Err(error) if matches!(error.status(), Some(409 | 503)) => {}
            outcome => return outcome.map(|_| changes),
        }
    }
    client.register(manifest, &[]).await.map(|_| changes)
}
