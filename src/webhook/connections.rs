//! Serves a router with the webhook's certificates.

use axum::Router;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::certs::Certificates;
use crate::runtime::listener::{self, CurrentTls};

/// Answers until `stop`. Without `certificates` it speaks plain HTTP.
pub async fn serve(listener: TcpListener, certificates: Option<Certificates>, router: Router, stop: CancellationToken) {
    let tls = certificates.map(|certificates| -> CurrentTls { Box::new(move || certificates.server_config()) });
    listener::serve(listener, tls, router, stop).await;
}
