//! What the server tells about itself: metrics and traces.

mod metrics;
mod traces;

pub use metrics::Metrics;
pub use traces::Tracer;

/// An error and its causes, on one line.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
