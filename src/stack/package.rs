//! Packages: a stack's definition as a reproducible archive, in a file or an OCI registry.

mod content;
mod cosign;
mod credentials;
mod keyless;
mod registry;

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use content::{digest, read_limited};
use cosign::Key;
use keyless::Keyless;
pub use keyless::{Claim, Signer};
use registry::Registry;

use super::definition::Definition;
use super::deployment::Deployment;
use crate::schema::Schema;

const DEFINITION: &str = "package.yaml";

/// Whose signature a package must have.
#[derive(Clone, Debug)]
pub enum Verification {
    /// That of the cosign key whose public half is in this file.
    Key(PathBuf),
    /// That of someone whom Sigstore knows, with no key of their own.
    Keyless(Signer),
    /// Nobody's.
    Skip,
}

/// A [`Verification`] with its files read.
enum Verifier {
    Key(Key),
    Keyless(Box<Keyless>),
    Skip,
}

/// A packed [`Definition`].
pub struct Package {
    /// What it deploys.
    pub definition: Definition,
    /// Where it was read from.
    pub source: String,
    /// Of the manifest if it came from a registry, and otherwise of the archive.
    pub digest: String,
    archive: Vec<u8>,
}

/// The one definition among the entries of a tar archive.
fn read_definition(tar: &[u8]) -> anyhow::Result<Definition> {
    let mut definitions = Vec::<Definition>::new();
    for entry in tar::Archive::new(tar).entries()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        let kind = entry.header().entry_type();
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let is_ordinary = kind.is_file() || kind.is_dir();
        ensure!(is_inside && is_ordinary, "{} is a link, or lies outside the package", path.display());
        if path.strip_prefix(".").unwrap_or(&path) == DEFINITION {
            let text = std::io::read_to_string(entry)?;
            definitions.push(Definition::parse(&text).context(DEFINITION)?);
        }
    }
    ensure!(definitions.len() == 1, "it must hold one {DEFINITION}");
    Ok(definitions.remove(0))
}

/// Whether a name or version is safe in a file's name.
fn is_plain(word: &str) -> bool {
    word.starts_with(char::is_alphanumeric) && word.chars().all(|c| c.is_alphanumeric() || "._+-".contains(c))
}

impl Package {
    /// Packs a definition file, or a folder's `package.yaml`. The same content gives the same bytes.
    pub fn build(path: &Path) -> anyhow::Result<Self> {
        let file = if path.is_dir() { path.join(DEFINITION) } else { path.to_owned() };
        let definition = Definition::load(&file)?;
        Schema::compile(&definition.values_schema).context("valuesSchema")?;
        let content = serde_json::to_vec_pretty(&definition)?;
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(0);
        header.set_uid(0);
        header.set_gid(0);
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_data(&mut header, DEFINITION, &content[..])?;
        let archive = zstd::encode_all(&tar.into_inner()?[..], 9)?;
        Self::unpack(archive, path.display().to_string())
    }

    /// An archive is only ever read into memory, so nothing in it can reach the disk.
    fn unpack(archive: Vec<u8>, source: String) -> anyhow::Result<Self> {
        let tar = read_limited(zstd::Decoder::new(&archive[..])?).context("unpacking it as a .tar.zst")?;
        let definition = read_definition(&tar)?;
        let has_name = definition.name.as_deref().is_some_and(is_plain);
        let has_version = definition.version.as_deref().is_some_and(is_plain);
        ensure!(has_name && has_version, "a package needs a name and a version, of letters, digits and ._+-");
        Ok(Self { definition, source, digest: digest(&archive), archive })
    }

    /// Reads a package from a file, or from `oci://REGISTRY/REPOSITORY:TAG` or `…@DIGEST`, and checks its
    /// signature first. That of a file is in the cosign bundle `FILE.bundle`. Registries on loopback are
    /// called over plain HTTP, and others only if `plain_http` says so.
    pub async fn open(source: &str, verification: &Verification, plain_http: bool) -> anyhow::Result<Self> {
        let verifier = match verification {
            Verification::Key(path) => Verifier::Key(Key::load(path)?),
            Verification::Keyless(signer) => Verifier::Keyless(Keyless::new(signer)?.into()),
            Verification::Skip => Verifier::Skip,
        };
        let package = match source.strip_prefix("oci://") {
            Some(reference) => Self::pull(source, reference, &verifier, plain_http).await,
            None => Self::read_file(source, &verifier),
        };
        package.with_context(|| format!("reading {source}"))
    }

    fn read_file(path: &str, verifier: &Verifier) -> anyhow::Result<Self> {
        let archive = read_limited(std::fs::File::open(path)?)?;
        match verifier {
            Verifier::Key(key) => key.verify_file(&archive, path)?,
            Verifier::Keyless(keyless) => keyless.verify_file(&archive, path)?,
            Verifier::Skip => {}
        }
        Self::unpack(archive, path.into())
    }

    async fn pull(source: &str, reference: &str, verifier: &Verifier, plain_http: bool) -> anyhow::Result<Self> {
        let registry = Registry::new(reference, plain_http).await?;
        let (manifest, digest) = registry.resolve().await?;
        match verifier {
            Verifier::Key(key) => key.verify_artifact(&registry, &digest).await?,
            Verifier::Keyless(keyless) => keyless.verify_artifact(&registry, &digest).await?,
            Verifier::Skip => {}
        }
        let [layer] = &manifest.layers[..] else { bail!("it is no package, which has one layer") };
        let archive = registry.blob(layer).await?;
        let package = Self::unpack(archive, source.into())?;
        Ok(Self { digest, ..package })
    }

    /// The source that always gives the content with this digest, however its tag moves.
    pub fn pinned(source: &str, digest: &str) -> String {
        let repository = source.split('@').next().unwrap_or(source);
        if source.starts_with("oci://") { format!("{repository}@{digest}") } else { source.into() }
    }

    /// Uploads it to `oci://REGISTRY/REPOSITORY[:TAG]`; the tag defaults to its version. Returns the digest to sign.
    pub async fn push(&self, destination: &str, plain_http: bool) -> anyhow::Result<String> {
        let reference = destination.strip_prefix("oci://").context("the destination must begin with oci://")?;
        let has_tag = reference.rsplit('/').next().is_some_and(|name| name.contains(':'));
        let reference = match &self.definition.version {
            Some(version) if !has_tag => format!("{reference}:{}", version.replace('+', "_")),
            _ => reference.to_owned(),
        };
        let push = async {
            let registry = Registry::new(&reference, plain_http).await?;
            registry.push(&self.archive, &self.file_name()).await
        };
        push.await.with_context(|| format!("pushing to {destination}"))
    }

    /// The `.tar.zst`.
    pub fn archive(&self) -> &[u8] {
        &self.archive
    }

    /// `NAME-VERSION.tar.zst`.
    pub fn file_name(&self) -> String {
        let name = self.definition.name.as_deref().unwrap_or_default();
        let version = self.definition.version.as_deref().unwrap_or_default();
        format!("{name}-{version}.tar.zst")
    }
}

impl From<Package> for Deployment {
    fn from(package: Package) -> Self {
        Self { digest: package.digest, ..Self::new(package.definition, &package.source) }
    }
}
