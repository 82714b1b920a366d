//! The layers of the pipeline. Each has a `layer` function, which wraps the rest of the stack in a service.
//!
//! A service borrows its state and its request, so it is a few references and needs no `Arc`.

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

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::Service;

use crate::arm::ApiError;
use crate::arm::message::Streamed;

pub type Answer<E = ApiError> = Result<Streamed, E>;

/// An answer on its way. A layer with nothing to wait for hands on that of the next, and so allocates nothing.
pub type Answering<'a, E = ApiError> = BoxFuture<'a, Answer<E>>;

/// The rest of the stack, which takes a request of type `R`. It is always ready: a layer that is full refuses.
pub trait Next<'a, R, E = ApiError>:
    Service<R, Response = Streamed, Error = E, Future = Answering<'a, E>> + Send + Copy + 'a
{
    fn pass(mut self, request: R) -> Answering<'a, E> {
        self.call(request)
    }
}

impl<'a, S, R, E> Next<'a, R, E> for S where
    S: Service<R, Response = Streamed, Error = E, Future = Answering<'a, E>> + Send + Copy + 'a
{
}

pub fn at_once<'a>(answer: Answer) -> Answering<'a> {
    Box::pin(std::future::ready(answer))
}

/// One layer's service. With a closure in place of `call`, compile time would triple with each layer, and an unboxed
/// future would be copied whole by every layer above it.
pub struct Layered<'a, State, Rest, R, E> {
    state: State,
    next: Rest,
    call: fn(State, R, Rest) -> Answering<'a, E>,
}

impl<State: Copy, Rest: Copy, R, E> Copy for Layered<'_, State, Rest, R, E> {}

impl<State: Copy, Rest: Copy, R, E> Clone for Layered<'_, State, Rest, R, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, State: Copy, Rest: Copy, R, E> Service<R> for Layered<'a, State, Rest, R, E> {
    type Response = Streamed;
    type Error = E;
    type Future = Answering<'a, E>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        (self.call)(self.state, request, self.next)
    }
}
