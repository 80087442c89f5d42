//! What each release stored still opens whole, and its public types keep their auto traits.
//!
//! A folder here holds what that release's own binary wrote on a real API server: its ledger, an Application with both
//! notes, and how its API and its `overrides` command gave them.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::sync::Arc;

use driftgate::argocd::{Application, names};
use driftgate::config::Config;
use driftgate::decide::unlock::Unlock;
use driftgate::decide::{self, Entry, Snapshot, overrides};
use driftgate::fields::{DigestKey, Object};
use driftgate::ledger::{Filter, Ledger};
use driftgate::review::Request;
use jiff::Timestamp;
use serde_json::{Value, json};

const RELEASES: [&str; 1] = ["0.1.0"];

fn read(release: &str, file: &str) -> Vec<u8> {
    std::fs::read(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/released")
            .join(release)
            .join(file),
    )
    .unwrap()
}

fn read_json(release: &str, file: &str) -> Value {
    serde_json::from_slice(&read(release, file)).unwrap()
}

#[tokio::test]
async fn a_ledger_keeps_every_entry_and_takes_new_ones() {
    for release in RELEASES {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("ledger.db");
        std::fs::write(&file, read(release, "ledger.sqlite")).unwrap();
        let ledger = Ledger::open(&format!("sqlite://{}", file.display())).await.unwrap();
        let mut settled = ledger.settled_after(0, 100, true).await.unwrap();
        settled.sort_by_key(|entry| (entry.time, entry.id));
        assert_eq!(json!(settled), read_json(release, "entries.json"));

        let large = Entry {
            time: Timestamp::MAX,
            message: "x".repeat(100_000),
            ..Entry::default()
        };
        ledger.append([large.clone()]).await.unwrap();
        assert!(ledger.query(&Filter::default()).await.unwrap()[0].message == large.message);
    }
}

#[test]
fn the_notes_read_as_they_did() {
    for release in RELEASES {
        let text = read_json(release, "application.json").to_string();
        let listed = overrides::list(&Object::parse(&text).unwrap(), &Config::default()).unwrap();
        assert_eq!(json!(listed), read_json(release, "overrides.json"));

        let app: Application = serde_json::from_str(&text).unwrap();
        let unlock = Unlock::noted(&app).unwrap();
        assert_eq!(Some(unlock.to_annotation().as_str()), app.annotation(names::UNLOCKED));
        assert_eq!(unlock.reason, "INC-7");
    }
}

#[test]
fn the_notes_still_hold_against_the_applications_owner() {
    for release in RELEASES {
        let old = read_json(release, "application.json");
        let unlock = Unlock::read(old["metadata"]["annotations"][names::UNLOCKED].as_str().unwrap()).unwrap();
        let mut sent = old.clone();
        sent["spec"]["source"]["kustomize"]["images"] = json!(["registry.test/web:1"]);
        sent["spec"]["syncPolicy"] = json!({"automated": {"selfHeal": true}});
        let user = json!({"username": "system:serviceaccount:argocd:argocd-applicationset-controller"});
        let request = json!({"uid": "r", "operation": "UPDATE", "userInfo": user, "oldObject": old, "object": sent});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "request": request}).to_string();

        let snapshot = Snapshot::new(Arc::new(Config::load(None, []).unwrap()), DigestKey::default());
        let decision = decide::mutate(&Request::parse(review.as_bytes()).unwrap(), &snapshot, unlock.at);
        json_patch::patch(&mut sent, &decision.patch.unwrap()).unwrap();
        assert_eq!(sent["spec"], old["spec"]);
    }
}

/// A private field can take an auto trait away from a public type. This test fails by not compiling.
#[test]
fn the_command_lines_types_keep_their_auto_traits() {
    fn has_them<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    has_them::<driftgate::cli::Cli>();
    has_them::<driftgate::cli::Global>();
}
