//! What the server tells about itself: metrics and traces.

mod metrics;
mod traces;

pub use metrics::{Metrics, RouteLabel, render_addresses};
pub use traces::Tracer;
