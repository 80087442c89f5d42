//! Reading history.
//!
//! A [`Filter`] becomes SQL, a [`search`] finds the ids and sizes of the rows, and [`Matches`] reads those in batches.

mod coverage;
mod filter;
mod history;
mod matches;
mod search;
mod values;

#[cfg(test)]
mod tests;

pub(crate) use coverage::{Coverage, Gap};
pub use filter::Filter;
pub(crate) use filter::FullFilter;
pub use history::{Stretch, Tally};
pub(crate) use matches::Matches;
