//! The admission webhook: its routes and limits, its certificates and its registration.

mod body;
pub mod canary;
pub mod certs;
pub mod connections;
mod parents;
mod presence;
pub mod registration;
mod routes;

use std::sync::Arc;

use anyhow::Context as _;
use tokio::net::TcpListener;

use self::certs::Certificates;
use crate::runtime::Context;

/// A webhook that is listening, and has yet to answer.
pub struct Webhook {
    context: Arc<Context>,
    certificates: Certificates,
    listener: TcpListener,
}

impl Webhook {
    pub async fn bind(context: Arc<Context>) -> anyhow::Result<Self> {
        let (certificates, address) = (Certificates::start(&context).await?, context.config.listen);
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}: choose another with --listen"))?;
        Ok(Self {
            context,
            certificates,
            listener,
        })
    }

    /// Answers reviews until shutdown, then finishes those that have begun.
    pub async fn run(self) {
        let Self {
            context,
            certificates,
            listener,
        } = self;
        if context.config.register {
            let registering = registration::run(context.clone(), certificates.clone());
            tokio::spawn(registering);
        }
        let router = routes::router(context.clone());
        presence::run_with_heartbeat(
            &context,
            connections::serve(listener, Some(certificates), router, context.shutdown.clone()),
        )
        .await;
    }
}
