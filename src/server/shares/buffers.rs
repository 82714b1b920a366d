//! Reading whole bodies, within the shares of whoever they are read for and from.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::Party;
use super::ledger::{BUFFERS, Ledger, REPLY_BUFFERS, Share};
use crate::arm::ApiError;
use crate::arm::message::BoxError;
use crate::sdk::body_budget::{BodyBudget, Unread};
use crate::server::telemetry::Metrics;

/// Bodies up to this size are bounded well enough by the number of requests.
const FREE: usize = 16 << 10;

pub struct Buffers {
    budget: BodyBudget,
    by_principal: Arc<Ledger>,
    /// Smaller than one principal's share, so that providers that trickle leave it room for others.
    by_provider: Arc<Ledger>,
}

impl Buffers {
    pub fn new(bytes: usize, metrics: &Arc<Metrics>) -> Self {
        let by_principal = Ledger::new(BUFFERS, bytes, metrics);
        let by_provider = Ledger::new(REPLY_BUFFERS, by_principal.common(), metrics);
        Self { budget: BodyBudget::new(bytes), by_principal, by_provider }
    }

    /// Reads a body for the principal being served. The outer error is the refusal of a share.
    pub async fn read<B>(
        &self,
        body: &mut B,
        max: usize,
        provider: Option<Party>,
    ) -> Result<Result<Bytes, Unread>, ApiError>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    {
        let mut metered = Metered { buffers: self, body, provider, size: 0, shares: Vec::new(), refusal: None };
        let read = self.budget.read(&mut metered, max).await;
        if let Some(refusal) = metered.refusal {
            return Err(refusal);
        }
        if metered.shares.is_empty() {
            return Ok(read);
        }
        Ok(read.map(|bytes| Bytes::from_owner(Held { bytes, _shares: metered.shares })))
    }
}

/// Bytes that keep their shares until the last handle to them is dropped.
struct Held {
    bytes: Bytes,
    _shares: Vec<Share>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Charges for bytes as they arrive, so that a sender cannot reserve what it never sends.
struct Metered<'a, B> {
    buffers: &'a Buffers,
    body: &'a mut B,
    provider: Option<Party>,
    size: usize,
    shares: Vec<Share>,
    refusal: Option<ApiError>,
}

impl<B> Metered<'_, B> {
    fn charge(&mut self, bytes: usize) -> Result<(), ApiError> {
        self.size += bytes;
        if self.size <= FREE {
            return Ok(());
        }
        if self.shares.is_empty() {
            if let Some(provider) = self.provider {
                self.shares.push(self.buffers.by_provider.empty_share(provider));
            }
            self.shares.push(self.buffers.by_principal.empty_share(Party::served()));
        }
        for share in &mut self.shares {
            share.grow_to(self.size)?;
        }
        Ok(())
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for Metered<'_, B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(frame) = ready!(Pin::new(&mut *self.body).poll_frame(cx)) else { return Poll::Ready(None) };
        let frame = frame.map_err(Into::<BoxError>::into)?;
        if let Err(refusal) = self.charge(frame.data_ref().map_or(0, Bytes::len)) {
            self.refusal = Some(refusal);
            return Poll::Ready(Some(Err("no room".into())));
        }
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
