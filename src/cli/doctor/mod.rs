//! `driftgate doctor`: names each fault of an installation, and its fix.
//!
//! 1. `installation` finds the server's settings, and sends the canary: a dry run that the webhook answers.
//!    While one of its `pods` is starting, that is done again.
//! 2. The checks run side by side: `webhook`, `permissions`, `server`, `settings`, `argocd` and the others.
//! 3. Each `finding` is printed. The canary alone decides the exit code.
//!
//! The mistake to avoid is to depend on the server, since this command is needed most when that is down. So it uses the
//! server's status only if it can get one.

mod argocd;
mod extension;
mod finding;
mod installation;
mod permissions;
mod pods;
mod server;
mod settings;
mod sinks;
mod spokes;
mod webhook;

use std::fmt::Write as _;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use self::finding::{Finding, Level};
use self::installation::{Installation, in_time};
use super::Global;
use super::output::{BOLD, GREEN, RED, YELLOW, plain, warn};
use crate::cluster::describe;
use crate::config::Period;
use crate::webhook::canary;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "It exits 0, warnings or not, if a dry run passes through the API server to the webhook.")]
pub struct Args {
    /// How long a pod that is starting may take [default: 2m]
    #[arg(long, value_name = "TIME", default_value = "2m", hide_default_value = true)]
    wait: Period,
}

#[derive(Serialize)]
struct DoctorReport {
    passed: bool,
    findings: Vec<Finding>,
}

/// A check that cannot be made, as for want of a permission, says so and stops no other.
async fn check(name: &'static str, work: impl Future<Output = Result<Vec<Finding>>>) -> Vec<Finding> {
    let failed = |error: anyhow::Error| vec![Finding::warning(format!("not checked: {}", describe(error)), "")];
    let findings = in_time(work).await.unwrap_or_else(failed);
    findings
        .into_iter()
        .map(|finding| Finding { check: name, ..finding })
        .collect()
}

async fn find_started(global: &Global, limit: Duration) -> Result<Installation> {
    let start = Instant::now();
    let mut has_said = false;
    loop {
        let installation = Installation::find(global).await?;
        match installation.awaited(limit) {
            Some(why) if start.elapsed() < limit => {
                if !has_said {
                    warn(&format!("waiting for driftgate to start: {why}"));
                    has_said = true;
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            _ => return Ok(installation),
        }
    }
}

pub async fn run(global: &Global, args: Args) -> Result<ExitCode> {
    let installation = &find_started(global, args.wait.0).await?;
    if let Err(lost @ canary::Lost::NoApiServer(_)) = &installation.canary {
        anyhow::bail!("{lost}: check the kubeconfig");
    }
    let checks: [futures::future::LocalBoxFuture<Vec<Finding>>; _] = [
        Box::pin(check("canary", async { Ok(vec![webhook::canary(installation)]) })),
        Box::pin(check("pods", async { server::pods(installation) })),
        Box::pin(check("registration", webhook::registration(installation))),
        Box::pin(check("network", webhook::network(installation))),
        Box::pin(check("certificate", webhook::certificate(installation))),
        Box::pin(check("callers", webhook::callers(installation))),
        Box::pin(check("permissions", permissions::check(installation))),
        Box::pin(check("leader", server::leader(installation))),
        Box::pin(check("ledger", async { Ok(server::ledger(installation)) })),
        Box::pin(check("settings", settings::check(installation))),
        Box::pin(check("argocd", argocd::check(installation))),
        Box::pin(check("spokes", async { Ok(spokes::check(installation)) })),
        Box::pin(check("extension", extension::check(installation))),
        Box::pin(check("notify", async { Ok(sinks::check(installation)) })),
        Box::pin(check("identity", argocd::identity(installation))),
    ];
    let findings = futures::future::join_all(checks).await.into_iter().flatten().collect();
    let report = DoctorReport {
        passed: installation.canary.is_ok(),
        findings,
    };
    global.output.print(&report, text)?;
    Ok(if report.passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn text(report: &DoctorReport) -> String {
    let mut text = String::new();
    for Finding {
        check,
        level,
        message,
        fix,
    } in &report.findings
    {
        let (style, word) = match level {
            Level::Ok => (GREEN, "ok"),
            Level::Warning => (YELLOW, "warning"),
            Level::Fault => (RED, "fault"),
        };
        let _ = writeln!(text, "{style}{word:8}{style:#} {check:13} {}", plain(message));
        if !fix.is_empty() {
            let _ = writeln!(text, "{:22} {BOLD}Fix:{BOLD:#} {}", "", plain(fix));
        }
    }
    text
}
