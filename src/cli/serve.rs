//! `driftgate serve`, `webhook` and `sidecar`: start-up and shutdown.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{Global, ServerFlags, logging};
use crate::metrics::Metrics;
use crate::runtime::{Context, listener, reload};
use crate::sidecar;
use crate::web;
use crate::web::health::{self, Readiness};
use crate::webhook::Webhook;

/// For each of the last steps: committing the queue, and closing the ledger.
const STOP_STEP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate serve --config driftgate.yaml
  driftgate serve --url https://127.0.0.1:8443 --guard deny    # outside the cluster")]
pub struct Args {
    #[command(flatten)]
    flags: ServerFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Roles {
    Both,
    Webhook,
    Sidecar,
}

pub async fn run(global: &Global, args: Args, roles: Roles) -> anyhow::Result<ExitCode> {
    let config = args.flags.full_config(global)?;
    logging::start(&config);
    let metrics = Metrics::default();
    let readiness = Readiness::waiting("starting: the log says what it waits for");
    serve_http(
        config.metrics_listen,
        "--metrics-listen",
        health::router(metrics.clone(), readiness.clone()),
    )
    .await?;
    let draining = CancellationToken::new();
    let asked_to_stop = on_signal(readiness.clone(), draining.clone(), config.shutdown_delay.0)?;
    let shutdown = asked_to_stop.child_token();

    let start = async {
        let context = Context::start_with(config.clone(), &global.kubeconfig(), metrics, shutdown.clone()).await?;
        reload::start(&context, args.flags.config_file(global), roles != Roles::Sidecar);
        if roles != Roles::Webhook {
            serve_http(config.http_listen, "--http-listen", web::router(context.clone())?).await?;
            let extension = &config.reach.extension;
            if extension.token_file.is_some() {
                serve_http(
                    extension.listen,
                    "extension.listen",
                    web::extension::router(context.clone()),
                )
                .await?;
            }
        }
        let webhook = if roles == Roles::Sidecar {
            None
        } else {
            Some(Webhook::bind(context.clone()).await?)
        };
        anyhow::Ok((context, webhook))
    };
    let Some(started) = shutdown.run_until_cancelled(start).await else {
        return Ok(ExitCode::SUCCESS);
    };
    let (context, webhook) = started?;
    readiness.set_ready();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), ?roles, guard = %config.default_guard_mode(), "ready");

    let webhook = webhook.map(|webhook| tokio::spawn(webhook.run_draining_from(draining)));
    let sidecar = if roles == Roles::Webhook {
        None
    } else {
        Some(tokio::spawn(sidecar::run(context.clone())))
    };
    // If either part fails, the other must not go on alone.
    let parts = webhook
        .into_iter()
        .chain(sidecar)
        .map(|part| async { part.await.map_err(|_| shutdown.cancel()) });
    futures::future::join_all(parts).await;

    context.recorder.flush(STOP_STEP_TIMEOUT).await;
    drop(tokio::time::timeout(STOP_STEP_TIMEOUT, context.ledger.close()).await);
    tracing::info!("stopped");
    Ok(if asked_to_stop.is_cancelled() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn serve_http(address: SocketAddr, flag: &str, router: Router) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}: choose another with {flag}"))?;
    tokio::spawn(listener::serve(listener, None, router, CancellationToken::new()));
    Ok(())
}

/// After SIGTERM, calls keep coming until the API server has heard that the pod is going. Hence the delay.
fn on_signal(readiness: Readiness, draining: CancellationToken, delay: Duration) -> anyhow::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let token = CancellationToken::new();
    let cancelled = token.clone();
    tokio::spawn(async move {
        let delay = tokio::select! { _ = terminate.recv() => delay, _ = interrupt.recv() => Duration::ZERO };
        readiness.set_waiting("shutting down");
        draining.cancel();
        tokio::time::sleep(delay).await;
        token.cancel();
    });
    Ok(cancelled)
}
