//! Serving TLS, with files that may be replaced at any time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio_rustls::TlsAcceptor;

use crate::sdk::crypto;
use crate::server::settings::Settings;

const CHECK_EVERY: Duration = Duration::from_secs(1);

struct Files {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

pub struct Tls {
    files: Files,
    config: RwLock<Arc<ServerConfig>>,
}

impl Files {
    fn load(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let builder = ServerConfig::builder_with_provider(crypto::provider()).with_safe_default_protocol_versions()?;
        let builder = match &self.client_ca {
            // Other callers have tokens instead.
            Some(ca) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(
                    crypto::roots(crypto::certificates(ca)?),
                    crypto::provider(),
                )
                .allow_unauthenticated();
                builder.with_client_cert_verifier(verifier.build()?)
            }
            None => builder.with_no_client_auth(),
        };
        let chain = crypto::certificates(&self.certificate)?;
        let key = crypto::private_key(&self.key)?;
        let mut config = builder.with_single_cert(chain, key).context("pairing the TLS certificate with its key")?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config))
    }

    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        [&self.certificate, &self.key].into_iter().chain(&self.client_ca).map(|path| std::fs::read(path).ok()).collect()
    }
}

impl Tls {
    pub fn load(settings: &Settings) -> anyhow::Result<Option<Arc<Self>>> {
        let (certificate, key) = match settings.tls_cert.clone().zip(settings.tls_key.clone()) {
            Some(given) => given,
            None if settings.tls_self_signed => super::own_certificate::ensure(settings)?,
            None => return Ok(None),
        };
        let files = Files { certificate, key, client_ca: settings.front_proxy_ca.clone() };
        Ok(Some(Arc::new(Self { config: RwLock::new(files.load()?), files })))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.config.read().clone().into()
    }

    /// Reloads the files whenever they change. Until they fit together again, the old ones stay in use.
    pub async fn keep_fresh(self: Arc<Self>) {
        let mut known = Vec::new();
        loop {
            let contents = self.files.contents();
            if contents != known {
                match self.files.load() {
                    Ok(config) => *self.config.write() = config,
                    Err(error) => {
                        tracing::warn!(error = format!("{error:#}"), "the changed TLS files are not usable yet")
                    }
                }
                known = contents;
            }
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}

/// The common name of a client certificate, which rustls has verified. It is empty if the certificate has none.
pub fn client_name(connection: &rustls::ServerConnection) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(connection.peer_certificates()?.first()?).ok()?;
    let name = certificate.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
    Some(name.unwrap_or_default().to_owned())
}
