//! The annotations that hold driftgate's state. The input is four lines: the stored override note, the stored unlock
//! note, a request for an unlock, and an image.

#![no_main]

use std::sync::{Arc, LazyLock};

use driftgate::argocd::names;
use driftgate::config::Config;
use driftgate::decide::unlock::{self, Unlock};
use driftgate::decide::{self, Snapshot, overrides};
use driftgate::fields::{DigestKey, Object};
use driftgate::review::Request;
use jiff::Timestamp;
use serde_json::{Value, json};

const USERS: [&str; 3] = [
    "alice",
    "system:serviceaccount:argocd:argocd-applicationset-controller",
    "system:serviceaccount:argocd:argocd-image-updater",
];
const FORGED: &str = r#"{"v":1,"by":"u","reason":"r","at":"1970-01-01T00:00:00Z","until":"2999-01-01T00:00:00Z"}"#;

static SNAPSHOT: LazyLock<Snapshot> = LazyLock::new(|| Snapshot {
    updaters_known: true,
    ..Snapshot::new(Arc::new(Config::load(None, []).unwrap()), DigestKey::default())
});

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [override_note, unlock_note, request, image] = input.split('\n').collect::<Vec<_>>()[..] else { return };
    if let Some(unlock) = Unlock::read(unlock_note) {
        assert_eq!(Unlock::read(&unlock.to_annotation()).map(|it| it.until), Some(unlock.until));
    }
    if let Ok(request) = unlock::Request::read(request) {
        assert_eq!(unlock::Request::read(&request.to_annotation()), Ok(request));
    }

    let old = application("a.io/web:2", json!({names::OVERRIDES: override_note, names::UNLOCKED: unlock_note}));
    let honest = application(image, json!({names::UNLOCK: request}));
    let forged = application(image, json!({names::UNLOCK: request, names::OVERRIDES: FORGED, names::UNLOCKED: FORGED}));
    let was_readable = has_readable_overrides(&old);
    let user = USERS[input.len() % USERS.len()];
    let stored = mutated(user, &old, &honest);
    assert!(has_readable_overrides(&stored) || !was_readable, "the note was damaged: {stored}");
    assert_eq!(mutated(user, &old, &forged), stored, "the client's own notes count for something");
});

fn application(image: &str, mut annotations: Value) -> Value {
    annotations["argocd-image-updater.argoproj.io/image-list"] = "a.io/web".into();
    let source = json!({"name": "web", "repoURL": "r", "kustomize": {"images": [image]}});
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": "shop", "namespace": "argocd", "uid": "1", "annotations": annotations},
        "spec": {"sources": [source], "destination": {"name": "in-cluster"}, "syncPolicy": {"automated": {}}},
    })
}

fn has_readable_overrides(app: &Value) -> bool {
    overrides::list(&Object::parse(&app.to_string()).unwrap(), &SNAPSHOT.config).is_ok()
}

fn mutated(user: &str, old: &Value, new: &Value) -> Value {
    let request =
        json!({"uid": "r", "operation": "UPDATE", "userInfo": {"username": user}, "oldObject": old, "object": new});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string();
    let decision = decide::mutate(&Request::parse(review.as_bytes()).unwrap(), &SNAPSHOT, Timestamp::UNIX_EPOCH);
    let mut patched = new.clone();
    json_patch::patch(&mut patched, decision.patch.as_deref().unwrap_or_default()).unwrap();
    patched
}
