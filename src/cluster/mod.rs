//! The process's view of the cluster: its clients, the watches that feed the snapshot, and the Lease.

mod api;
pub mod argocd_api;
mod briefing;
mod context;
mod crds;
mod digest_key;
pub mod events;
pub mod lease;
mod shared;
mod watch;

pub(crate) use api::is_safe_in_url;
pub use api::{Api, ApiError, ApiResult, Kubeconfig, Patch, application_path, describe};
pub use briefing::briefing;
pub use context::Context;
pub(crate) use crds::{Crds, schema_text};
pub use digest_key::random;
pub use shared::Shared;
