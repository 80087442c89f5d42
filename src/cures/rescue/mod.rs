//! Rescue: how to free an automated sync that is stuck on what was true at its first attempt. See `docs/rescue.md`.

pub(crate) mod case;
pub(crate) mod failed;
pub(crate) mod plan;
pub(crate) mod waiting;

#[cfg(test)]
mod tests;
