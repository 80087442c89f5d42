//! Rescue: how to free an automated sync that is stuck on what was true at its first attempt. See `docs/rescue.md`.
//!
//! `sidecar::rescue` takes an Application through these steps:
//! 1. From the snapshot's view alone: whether its operation may be rescued, and at which stage it is (`plan`).
//! 2. If so, the whole Application is fetched and read (`stuck_sync`).
//! 3. Between two retries, the operation gets the new revision or source, or a wider filter (`waiting`).
//! 4. After the last retry, the failure is cleared so that auto-sync starts again, which is a re-arm (`failed`).
//!
//! The mistake to avoid is to deploy or prune what auto-sync would not. So only automated operations are touched,
//! auto-sync's own checks are repeated here, and each patch fails if the Application has changed since it was read.

pub(crate) mod failed;
pub(crate) mod plan;
pub(crate) mod stuck_sync;
pub(crate) mod waiting;

#[cfg(test)]
mod tests;
