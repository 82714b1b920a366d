//! Signing in by OpenID Connect, and contexts: the servers that a user has named, each with its own credential.

mod contexts;
mod issuer;
mod renewing;

pub use contexts::{Contexts, Credential, SavedContext};
pub use issuer::{DeviceCode, SignIn};
