//! Runs a real Kubernetes control plane, Argo CD and driftgate as local processes.
//!
//! Everything blocks, and panics when a step fails: the callers are tests and the demo. Whatever is started here ends
//! with its handle, or with the calling process if that is killed first. A failing test prints the end of each log.
//!
//! ```no_run
//! use driftgate_e2e::{Apply, Cluster, Driftgate, PlayedArgoCd, User, objects};
//! use serde_json::json;
//!
//! let cluster = Cluster::start();
//! let argocd = PlayedArgoCd::install(&cluster);
//! let settings = objects::config_map("shop", "settings", &[("colour", "blue")]);
//! argocd.create_app("shop", &[&settings]);
//!
//! let driftgate = Driftgate::on(&cluster, "target/debug/driftgate").start();
//! argocd.sync("shop", &settings, Apply::ServerSide);
//! cluster.client(User::Alice).merge(&settings, &json!({"data": {"colour": "red"}})).ok();
//! assert!(driftgate.stored_entry("the edit", |entry| entry.is_by(User::Alice)).drift);
//! ```
//!
//! `e2e/README.md` lists the environment variables.

mod argocd;
mod balancer;
mod browser;
mod checks;
mod cluster;
pub mod dice;
mod driftgate;
mod http;
pub mod isolation;
mod link;
pub mod node;
pub mod objects;
mod pki;
mod port;
mod postgres;
mod process;
mod scratch;
mod server;
pub mod tools;
mod wait;

pub use argocd::{Apply, ArgoCd, ArgoCdBuilder, ImageUpdater, Peer, PlayedArgoCd, Repo, with_peers};
pub use balancer::Balancer;
pub use browser::{Browser, keys};
pub use checks::Checks;
pub use cluster::{ApiPath, Client, Cluster, Event, User, Watch};
pub use driftgate::{Change, Driftgate, DriftgateBuilder, Entry, Metrics, ObjectRef, PodPorts};
pub use http::{Http, Reply};
pub use link::Link;
pub use pki::{Authority, Identity};
pub use port::Port;
pub use postgres::{Pooler, Postgres};
pub use process::{Output, Process, run};
pub use scratch::Scratch;
pub use server::Server;
pub use wait::{until, until_some};
