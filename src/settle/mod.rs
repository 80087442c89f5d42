//! Settling: finding out which admitted writes the API server went on to store. `docs/ledger.md` has the rules.
//!
//! Admission sees only attempts. One can still lose a race, or be refused by another webhook. But each starts from a
//! resourceVersion, and of the attempts on one version at most one is stored. So, for each object:
//!
//! 1. The [`tracker`] groups the ledger's unsettled entries by object, and [`object_attempts`] by version.
//! 2. What came next is known from a review at a later version, or else from a GET. [`schedule`] says when to send one.
//!    Neither counts until every replica has reported past its time ([`sight`]).
//! 3. [`judge`] compares that with each attempt's digests, and names the one that was stored, if it can.
//! 4. The outcomes go back in a [`Settlement`], with the object's [`LastKnownState`]. If the next review finds the
//!    declared fields other than that state has them, a write went unseen, and that is a gap.
//! 5. Later, [`fold`] makes one entry of a controller's like writes.
//!
//! The one risk is to call a write lost that is only slow. So that verdict waits, and can be taken back until the API
//! server's own timeout has passed. Where the evidence is unclear or may be incomplete, the outcome is `unknown`.
//! A denial that may have come after the webhook's timeout is settled like an allowed write.

mod attempt;
pub(crate) mod fold;
mod get_result;
mod judge;
mod object_attempts;
mod schedule;
mod settlement;
mod sight;
mod tracker;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

pub(crate) use get_result::{GetResult, GetTimes};
pub(crate) use settlement::FullSettlement;
pub use settlement::{FoldedRun, LastKnownState, Settled, Settlement, Unsettled};
pub(crate) use sight::Sight;
pub(crate) use tracker::Tracker;
