//! The paths that no prune, stamp or repair touches, whatever the evidence.

use serde_json::{Value, json};

use super::builtin::{self, last_field};
use super::string_data;
use crate::argocd::{Ignored, Settings, names};
use crate::cures::pause::Pause;
use crate::fields::{FieldSet, Object, Path, Scalar, Shape, Step, Tree};
use crate::k8s;

/// Fields that are allocated, immutable or filled by a controller, as dotted prefixes. `*` is all but the metadata.
fn never_removed_fields(object: &Object) -> &'static [&'static str] {
    let is_set = |field| object.field(field).is_some_and(|value| !k8s::is_zero(value));
    match (object.group(), &*object.kind) {
        ("", "ConfigMap" | "Secret") if is_set("immutable") => &["*"],
        ("", "Secret") => match object.field("type").and_then(Value::as_str) {
            Some("kubernetes.io/service-account-token") => &["*"],
            _ => &["type"],
        },
        ("", "Service") => &[
            "spec.clusterIP",
            "spec.clusterIPs",
            "spec.ipFamilies",
            "spec.ipFamilyPolicy",
            "spec.healthCheckNodePort",
            "spec.loadBalancerClass",
        ],
        ("", "ServiceAccount") => &["secrets"],
        ("", "Namespace" | "Node" | "Pod" | "PersistentVolume" | "PersistentVolumeClaim" | "Endpoints")
        | ("storage.k8s.io" | "scheduling.k8s.io" | "node.k8s.io" | "certificates.k8s.io", _) => &["*"],
        // These two take their template's labels when they have none.
        ("batch", "Job") | ("", "ReplicationController") => &["*", "metadata.labels"],
        ("", "ResourceQuota") => &["spec.scopes", "spec.scopeSelector"],
        ("apps", "StatefulSet") => {
            // Kubernetes 1.31 still refuses a change of the history limit.
            &[
                "spec.selector",
                "spec.serviceName",
                "spec.podManagementPolicy",
                "spec.revisionHistoryLimit",
                "spec.volumeClaimTemplates",
            ]
        }
        ("apps", _) => &["spec.selector"],
        ("rbac.authorization.k8s.io", _) if is_set("aggregationRule") => &["rules"],
        ("rbac.authorization.k8s.io", _) => &["roleRef"],
        ("networking.k8s.io", "IngressClass") => &["spec.controller"],
        ("apiextensions.k8s.io", _) => &["spec.group", "spec.scope", "spec.names.singular", "spec.names.listKind"],
        ("argoproj.io", "Application") if Pause::of_object(object).is_some() => {
            &["operation", "spec.syncPolicy.automated.enabled"]
        }
        ("argoproj.io", "Application") => &["operation"],
        _ => &[],
    }
}

/// Labels, annotations and finalizers that Kubernetes, kubectl, Argo CD or driftgate keep for themselves.
fn is_reserved(key: &str) -> bool {
    const PREFIXES: [&str; 6] = [
        names::DRIFTGATE_PREFIX,
        "pv.kubernetes.io/",
        "volume.kubernetes.io/",
        "volume.beta.kubernetes.io/",
        "kubernetes.io/service-account.",
        "kubernetes.io/pv",
    ];
    const KEYS: [&str; 5] = [
        names::LAST_APPLIED,
        names::TRACKING_ID,
        names::INSTALLATION_ID,
        "kubectl.kubernetes.io/restartedAt",
        "kubernetes.io/metadata.name",
    ];
    KEYS.contains(&key) || names::is_bookkeeping(key) || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// The keys without which a Secret of its type is invalid.
fn is_required_key(secret: &Object, key: &str) -> bool {
    matches!(
        (secret.field("type").and_then(Value::as_str).unwrap_or_default(), key),
        ("kubernetes.io/tls", "tls.crt" | "tls.key")
            | ("kubernetes.io/dockerconfigjson", ".dockerconfigjson")
            | ("kubernetes.io/dockercfg", ".dockercfg")
            | ("kubernetes.io/basic-auth", "username" | "password")
            | ("kubernetes.io/ssh-auth", "ssh-privatekey")
    )
}

/// The paths of `content` that the ignore rules cover, under the names that the live object uses.
fn ignored_paths(object: &Object, content: &Value, shape: &Shape, rules: &Ignored) -> FieldSet {
    if rules.paths() == 0 {
        return FieldSet::EMPTY;
    }
    // A jq expression may select by these.
    let mut whole = content.clone();
    let identity = json!({"name": object.meta.name, "namespace": object.meta.namespace});
    json_patch::merge(
        &mut whole,
        &json!({"apiVersion": object.api_version, "kind": object.kind, "metadata": identity}),
    );
    // A rule may name a Secret's key as git has it, under `stringData`.
    string_data::copy_from_data(object, &mut whole);
    let mut compared = whole.clone();
    rules.strip(&mut compared);

    let mut paths = Vec::new();
    find_stripped(
        &Path::default(),
        &Tree::of(&whole, shape),
        &Tree::of(&compared, shape),
        &mut paths,
    );
    let mut ignored: FieldSet = paths.into_iter().collect();
    string_data::add_data_keys(&mut ignored);
    ignored
}

fn find_stripped(at: &Path, whole: &Tree, stripped: &Tree, found: &mut Vec<Path>) {
    if whole.is_leaf() && whole.value != stripped.value {
        found.push(at.clone());
    }
    for (step, part) in whole.parts() {
        match stripped.part(step) {
            Some(rest) => find_stripped(&at.join(step.clone()), part, rest, found),
            None => found.push(at.join(step.clone())),
        }
    }
}

/// What is protected in one version of an object.
pub(super) struct Protected<'a> {
    object: &'a Object<'a>,
    settings: &'a Settings,
    rules: Ignored<'a>,
    never_removed: &'static [&'static str],
    ignored: FieldSet,
}

