//! Fields that people set as a command, and not as configuration. Nobody would put them in git, so they are no drift.

use crate::argocd::names;
use crate::fields::{Path, last_field};

/// How such annotations begin, on the object or on its pod template.
const PREFIXES: [&str; 4] = [
    names::DRIFTGATE_PREFIX,
    "kubectl.kubernetes.io/",
    "meta.helm.sh/",
    "reconcile.fluxcd.io/",
];

const ANNOTATIONS: [&str; 8] = [
    names::DELETION_APPROVED,
    "argocd.argoproj.io/application-set-refresh",
    "kubernetes.io/change-cause",
    // Rancher's Redeploy button.
    "cattle.io/timestamp",
    // External Secrets Operator.
    "force-sync",
    "cnpg.io/reloadedAt",
    "strimzi.io/manual-rolling-update",
    "kargo.akuity.io/refresh",
];

pub(crate) fn is_command(path: &Path) -> bool {
    let is_named = |key: &str| ANNOTATIONS.contains(&key) || PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    path.is_under(&["operation"])
        || path.is_under(&["metadata", "finalizers"])
        // Argo Rollouts' restart.
        || path.is_under(&["spec", "restartAt"])
        || last_field(path).is_some_and(is_named)
}

/// The labels and annotations that Helm puts on what it installs. They stay when Argo CD takes a release over.
pub(crate) fn is_helms(path: &Path) -> bool {
    let is_named = |key: &str| {
        ["app.kubernetes.io/managed-by", "heritage"].contains(&key)
            || ["helm.sh/", "meta.helm.sh/"]
                .iter()
                .any(|prefix| key.starts_with(prefix))
    };
    let is_in_metadata = last_field(&path.parent()).is_some_and(|map| ["labels", "annotations"].contains(&map));
    is_in_metadata && last_field(path).is_some_and(is_named)
}
