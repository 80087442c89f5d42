//! Calls to the Kubernetes API and to Argo CD's, for the webhook, the sidecar and the CLI alike.
//!
//! 1. [`Api`] connects as `kubeconfig` says. It sends a request with a time limit, and returns the answer as text.
//! 2. `crds`, `digest_key`, `seal_key` and `events` each read or write one kind of object through it.
//!    `kinds` asks which kinds there are.
//! 3. `argocd_api` asks Argo CD what git declares, and `repair_inputs` passes that to `driftgate repair`.
//!
//! The mistake to avoid is an error that quotes an answer, since that may hold a Secret's value or a manifest.

mod api;
pub mod argocd_api;
mod crds;
pub(crate) mod digest_key;
pub mod events;
pub(crate) mod http_client;
pub(crate) mod kinds;
mod kubeconfig;
mod random;
mod repair_inputs;
pub(crate) mod seal_key;

#[doc(hidden)]
#[deprecated]
pub use crate::old_paths::cluster::*;
pub use api::{Api, ApiError, ApiResult, Patch, application_path, describe};
pub(crate) use api::{application_set_path, is_safe_in_url};
pub(crate) use crds::{Crds, replicas_path, schema_text};
pub use kubeconfig::Kubeconfig;
pub(crate) use kubeconfig::proxy;
pub use random::random;
pub(crate) use random::random_id;
pub use repair_inputs::repair_inputs;
