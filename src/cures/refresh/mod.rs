//! Refresh: when to tell Argo CD of a change that it has missed. See `docs/refresh.md`.

pub(crate) mod app_tracker;
pub(crate) mod grace;
mod tracked_object;

#[cfg(test)]
mod tests;
