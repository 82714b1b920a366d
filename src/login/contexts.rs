//! Each context is one private file, so a credential never parts from the URL that it is for.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use serde::{Deserialize, Serialize};

use super::issuer::SignIn;
use crate::sdk::client::{Client, is_loopback};
use crate::sdk::files::{create_private_folder, write_private};
use crate::sdk::local::Home;

const MAX_NAME: usize = 100;

/// A server, and how to call it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedContext {
    /// The only URL that the credential goes to.
    pub url: String,
    /// The only certificate authorities to trust for it.
    pub ca_file: Option<PathBuf>,
    /// The same for its issuer, at the next sign-in.
    pub issuer_ca_file: Option<PathBuf>,
    /// The plane to work in.
    pub plane: String,
    /// Nothing after signing out.
    pub credential: Option<Credential>,
}

/// What proves who the user is.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Credential {
    /// A token that does not change.
    Token(String),
    /// Tokens that an issuer renews.
    Oidc(Box<SignIn>),
}

impl SavedContext {
    /// Whether a token sent to it could be read on the way.
    pub fn is_exposed(&self) -> bool {
        self.url.parse::<url::Url>().is_ok_and(|url| url.scheme() == "http" && !is_loopback(&url))
    }

    /// A client that sends the token as it was saved, and never renews it.
    pub fn client(&self) -> anyhow::Result<Client> {
        let token = self.credential.as_ref().map(|credential| match credential {
            Credential::Token(token) => token.as_str(),
            Credential::Oidc(sign_in) => sign_in.token(),
        });
        Ok(Client::with_ca(&self.url, token, self.ca_file.as_deref())?.in_plane(&self.plane)?)
    }
}

/// The contexts of this user.
#[derive(Clone)]
pub struct Contexts(PathBuf);

fn if_present<T>(result: std::io::Result<T>) -> std::io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Contexts {
    /// Those in the user's data directory.
    pub fn of_user() -> anyhow::Result<Self> {
        Ok(Self(Home::find()?.contexts()))
    }

    fn file(&self, name: &str, extension: &str) -> anyhow::Result<PathBuf> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
        ensure!(
            is_plain && (1..=MAX_NAME).contains(&name.len()),
            "'{name}' cannot name a context; use up to {MAX_NAME} letters, digits and - _ . :"
        );
        Ok(self.0.join(format!("{name}.{extension}")))
    }

    /// Their names, in order.
    pub fn names(&self) -> anyhow::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in if_present(self.0.read_dir())?.into_iter().flatten() {
            names.extend(entry?.file_name().to_string_lossy().strip_suffix(".json").map(String::from));
        }
        names.sort();
        Ok(names)
    }

    /// Nothing if there is none of this name.
    pub fn find(&self, name: &str) -> anyhow::Result<Option<SavedContext>> {
        let path = self.file(name, "json")?;
        let reading = || format!("reading {}", path.display());
        let Some(file) = if_present(File::open(&path)).with_context(reading)? else { return Ok(None) };
        let is_private = file.metadata()?.permissions().mode() & 0o077 == 0;
        ensure!(is_private, "others can open {}; run chmod 600 on it", path.display());
        // The cause is left out, since it could quote a token.
        let saved = serde_json::from_reader(std::io::BufReader::new(file)).ok();
        saved.map(Some).with_context(|| format!("{} is damaged; run `ucp context delete {name}`", path.display()))
    }

    /// It is an error if there is none of this name.
    pub fn get(&self, name: &str) -> anyhow::Result<SavedContext> {
        self.find(name)?.with_context(|| format!("there is no context '{name}'; see `ucp context list`"))
    }

    /// Keeps other processes from changing a context until the result is dropped.
    pub async fn lock(&self, name: &str) -> anyhow::Result<File> {
        create_private_folder(&self.0)?;
        let file = File::create(self.file(name, "lock")?)?;
        Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
    }

    /// Creates or replaces one.
    pub fn save(&self, name: &str, context: &SavedContext) -> anyhow::Result<()> {
        write_private(&self.file(name, "json")?, serde_json::to_vec_pretty(context)?)
    }

    /// Removes one, with its credential.
    pub fn delete(&self, name: &str) -> anyhow::Result<()> {
        let removed = if_present(std::fs::remove_file(self.file(name, "json")?))?;
        removed.with_context(|| format!("there is no context '{name}'; see `ucp context list`"))?;
        if self.current()?.as_deref() == Some(name) {
            self.set_current(None)?;
        }
        Ok(())
    }

    /// The name of the one that commands use.
    pub fn current(&self) -> anyhow::Result<Option<String>> {
        let name = if_present(std::fs::read_to_string(self.0.join("current")))?.unwrap_or_default();
        let name = name.trim();
        Ok(if name.is_empty() { None } else { Some(name.to_owned()) })
    }

    /// With none, commands use the server on this machine.
    pub fn set_current(&self, name: Option<&str>) -> anyhow::Result<()> {
        write_private(&self.0.join("current"), name.unwrap_or_default())
    }
}
