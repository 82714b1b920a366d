//! The size limit and the digest of what a package is made of.

use std::io::Read;

use anyhow::ensure;

use crate::sdk::crypto::sha256_hex;

/// Packed and unpacked.
pub const MAX_BYTES: u64 = 16 << 20;

pub fn digest(content: &[u8]) -> String {
    format!("sha256:{}", sha256_hex(content))
}

pub fn read_limited(reader: impl Read) -> anyhow::Result<Vec<u8>> {
    let mut content = Vec::new();
    reader.take(MAX_BYTES + 1).read_to_end(&mut content)?;
    ensure!(content.len() as u64 <= MAX_BYTES, "it has more than {} MiB", MAX_BYTES >> 20);
    Ok(content)
}
