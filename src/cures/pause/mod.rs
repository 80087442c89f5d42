//! Pauses: an app's auto-sync held off, against its owner and against RollingSync. See `docs/pause.md`.
//!
//! 1. A pause starts with a [`request`], with an unlock, or when a person turns auto-sync off on an app that has an
//!    owner. [`admission`] then writes its [`note`].
//! 2. On every later write, [`auto_sync`] keeps the policy off, and remembers what the owner wanted.
//! 3. A person's [`rollback`] makes it last until git has moved.
//! 4. It ends in two steps, each [`due`] by the clock and the app's status alone. The first asks Argo CD to refresh.
//!    The second, once Argo CD has, puts auto-sync back. Any write takes a step that is due, and the sidecar makes one.
//!
//! The one risk is to resume on a stale view of git: self-heal would then revert a hotfix that has been committed.

mod admission;
mod auto_sync;
mod due;
mod note;
mod request;
mod rollback;

#[cfg(test)]
mod tests;

pub(crate) use admission::{apply, explains, needs_schema};
pub(crate) use due::{MAX_WAIT_FOR_COMPARISON, due_patch};
pub(crate) use note::{Pause, automated_path};
pub(crate) use request::{Request, Terms};
