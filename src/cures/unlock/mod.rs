//! Unlocks: the guard lifted for one app for a while. See `docs/guard.md`.
//!
//! 1. A person puts a request into an annotation of the Application.
//! 2. [`admission`] takes the request out of that write, and makes a [`note`] of who unlocked the app and until when.
//!    The guard reads that note. It also holds the unlock's pause, which is otherwise `cures::pause`'s business.
//! 3. A request to end it, the first write after it expires, or the sidecar's [`expiry_patch`] removes the note.
//!
//! The one risk is a forged or endless unlock. So the note is always made from the old object's, and only a request
//! that is new in this write counts.

mod admission;
mod expiry;
mod note;

#[cfg(test)]
mod tests;

pub(super) use admission::{UnlockChange, decide};
pub use expiry::expiry_patch;
pub use note::{BadRequest, Pause, Request, Terms, Unlock};
