//! The server to call, and the form to print in.

use ucp::Client;

use super::output::Output;

/// What every command that calls a server has.
pub struct Context {
    pub client: Client,
    pub output: Output,
}
