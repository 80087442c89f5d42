//! Refresh: when to tell Argo CD of a change that it has missed. See `docs/refresh.md`.
//!
//! A signal is the annotation that asks Argo CD to refresh an Application. `sidecar::refresh` keeps one `AppTracker`
//! (`app_tracker`) for each Application, and drives it:
//! 1. A ledger entry for drift opens an unnoticed change on its object (`tracked_object`).
//! 2. A new state of the Application closes that change, if the object's status shows it (`status_change`).
//! 3. A change that is still open after the grace (`grace`) makes a signal due. So does a successful sync that leaves
//!    the app OutOfSync, and so does `refresh.every`.
//! 4. If Argo CD answers and the status has not moved, the signal is repeated a few times, with backoff.
//!
//! The mistake to avoid is a needless signal, since each one makes Argo CD call the git remote. Entries and states
//! arrive in either order, so the tracker remembers recent status changes and applies them to entries that come late.

pub(crate) mod app_tracker;
pub(crate) mod grace;
mod status_change;
mod tracked_object;

#[cfg(test)]
mod tests;
