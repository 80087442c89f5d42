//! Settling: admission sees attempts, and this finds out which were stored. `docs/ledger.md` has the rules.

pub(crate) mod judge;
mod settlement;
mod track;
pub(crate) mod tracker;

#[cfg(test)]
mod tests;

pub use settlement::{FoldedRun, LastKnownState, Settled, Settlement, Unsettled};
