//! Asks Argo CD what git declares for an app, on behalf of `driftgate repair`.

use super::argocd_api::{ArgoCdApi, ArgoCdError, ManagedResource};
use crate::argocd::AppId;
use crate::config::Config;
use crate::cures::removals::repair::{Manifest, RepairInputs};

pub async fn repair_inputs(config: &Config, app: &AppId) -> RepairInputs {
    let (manifests, no_manifests) = match manifests(config, app).await {
        Ok(Some(manifests)) => (manifests, None),
        Ok(None) => (
            Vec::new(),
            Some("neither this command nor driftgate's server has --argocd-url".into()),
        ),
        Err(error) => (Vec::new(), Some(error.to_string())),
    };
    RepairInputs {
        removals: config.removals.clone(),
        scopes: config.scopes.clone(),
        manifests,
        no_manifests,
    }
}

async fn manifests(config: &Config, app: &AppId) -> Result<Option<Vec<Manifest>>, ArgoCdError> {
    let Some(api) = ArgoCdApi::from_config(config)? else {
        return Ok(None);
    };
    let manifest = |resource: ManagedResource| Manifest::new(resource.object, &resource.target?, &config.redact);
    Ok(Some(
        api.managed_resources(app)
            .await?
            .into_iter()
            .filter_map(manifest)
            .collect(),
    ))
}
