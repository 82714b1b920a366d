//! Where a client's token comes from.

use std::path::PathBuf;

use futures_util::future::BoxFuture;

use super::outcome::Error;
use crate::sdk::files::read_token;

/// Gives the token for each request, for tokens that change while a client lives.
pub trait TokenSource: Send + Sync {
    /// The token to send now.
    fn token(&self) -> BoxFuture<'_, Result<String, Error>>;
}

/// A file that someone else keeps fresh, such as a pod's projected service-account token.
pub(super) struct TokenFile(pub PathBuf);

impl TokenSource for TokenFile {
    fn token(&self) -> BoxFuture<'_, Result<String, Error>> {
        Box::pin(async { read_token(&self.0).map_err(|error| Error::Transport(format!("{error:#}"))) })
    }
}
