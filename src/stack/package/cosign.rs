//! Signatures that cosign makes with a key: ECDSA P-256 over SHA-256, in the formats of cosign 2 and 3.

use std::path::Path;

use anyhow::{Context, bail};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::registry::Registry;

const STATEMENT: &str = "application/vnd.in-toto+json";
/// Other statements about an artifact, such as a failed scan, do not vouch for it.
const SIGNED: &str = "https://sigstore.dev/cosign/sign/v1";

pub struct Key(ParsedPublicKey);

fn decoded(value: &Value) -> Vec<u8> {
    value.as_str().and_then(|text| BASE64_STANDARD.decode(text.trim()).ok()).unwrap_or_default()
}

fn json(content: &[u8]) -> Value {
    serde_json::from_slice(content).unwrap_or_default()
}

impl Key {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
        let der = SubjectPublicKeyInfoDer::from_pem_slice(text.trim_start_matches('\u{feff}').as_bytes()).ok();
        let key = der.and_then(|der| ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, der).ok());
        key.map(Self).with_context(|| format!("{} is not a P-256 public key, such as cosign.pub", path.display()))
    }

    fn signed(&self, content: &[u8], signature: &Value) -> bool {
        self.0.verify_sig(content, &decoded(signature)).is_ok()
    }

    /// Looks for a bundle or a bare signature beside the file.
    pub fn verify_file(&self, content: &[u8], path: &str) -> anyhow::Result<()> {
        let found: Vec<_> = ["bundle", "sigstore.json", "sig"]
            .iter()
            .filter_map(|ending| std::fs::read_to_string(format!("{path}.{ending}")).ok())
            .collect();
        let vouches = |text: &String| {
            let bundle = json(text.as_bytes());
            [&bundle["messageSignature"]["signature"], &bundle["base64Signature"], &text.as_str().into()]
                .iter()
                .any(|signature| self.signed(content, signature))
        };
        match &found[..] {
            [] => bail!(
                "it has no signature in {path}.bundle; make one with `cosign sign-blob --bundle`, or use --no-verify"
            ),
            _ if found.iter().any(vouches) => Ok(()),
            _ => bail!("its signature does not match: it was changed, or signed with another key"),
        }
    }

    pub async fn verify_artifact(&self, registry: &Registry, digest: &str) -> anyhow::Result<()> {
        let referrers = registry.referrers(digest).await.unwrap_or_default();
        let bundles = referrers
            .iter()
            .flat_map(|manifest| &manifest.layers)
            .filter(|layer| layer.media_type.starts_with("application/vnd.dev.sigstore.bundle"));
        let mut count = 0;
        for layer in bundles.inspect(|_| count += 1).collect::<Vec<_>>() {
            if self.envelope_names(&json(&registry.blob(layer).await.unwrap_or_default())["dsseEnvelope"], digest) {
                return Ok(());
            }
        }
        for layer in registry
            .tagged(digest.replace(':', "-") + ".sig")
            .await
            .map(|manifest| manifest.layers)
            .unwrap_or_default()
            .iter()
            .take(100)
        {
            let (claim, signature) = (
                registry.blob(layer).await.unwrap_or_default(),
                layer.annotations.get("dev.cosignproject.cosign/signature").cloned(),
            );
            count += 1;
            if self.signed(&claim, &signature.into())
                && json(&claim)["critical"]["image"]["docker-manifest-digest"] == digest
            {
                return Ok(());
            }
        }
        if count == 0 {
            bail!("{digest} has no signature; sign it with `cosign sign --key`, or use --no-verify");
        }
        bail!("no signature of {digest} matches: it was signed with another key, or the signature is of something else")
    }

    fn envelope_names(&self, envelope: &Value, digest: &str) -> bool {
        let payload = decoded(&envelope["payload"]);
        let message =
            [format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len()).as_bytes(), &payload].concat();
        let (statement, each) = (json(&payload), |list: &Value| list.as_array().cloned().unwrap_or_default());
        each(&envelope["signatures"]).iter().any(|signature| self.signed(&message, &signature["sig"]))
            && statement["predicateType"] == SIGNED
            && each(&statement["subject"]).iter().any(|subject| {
                subject["digest"]["sha256"].as_str().is_some_and(|hex| digest.strip_prefix("sha256:") == Some(hex))
            })
    }
}
