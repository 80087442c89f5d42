//! Sends a request to the webhook, as an annotation of the Application that the webhook consumes.

use anyhow::{Context as _, bail, ensure};
use serde_json::json;

use crate::argocd::{AppId, Application};
use crate::cluster::{Api, application_path};

const NOT_SEEN: &str = "driftgate's webhook did not see the request, so nothing has changed: run `driftgate doctor`";
pub const NOT_ALLOWED: &str =
    "the request was dropped: these are a controller's credentials, or the app is another Argo CD's";

/// The Application as it was stored.
pub struct Stored {
    pub app: Application,
    pub text: String,
}

/// A dry run comes first, so that no request is stored where the webhook is not called.
pub async fn send(api: &Api, app: &Application, annotation: &str, value: &str) -> anyhow::Result<Stored> {
    if app.annotation(annotation).is_some() {
        annotate(api, &app.id, "", annotation, None).await?;
    }
    let tried = annotate(api, &app.id, "?dryRun=All", annotation, Some(value)).await?;
    ensure!(tried.app.annotation(annotation).is_none(), NOT_SEEN);
    let stored = annotate(api, &app.id, "", annotation, Some(value)).await?;
    if stored.app.annotation(annotation).is_some() {
        annotate(api, &app.id, "", annotation, None).await?;
        bail!(NOT_SEEN);
    }
    Ok(stored)
}

/// Fails with the webhook's reason if that has dropped the request.
pub async fn annotate(
    api: &Api,
    id: &AppId,
    query: &str,
    annotation: &str,
    value: Option<&str>,
) -> anyhow::Result<Stored> {
    let patch = json!({"metadata": {"annotations": {annotation: value}}});
    let answer = api.merge(&format!("{}{query}", application_path(id)), &patch).await?;
    let start = format!("{annotation} was dropped: ");
    let warnings = answer
        .headers()
        .get_all(http::header::WARNING)
        .iter()
        .filter_map(|warning| warning.to_str().ok());
    if let Some((_, why)) = warnings.into_iter().find_map(|warning| warning.split_once(&start)) {
        bail!("nothing was changed: {}", why.trim_end_matches('"'));
    }
    let text = answer.into_body();
    let app = serde_json::from_str(&text)
        .ok()
        .context("the API server sent no Application")?;
    Ok(Stored { app, text })
}
