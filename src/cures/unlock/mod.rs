//! Unlocks: `deny` lifted for one app for a while, with auto-sync held off if asked. See `docs/guard.md`.
//!
//! 1. A person puts a request into an annotation of the Application.
//! 2. [`admission`] takes the request out of that write, and writes a [`note`] of who unlocked the app and until when.
//!    The guard reads that note.
//! 3. While a [`pause`] lasts, `spec.syncPolicy.automated` is moved into the note on every write.
//! 4. A request to end it, the first write after it expires, or the sidecar's [`expiry_patch`] removes the note and
//!    puts auto-sync back.
//!
//! The one risk is a forged or endless unlock. So the note is always made from the old object's, and only a request
//! that is new in this write counts.

mod admission;
mod note;
mod pause;

#[cfg(test)]
mod tests;

pub(crate) use admission::{apply, explains};
pub use note::{BadRequest, Pause, Request, Terms, Unlock};
pub use pause::expiry_patch;
