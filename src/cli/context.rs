//! The server to call, and the form to print in.

use ucp::Client;

use super::output::Output;
use super::server_choice;

/// What every command that calls a server has.
pub struct Context {
    pub client: Client,
    pub output: Output,
}

impl Context {
    pub fn from_environment(name: Option<&str>, plane: Option<&str>, output: Output) -> anyhow::Result<Self> {
        let mut client = server_choice::client(name)?;
        if let Some(plane) = plane {
            client = client.in_plane(plane)?;
        }
        let client = if output.is_dry_run { client.dry_run() } else { client };
        Ok(Self { client, output })
    }
}
