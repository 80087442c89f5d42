//! Accepts HTTP connections, with or without TLS, a bounded number at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

/// The API server holds one connection for each write in flight, and admits at most 200 of those by default.
const MAX_TLS_CONNECTIONS: usize = 768;
const MAX_PLAIN_CONNECTIONS: usize = 64;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the API server's 90 s, so that it is the one to close an idle connection and no call meets the closing.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// A buffer for one whole TLS record. Without it, rustls takes four system calls to read one.
const TLS_RECORD_BYTES: usize = 17 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives the TLS settings for each new connection, so that a renewed certificate needs no restart.
pub type CurrentTls = Box<dyn Fn() -> Arc<ServerConfig> + Send + Sync>;

/// When a connection last got a good answer, in milliseconds since the start. Zero if it never has.
type LastServed = Arc<AtomicU64>;

struct OpenConnection {
    task: AbortHandle,
    accepted: Instant,
    last_served: LastServed,
}

/// Answers until `stop`, then lets open requests finish. Without `tls` it speaks plain HTTP, for the page
/// and the metrics.
pub async fn serve(listener: TcpListener, tls: Option<CurrentTls>, router: Router, stop: CancellationToken) {
    let max_connections = if tls.is_some() {
        MAX_TLS_CONNECTIONS
    } else {
        MAX_PLAIN_CONNECTIONS
    };
    let mut tasks = JoinSet::new();
    let mut open = HashMap::<Id, OpenConnection>::new();
    let start = Instant::now();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        while let Some(ended) = tasks.try_join_next_with_id() {
            open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
        }
        let Ok((stream, _)) = accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection")) else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        if open.len() >= max_connections {
            close_longest_idle(&mut open);
        }
        let acceptor = tls.as_ref().map(|current| TlsAcceptor::from(current()));
        let last_served = LastServed::default();
        let connection = Connection {
            router: router.clone(),
            last_served: last_served.clone(),
            start,
        };
        let task = tasks.spawn(connection.serve(stream, acceptor, stop.child_token()));
        open.insert(
            task.id(),
            OpenConnection {
                task,
                accepted: Instant::now(),
                last_served,
            },
        );
    }
    drop(listener);
    drop(timeout(DRAIN_TIMEOUT, async { while tasks.join_next().await.is_some() {} }).await);
}

/// Closes the connection that has gone longest without a good answer. If the new one were refused instead, a client
/// that only holds connections open could shut the API server out.
fn close_longest_idle(open: &mut HashMap<Id, OpenConnection>) {
    let longest_idle = open
        .iter()
        .min_by_key(|(_, connection)| (connection.last_served.load(Ordering::Relaxed), connection.accepted));
    if let Some(closed) = longest_idle.map(|(id, _)| *id).and_then(|id| open.remove(&id)) {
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
            return self.serve_http(stream, stop).await;
        };
        match timeout(
            HANDSHAKE_TIMEOUT,
            tls.accept(BufReader::with_capacity(TLS_RECORD_BYTES, stream)),
        )
        .await
        {
            Ok(Ok(stream)) => self.serve_http(stream, stop).await,
            Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => {}
        }
    }

    async fn serve_http(self, stream: impl AsyncRead + AsyncWrite + Unpin, stop: CancellationToken) {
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
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_BUFFER_BYTES);
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
        if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            drop(connection.await);
        }
    }
}
