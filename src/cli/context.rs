//! The server to call, and the form to print in.

use ucp::Client;

use super::output::Output;

/// What every command that calls a server has.
pub struct Context {
    pub client: Client,
    pub output: Output,
}

impl Context {
    pub fn from_environment(plane: &str, output: Output) -> anyhow::Result<Self> {
        let client = Client::from_environment()?.in_plane(plane)?;
        let client = if output.is_dry_run { client.dry_run() } else { client };
        Ok(Self { client, output })
    }
}
