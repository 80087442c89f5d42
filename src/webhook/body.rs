//! Reading a review's body, within limits of size, time and total memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

/// An update carries two objects of up to 3 MiB each, which grow when they are written as JSON.
const LARGEST: usize = 16 << 20;
/// Each body may be this large without asking the budget, so ordinary reviews are never refused.
const FREE: usize = 128 << 10;
/// For the rest of all bodies together. It is charged as bytes arrive, so merely announcing a size takes none.
const BUDGET: usize = 64 << 20;
const TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum BadBody {
    #[error("the body is larger than {} MiB", LARGEST >> 20)]
    TooLarge,
    #[error("the body did not arrive within {} s", TIME.as_secs())]
    TooSlow,
    #[error("the body broke off")]
    Broken,
    #[error("too many large reviews are in progress: try again")]
    NoRoom,
}

impl BadBody {
    /// The API server admits the write all the same.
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

pub(super) struct Budget(Semaphore);

pub(super) struct Held<'b> {
    pub bytes: Vec<u8>,
    charge: Option<SemaphorePermit<'b>>,
}

impl Held<'_> {
    pub fn is_large(&self) -> bool {
        self.charge.is_some()
    }
}

impl Budget {
    pub fn new() -> Self {
        Self(Semaphore::new(BUDGET))
    }

    pub async fn read(&self, body: Body) -> Result<Held<'_>, BadBody> {
        tokio::time::timeout(TIME, self.read_frames(body))
            .await
            .unwrap_or(Err(BadBody::TooSlow))
    }

    async fn read_frames(&self, mut body: Body) -> Result<Held<'_>, BadBody> {
        let announced = usize::try_from(body.size_hint().lower())
            .ok()
            .filter(|size| *size <= LARGEST);
        let mut held = Held {
            bytes: Vec::with_capacity(announced.ok_or(BadBody::TooLarge)?.min(FREE)),
            charge: None,
        };
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| BadBody::Broken)?.into_data() else {
                continue;
            };
            let size = held.bytes.len() + data.len();
            if size > LARGEST {
                return Err(BadBody::TooLarge);
            }
            if size > FREE {
                let more = u32::try_from(data.len())
                    .ok()
                    .and_then(|more| self.0.try_acquire_many(more).ok());
                match (&mut held.charge, more.ok_or(BadBody::NoRoom)?) {
                    (Some(charge), more) => charge.merge(more),
                    (none, more) => *none = Some(more),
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
        let (budget, of_size) = (Budget::new(), |size| Body::from(vec![b' '; size]));
        let mut held = Vec::new();
        for _ in 0..BUDGET / LARGEST {
            held.push(budget.read(of_size(LARGEST)).await.unwrap());
        }
        assert!(matches!(budget.read(of_size(FREE + 1)).await, Err(BadBody::NoRoom)));
        assert_eq!(budget.read(of_size(FREE)).await.unwrap().bytes.len(), FREE);
        held.pop();
        assert!(budget.read(of_size(FREE + 1)).await.unwrap().is_large());
    }
}
