//! The tracking protocol, as a state machine over one resource.
//!
//! Writes overlap, and the order in which the provider applies them is unknown. Queueing them would
//! deadlock providers that call back, so each look at the resource (a write's reply, or a GET) carries
//! a [`Ticket`] with the ETag from before it began, and is stored only if no other look was stored
//! meanwhile. A look that loses is repeated as a GET. Every look belongs to a durable [`Operation`],
//! so a crash at any point leaves a reason to look again.

mod applying;
mod children;
mod entry;
mod leasing;
mod operation;
mod polling;
mod requerying;
mod serial;
#[cfg(test)]
mod simulation;
mod storing;
#[cfg(test)]
mod tests;
mod writing;

pub use applying::Outcome;
pub use children::ChildCheck;
pub use entry::{Announcement, Entry, Pending, Row, Task, Ticket};
pub use operation::{Intent, Moment, ORPHANED, Operation, Origin, Phase};
pub use serial::Serial;
