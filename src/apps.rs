//! What is built on the SDK: the built-in provider, the Terraform provider, and stacks.

pub mod kinds;
mod package;
mod redaction;
pub mod stack;
pub mod terraform;
