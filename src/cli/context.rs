//! The server to call, and the form to print in.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use ucp::Client;

use super::output::{Output, note};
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
        Ok(Self { client: client.with_warnings(warn_once), output })
    }

    /// The same in the subscription that the flag names, or else `UCP_SUBSCRIPTION`.
    pub fn in_subscription(self, flag: Option<&str>) -> anyhow::Result<Self> {
        let default = std::env::var("UCP_SUBSCRIPTION").ok().filter(|name| !name.is_empty());
        let Some(name) = flag.or(default.as_deref()) else { return Ok(self) };
        let client = self.client.in_subscription(name)?;
        Ok(Self { client: if flag.is_some() { client.confined() } else { client }, ..self })
    }
}

/// A command may make many requests in the same deprecated version.
fn warn_once(warning: &str) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().insert(warning.to_owned()) {
        note(format_args!("Warning: {warning}"));
    }
}
