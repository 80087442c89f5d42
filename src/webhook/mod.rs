//! The admission webhook: its routes and limits, its certificates and its registration.
//!
//! `registration` tells the API server which writes to send, and which certificate (`certs`) to trust. Then each
//! review goes through the same steps:
//! 1. It arrives over TLS (`connections`), and its body is read within limits (`body`).
//! 2. `routes` parses it. `reviewer` fetches what it lacks: a Scale's parent (`parents`), a CRD's schema, or its app
//!    (`unknown_apps`).
//! 3. `decide` makes the decision, from the review, the snapshot and the object's open drift (`known_drift`).
//!    A deletion that it allows still has to pass the `brake`.
//! 4. The decision's entries go to the recorder, and its verdict and patch back to the API server.
//!
//! The risk is a write that nobody saw, since the API server admits it when the webhook fails. So such times are
//! recorded as gaps: by `reviewer` for one review, by `heartbeat` for downtime, by `hangs`, and by the sidecar when the
//! `canary` is lost.

mod body;
mod brake;
pub mod canary;
pub mod certs;
pub mod connections;
mod hangs;
mod heartbeat;
mod known_drift;
mod parents;
pub mod registration;
mod reviewer;
mod routes;
pub(crate) mod unknown_apps;

use std::sync::Arc;

use anyhow::Context as _;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::certs::Certificates;
use self::hangs::Hangs;
use self::known_drift::SharedDrift;
use self::reviewer::Reviewer;
use crate::runtime::Context;

/// A webhook that is listening, and has yet to answer.
pub struct Webhook {
    context: Arc<Context>,
    certificates: Certificates,
    listener: TcpListener,
    known_drift: SharedDrift,
    last_entry: watch::Receiver<i64>,
}

impl Webhook {
    pub async fn bind(context: Arc<Context>) -> anyhow::Result<Self> {
        let certificates = Certificates::start(&context).await?;
        let (known_drift, last_entry) = known_drift::start(&context).await;
        let address = context.config.listen;
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}: choose another with --listen"))?;
        Ok(Self {
            context,
            certificates,
            listener,
            known_drift,
            last_entry,
        })
    }

    /// Answers reviews until shutdown, then finishes those that have begun.
    pub async fn run(self) {
        self.run_draining_from(CancellationToken::new()).await;
    }

    /// Like [`Self::run`]. Once `draining` is cancelled, each connection is closed after its next answer.
    pub(crate) async fn run_draining_from(self, draining: CancellationToken) {
        let Self {
            context,
            certificates,
            listener,
            known_drift,
            last_entry,
        } = self;
        if context.config.register {
            tokio::spawn(registration::run(context.clone(), certificates.clone()));
        }
        let hangs = Hangs::new();
        let reviewer = Reviewer::new(context.clone(), known_drift, hangs.clone());
        let router = connections::closing_from(draining, routes::router(context.clone(), reviewer));
        let serving = connections::serve(listener, Some(certificates), router, context.shutdown.clone());
        heartbeat::run_with_heartbeat(&context, &hangs, last_entry, serving).await;
    }
}
