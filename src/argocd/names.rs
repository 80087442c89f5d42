//! The annotations, labels and field managers that Argo CD, kubectl and driftgate agree on.

pub const GROUP: &str = "argoproj.io";

pub const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
pub const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
pub const REFRESH: &str = "argocd.argoproj.io/refresh";
pub(crate) const SET_REFRESH: &str = "argocd.argoproj.io/application-set-refresh";
pub const COMPARE_OPTIONS: &str = "argocd.argoproj.io/compare-options";
pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
pub const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
pub const DELETION_APPROVED: &str = "argocd.argoproj.io/deletion-approved";
pub const GENERATE_PATHS: &str = "argocd.argoproj.io/manifest-generate-paths";
pub const HOOK: &str = "argocd.argoproj.io/hook";
pub(crate) const HELM_HOOK: &str = "helm.sh/hook";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The field manager of a sync, client-side or server-side.
pub const SYNC_MANAGER: &str = "argocd-controller";
/// The field manager of the application controller's other writes: status, Replace, RBAC reconciliation.
pub const CONTROLLER_MANAGER: &str = "argocd-application-controller";
pub const APPLICATION_SET_MANAGER: &str = "argocd-applicationset-controller";
/// The field manager of a write through Argo CD's UI, CLI or API.
pub const SERVER_MANAGER: &str = "argocd-server";
pub const DRIFTGATE_MANAGER: &str = "driftgate";
/// The entry of `managedFields` that holds the stamp note. Nobody writes under this name.
pub(crate) const STAMP_MANAGER: &str = "driftgate-stamp";

pub const DRIFTGATE_PREFIX: &str = "driftgate.io/";
/// Names the app of an object whose tracking mark was removed, so that the API server still sends its writes.
pub(crate) const APP: &str = "driftgate.io/app";
/// The override note, which only the webhook writes.
pub const OVERRIDES: &str = "driftgate.io/overrides";
/// The keys that a template lets other writers change.
pub const KEEP: &str = "driftgate.io/keep";
/// A request to end overrides, which the webhook consumes.
pub const RELEASE: &str = "driftgate.io/release";
/// A request to start or end an unlock, which the webhook consumes.
pub const UNLOCK: &str = "driftgate.io/unlock";
/// The unlock note, which only the webhook writes.
pub const UNLOCKED: &str = "driftgate.io/unlocked";

/// A request to start or end a pause, which the webhook consumes.
pub(crate) const PAUSE: &str = "driftgate.io/pause";
/// The pause note, which only the webhook writes.
pub(crate) const PAUSED: &str = "driftgate.io/paused";
/// A request to roll an override back, which the webhook consumes.
pub(crate) const ROLLBACK: &str = "driftgate.io/rollback";
/// A request to pin a value, which the webhook consumes.
pub(crate) const PIN: &str = "driftgate.io/pin";
/// A request to approve a held deletion, which the webhook consumes.
pub(crate) const APPROVE: &str = "driftgate.io/approve";

/// Whether controllers write this annotation for their own use, often where no webhook sees it.
pub fn is_bookkeeping(annotation: &str) -> bool {
    matches!(
        annotation,
        REFRESH
            | SET_REFRESH
            | "argocd.argoproj.io/refresh-timestamp"
            | "argocd.argoproj.io/hydrate"
            | "notified.notifications.argoproj.io"
            | "deprecated.daemonset.template.generation"
    ) || annotation.starts_with("deployment.kubernetes.io/")
}

/// Whether a last-applied annotation that this manager owns can be taken as what git declares.
pub fn may_write_records(manager: &str) -> bool {
    [SYNC_MANAGER, CONTROLLER_MANAGER, DRIFTGATE_MANAGER].contains(&manager)
}

/// Whether an Application with these finalizers has its objects deleted when it is.
pub(crate) fn has_resources_finalizer(finalizers: Option<&serde_json::Value>) -> bool {
    let finalizers = finalizers.and_then(serde_json::Value::as_array).into_iter().flatten();
    finalizers
        .filter_map(serde_json::Value::as_str)
        .any(|name| name.starts_with("resources-finalizer.argocd.argoproj.io"))
}
