//! The process's view of the cluster: its clients, the watches that feed the snapshot, and the Lease.

mod api;
pub mod argocd_api;
mod crds;
pub(crate) mod digest_key;
pub mod events;
mod repair_inputs;

#[doc(hidden)]
pub use crate::old_paths::cluster::*;
pub(crate) use api::is_safe_in_url;
pub use api::{Api, ApiError, ApiResult, Kubeconfig, Patch, application_path, describe};
pub(crate) use crds::{Crds, schema_text};
pub use digest_key::random;
pub use repair_inputs::repair_inputs;
