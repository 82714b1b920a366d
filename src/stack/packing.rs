//! Compressing what would not fit in one request.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::io::Read;

/// JSON that is longer than this is packed.
pub const PLAIN_BYTES: usize = 256 << 10;
const MAX_UNPACKED_BYTES: u64 = 256 << 20;

pub fn pack(json: &str) -> anyhow::Result<String> {
    Ok(BASE64_STANDARD.encode(zstd::encode_all(json.as_bytes(), zstd::DEFAULT_COMPRESSION_LEVEL)?))
}

pub fn unpack<T: serde::de::DeserializeOwned>(packed: &str) -> anyhow::Result<T> {
    let compressed = BASE64_STANDARD.decode(packed)?;
    let mut json = Vec::new();
    zstd::Decoder::new(&compressed[..])?.take(MAX_UNPACKED_BYTES).read_to_end(&mut json)?;
    ensure!((json.len() as u64) < MAX_UNPACKED_BYTES, "it unpacks to over {} MiB", MAX_UNPACKED_BYTES >> 20);
    serde_json::from_slice(&json).context("reading what was unpacked")
}
