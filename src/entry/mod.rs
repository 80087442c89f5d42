//! The ledger's entry: what it holds, what it must not hold, and how it reads.
//!
//! 1. A decision or a loop makes an [`Entry`]. Every value goes through the [`Redactor`] on its way in.
//! 2. An entry about a write carries [`Evidence`] until settling has found out whether the write was stored.
//! 3. A reader gets it as JSON, as [`csv`] rows, or in the words of [`summary`] with a [`line_diff`] of each change.
//!
//! The one risk is a credential in a value, a path or a message. Nothing downstream redacts again.

pub(crate) mod csv;
mod drift;
mod evidence;
mod format;
mod full;
pub(crate) mod line_diff;
pub(crate) mod redact;
pub(crate) mod settings;
pub(crate) mod summary;
mod value;

pub(crate) use drift::{DriftKind, DriftKinds, DriftPath, EntryDrift};
pub use evidence::{Evidence, MAX_MARKS, Mark, Role, State};
pub use format::{Action, Change, Entry, ObjectRef, Outcome, OwnerChange, SyncOrigin, Verdict};
pub(crate) use format::{LOCAL_REVISION, RawChange, is_default};
pub(crate) use full::{Cause, EntryAudit, EntryCascade, FullEntry, Place, RawEntry, SEAL};
pub use redact::Redactor;
pub use value::JsonValue;
