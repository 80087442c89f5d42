//! The cures, one module each. All are pure: they are given what was read, and say what to write.
//!
//! | Cure | Runs in | What it ends |
//! |---|---|---|
//! | [`overrides`] | `decide::mutate` | An Application's owner undoing Image Updater |
//! | [`removals`] | `decide::mutate` | Fields that stay live after git has dropped them |
//! | [`marks`] | `decide::mutate` | An object leaving the webhook's view with its tracking mark |
//! | [`unlock`] | `decide::mutate` | The guard standing in the way of a hotfix |
//! | [`pause`] | `decide::mutate` | Self-heal or an owner undoing a hotfix or a rollback |
//! | [`deletions`] | The webhook, and a loop of the sidecar | Mass deletions by a generator or a bad render |
//! | [`refresh`] | A loop of the sidecar | Changes that Argo CD does not notice |
//! | [`rescue`] | A loop of the sidecar | Retries of a sync that can no longer succeed |
//! | [`explain`] | A loop, the API and the page | OutOfSync with an empty diff |

pub(crate) mod deletions;
pub(crate) mod explain;
mod hand_edits;
pub(crate) mod marks;
pub(crate) mod overrides;
pub(crate) mod pause;
pub(crate) mod refresh;
pub(crate) mod removals;
mod request;
pub(crate) mod rescue;
pub(crate) mod unlock;
