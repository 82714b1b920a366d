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
    pub fn publish(&self, url: &str) -> anyhow::Result<std::fs::File> {
        crate::sdk::files::write_private(&self.url_file(), url)?;
        let file = std::fs::File::open(self.url_file())?;
        file.lock()?;
        Ok(file)
    }
}
