//! `driftgate doctor`: names each fault of an installation, and its fix.
//!
//! It is needed most when the server is down, so it uses the server's own account of itself only if it can get one.

mod argocd;
mod permissions;
mod server;
mod webhook;

use std::fmt::Write as _;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::Serialize;

use super::Global;
use super::connect::Server;
use super::output::{BOLD, GREEN, RED, YELLOW, plain};
use crate::cluster::{Api, describe};
use crate::config::Config;
use crate::web::status::{self, Status};
use crate::webhook::canary;

/// For the server's status, and then for each check.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(after_help = "It exits 0, warnings or not, if a dry run passes through the API server to the webhook.")]
pub struct Args {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Fault,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

impl Finding {
    fn ok(message: impl Into<String>) -> Self {
        Self {
            check: "",
            level: Level::Ok,
            message: message.into(),
            fix: String::new(),
        }
    }

    fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: Level::Warning,
            fix: fix.into(),
            ..Self::ok(message)
        }
    }

    /// Something that keeps calls from the webhook.
    fn fault(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            level: Level::Fault,
            ..Self::warning(message, fix)
        }
    }
}

#[derive(Serialize)]
struct Report {
    passed: bool,
    findings: Vec<Finding>,
}

/// What every check starts from.
struct Installation {
    api: Api,
    /// The server's, as far as they could be found.
    config: Config,
    server: Result<(Server, Status)>,
    /// The version that answered the canary.
    canary: Result<String, canary::Lost>,
}

impl Installation {
    async fn find(global: &Global) -> Result<Self> {
        let (given, api) = (global.config()?, global.api().await?);
        let server = in_time(async {
            let server = Server::connect(global).await?;
            let status: Status = server.get(status::PATH).await?;
            Ok((server, status))
        });
        let server = server.await;
        let file = match &server {
            Ok((_, status)) => Some(status.config.to_string()),
            Err(_) => charts_config(&api, &given).await,
        };
        let config = file
            .and_then(|file| Config::load(Some(&file), []).ok())
            .unwrap_or(given);
        let canary = canary::send(api.client(), &config.namespace, &config.registration.name).await;
        Ok(Self {
            api,
            config,
            server,
            canary,
        })
    }

    fn status(&self) -> Option<&Status> {
        self.server.as_ref().ok().map(|(_, status)| status)
    }
}

async fn charts_config(api: &Api, given: &Config) -> Option<String> {
    let path = format!(
        "/api/v1/namespaces/{}/configmaps/{}",
        given.namespace, given.registration.name
    );
    api.get_as::<ConfigMap>(&path).await.ok()??.data?.remove("config.yaml")
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work)
        .await
        .map_err(|_| anyhow!("no answer in {} s", PATIENCE.as_secs()))?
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

pub async fn run(global: &Global, _: Args) -> Result<ExitCode> {
    let patient = &Installation::find(global).await?;
    if let Err(lost @ canary::Lost::NoApiServer(_)) = &patient.canary {
        anyhow::bail!("{lost}: check the kubeconfig");
    }
    let checks: [futures::future::LocalBoxFuture<Vec<Finding>>; _] = [
        Box::pin(check("canary", async { Ok(vec![webhook::canary(patient)]) })),
        Box::pin(check("registration", webhook::registration(patient))),
        Box::pin(check("network", webhook::network(patient))),
        Box::pin(check("certificate", webhook::certificate(patient))),
        Box::pin(check("callers", webhook::callers(patient))),
        Box::pin(check("permissions", permissions::check(patient))),
        Box::pin(check("leader", server::leader(patient))),
        Box::pin(check("ledger", async { Ok(server::ledger(patient)) })),
        Box::pin(check("argocd", argocd::check(patient))),
        Box::pin(check("identity", argocd::identity(patient))),
    ];
    let findings = futures::future::join_all(checks).await.into_iter().flatten().collect();
    let report = Report {
        passed: patient.canary.is_ok(),
        findings,
    };
    global.output.print(&report, text)?;
    Ok(if report.passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn text(report: &Report) -> String {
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
