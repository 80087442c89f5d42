//! Removals: a field that git drops leaves the cluster, and no other field does. See `docs/removals.md`.
//!
//! Argo CD removes a field only if one of the object's two **records** says that git declared it: the last-applied
//! annotation after a client-side sync, or Argo CD's Apply entry in `managedFields` after a server-side one. The field
//! stays live if that record is missing, or if another manager, such as Helm, owns the field too. There are two cures:
//!
//! - A **prune** deletes the dropped field from Argo CD's write. That needs a write, and Argo CD makes one only when
//!   its diff sees something.
//! - A **stamp** edits the records on an earlier write, and changes no value. When git later drops the field, Argo CD
//!   sees that and removes it by itself. A [`note`] on the object says what stamps have edited.
//!
//! A stale manager **yields** a field that Argo CD has taken over, so that a prune may delete it. A stamp **takes** the
//! stampable ones out of its entry. An entry **holds** a map by owning the map but none of its keys, so that no apply
//! deletes it whole.
//!
//! Prunes and stamps touch only a field that passes **the test**, which is [`check`].
//!
//! [`admission`] picks out Argo CD's writes and applies the mode. Each write then goes through four steps, in [`sync`]:
//! 1. Read the note, and from it the [`owners`] and the [`records`] as they would be without stamps.
//! 2. Put each [`dropped`] field to the test. Prune it if it passes. If it fails, and the write deletes it only
//!    because of a stamp, put it back. Prune any default that git's new value has made [`forbidden`].
//! 3. Take every stamp back.
//! 4. Stamp afresh what passes the test today, and write the note.
//!
//! | [`method`] | Step 2 | Step 4 stamps |
//! |---|---|---|
//! | Client-side apply | Prunes and puts back | Nothing |
//! | Server-side apply | Prunes and puts back | The Apply entry, in [`stamp`] |
//! | Server-side diff | Prunes and puts back | Nothing, and step 3 is skipped too |
//! | Replace | Only puts back, in [`replace`] | Keys and items, in the Apply entry or the [`annotation`] |
//!
//! [`repair`] does the like for an object that no sync is going to write.
//!
//! The one risk is that driftgate may be gone when a stamp takes effect, so that nothing can be put back. Step 4
//! therefore keeps to what is [`stampable`]: fields whose loss takes nothing else along and cannot make a sync fail.

mod admission;
mod annotation;
mod breaker;
mod builtin;
mod check;
mod content;
mod deletions;
mod dropped;
mod edits;
mod fast_path;
mod forbidden;
mod method;
mod note;
mod owner;
mod owners;
mod protected;
mod records;
pub mod repair;
mod repeated;
mod replace;
mod report;
mod required;
mod rules;
mod staleness;
mod stamp;
mod stampable;
mod string_data;
mod sync;
mod unnoted;
mod view;

#[cfg(test)]
mod stamp_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod unnoted_tests;

pub(crate) use admission::{decide, is_custom_group, may_need_help};
pub use breaker::{IDLE_SYNCS, SWITCH};
