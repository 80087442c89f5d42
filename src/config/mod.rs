//! driftgate's own settings. `docs/configuration.md` describes each key.
//!
//! [`FullConfig::load`] builds them at the start, and again when the file changes:
//! 1. The file's bytes become text, and the text becomes YAML documents (`file`).
//! 2. The documents and then the flags are laid over each other (`load`).
//! 3. The result is read with a default for each missing key: the guard, the scopes and some cures as a [`FullConfig`]
//!    (`full`, `guard`, `cures`, `reach`), and the rest as the [`Config`] inside that (`settings`, `values`, `writers`).
//! 4. Values that have the right type but cannot work are refused (`check`).
//!
//! Afterwards, `scope` says which mode holds for one Application, and `reload` which new settings need no restart.
//!
//! The mistake to avoid is a misspelt key that is ignored, so that the guard runs in a mode that nobody chose. Every
//! section refuses unknown keys, and an error names the key and the fix.

mod check;
mod cures;
mod error;
mod file;
mod full;
mod guard;
mod load;
mod reach;
mod reload;
#[cfg(test)]
mod schema;
mod scope;
mod settings;
mod values;
mod writers;

pub(crate) use check::is_dns_label;
pub(crate) use cures::{CureSettings, DeletionSettings, RescueSettings};
pub use error::ConfigError;
pub use file::{decode_text, parse_yaml};
pub(crate) use full::{DEFAULT_SEAL_INTERVAL, FullConfig, ScopedGuard};
pub use guard::Guard;
pub(crate) use guard::{AllowRule, FullGuard};
pub(crate) use reach::{ReachSettings, Sink};
pub(crate) use reload::{FlatConfig, is_reloaded};
pub use scope::{Cure, Scope, Subject};
pub use settings::{Config, Ledger, Overrides, Redact, Refresh, Registration, Removals, Settle, Switchable, Writers};
pub use values::{ByteSize, CureMode, Globs, GuardMode, LogFormat, LogLevel, Period};
pub(crate) use values::{EventKind, FullGuardMode, SinkFormat};
