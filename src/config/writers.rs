//! The default usernames of each kind of writer.

use super::{Config, Globs};

/// Fills each empty list with the ServiceAccounts of the upstream manifests and Helm charts.
///
/// No pattern has a wildcard for its namespace: a tenant could otherwise create an account that passes for Argo CD.
pub(super) fn fill_default_writers(config: &mut Config) {
    let account = |namespace: &str, name: &str| format!("system:serviceaccount:{namespace}:{name}");
    let argocd = |name: &str| account(&config.argocd_namespace, name);
    let controller = if config.is_spoke() {
        account("kube-system", "argocd-manager")
    } else {
        argocd("*argocd-application-controller")
    };
    let writers = &mut config.writers;
    fill(&mut writers.argocd, &[&controller]);
    fill(&mut writers.argocd_server, &[&argocd("*argocd-server")]);
    fill(&mut writers.application_set, &[&argocd("*applicationset-controller")]);
    fill(
        &mut writers.updaters,
        &[
            &argocd("*argocd-image-updater"),
            &argocd("*argocd-image-updater-controller"),
            &account("argocd-image-updater-system", "argocd-image-updater-controller"),
        ],
    );
    fill(
        &mut writers.system,
        &[
            "system:kube-controller-manager",
            "system:kube-scheduler",
            "system:apiserver",
            "system:node:*",
            &account("kube-system", "*"),
        ],
    );
    fill(
        &mut writers.driftgate,
        &[&account(&config.namespace, &config.registration.name)],
    );
}

fn fill(usernames: &mut Globs, default: &[&str]) {
    if usernames.is_empty() {
        *usernames = Globs::of(default);
    }
}
