//! What the webhook, the sidecar and the API share in a running process.
//!
//! 1. `start` connects to the clusters and the ledger, and builds the [`Context`] that everything else is given.
//! 2. The watches (`watch`) keep the context's snapshot (`shared`) current, and announce each changed Application.
//!    `reload` does the same for the settings in it.
//! 3. Handlers get their connections from `listener`, and read the snapshot.
//! 4. Loops run while this replica leads (`lease`), and time their work with `due_queue` and `rate_limit`.
//!
//! `explain` gathers the facts about one app, which both the sidecar and the API need.
//!
//! The mistake to avoid is to delay a review, since a write in the cluster waits for each. So a reader of the snapshot
//! holds no lock, and long work leaves the threads that answer (`blocking`).

mod blocking;
mod context;
mod due_queue;
pub(crate) mod explain;
pub(crate) mod lease;
pub(crate) mod listener;
mod rate_limit;
mod raw_object;
pub(crate) mod reload;
mod shared;
mod start;
mod watch;

pub(crate) use blocking::aside;
pub use context::Context;
pub(crate) use due_queue::{DueQueue, sleep_until};
pub(crate) use rate_limit::RateLimit;
pub(crate) use shared::ConfigFileState;
pub use shared::Shared;
