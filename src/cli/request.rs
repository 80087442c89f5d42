//! Sends a request to the webhook, as an annotation that the webhook consumes.

use anyhow::{Context as _, bail, ensure};
use serde_json::json;

use crate::argocd::{AppId, Application};
use crate::cluster::{Api, application_path};
use crate::fields::Object;

const NOT_SEEN: &str = "driftgate's webhook did not see the request, so nothing has changed: run `driftgate doctor`";
pub const NOT_ALLOWED: &str =
    "the request was dropped: these are a controller's credentials, or the app is another Argo CD's";

/// The Application as it was stored.
pub struct Stored {
    pub app: Application,
    pub text: String,
}

pub async fn send(api: &Api, app: &Application, annotation: &str, value: &str) -> anyhow::Result<Stored> {
    if app.annotation(annotation).is_some() {
        annotate(api, &app.id, "", annotation, None).await?;
    }
    Stored::read(send_to(api, &application_path(&app.id), annotation, value).await?)
}

/// Returns the stored object. A dry run comes first, so that no request is stored where the webhook is not called.
pub async fn send_to(api: &Api, path: &str, annotation: &str, value: &str) -> anyhow::Result<String> {
    let is_consumed = |text: &str| Object::parse(text).is_ok_and(|object| object.annotation(annotation).is_none());
    let tried = set(api, &format!("{path}?dryRun=All"), annotation, Some(value)).await?;
    ensure!(is_consumed(&tried), NOT_SEEN);
    let stored = set(api, path, annotation, Some(value)).await?;
    if !is_consumed(&stored) {
        set(api, path, annotation, None).await?;
        bail!(NOT_SEEN);
    }
    Ok(stored)
}

pub async fn annotate(
    api: &Api,
    id: &AppId,
    query: &str,
    annotation: &str,
    value: Option<&str>,
) -> anyhow::Result<Stored> {
    Stored::read(set(api, &format!("{}{query}", application_path(id)), annotation, value).await?)
}

/// Fails with the webhook's reason if that has dropped the request.
async fn set(api: &Api, path: &str, annotation: &str, value: Option<&str>) -> anyhow::Result<String> {
    let patch = json!({"metadata": {"annotations": {annotation: value}}});
    let answer = api.merge(path, &patch).await?;
    let start = format!("{annotation} was dropped: ");
    let warnings = answer
        .headers()
        .get_all(http::header::WARNING)
        .iter()
        .filter_map(|warning| warning.to_str().ok());
    if let Some((_, why)) = warnings.into_iter().find_map(|warning| warning.split_once(&start)) {
        bail!("nothing was changed: {}", why.trim_end_matches('"'));
    }
    Ok(answer.into_body())
}

impl Stored {
    fn read(text: String) -> anyhow::Result<Self> {
        let app = serde_json::from_str(&text)
            .ok()
            .context("the API server sent no Application")?;
        Ok(Self { app, text })
    }
}
