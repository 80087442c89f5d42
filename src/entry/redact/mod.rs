//! Hides credentials before anything is written down. Keys stay, so a reader still sees what changed.
//!
//! 1. `redactor` hides by the object: a Secret, a kind in `redact.kinds`, the annotation, a path in `redact.paths`.
//! 2. `structure` hides by a field's name, which `names` reads, and by its siblings: `{name: TOKEN, value: x}`.
//! 3. `text` reads every string that is left. `formats`, `urls` and `encoded` know credentials by their form.
//! 4. A string that is YAML or JSON goes back to step 2, through `embedded`. Any other is read by `assignments`
//!    and `commands`, which hide the rest of a line when they are unsure.
//!
//! The risk is a credential with an ordinary name and no known form: nothing here can tell it from a setting.
//! `docs/ledger.md` lists what is hidden and what is not, and changes with these rules.

mod assignments;
mod commands;
mod embedded;
mod encoded;
mod extent;
mod formats;
mod names;
mod redactor;
mod search;
mod structure;
mod text;
mod urls;
mod values;
mod yaml;

#[cfg(test)]
mod tests;

pub use redactor::Redactor;
pub(crate) use text::{HIDDEN, without_credentials};
