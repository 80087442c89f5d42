//! What the webhook, the sidecar and the API share in a running process.

mod blocking;
mod context;
mod due_queue;
pub(crate) mod explain;
pub(crate) mod lease;
mod rate_limit;
mod shared;
mod watch;

pub(crate) use blocking::aside;
pub use context::Context;
pub(crate) use due_queue::DueQueue;
pub(crate) use rate_limit::RateLimit;
pub use shared::Shared;
