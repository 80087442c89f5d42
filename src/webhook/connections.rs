//! Accepting connections, a bounded number at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::certs::Certificates;

/// The API server holds one connection for each write in flight, and admits at most 200 of those by default.
const MAX_CONNECTIONS: usize = 768;
const MAX_PLAIN_CONNECTIONS: usize = 64;
const HANDSHAKE: Duration = Duration::from_secs(5);
/// Longer than the API server's 90 s, so that it is the one to close an idle connection and no call meets the closing.
const IDLE: Duration = Duration::from_mins(2);
const MAX_BUFFER: usize = 64 << 10;
/// By itself, rustls reads a record in four system calls.
const TLS_RECORD: usize = 17 << 10;
const DRAIN: Duration = Duration::from_secs(5);

/// When a connection last got a good answer, in milliseconds since the start. Zero if it never has.
type LastServed = Arc<AtomicU64>;

struct Open {
    task: AbortHandle,
    accepted: Instant,
    last_served: LastServed,
}

/// Without `certificates` it speaks plain HTTP, for the page and the metrics.
pub async fn serve(listener: TcpListener, certificates: Option<Certificates>, router: Router, stop: CancellationToken) {
    let most = if certificates.is_some() {
        MAX_CONNECTIONS
    } else {
        MAX_PLAIN_CONNECTIONS
    };
    let (mut tasks, mut open, start) = (JoinSet::new(), HashMap::<Id, Open>::new(), Instant::now());
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        while let Some(ended) = tasks.try_join_next_with_id() {
            open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        let Ok((stream, _)) = accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection")) else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        if open.len() >= most {
            close_least_useful(&mut open);
        }
        let tls = certificates
            .as_ref()
            .map(|certificates| TlsAcceptor::from(certificates.server_config()));
        let last_served = LastServed::default();
        let connection = Connection {
            router: router.clone(),
            last_served: last_served.clone(),
            start,
        };
        let task = tasks.spawn(connection.serve(stream, tls, stop.child_token()));
        open.insert(
            task.id(),
            Open {
                task,
                accepted: Instant::now(),
                last_served,
            },
        );
    }
    drop(listener);
    drop(timeout(DRAIN, async { while tasks.join_next().await.is_some() {} }).await);
}

/// Refusing the newcomer instead would let a client that only holds connections shut the API server out.
fn close_least_useful(open: &mut HashMap<Id, Open>) {
    let least = open
        .iter()
        .min_by_key(|(_, it)| (it.last_served.load(Ordering::Relaxed), it.accepted));
    if let Some(closed) = least.map(|(id, _)| *id).and_then(|id| open.remove(&id)) {
        closed.task.abort();
    }
}

struct Connection {
    router: Router,
    last_served: LastServed,
    start: Instant,
}

impl Connection {
    async fn serve(self, stream: TcpStream, tls: Option<TlsAcceptor>, stop: CancellationToken) {
        drop(stream.set_nodelay(true));
        let Some(tls) = tls else {
            return self.speak_http(stream, stop).await;
        };
        match timeout(HANDSHAKE, tls.accept(BufReader::with_capacity(TLS_RECORD, stream))).await {
            Ok(Ok(stream)) => self.speak_http(stream, stop).await,
            Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => {}
        }
    }

    async fn speak_http(self, stream: impl AsyncRead + AsyncWrite + Unpin, stop: CancellationToken) {
        let this = &self;
        let service = service_fn(|request| async move {
            let response = this.router.clone().oneshot(request).await;
            if response.as_ref().is_ok_and(|response| response.status().is_success()) {
                let now = u64::try_from(this.start.elapsed().as_millis()).unwrap_or(u64::MAX);
                this.last_served.store(now.max(1), Ordering::Relaxed);
            }
            response
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(MAX_BUFFER);
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
        if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            drop(connection.await);
        }
    }
}
