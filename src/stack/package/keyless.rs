//! Keyless signatures: a Sigstore bundle proves who signed, and is checked offline against a trusted root.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use regex::Regex;
use serde_json::Value;
use sigstore_verify::trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot};
use sigstore_verify::types::{Artifact, Bundle, Sha256Hash};
use sigstore_verify::{VerificationPolicy, Verifier};

use super::cosign::{SIGNED, bundle_layers, claim_layers, decoded, json};
use super::registry::{Registry, unless_absent};
use crate::sdk::files;

/// A statement that the signer built the artifact vouches for it too.
const PROVENANCE: &str = "https://slsa.dev/provenance/";

/// What a certificate must say.
#[derive(Clone, Debug)]
pub enum Claim {
    /// This text.
    Exact(String),
    /// Text in which this regular expression finds a match. As in cosign, only `^` and `$` anchor it.
    Pattern(String),
}

/// Who must have signed, by the certificate that Sigstore gave them.
#[derive(Clone, Debug)]
pub struct Signer {
    /// An email address, or the URL of a workflow.
    pub identity: Claim,
    /// The OIDC issuer that vouched for the identity.
    pub issuer: Claim,
    /// A `trusted_root.json`, in place of the copy of the public Sigstore's that is built in.
    pub trusted_root: Option<PathBuf>,
}

/// A [`Claim`] that is ready to judge.
struct Expected(Regex, Claim);

impl Expected {
    fn new(claim: &Claim) -> anyhow::Result<Self> {
        let (Claim::Exact(text) | Claim::Pattern(text)) = claim;
        // An unset variable in a script would otherwise accept anyone.
        ensure!(!text.is_empty(), "a certificate's identity and issuer must not be empty");
        let pattern = match claim {
            Claim::Exact(text) => format!("^{}$", regex::escape(text)),
            Claim::Pattern(pattern) => pattern.clone(),
        };
        Ok(Self(Regex::new(&pattern)?, claim.clone()))
    }

    fn check(&self, what: &str, found: Option<&str>) -> anyhow::Result<()> {
        let found = found.with_context(|| format!("its certificate names no {what}"))?;
        ensure!(self.0.is_match(found), "its signer has the {what} {found}, and not {}", self.1);
        Ok(())
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exact(text) => f.write_str(text),
            Self::Pattern(pattern) => write!(f, "one that matches {pattern}"),
        }
    }
}

pub struct Keyless {
    verifier: Verifier,
    identity: Expected,
    issuer: Expected,
}

/// Other statements about an artifact, such as a failed scan, do not vouch for it.
fn check_statement(bundle: &Value) -> anyhow::Result<()> {
    let Some(envelope) = bundle.get("dsseEnvelope") else { return Ok(()) };
    let statement = json(&decoded(&envelope["payload"]));
    let kind = statement["predicateType"].as_str().unwrap_or_default();
    ensure!(kind == SIGNED || kind.starts_with(PROVENANCE), "it has an attestation of '{kind}', which is no signature");
    Ok(())
}

/// Passes if any bundle does, and otherwise says why each failed.
fn any_passes(verdicts: impl Iterator<Item = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut reasons = Vec::new();
    for verdict in verdicts {
        let Err(reason) = verdict else { return Ok(()) };
        reasons.push(format!("{reason:#}"));
    }
    bail!("its signature is not accepted: {}", reasons.join("; "))
}

impl Keyless {
    pub fn new(signer: &Signer) -> anyhow::Result<Self> {
        let root = match &signer.trusted_root {
            Some(path) => files::read_text(path).with_context(|| format!("reading {}", path.display()))?,
            None => SIGSTORE_PRODUCTION_TRUSTED_ROOT.to_owned(),
        };
        let root = TrustedRoot::from_json(root.trim_start_matches('\u{feff}')).context("reading the trusted root")?;
        let verifier = Verifier::new(&root)?;
        Ok(Self { verifier, identity: Expected::new(&signer.identity)?, issuer: Expected::new(&signer.issuer)? })
    }

    fn verify(&self, artifact: Artifact, bundle: &[u8]) -> anyhow::Result<()> {
        let text = std::str::from_utf8(bundle)?.trim_start_matches('\u{feff}');
        let bundle = Bundle::from_json(text).context("it is no Sigstore bundle; sign with `--new-bundle-format`")?;
        // The library knows no patterns, so the signer is judged here, once the certificate has proved true.
        let proven = self.verifier.verify(artifact, &bundle, &VerificationPolicy::any_identity())?;
        self.issuer.check("issuer", proven.issuer())?;
        self.identity.check("identity", proven.identity().map(|identity| identity.as_str()))?;
        check_statement(&serde_json::to_value(&bundle)?)
    }

    /// Looks for a bundle beside the file.
    pub fn verify_file(&self, content: &[u8], path: &str) -> anyhow::Result<()> {
        let beside = ["bundle", "sigstore.json"].map(|ending| std::fs::read(format!("{path}.{ending}")));
        let bundles: Vec<_> = beside.into_iter().flatten().collect();
        ensure!(
            !bundles.is_empty(),
            "it has no signature in {path}.bundle; make one with `cosign sign-blob --bundle`, or use --no-verify"
        );
        any_passes(bundles.iter().map(|bundle| self.verify(Artifact::from_blob(content), bundle)))
    }

    pub async fn verify_artifact(&self, registry: &Registry, digest: &str) -> anyhow::Result<()> {
        let hash = Sha256Hash::from_hex(digest.trim_start_matches("sha256:"))?;
        let mut verdicts = Vec::new();
        for layer in bundle_layers(registry, digest).await? {
            let Some(bundle) = unless_absent(registry.blob(&layer).await)? else { continue };
            verdicts.push(self.verify(Artifact::from(&hash), &bundle));
        }
        if !verdicts.is_empty() {
            return any_passes(verdicts.into_iter());
        }
        let has_older_kind = !claim_layers(registry, digest).await?.is_empty();
        ensure!(!has_older_kind, "{digest} is signed in cosign 2's format; sign it with `--new-bundle-format`");
        bail!("{digest} has no signature; sign it with `cosign sign`, or use --no-verify")
    }
}
