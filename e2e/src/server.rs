//! An HTTP server on loopback, whose answers a test gives.

use std::sync::Arc;

use axum::Router;
use axum::http::request::Parts;
use axum::http::{Request, Response};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::Port;

/// Dropping it closes its port and every connection.
pub struct Server {
    _runtime: Runtime,
}

impl Server {
    /// `answer` may block.
    pub fn on(port: &Port, answer: impl Fn(Request<String>) -> Response<String> + Send + Sync + 'static) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.expect("cannot start a runtime");
        let listener = runtime.block_on(TcpListener::bind(port.to_string()));
        let listener = listener.expect("cannot listen on a reserved port");
        let answer = Arc::new(answer);
        let router = Router::new().fallback(move |head: Parts, body: String| async move {
            let answered = tokio::task::spawn_blocking(move || answer(Request::from_parts(head, body)));
            answered.await.expect("the test's server failed")
        });
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { _runtime: runtime }
    }
}
