//! The layers of the pipeline. Each has a `layer` function, which wraps the rest of the stack in a service.
//!
//! A service borrows its state and its request, so it is a few references, and its future needs neither
//! a box nor an `Arc`.

pub mod accept;
pub mod audit;
pub mod authenticate;
pub mod body;
pub mod observe;
pub mod public;
pub mod rate;
pub mod respond;
pub mod route;
pub mod shed;
pub mod sign_in;

use tower::{Service, ServiceExt};

use crate::arm::ApiError;
use crate::arm::message::Streamed;

pub type Answer<E = ApiError> = Result<Streamed, E>;

/// The rest of the stack, which takes a request of type `R`.
pub trait Next<R, E = ApiError>: Service<R, Response = Streamed, Error = E, Future: Send> + Send + Copy {}

impl<S, R, E> Next<R, E> for S where S: Service<R, Response = Streamed, Error = E, Future: Send> + Send + Copy {}

/// This is `oneshot`. The compiler cannot prove that to be `Send` across an `await` when the request borrows.
pub fn pass_on<R: Send, E>(request: R, next: impl Next<R, E>) -> impl Future<Output = Answer<E>> + Send {
    next.oneshot(request)
}
