//! driftgate: an admission webhook and a sync sidecar for clusters run by Argo CD.
//!
//! A module imports only those listed above it. Those down to `past` are pure: they do no I/O and are given the time.
//! `docs/architecture.md` has the tour.
//!
//! This library exists for the binary, its tests and its benchmarks. Every path that a release has made public keeps
//! compiling, through `old_paths` if its item has moved. Everything new is `pub(crate)` unless a test needs it.

// A webhook that panics fails somebody's write, or loses its entry.
#![warn(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]

mod text;

mod time;

pub mod config;

mod k8s;

pub mod fields;

pub mod argocd;

mod seal;

mod entry;

mod admission;

mod drift;

mod cures;

pub mod decide;

mod settle;

mod past;

mod clock;

pub mod metrics;

pub mod ledger;

pub mod cluster;

mod runtime;

pub mod webhook;

pub mod sidecar;

pub mod web;

pub mod cli;

mod old_paths;

#[cfg(test)]
mod testing;

#[doc(hidden)]
#[deprecated]
pub use old_paths::{explain, review};
