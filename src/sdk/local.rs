//! How a server and the clients of the same user find each other.

use std::path::PathBuf;

use anyhow::Context;

/// The user's data directory for `ucp`.
#[derive(Clone, Debug)]
pub(crate) struct Home(PathBuf);

impl Home {
    pub fn find() -> anyhow::Result<Self> {
        let data = dirs::data_dir().context("this user has no home directory; set UCP_DATABASE and UCP_ADMIN_TOKEN")?;
        Ok(Self(data.join("ucp")))
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("ucp.db")
    }

    pub fn contexts(&self) -> PathBuf {
        self.0.join("contexts")
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("admin-token")
    }

    /// Holds the URL of the server for as long as it runs.
    pub fn url_file(&self) -> PathBuf {
        self.0.join("server-url")
    }

    /// The certificate that a server made for itself.
    pub fn certificate(&self) -> PathBuf {
        self.0.join("tls/certificate.pem")
    }

    pub fn certificate_key(&self) -> PathBuf {
        self.0.join("tls/key.pem")
    }

    /// That certificate and the system's, for programs that can be told to trust only one file.
    pub fn certificate_bundle(&self) -> PathBuf {
        self.0.join("tls/bundle.pem")
    }

    /// Exists if the server that last published its URL has a certificate of its own.
    fn self_signed_mark(&self) -> PathBuf {
        self.0.join("tls/in-use")
    }

    /// Whether this is the URL of the local server.
    pub fn serves_at(&self, url: &str) -> bool {
        self.url() == Some(url.trim_end_matches('/').replacen("//localhost:", "//127.0.0.1:", 1))
    }

    pub fn token(&self) -> Option<String> {
        let text = std::fs::read_to_string(self.token_file()).ok()?;
        let token = text.trim();
        if token.is_empty() { None } else { Some(token.to_owned()) }
    }

    /// The server holds a lock on the file, so one that was killed is not found, and the token
    /// never goes to whoever has its port now.
    pub fn url(&self) -> Option<String> {
        let file = std::fs::File::open(self.url_file()).ok()?;
        let is_server_running = file.try_lock_shared().is_err();
        if !is_server_running {
            return None;
        }
        std::io::read_to_string(file).ok()
    }

    /// Publishes a server's URL until the returned file is closed.
    pub fn publish(&self, url: &str, is_self_signed: bool) -> anyhow::Result<std::fs::File> {
        if is_self_signed {
            crate::sdk::files::write_private(&self.self_signed_mark(), "")?;
        } else if self.self_signed_mark().exists() {
            std::fs::remove_file(self.self_signed_mark())?;
        }
        crate::sdk::files::write_private(&self.url_file(), url)?;
        let file = std::fs::File::open(self.url_file())?;
        file.lock()?;
        Ok(file)
    }
}

/// The certificate that this user's local server made for itself.
#[derive(Clone, Debug)]
pub struct LocalCertificate {
    /// A PEM file with it alone.
    pub file: PathBuf,
    /// A PEM file with it and the system's authorities.
    pub bundle: PathBuf,
}

impl LocalCertificate {
    /// Nothing unless such a server is running at this URL.
    pub fn of(url: &str) -> Option<Self> {
        let home = Home::find().ok().filter(|home| home.self_signed_mark().exists() && home.serves_at(url))?;
        Some(Self { file: home.certificate(), bundle: home.certificate_bundle() })
    }
}
