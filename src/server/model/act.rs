//! What a request does to a resource, and the right that it needs for that.

use std::borrow::Cow;

use http::Method;

use crate::arm::{ApiError, ResourceId, Verb, is_reading_action};

#[derive(Clone)]
pub struct Act {
    pub subject: ResourceId,
    pub right: Cow<'static, str>,
    /// Nothing if it only reads.
    pub effect: Option<Verb>,
}

impl Act {
    /// The last segment of a POST's target may name an action.
    pub fn of(method: &Method, target: &ResourceId) -> Result<Self, ApiError> {
        if method == Method::POST
            && let Some((subject, action)) = target.split_action()
        {
            let effect = if is_reading_action(action) { None } else { Some(Verb::Action) };
            return Ok(Self { subject, right: format!("{action}/action").into(), effect });
        }
        Self::on(method, target.clone())
    }

    /// What the method alone says.
    pub fn on(method: &Method, subject: ResourceId) -> Result<Self, ApiError> {
        let (right, effect) = match *method {
            Method::GET | Method::HEAD => ("read", None),
            Method::PUT => ("write", Some(Verb::Put)),
            Method::PATCH => ("write", Some(Verb::Patch)),
            Method::DELETE => ("delete", Some(Verb::Delete)),
            Method::POST => ("action", Some(Verb::Action)),
            _ => return Err(ApiError::method_not_allowed(method, subject)),
        };
        Ok(Self { subject, right: right.into(), effect })
    }
}
