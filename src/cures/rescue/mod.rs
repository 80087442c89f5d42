//! Rescue: how to free an automated sync that is stuck, once there is a fix. See `docs/rescue.md`.
//!
//! `sidecar::rescue` takes an Application through these steps:
//! 1. From the snapshot's view alone: whether its operation may be rescued, and at which stage it is (`plan`).
//! 2. If so, the whole Application is fetched and read (`stuck_sync`).
//! 3. The module of that stage decides:
//!
//! | Stage | Module | The rescue |
//! |---|---|---|
//! | An attempt waits on a resource | `stalled` | It is terminated, if a newer revision changes that resource |
//! | Between two retries | `waiting` | It gets the new revision or source, or a wider filter |
//! | It has ended, and git moved while it ran | `skipped` | Argo CD is made to see the commit again |
//! | After the last retry | `failed`, `refused` | The failure is cleared so that auto-sync starts again: a re-arm |
//!
//! `outlook` puts the same rules into words, for `explain`.
//!
//! The mistake to avoid is to deploy or prune what auto-sync would not. So only automated operations are touched,
//! auto-sync's own checks are repeated here, and each patch fails if the Application has changed since it was read.

pub(crate) mod behind;
pub(crate) mod failed;
pub(crate) mod outlook;
pub(crate) mod plan;
pub(crate) mod refused;
pub(crate) mod results;
pub(crate) mod skipped;
pub(crate) mod stalled;
pub(crate) mod stuck_sync;
pub(crate) mod waiting;

#[cfg(test)]
mod stuck_tests;
#[cfg(test)]
mod tests;
