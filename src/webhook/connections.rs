//! Serves a router with the webhook's certificates.

use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use http::{HeaderValue, header};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::certs::Certificates;
use crate::runtime::listener::{self, CurrentTls};

/// Answers until `stop`. Without `certificates` it speaks plain HTTP.
pub async fn serve(listener: TcpListener, certificates: Option<Certificates>, router: Router, stop: CancellationToken) {
    let tls = certificates.map(|certificates| -> CurrentTls { Box::new(move || certificates.server_config()) });
    listener::serve(listener, tls, router, stop).await;
}

/// The API server keeps using a connection after its pod has left the Service. Cut off later, it would admit the
/// write that it had just sent unseen. Told to close, it connects again, and so to another replica.
pub(super) fn closing_from(draining: CancellationToken, router: Router) -> Router {
    router.layer(map_response(move |mut response: Response| {
        if draining.is_cancelled() {
            response
                .headers_mut()
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        std::future::ready(response)
    }))
}
