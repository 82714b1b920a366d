//! The stack's record, which is also its lock.
//!
//! The holder touches the record every second, on condition of its ETag. Whoever sees one ETag on a
//! running stack for `LEASE` takes the holder to be dead. The holder begins no write unless it has
//! renewed well within that time, so no clocks need agree.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::handle::Stack;
use super::packing::{PLAIN_BYTES, pack, unpack};
use crate::arm::header;
use crate::sdk::stack_record::{Stack as StackRecord, StackStatus};

pub const RENEW_EVERY: Duration = Duration::from_secs(1);
pub const TRUSTED_FOR: Duration = Duration::from_secs(4);
const LEASE: Duration = Duration::from_secs(6);
const BUSY: &str = "another apply of this stack is running; try again when it has ended";

impl Stack {
    /// What the server keeps about it.
    pub async fn record(&self) -> anyhow::Result<Option<StackRecord>> {
        Ok(read(self).await?.map(|(record, _)| record))
    }
}

async fn read(stack: &Stack) -> anyhow::Result<Option<(StackRecord, String)>> {
    #[derive(Deserialize)]
    struct Stored {
        properties: StackRecord,
    }
    let reply = match stack.client.send(Method::GET, &stack.id.url_path(), None).await {
        Err(error) if error.status() == Some(404) => return Ok(None),
        other => other?,
    };
    let etag = header::text(reply.headers(), &http::header::ETAG).context("the stack's record has no ETag")?.to_owned();
    let stored: Stored = serde_json::from_slice(reply.body())?;
    Ok(Some((unpacked(stored.properties).context("reading the stack's record")?, etag)))
}

/// The names of the members' fields are most of a large record, and much alike.
fn packed(record: &StackRecord) -> anyhow::Result<Value> {
    let fields: Vec<_> = record.members.iter().map(|member| (&member.fields, &member.restated)).collect();
    let fields = serde_json::to_string(&fields)?;
    if fields.len() <= PLAIN_BYTES {
        return Ok(json!(record));
    }
    let mut record = StackRecord { packed_fields: pack(&fields)?, ..record.clone() };
    for member in &mut record.members {
        member.fields.clear();
        member.restated.clear();
    }
    Ok(json!(record))
}

fn unpacked(mut record: StackRecord) -> anyhow::Result<StackRecord> {
    if record.packed_fields.is_empty() {
        return Ok(record);
    }
    let all: Vec<(_, _)> = unpack(&std::mem::take(&mut record.packed_fields))?;
    ensure!(all.len() == record.members.len(), "packedFields is not of these members");
    for (member, (fields, restated)) in record.members.iter_mut().zip(all) {
        member.fields = fields;
        member.restated = restated;
    }
    Ok(record)
}

/// A stack's record, while this process has the lock on it.
pub struct Holder<'a> {
    stack: &'a Stack,
    pub record: StackRecord,
    pub previous_status: StackStatus,
    etag: Option<String>,
    /// When the last renewal that worked was sent.
    pub renewed: Instant,
}

impl<'a> Holder<'a> {
    /// Takes the stack, if nobody is running it and it is still at the generation that was planned against.
    pub async fn acquire(stack: &'a Stack, generation: Option<u64>) -> anyhow::Result<Self> {
        let (mut record, etag) = match read(stack).await? {
            Some((record, etag)) => (record, Some(etag)),
            None => (StackRecord::default(), None),
        };
        let began = Instant::now();
        let was_running = record.status == StackStatus::Running;
        while was_running && began.elapsed() < LEASE {
            sleep(RENEW_EVERY / 4).await;
            let latest_etag = read(stack).await?.map(|(_, etag)| etag);
            ensure!(latest_etag == etag, BUSY);
        }
        let is_as_planned = generation.is_none_or(|planned| planned == record.generation);
        ensure!(is_as_planned, "the stack was changed after this plan was made; plan again");
        let previous_status = if was_running { StackStatus::Failed } else { record.status };
        record.status = StackStatus::Running;
        record.generation += 1;
        let mut holder = Self { stack, record, previous_status, etag, renewed: began };
        holder.save().await?;
        Ok(holder)
    }

    pub async fn save(&mut self) -> anyhow::Result<()> {
        let body = json!({"properties": packed(&self.record)?});
        self.write(Method::PUT, body).await
    }

    /// Changes only the ETag.
    pub async fn renew(&mut self) -> anyhow::Result<()> {
        self.write(Method::PATCH, json!({})).await
    }

    async fn write(&mut self, method: Method, body: Value) -> anyhow::Result<()> {
        let condition = match &self.etag {
            Some(etag) => ("if-match", etag.as_str()),
            None => ("if-none-match", "*"),
        };
        let sent = Instant::now();
        let reply = self.stack.client.exchange(method, &self.stack.id.url_path(), &[condition], Some(&body)).await?;
        if reply.status() == 412 {
            bail!(BUSY);
        }
        let reply = crate::sdk::client::successful(reply).context("writing the stack's record")?;
        self.etag = header::text(reply.headers(), &http::header::ETAG).map(str::to_owned);
        self.renewed = sent;
        Ok(())
    }

    pub async fn release(mut self, status: StackStatus) -> anyhow::Result<()> {
        self.record.status = status;
        self.save().await
    }

    pub async fn delete(mut self) -> anyhow::Result<()> {
        self.write(Method::DELETE, json!({})).await
    }
}
