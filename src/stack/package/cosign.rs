//! Signatures that cosign makes with a key: ECDSA P-256 over SHA-256, in the formats of cosign 2 and 3.

use std::path::Path;

use anyhow::{Context, bail};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::registry::{Layer, MAX_SIGNATURES, Registry, unless_absent};

const STATEMENT: &str = "application/vnd.in-toto+json";
/// Other statements about an artifact, such as a failed scan, do not vouch for it.
pub const SIGNED: &str = "https://sigstore.dev/cosign/sign/v1";

const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";

pub struct Key(ParsedPublicKey);

pub fn decoded(value: &Value) -> Vec<u8> {
    value.as_str().and_then(|text| BASE64_STANDARD.decode(text.trim()).ok()).unwrap_or_default()
}

pub fn json(content: &[u8]) -> Value {
    serde_json::from_slice(content).unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// cosign 3 attaches bundles to an artifact as its referrers.
pub async fn bundle_layers(registry: &Registry, digest: &str) -> anyhow::Result<Vec<Layer>> {
    let layers = registry.referrers(digest).await?.into_iter().flat_map(|manifest| manifest.layers);
    Ok(layers.filter(|layer| layer.media_type.starts_with(BUNDLE)).collect())
}

/// cosign 2 keeps signed claims under a tag that is named after the artifact's digest.
pub async fn claim_layers(registry: &Registry, digest: &str) -> anyhow::Result<Vec<Layer>> {
    let manifest = registry.tagged(digest.replace(':', "-") + ".sig").await?;
    Ok(manifest.into_iter().flat_map(|manifest| manifest.layers).take(MAX_SIGNATURES).collect())
}

impl Key {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
        let pem = text.trim_start_matches('\u{feff}');
        let der = SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes()).ok();
        let key = der.and_then(|der| ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, der).ok());
        key.map(Self).with_context(|| format!("{} is not a P-256 public key, such as cosign.pub", path.display()))
    }

    fn signed(&self, content: &[u8], signature: &Value) -> bool {
        self.0.verify_sig(content, &decoded(signature)).is_ok()
    }

    /// Looks for a bundle or a bare signature beside the file.
    pub fn verify_file(&self, content: &[u8], path: &str) -> anyhow::Result<()> {
        let mut has_signature = false;
        for ending in ["bundle", "sigstore.json", "sig"] {
            let Ok(text) = std::fs::read_to_string(format!("{path}.{ending}")) else { continue };
            has_signature = true;
            let bundle = json(text.as_bytes());
            let bare = Value::from(text);
            let signatures = [&bundle["messageSignature"]["signature"], &bundle["base64Signature"], &bare];
            if signatures.iter().any(|signature| self.signed(content, signature)) {
                return Ok(());
            }
        }
        if !has_signature {
            bail!(
                "it has no signature in {path}.bundle; make one with `cosign sign-blob --bundle`, or use --no-verify"
            );
        }
        bail!("its signature does not match: it was changed, or signed with another key")
    }

    pub async fn verify_artifact(&self, registry: &Registry, digest: &str) -> anyhow::Result<()> {
        // A registry that cannot list referrers may still have a signature of the older kind.
        let bundles = bundle_layers(registry, digest).await;
        for layer in bundles.iter().flatten() {
            let bundle = json(&unless_absent(registry.blob(layer).await)?.unwrap_or_default());
            if self.envelope_vouches(&bundle["dsseEnvelope"], digest) {
                return Ok(());
            }
        }
        let claims = claim_layers(registry, digest).await?;
        for layer in &claims {
            let claim = unless_absent(registry.blob(layer).await)?.unwrap_or_default();
            let signature = Value::from(layer.annotations.get(SIGNATURE_ANNOTATION).cloned());
            if self.claim_vouches(&claim, &signature, digest) {
                return Ok(());
            }
        }
        if bundles?.is_empty() && claims.is_empty() {
            bail!("{digest} has no signature; sign it with `cosign sign --key`, or use --no-verify");
        }
        bail!("no signature of {digest} matches: it was signed with another key, or the signature is of something else")
    }

    fn claim_vouches(&self, claim: &[u8], signature: &Value, digest: &str) -> bool {
        self.signed(claim, signature) && json(claim)["critical"]["image"]["docker-manifest-digest"] == digest
    }

    fn envelope_vouches(&self, envelope: &Value, digest: &str) -> bool {
        let Some(hex) = digest.strip_prefix("sha256:") else { return false };
        let payload = decoded(&envelope["payload"]);
        let header = format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len());
        let message = [header.as_bytes(), &payload].concat();
        let is_signed = items(&envelope["signatures"]).any(|signature| self.signed(&message, &signature["sig"]));

        let statement = json(&payload);
        let is_endorsement = statement["predicateType"] == SIGNED;
        let names_artifact = items(&statement["subject"]).any(|subject| subject["digest"]["sha256"] == hex);
        is_signed && is_endorsement && names_artifact
    }
}
