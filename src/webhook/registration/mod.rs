//! Registers the webhook with the API server, and keeps it registered. See `docs/install.md`.
//!
//! The leading replica does this (`registrar`), whenever any settings, the CA or the configurations change:
//! 1. It reads the two webhook configurations (`live`), and the off switch that they carry (`switch`).
//! 2. It renders what they should be (`manifests`), with CEL that selects the writes of interest (`conditions`).
//! 3. It applies them, and records a gap for any time in which they were off, changed or deleted.
//!
//! The mistake to avoid is to undo `driftgate off`, which is the admin's way out of a blocked cluster. So each apply
//! carries the resourceVersion that was read, and the loops that change Applications stop too (`while_on`).

mod conditions;
mod live;
mod manifests;
mod registrar;
mod switch;
mod while_on;

pub use conditions::Tracking;
pub use live::Kind;
pub use live::LiveConfiguration;
pub use manifests::Manifests;
pub use registrar::run;
pub use switch::{OFF, Switch};
pub use while_on::while_on;

#[doc(hidden)]
#[deprecated]
pub use crate::old_paths::webhook_registration::*;
pub(crate) use switch::{Claim, OFF_BY};
