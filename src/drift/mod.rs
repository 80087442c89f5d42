//! Open drift: what departs from git now, and how each departure ends. See `docs/drift.md`.
//!
//! An object cannot say what git declared once somebody has edited it: under server-side apply the edit takes its field
//! out of Argo CD's record, and `kubectl apply` replaces the record. So that is kept as state, for each object.
//!
//! 1. A decision makes a [`DriftRecord`] of a write: the paths that it edits, with a [`digest`] of each value.
//! 2. Once the write is known to be stored, the sidecar takes the record into the object's [`ObjectDrift`]. That opens
//!    drift, joins it or ends it (`writes`).
//! 3. Drift can also end without a write, as when git adopts the live value. Argo CD's comparison and a look at the
//!    live object tell of that (`comparison`).
//! 4. Each webhook holds a summary of every such object in [`KnownDrift`], and a decision reads the one it is about.
//! 5. People get a [`Drift`], and from that a [`patch`] for git or the object with the drift undone ([`undo`]).
//!
//! The one risk is to forget that git declares a path, which would unlock it. So a path stays declared after its drift
//! has ended, until a sync has written the records again.

pub(crate) mod application;
mod commands;
mod comparison;
mod digest;
mod ending;
mod known;
pub(crate) mod patch;
mod record;
mod report;
mod state;
pub(crate) mod undo;
pub(crate) mod values;
mod writes;

#[cfg(test)]
mod samples;

pub(crate) use commands::{is_command, is_helms};
pub(crate) use comparison::{GitAndLive, Observation};
pub(crate) use digest::ValueDigest;
pub(crate) use ending::Ending;
pub(crate) use known::KnownDrift;
pub(crate) use record::{Compared, DriftRecord, Edit, Effect, SyncEffect};
pub(crate) use report::{Drift, Place, ShownDifference, shown_value};
pub(crate) use state::{EndedDrift, ObjectDrift, is_short, object_key};
