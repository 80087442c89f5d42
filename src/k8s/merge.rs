//! The merge keys of the built-in lists.

/// How Kubernetes merges a built-in list.
#[derive(Clone, Copy, Debug)]
pub enum Merge {
    /// By the first of these keys that the items have.
    Keys(&'static [&'static [&'static str]]),
    Set,
}

/// None for a list that is replaced whole.
pub fn merge_strategy(field: &str) -> Option<Merge> {
    Some(Merge::Keys(match field {
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets"
        | "resourceClaims"
        | "schedulingGates"
        | "secrets"
        | "webhooks" => &[&["name"]],
        "ports" => &[&["containerPort", "protocol"], &["port", "protocol"]],
        "volumeMounts" => &[&["mountPath"]],
        "volumeDevices" => &[&["devicePath"]],
        "hostAliases" => &[&["ip"]],
        "ownerReferences" => &[&["uid"]],
        "topologySpreadConstraints" => &[&["topologyKey", "whenUnsatisfiable"]],
        "finalizers" => return Some(Merge::Set),
        _ => return None,
    }))
}
