//! Overrides: an image that an updater has set stays when the Application's owner writes. See `docs/overrides.md`.
//!
//! The **owner** is the ApplicationSet or the parent app that renders the Application, and the **template** is what it
//! renders. Each write to an Application goes through these steps, in [`admission`]:
//! 1. Read the old object's [`note`], which lists the overrides and what the template had for each.
//! 2. Match the [`sources`] of the old and the new object, and find which keys are [`permitted`] an override.
//! 3. Apply the [`rules`] for this writer. An updater starts and changes overrides. The owner's write gets the live
//!    values put back, unless the template itself has changed them or a [`parent`] app would stay OutOfSync.
//!    A [`pin`] or a [`rollback`] makes one of the [`restrictions`] on what an updater may write.
//! 4. Write the note again, and one ledger entry for the [`events`].
//!
//! The one risk is an endless loop with the owner, which writes again whenever the Application changes. So a repeated
//! write of the same template must give exactly the stored object, down to the order of its lists.

mod admission;
mod events;
mod listing;
mod note;
mod note_change;
mod parent;
mod permitted;
mod pin;
mod restrictions;
mod rollback;
mod rules;
mod sources;

#[cfg(test)]
mod restriction_tests;
#[cfg(test)]
mod tests;

pub(crate) use admission::apply;
pub use listing::{Listed, list};
pub(crate) use listing::{ListedRestriction, keys, list_restrictions, live_value, restrictions_in_force};
pub use note::BadNote;
pub(crate) use note_change::NoteChange;
pub use parent::{PARENT_LINE, parent_to_annotate};
pub(crate) use pin::PinRequest;
pub(crate) use rollback::RollbackRequest;
