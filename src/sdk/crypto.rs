//! Hashes, secrets and TLS material.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use aws_lc_rs::pbkdf2;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub use crate::arm::digest::sha256_hex;

/// A new secret with 244 random bits from the operating system.
pub fn new_token() -> String {
    format!("ucp_{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())
}

/// Compares in a time that tells nothing about where they differ.
pub fn same_secret(a: &str, b: &str) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(a.as_bytes(), b.as_bytes()).is_ok()
}

/// A hash that is salted and slow, as for a password. `like` is an earlier one, whose salt is used again.
pub fn seal(secret: &str, like: Option<&str>) -> String {
    const ROUNDS: std::num::NonZeroU32 = std::num::NonZeroU32::new(100_000).unwrap();
    let fresh = uuid::Uuid::new_v4().simple().to_string();
    let salt = like.and_then(|seal| seal.split(':').next()).unwrap_or(&fresh);
    let mut hash = [0; 8];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, ROUNDS, salt.as_bytes(), secret.as_bytes(), &mut hash);
    format!("{salt}:{}", hex::encode(hash))
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Without the byte-order mark that Windows puts in front of the first line.
fn read_pem(path: &Path) -> std::io::Result<Vec<u8>> {
    let bytes = std::fs::read(path)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = || anyhow::Ok(CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>()?);
    let certificates = read().with_context(|| format!("reading certificates from {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

pub fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let read = || anyhow::Ok(PrivateKeyDer::from_pem_slice(&read_pem(path)?)?);
    read().with_context(|| format!("reading a private key from {}", path.display()))
}

pub fn roots(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Arc::new(roots)
}

/// FNV-1a of the parts. Stored in the database, so it must never change.
pub fn fingerprint(parts: &[&str]) -> i64 {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let mix_part = |hash: u64, part: &&str| mix(part.bytes().fold(hash, mix), 0xff);
    parts.iter().fold(0xcbf2_9ce4_8422_2325, mix_part).cast_signed()
}
