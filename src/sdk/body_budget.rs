//! Reading whole bodies within one budget of memory.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::arm::message::BoxError;
use crate::arm::{ApiError, chain};

/// The largest request body, as in ARM.
pub const MAX_REQUEST: usize = 4 << 20;
/// Bodies up to this size are bounded well enough by the number of requests.
const FREE: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Unread {
    #[error("the body is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("too many large bodies are in flight")]
    NoRoom,
    #[error("{0}")]
    Broken(String),
}

impl From<Unread> for ApiError {
    fn from(error: Unread) -> Self {
        let message = format!("The request could not be read: {error}.");
        match error {
            Unread::TooLarge(_) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message),
            Unread::NoRoom => Self::unavailable("ServerBusy", message),
            Unread::Broken(_) => Self::bad_request(message),
        }
    }
}

#[derive(Clone)]
pub struct BodyBudget(Arc<Semaphore>);

/// Bytes that give their share back when the last handle to them is dropped.
struct Held(Vec<u8>, #[expect(dead_code, reason = "held for its drop")] OwnedSemaphorePermit);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl BodyBudget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS))))
    }

    /// Charges for bytes as they arrive, so that a sender cannot reserve what it never sends.
    pub async fn read<B: Body<Error: Into<BoxError>> + Unpin>(
        &self,
        body: &mut B,
        max: usize,
    ) -> Result<Bytes, Unread> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > max {
            return Err(Unread::TooLarge(max));
        }
        let mut bytes = Vec::new();
        let mut share: Option<OwnedSemaphorePermit> = None;
        while !body.is_end_stream() {
            let Some(frame) = body.frame().await else { break };
            let frame = frame.map_err(|error| Unread::Broken(chain(&*error.into())))?;
            let Ok(mut data) = frame.into_data() else { continue };
            let size = bytes.len().saturating_add(data.remaining());
            if size > max {
                return Err(Unread::TooLarge(max));
            }
            let data = data.copy_to_bytes(data.remaining());
            let is_whole_body = bytes.is_empty() && body.is_end_stream();
            if size > FREE {
                let more = self.charge(data.len())?;
                match &mut share {
                    Some(share) => share.merge(more),
                    None => share = Some(more),
                }
                bytes.reserve_exact(declared.saturating_sub(bytes.len()));
            } else if is_whole_body {
                return Ok(data);
            }
            bytes.extend_from_slice(&data);
        }
        match share {
            Some(share) => Ok(Bytes::from_owner(Held(bytes, share))),
            None => Ok(bytes.into()),
        }
    }

    fn charge(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Unread> {
        let permits = bytes.try_into().unwrap_or(u32::MAX);
        self.0.clone().try_acquire_many_owned(permits).map_err(|_| Unread::NoRoom)
    }
}
