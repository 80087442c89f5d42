//! Plans what `driftgate repair` does to an object that no sync is going to write.
//!
//! The command gets git's manifests from the server ([`inputs`]). Then [`planner`] takes each [`subject`] through:
//! 1. Read its note and its owners, as a sync would ([`stamps`]).
//! 2. List the live fields that git lacks ([`leftovers`]).
//! 3. Check each path that the user asked to remove ([`by_name`]).
//! 4. Take the stamps back and make them afresh ([`stamps`], [`annotation`]). A field that git has already dropped is
//!    stamped too, which **exposes** it: Argo CD then sees it as a difference, and removes it.
//!
//! The [`outcome`] is a plan to show and a patch to send. The one risk is that the object changes in between, so the
//! patch conflicts unless the object's version is the one that was read.

mod annotation;
mod by_name;
mod inputs;
mod leftovers;
mod outcome;
mod planner;
mod stamps;
mod subject;

#[cfg(test)]
mod tests;

pub use inputs::{Manifest, RepairInputs};
pub(crate) use inputs::{ServerAnswer, SharedObject};
pub use leftovers::Leftover;
pub(crate) use outcome::Repair;
pub use outcome::{Blocked, Plan, Refusal};
pub use planner::plan;
pub(crate) use planner::plan_with;
pub(crate) use subject::Circumstances;
pub use subject::Subject;
