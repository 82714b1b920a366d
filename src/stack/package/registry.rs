//! One repository of an OCI registry. Everything that is read is checked against its digest here.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::OCI_IMAGE_INDEX_MEDIA_TYPE;
use oci_client::secrets::RegistryAuth;
use oci_client::{Reference, RegistryOperation};
use serde::Deserialize;
use serde_json::json;

use super::content::{MAX_BYTES, digest};
use super::credentials;
use crate::sdk::client::is_loopback;

/// How many of an artifact's referrers, and how many of its signed claims, are looked at.
pub const MAX_SIGNATURES: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(60);
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

#[derive(Deserialize)]
pub struct Manifest {
    #[serde(default)]
    pub layers: Vec<Layer>,
    /// Only an index has these.
    #[serde(default)]
    manifests: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layer {
    pub media_type: String,
    digest: String,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

pub struct Registry {
    client: oci_client::Client,
    reference: Reference,
    auth: RegistryAuth,
}

/// Whether the registry said that there is no such thing, rather than that it cannot tell.
fn is_absence(error: &anyhow::Error) -> bool {
    use OciErrorCode::{BlobUnknown, ManifestUnknown, NameUnknown, NotFound};
    match error.downcast_ref() {
        Some(OciDistributionError::RegistryError { envelope, .. }) => {
            let is_unknown = |code| matches!(code, &(BlobUnknown | ManifestUnknown | NameUnknown | NotFound));
            !envelope.errors.is_empty() && envelope.errors.iter().all(|error| is_unknown(&error.code))
        }
        Some(OciDistributionError::ServerError { code: 404, .. }) => true,
        _ => false,
    }
}

pub fn unless_absent<T>(result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if is_absence(&error) => Ok(None),
        other => other.map(Some).context("the registry failed, so the signature could not be checked; try again"),
    }
}

impl Registry {
    pub async fn new(reference: &str, plain_http: bool) -> anyhow::Result<Self> {
        let reference: Reference = reference.parse()?;
        let is_local = format!("http://{}", reference.registry()).parse().is_ok_and(|url| is_loopback(&url));
        let protocol = if plain_http || is_local { ClientProtocol::Http } else { ClientProtocol::Https };
        let config = ClientConfig {
            protocol,
            connect_timeout: Some(TIMEOUT),
            read_timeout: Some(TIMEOUT),
            use_monolithic_push: true,
            ..Default::default()
        };
        let client = config.try_into()?;
        let auth = credentials::find(reference.registry()).await?;
        Ok(Self { client, reference, auth })
    }

    async fn pull(&self, reference: &Reference) -> anyhow::Result<(Manifest, String)> {
        let accepted = [MANIFEST, DOCKER_MANIFEST, OCI_IMAGE_INDEX_MEDIA_TYPE];
        let (content, _) = self.client.pull_manifest_raw(reference, &self.auth, &accepted).await?;
        let received = digest(&content);
        let is_as_asked = reference.digest().is_none_or(|wanted| wanted == received);
        ensure!(is_as_asked, "the registry sent a manifest with another digest");
        Ok((serde_json::from_slice(&content)?, received))
    }

    /// The manifest that the reference names now, and its digest.
    pub async fn resolve(&self) -> anyhow::Result<(Manifest, String)> {
        self.pull(&self.reference).await
    }

    pub async fn tagged(&self, tag: String) -> anyhow::Result<Option<Manifest>> {
        let reference = Reference::with_tag(self.reference.registry().into(), self.reference.repository().into(), tag);
        Ok(unless_absent(self.pull(&reference).await)?.map(|(manifest, _)| manifest))
    }

    /// The manifests that name this one as their subject. The index's word for their type is not to be trusted.
    pub async fn referrers(&self, subject: &str) -> anyhow::Result<Vec<Manifest>> {
        let index = self.client.pull_referrers(&self.reference.clone_with_digest(subject.into()), None).await;
        let index = unless_absent(index.map_err(Into::into))?;
        let mut digests: Vec<_> = index.into_iter().flat_map(|index| index.manifests).map(|it| it.digest).collect();
        if digests.is_empty() {
            // The library falls back on this tag too, but takes any refusal of it, even a 429, for an empty list.
            let index = self.tagged(subject.replace(':', "-")).await?;
            digests.extend(index.into_iter().flat_map(|index| index.manifests).map(|entry| entry.digest));
        }
        let mut found = Vec::new();
        for digest in digests.into_iter().take(MAX_SIGNATURES) {
            let referrer = unless_absent(self.pull(&self.reference.clone_with_digest(digest)).await)?;
            found.extend(referrer.map(|(manifest, _)| manifest));
        }
        Ok(found)
    }

    pub async fn blob(&self, layer: &Layer) -> anyhow::Result<Vec<u8>> {
        let mut stream = self.client.pull_blob_stream(&self.reference, layer.digest.as_str()).await?;
        let mut content = Vec::new();
        while let Some(chunk) = stream.try_next().await? {
            content.extend(chunk);
            ensure!(content.len() as u64 <= MAX_BYTES, "a layer has more than {} MiB", MAX_BYTES >> 20);
        }
        ensure!(digest(&content) == layer.digest, "a layer does not match its digest");
        Ok(content)
    }

    /// The manifest has no time in it, so the same archive gets the same digest.
    pub async fn push(&self, archive: &[u8], file_name: &str) -> anyhow::Result<String> {
        self.client.auth(&self.reference, &self.auth, RegistryOperation::Push).await?;
        let upload = async |media_type: &str, content: &[u8]| {
            self.client.push_blob(&self.reference, content.to_vec(), &digest(content)).await?;
            anyhow::Ok(json!({"mediaType": media_type, "digest": digest(content), "size": content.len()}))
        };
        let config = upload("application/vnd.oci.empty.v1+json", b"{}").await?;
        let mut layer = upload("application/vnd.ucp.package.v1.tar+zstd", archive).await?;
        layer["annotations"] = json!({"org.opencontainers.image.title": file_name});
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "artifactType": "application/vnd.ucp.package.v1",
            "config": config,
            "layers": [layer],
        });
        let content_type = http::HeaderValue::from_static(MANIFEST);
        self.client.push_manifest_raw(&self.reference, manifest.to_string(), content_type).await?;
        Ok(digest(manifest.to_string().as_bytes()))
    }
}
