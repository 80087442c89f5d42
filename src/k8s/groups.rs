//! Which API groups are Kubernetes' own.

/// These end in `.k8s.io` like the built-in groups, but are installed as CRDs.
const CRD_GROUPS: [&str; 4] = [
    "gateway.networking.k8s.io",
    "snapshot.storage.k8s.io",
    "autoscaling.k8s.io",
    "policy.networking.k8s.io",
];

const STRATEGIC_MERGE_GROUPS: [&str; 14] = [
    "",
    "admissionregistration.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

/// Whether Argo CD compares the group's kinds by strategic merge. It treats every other like a custom resource, even
/// some that are [built in](is_built_in), such as CRDs themselves.
pub fn has_strategic_merge(group: &str) -> bool {
    STRATEGIC_MERGE_GROUPS.contains(&group)
}

/// Whether Kubernetes itself defines the group. Argo CD has Go types for these, and normalises through them.
pub fn is_built_in(group: &str) -> bool {
    !group.contains('.') || (group.ends_with(".k8s.io") && !CRD_GROUPS.contains(&group))
}
