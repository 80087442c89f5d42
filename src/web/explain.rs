//! Explanations, as JSON and on the page.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::html::{Html, html};
use crate::argocd::{AppId, SyncStatus};
use crate::cures::explain::{Cure, Difference, Explanation, Finding, Resource, shortened, to_yaml};
use crate::entry::summary;
use crate::runtime::Context;
use crate::runtime::explain::{Extent, GatherError};
use crate::sidecar::explain;

/// An explanation holds all of an app's manifests in memory, several times over.
static AT_ONCE: Semaphore = Semaphore::const_new(2);
/// The rest of an app's page must not wait long for Argo CD.
const PAGE_PATIENCE: Duration = Duration::from_secs(8);
const MAX_VALUE: usize = 2000;

pub fn routes() -> Router<Arc<Context>> {
    Router::new()
        .route("/api/v1/explain", get(one_app))
        .route("/api/v1/out-of-sync", get(out_of_sync))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    app: String,
    /// Whether to search the Synced resources for fields that were added by hand.
    #[serde(default)]
    synced: bool,
}

async fn in_turn(context: &Context, app: &AppId, extent: Extent) -> Result<Explanation, GatherError> {
    let _turn = AT_ONCE.acquire().await;
    explain::explain(context, app, extent).await
}

async fn one_app(
    State(context): State<Arc<Context>>,
    Query(question): Query<Question>,
) -> Result<Json<Explanation>, (StatusCode, String)> {
    let app = AppId::parse(&question.app, &context.config.argocd_namespace);
    let extent = if question.synced {
        Extent::All
    } else {
        Extent::OutOfSync
    };
    in_turn(&context, &app, extent)
        .await
        .map(Json)
        .map_err(|error| match error {
            GatherError::NoSuchApp(_) => (StatusCode::NOT_FOUND, error.to_string()),
            GatherError::Api(_) => (StatusCode::BAD_GATEWAY, error.to_string()),
        })
}

async fn out_of_sync(State(context): State<Arc<Context>>) -> Json<Vec<AppId>> {
    let snapshot = context.snapshot.read();
    Json(
        snapshot
            .apps
            .iter()
            .filter(|app| app.sync == SyncStatus::OutOfSync)
            .map(|app| app.id.clone())
            .collect(),
    )
}

/// The explanation on an app's page. Empty if there is nothing to say.
pub(super) async fn section(context: &Context, app: &AppId) -> Html {
    let content = match tokio::time::timeout(PAGE_PATIENCE, in_turn(context, app, Extent::All)).await {
        Ok(Ok(it)) if it.resources.is_empty() && it.notes.is_empty() => return Html::default(),
        Ok(Ok(explanation)) => in_full(&explanation),
        Ok(Err(error)) => alert(&error.to_string()),
        Err(_) => alert(&format!(
            "This takes too long for the page. Run `driftgate explain {app}`."
        )),
    };
    html!("<section><h2>Differences from git</h2>{}</section>", content)
}

fn alert(text: &str) -> Html {
    html!(r#"<p class="alert">{}</p>"#, text)
}

fn in_full(explanation: &Explanation) -> Html {
    let resource = |Resource { object, findings }: &Resource| {
        html!(
            "<h3>{}</h3>{}",
            object.key(),
            findings.iter().map(finding).collect::<Html>()
        )
    };
    let rule = explanation.placement.as_ref().map(|placement| {
        let yaml = to_yaml(&explanation.ignore_differences);
        html!(
            "<h3>The ignore rule</h3><p>It goes in {}.</p><pre>{}</pre>",
            placement,
            yaml
        )
    });
    html!(
        r#"<div class="card"><div class="quiet">{}</div>{}{}</div>{}"#,
        explanation.evidence.description(),
        explanation.resources.iter().map(resource).collect::<Html>(),
        rule.unwrap_or_default(),
        explanation.notes.iter().map(|note| alert(note)).collect::<Html>(),
    )
}

fn finding(
    Finding {
        cause,
        reason,
        author,
        differences,
        omitted,
        cures,
    }: &Finding,
) -> Html {
    let by = author.as_ref().map(|author| {
        let time = author.time.map(|time| html!(", {}", summary::time(time)));
        html!(
            r#" <span class="quiet">By {}{}.</span>"#,
            author,
            time.unwrap_or_default()
        )
    });
    let difference = |Difference { path, git, live }: &Difference| {
        let [in_git, in_cluster] = [git, live].map(|value| shortened(value.as_ref(), MAX_VALUE));
        let values = html!("<del>live: {}</del><ins>git:  {}</ins>", in_cluster, in_git);
        html!(
            r#"<pre class="diff"><b>{}</b>{}</pre>"#,
            path,
            values.when(git.is_some() || live.is_some())
        )
    };
    let cure = |Cure { text, setting, .. }: &Cure| {
        let setting = setting
            .as_ref()
            .map(|setting| html!("<pre>{}</pre>", setting.to_yaml_lines().join("\n")));
        html!("<li>{}{}</li>", text, setting.unwrap_or_default())
    };
    html!(
        r#"<p><span class="badge admitted">{}</span> {}{}</p>{}{}<p class="quiet">Cures, best first:</p><ol>{}</ol>"#,
        cause,
        reason,
        by.unwrap_or_default(),
        differences.iter().map(difference).collect::<Html>(),
        html!("<p>And {} more.</p>", omitted).when(*omitted > 0),
        cures.iter().map(cure).collect::<Html>(),
    )
}
