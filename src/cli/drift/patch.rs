//! Open drift as YAML documents, one for each object. What they leave out is said on standard error.

use anyhow::Context as _;
use serde_json::Value;

use super::{read_live, url_of};
use crate::cli::Global;
use crate::cli::output::{note, plain, warn};
use crate::cluster::kinds::Urls;
use crate::drift::{Drift, patch};
use crate::entry::Redactor;
use crate::fields::Object;

/// `drifts` are sorted by app and object.
pub(super) async fn documents(global: &Global, drifts: &[Drift]) -> anyhow::Result<String> {
    let urls = Urls::default();
    let mut documents = Vec::new();
    for of_object in drifts.chunk_by(|a, b| (&a.app, &a.cluster, &a.object) == (&b.app, &b.cluster, &b.object)) {
        let mut live = None;
        if let Some(drift) = of_object.iter().find(|drift| patch::needs_live_object(drift)) {
            match redacted_live(global, drift, &urls).await {
                Ok(object) => live = Some(object),
                Err(error) => warn(&format!("cannot read {}: {error:#}", drift.object.key())),
            }
        }
        let patch = patch::of(&Vec::from_iter(of_object), live.as_ref());
        for (drift, why) in patch.omitted {
            let what = format!("{} {}", drift.object.key(), drift.path);
            warn(&format!("{} is left out: {why}", what.trim_end()));
        }
        if let Some((document, drift)) = patch.document.zip(of_object.first()) {
            let yaml = serde_saphyr::to_string(&document)?;
            documents.push(format!("# For the app {}\n{yaml}", plain(drift.app.as_str())));
        }
    }
    if drifts.is_empty() {
        anstream::eprintln!("No drift is open.");
    } else if !documents.is_empty() && drifts.iter().any(|drift| !drift.object.namespace.is_empty()) {
        // Argo CD adds the namespace before it syncs, so no record tells whether git has one.
        note("For Kustomize: if the manifest in git has no `namespace` line, remove that line from the patch.");
    }
    Ok(documents.join("---\n"))
}

async fn redacted_live(global: &Global, drift: &Drift, urls: &Urls) -> anyhow::Result<Value> {
    let config = global.config()?;
    let api = global.api().await?;
    let text = read_live(&api, &url_of(drift, &api, urls).await?).await?;
    let live = Object::parse(&text).ok().context("it is not an object")?;
    let redactor = Redactor::new(&config.redact, drift.object.key()).within([Some(&live), None]);
    Ok(redactor.object(&live))
}
