//! Builds reviews and snapshots for the tests of the decisions.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::{Decision, Request};
use crate::argocd::{Application, Snapshot, names};
use crate::config::{Config, FullConfig};
use crate::decide::{Background, mutate_with, validate_with};
use crate::drift::ObjectDrift;
use crate::fields::DigestKey;

pub const ALICE: &str = "alice@example.com";
pub const ARGOCD: &str = "system:serviceaccount:argocd:argocd-application-controller";
pub const APPLICATION_SET: &str = "system:serviceaccount:argocd:argocd-applicationset-controller";
pub const UPDATER: &str = "system:serviceaccount:argocd:argocd-image-updater";
pub const OPERATOR: &str = "system:serviceaccount:operators:widget-operator";

pub fn application(name: &str) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": name, "namespace": "argocd", "uid": "app-1", "resourceVersion": "1"},
        "spec": {
            "source": {"repoURL": "https://git.example.com/shop", "path": "."},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": "shop"},
        },
    })
}

pub fn config_map(data: &Value) -> Value {
    let metadata = json!({"name": "settings", "namespace": "shop", "uid": "cm-1", "resourceVersion": "1"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

/// The object as a client-side sync of the app `shop` leaves it.
pub fn synced(mut object: Value) -> Value {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let group = text("/apiVersion").rsplit_once('/').map_or("", |(group, _)| group);
    let id = format!(
        "shop:{group}/{}:{}/{}",
        text("/kind"),
        text("/metadata/namespace"),
        text("/metadata/name")
    );
    object["metadata"]["annotations"][names::TRACKING_ID] = id.into();
    let mut manifest = object.clone();
    manifest["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !matches!(key.as_str(), "uid" | "resourceVersion"));
    object["metadata"]["annotations"][names::LAST_APPLIED] = manifest.to_string().into();
    object
}

/// A cluster with one Application, `shop`, and the fixed parts of the next request.
pub struct Case {
    pub config: Arc<Config>,
    /// With the settings that `config` has no room for.
    pub full_config: FullConfig,
    pub app: Value,
    pub request: Value,
    pub now: Timestamp,
}

impl Case {
    pub fn new() -> Self {
        Self::with("")
    }

    pub fn with(config: &str) -> Self {
        let full_config = FullConfig::load(Some(config), []).unwrap();
        Self {
            config: full_config.base.clone(),
            full_config,
            app: application("shop"),
            request: json!({"uid": "r"}),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    pub fn dry_run(mut self) -> Self {
        self.request["dryRun"] = true.into();
        self
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::new(self.config.clone(), DigestKey::default());
        snapshot
            .apps
            .insert(Arc::new(Application::deserialize(&self.app).unwrap()));
        Snapshot {
            updaters_known: true,
            ..snapshot
        }
    }

    /// A null `old` makes it a creation, and a null `new` a deletion.
    pub fn review(&self, user: &str, old: &Value, new: &Value) -> String {
        let mut request = self.request.clone();
        request["operation"] = if old.is_null() {
            "CREATE"
        } else if new.is_null() {
            "DELETE"
        } else {
            "UPDATE"
        }
        .into();
        request["userInfo"] = json!({"username": user, "groups": ["staff"]});
        (request["oldObject"], request["object"]) = (old.clone(), new.clone());
        json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string()
    }

    pub fn validate(&self, user: &str, old: &Value, new: &Value) -> Decision {
        self.validate_in_full(user, old, new).base
    }

    pub fn validate_in_full(&self, user: &str, old: &Value, new: &Value) -> crate::decide::FullDecision {
        let review = self.review(user, old, new);
        let background = Background {
            config: &self.full_config,
            drift: &ObjectDrift::default(),
            parent: None,
            replicas_path: None,
            may_be_late: false,
        };
        validate_with(
            &Request::parse(review.as_bytes()).unwrap(),
            &background,
            &self.snapshot(),
            self.now,
        )
    }

    /// The object after the patch, and the decision.
    pub fn mutate(&self, user: &str, old: &Value, new: &Value) -> (Value, Decision) {
        let review = self.review(user, old, new);
        let decision = mutate_with(
            &Request::parse(review.as_bytes()).unwrap(),
            None,
            &self.full_config,
            &self.snapshot(),
            self.now,
        );
        let mut patched = new.clone();
        json_patch::patch(&mut patched, decision.patch.as_deref().unwrap_or_default()).unwrap();
        (patched, decision)
    }
}
