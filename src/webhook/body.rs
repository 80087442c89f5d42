//! Reading a review's body, within limits of size, time and total memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

/// An update carries two objects of up to 3 MiB each, which grow when they are written as JSON.
const MAX_BODY_BYTES: usize = 16 << 20;
/// Each body may be this large without asking the budget, so ordinary reviews are never refused.
const FREE_BYTES: usize = 128 << 10;
/// For the rest of all bodies together. It is charged as bytes arrive, so merely announcing a size takes none.
const BUDGET_BYTES: usize = 64 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum BadBody {
    #[error("the body is larger than {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
    #[error("the body did not arrive within {} s", READ_TIMEOUT.as_secs())]
    TooSlow,
    #[error("the body broke off")]
    Broken,
    #[error("too many large reviews are in progress: try again")]
    NoRoom,
}

impl BadBody {
    /// The message of the gap to record, since the API server admits the write without an answer.
    pub fn gap_message(&self) -> &'static str {
        match self {
            Self::TooLarge => "A write was too large to review",
            Self::TooSlow | Self::Broken => "The review of a write did not arrive whole",
            Self::NoRoom => "Too many large writes came at once",
        }
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
            Self::NoRoom => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// The memory that large bodies share, with a permit for each byte.
pub(super) struct BodyBudget(Semaphore);

/// A body, which keeps its share of the budget until it is dropped.
pub(super) struct HeldBody<'b> {
    pub bytes: Vec<u8>,
    charge: Option<SemaphorePermit<'b>>,
}

impl HeldBody<'_> {
    pub fn is_large(&self) -> bool {
        self.charge.is_some()
    }
}

impl BodyBudget {
    pub fn new() -> Self {
        Self(Semaphore::new(BUDGET_BYTES))
    }

    pub async fn read(&self, body: Body) -> Result<HeldBody<'_>, BadBody> {
        tokio::time::timeout(READ_TIMEOUT, self.read_frames(body))
            .await
            .unwrap_or(Err(BadBody::TooSlow))
    }

    async fn read_frames(&self, mut body: Body) -> Result<HeldBody<'_>, BadBody> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > MAX_BODY_BYTES {
            return Err(BadBody::TooLarge);
        }
        let mut held = HeldBody {
            bytes: Vec::with_capacity(announced.min(FREE_BYTES)),
            charge: None,
        };
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| BadBody::Broken)?.into_data() else {
                continue;
            };
            let size = held.bytes.len() + data.len();
            if size > MAX_BODY_BYTES {
                return Err(BadBody::TooLarge);
            }
            if size > FREE_BYTES {
                let more = u32::try_from(data.len())
                    .ok()
                    .and_then(|more| self.0.try_acquire_many(more).ok());
                let more = more.ok_or(BadBody::NoRoom)?;
                match &mut held.charge {
                    Some(charge) => charge.merge(more),
                    None => held.charge = Some(more),
                }
            }
            held.bytes.extend_from_slice(&data);
        }
        Ok(held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn large_bodies_share_a_budget_that_small_ones_never_need() {
        let budget = BodyBudget::new();
        let of_size = |size| Body::from(vec![b' '; size]);
        let mut held = Vec::new();
        for _ in 0..BUDGET_BYTES / MAX_BODY_BYTES {
            held.push(budget.read(of_size(MAX_BODY_BYTES)).await.unwrap());
        }
        assert!(matches!(
            budget.read(of_size(FREE_BYTES + 1)).await,
            Err(BadBody::NoRoom)
        ));
        assert_eq!(budget.read(of_size(FREE_BYTES)).await.unwrap().bytes.len(), FREE_BYTES);
        held.pop();
        assert!(budget.read(of_size(FREE_BYTES + 1)).await.unwrap().is_large());
    }
}