impl<'a> Protected<'a> {
    pub fn new(
        object: &'a Object<'a>,
        content: &Value,
        shape: &Shape,
        settings: &'a Settings,
        rules: Ignored<'a>,
    ) -> Self {
        let ignored = ignored_paths(object, content, shape, &rules);
        Self {
            object,
            settings,
            rules,
            never_removed: never_removed_fields(object),
            ignored,
        }
    }

    pub fn ignores_manager(&self, manager: &str) -> bool {
        self.rules.names_manager(manager)
    }

    /// Whether the path is Argo CD's tracking label or annotation.
    pub fn is_mark(&self, path: &Path) -> bool {
        self.settings.is_mark(path, self.object)
    }

    /// Whether all but the object's metadata is immutable or a controller's.
    pub fn covers_all_but_metadata(&self) -> bool {
        self.never_removed.contains(&"*")
    }

    /// Whether this path, and so everything beneath it, must stay as it is.
    pub fn covers(&self, path: &Path) -> bool {
        self.is_never_removed(path)
            || (self.ignores_part_of(path) && self.ignored.at(path).is_none_or(FieldSet::is_member))
    }

    /// Whether an ignore rule covers this path or something beneath it, under either of its names.
    pub fn ignores_part_of(&self, path: &Path) -> bool {
        self.ignored.overlaps(path) || builtin::alias(self.object, path).is_some_and(|it| self.ignored.overlaps(&it))
    }

    /// Whether it is on the list of what is never removed.
    pub fn is_never_removed(&self, path: &Path) -> bool {
        let in_metadata = path.is_under(&["metadata"]);
        let is_listed = |field: &&str| match *field {
            "*" => !in_metadata,
            dotted => path.is_under(&dotted.split('.').collect::<Vec<_>>()),
        };
        let by_name = match last_field(path) {
            Some(key) if string_data::is_secret_key(self.object, path) => is_required_key(self.object, key),
            Some(key) if builtin::is_map_key(path) => !path.is_under(&["data"]) && is_reserved(key),
            Some(name) => matches!(name, "caBundle" | "nodePort"),
            None => {
                in_metadata && matches!(path.steps().last(), Some(Step::Member(Scalar::Text(key))) if is_reserved(key))
            }
        };
        by_name
            || self.never_removed.iter().any(is_listed)
            || (in_metadata && self.is_never_removed_metadata(path))
            || path.is_under(&["status"])
            // Git drops it to hand it to an autoscaler, and without it there would be one replica.
            || path.is_under(&["spec", "replicas"])
    }

    fn is_never_removed_metadata(&self, path: &Path) -> bool {
        let section = path.steps().get(1).map(|step| step.as_field().unwrap_or_default());
        section.is_some_and(|name| !matches!(name, "labels" | "annotations" | "finalizers")) || self.is_mark(path)
    }
}
