//! What the author of a provider implements.

use http::StatusCode;
use serde_json::Value;

use super::request::Request;
use crate::arm::ApiError;
use crate::sdk::resource::Resource;

/// What a write did.
pub struct Written {
    /// The resource as it is now.
    pub resource: Resource,
    /// Whether it did not exist before.
    pub is_new: bool,
}

/// What a DELETE did.
pub enum Deleted {
    /// The resource is gone.
    Now,
    /// There was none.
    Absent,
    /// It has a state such as `Deleting`. The operation ends when it is gone, or its state is `Failed`.
    Later(Box<Resource>),
}

/// The resources of one or more types. Key them by [`ResourceId::key`](crate::ResourceId::key),
/// since IDs ignore letter case.
pub trait Provider: Send + Sync + 'static {
    /// The resource `request.id`.
    fn get(&self, request: &Request) -> impl Future<Output = Result<Option<Resource>, ApiError>> + Send;

    /// Up to `limit` resources for which `request.id.contains(…)`, in the order of their keys, after the key `after`.
    fn list(
        &self,
        request: &Request,
        after: &str,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Resource>, ApiError>> + Send;

    /// A PUT or PATCH: store what [`Request::apply`] returns.
    fn put(&self, request: &Request) -> impl Future<Output = Result<Written, ApiError>> + Send;

    /// A DELETE.
    fn delete(&self, request: &Request) -> impl Future<Output = Result<Deleted, ApiError>> + Send;

    /// A POST of the action `name`, given in lower case.
    fn action(&self, request: &Request, name: &str) -> impl Future<Output = Result<Acted, ApiError>> + Send {
        std::future::ready(Err(no_such_action(request, name)))
    }
}

/// What an action did.
pub enum Acted {
    /// It is over, with this result.
    Now(Value),
    /// It runs until the resource's state is terminal again.
    Later(Box<Resource>),
}

/// The refusal of an action that a type does not have.
pub fn no_such_action(request: &Request, name: &str) -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "ActionNotFound",
        format!("{} has no action '{name}'.", request.id.resource_type()),
    )
}
