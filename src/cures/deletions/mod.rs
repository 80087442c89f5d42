//! Deletions: who caused one, the brake on mass ones, and how to put things back. See `docs/deletions.md`.
//!
//! The brake takes a DELETE through these steps:
//! 1. [`attempt`] tells whether it is one of the three kinds that can be held, and what else would go with it.
//! 2. The webhook reads what the ledger has on its owner, as the rows of a [`hold`].
//! 3. [`brake`] lets it pass or refuses it, and says what the ledger is to keep.
//! 4. A person's [`approval`] marks the rows. The sidecar keeps up each hold as [`upkeep`] says, until it has ended.
//!
//! [`cascade`] ties each deletion to the one that caused it, and [`restore`] plans how to undo them.
//!
//! The mistake to avoid is to let the first few of a mass deletion pass. So what cannot be counted yet is refused.

pub(crate) mod approval;
pub(crate) mod attempt;
pub(crate) mod brake;
pub(crate) mod cascade;
pub(crate) mod hold;
pub(crate) mod restore;
mod size;
pub(crate) mod upkeep;

#[cfg(test)]
mod tests;
