//! Seals: a signed hash chain over the settled entries. `docs/evidence.md` has the format.
//!
//! 1. The leader takes a digest of each entry that was settled since the last seal, and lists them as `members`.
//! 2. A [`Seal`] signs that list, the head of the seal before it, and how far retention has cut.
//! 3. To verify, the server compares each list with the ledger, and the CLI follows the `chain` under a key it trusts.
//!
//! The mistake to avoid is to sign anything that came unsigned from the database, since that is what is in doubt.

pub(crate) mod chain;
pub(crate) mod key;
pub(crate) mod members;
mod signed;

pub(crate) use signed::Seal;
