//! Reads of single objects. Those that are asked for together share one query, which costs little more than one would.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use super::Store;
use super::connection::{Connection, Pool};
use super::error::Error;
use super::objects::SMALL_OBJECT;
use super::pages::{size_in, text_or_size};

const MAX_KEYS: usize = 128;

#[derive(Clone)]
pub enum Found {
    Absent,
    Small(Arc<str>),
    /// Its reader must fetch it, so that no other waits for megabytes.
    Large,
}

pub(super) struct Lookup {
    key: String,
    answer: oneshot::Sender<Result<Found, Error>>,
}

impl Store {
    /// The query begins after this call, so it sees every commit that came before.
    pub async fn look_up_object(&self, key: String) -> Result<Found, Error> {
        let (answer, found) = oneshot::channel();
        self.lookups.send(Lookup { key, answer }).map_err(Error::new)?;
        found.await.map_err(Error::new)?
    }
}

/// Answers look-ups until the sender is dropped.
pub(super) fn start(readers: Arc<Pool>) -> UnboundedSender<Lookup> {
    let (lookups, incoming) = mpsc::unbounded_channel();
    tokio::spawn(gather_lookups(readers, incoming));
    lookups
}

async fn gather_lookups(readers: Arc<Pool>, mut incoming: UnboundedReceiver<Lookup>) {
    while let Some(first) = incoming.recv().await {
        // Requests that are ready to run get to join.
        tokio::task::yield_now().await;
        let reader = readers.acquire().await;
        let others = std::iter::from_fn(|| incoming.try_recv().ok());
        let lookups = std::iter::once(first).chain(others).take(MAX_KEYS).collect();
        tokio::spawn(answer(reader, lookups));
    }
}

async fn answer(reader: Result<Connection, Error>, lookups: Vec<Lookup>) {
    let keys = lookups.iter().map(|lookup| lookup.key.clone()).collect();
    let objects = find(reader, keys).await;
    for Lookup { key, answer } in lookups {
        let found = objects.as_ref().map(|objects| objects.get(&key).cloned().unwrap_or(Found::Absent));
        let _ = answer.send(found.map_err(Error::clone));
    }
}

async fn find(reader: Result<Connection, Error>, mut keys: Vec<String>) -> Result<HashMap<String, Found>, Error> {
    keys.sort_unstable();
    keys.dedup();
    let objects = reader?.find_objects(keys, &text_or_size("body", SMALL_OBJECT)).await?;
    let found = |text: String| if size_in(&text).is_some() { Found::Large } else { Found::Small(text.into()) };
    Ok(objects.into_iter().map(|object| (object.key, found(object.body))).collect())
}
