//! Replays the reviews that real Argo CD caused, without a cluster. `README.md` says how they were captured.
//!
//! Each test compares every decision of one way of syncing with a snapshot, and then asserts the case's main point, so
//! that accepting a wrong snapshot cannot lose it.

#![cfg(test)]

mod describe;
mod replay;

use serde_json::{Value, json};

use describe::{describe, owned_by};
use replay::{Phase, Replayed, replay};

const VERSIONS: [&str; 2] = ["3.5.1", "3.1.8"];
const PROBE: &str = "/spec/template/spec/containers/0/livenessProbe";
const IMAGES: &str = "/spec/source/kustomize/images";
const OVERRIDES: &str = "/metadata/annotations/driftgate.io~1overrides";
const LAST_APPLIED: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

/// One case's reviews, from one version of Argo CD.
struct Capture(Vec<Replayed>);

impl Capture {
    /// The reviews of one kind that a step caused. There is at least one.
    #[track_caller]
    fn all(&self, step: &str, phase: Phase, kind: &str) -> Vec<&Replayed> {
        let is_wanted = |it: &&Replayed| it.step == step && it.phase == phase && it.request["kind"]["kind"] == kind;
        let found: Vec<_> = self.0.iter().filter(is_wanted).collect();
        assert!(!found.is_empty(), "{step:?} has no {phase:?} review of a {kind}");
        found
    }

    #[track_caller]
    fn first_mutation(&self, step: &str, kind: &str) -> &Replayed {
        self.all(step, Phase::Mutate, kind)[0]
    }

    /// The ApplicationSet controller's writes during a step. There is at least one.
    #[track_caller]
    fn writes_of_the_set(&self, step: &str) -> Vec<&Replayed> {
        let mut found = self.all(step, Phase::Mutate, "Application");
        found.retain(|review| {
            review.request["userInfo"]["username"] == "system:serviceaccount:argocd:argocd-applicationset-controller"
        });
        assert!(!found.is_empty(), "the set did not write during {step:?}");
        found
    }
}

fn on_each_version(case: &str, assert_main_point: impl Fn(&Capture)) {
    for version in VERSIONS {
        println!("Argo CD {version}");
        let reviews = replay(version, case);
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(format!("{case}-{version}"), describe(&reviews));
        });
        assert_main_point(&Capture(reviews));
    }
}

fn keys(object: &Value) -> Vec<&str> {
    let mut keys: Vec<_> = object["data"].as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys
}

/// The write would have left the field live, and the patch removes it.
#[track_caller]
fn assert_pruned(review: &Replayed, pointer: &str) {
    assert!(
        review.request["object"].pointer(pointer).is_some(),
        "{pointer} was gone already"
    );
    assert_eq!(review.admitted.pointer(pointer), None);
}

/// The write would have lost the image, and the patch keeps it.
#[track_caller]
fn assert_image_kept(review: &Replayed, image: &str) {
    assert_ne!(review.request["object"].pointer(IMAGES), Some(&json!([image])));
    assert_eq!(review.admitted.pointer(IMAGES), Some(&json!([image])));
}

#[track_caller]
fn assert_untouched(reviews: &[&Replayed]) {
    for review in reviews {
        assert_eq!(review.decision.patch, None);
    }
}

#[test]
fn a_client_side_sync_prunes_a_secrets_dropped_key_and_keeps_an_operators() {
    on_each_version("client-side", |capture| {
        let sync = capture.first_mutation("git drops a key", "Secret");
        assert_pruned(sync, "/data/password");
        assert_eq!(keys(&sync.admitted), ["token", "user"]);
    });
}

#[test]
fn a_server_side_sync_removes_what_helm_shares_and_keeps_what_an_operator_does() {
    on_each_version("server-side", |capture| {
        let adoption = capture.first_mutation("first sync", "ConfigMap");
        assert!(owned_by(&adoption.request["object"], "helm/Update").contains("data.legacy"));
        assert!(!owned_by(&adoption.admitted, "helm/Update").contains("data.legacy"));
        let creation = capture.first_mutation("first sync", "Secret");
        assert!(owned_by(&creation.admitted, "argocd-controller/Apply").contains("data.password"));

        let sync = |kind| capture.first_mutation("git drops fields", kind);
        assert_eq!(keys(&sync("ConfigMap").admitted), ["colour", "region"]);
        assert_eq!(keys(&sync("Secret").admitted), ["user"]);
        assert_pruned(sync("Deployment"), PROBE);
    });
}

#[test]
fn the_server_side_diff_of_a_client_side_app_shows_a_dropped_key() {
    on_each_version("diff-client-side", |capture| {
        for (kind, dropped) in [("ConfigMap", "/data/legacy"), ("Secret", "/data/password")] {
            assert_untouched(&capture.all("diff of the same commit", Phase::Mutate, kind));
            let diff = capture.first_mutation("diff after git drops a key", kind);
            assert_pruned(diff, dropped);
            assert!(diff.request["dryRun"] == true && diff.decision.entries.is_empty());
            assert_eq!(capture.first_mutation("sync", kind).admitted.pointer(dropped), None);
        }
    });
}

#[test]
fn the_server_side_diff_of_a_server_side_app_shows_a_probe_that_helm_shares() {
    on_each_version("diff-server-side", |capture| {
        assert_untouched(&capture.all("diff of the same commit", Phase::Mutate, "Deployment"));
        let diff = capture.first_mutation("diff after git drops the probe", "Deployment");
        assert_pruned(diff, PROBE);
        assert!(diff.request["dryRun"] == true && diff.decision.entries.is_empty());
        assert_pruned(capture.first_mutation("sync", "Deployment"), PROBE);
    });
}

#[test]
fn a_replace_leaves_a_record_of_the_keys_without_their_values() {
    on_each_version("replace", |capture| {
        let record = |step| {
            let sync = capture.first_mutation(step, "ConfigMap");
            sync.admitted.pointer(LAST_APPLIED).unwrap().to_string()
        };
        for step in ["first sync", "second sync"] {
            assert!(record(step).contains("legacy") && !record(step).contains("blue"));
        }
        assert!(record("git drops a key").contains("colour") && !record("git drops a key").contains("legacy"));
    });
}

#[test]
fn the_migration_to_server_side_apply_loses_no_removal() {
    on_each_version("migration", |capture| {
        let migration = capture.first_mutation("first server-side sync, which drops a Secret's key", "Secret");
        assert_pruned(migration, "/data/password");
        for write in capture.all("git drops a key", Phase::Mutate, "ConfigMap") {
            assert_eq!(keys(&write.admitted), ["colour"]);
        }
    });
}

#[test]
fn an_override_outlasts_its_application_set_until_the_template_has_a_new_image() {
    on_each_version("application-set", |capture| {
        for write in capture.writes_of_the_set("a person sets the image") {
            assert_image_kept(write, "registry.test/web:1.1.0");
        }
        let labelling = capture.writes_of_the_set("the template gains a label")[0];
        assert_image_kept(labelling, "registry.test/web:1.1.0");
        assert_eq!(labelling.admitted["metadata"]["labels"]["team"], "shop");

        let pinning = &capture.writes_of_the_set("the template's image changes")[0].admitted;
        assert_eq!(pinning.pointer(IMAGES), Some(&json!(["registry.test/web:2.0.0"])));
        assert_eq!(pinning.pointer(OVERRIDES), None);
    });
}

#[test]
fn image_updaters_latest_image_is_kept() {
    on_each_version("image-updater", |capture| {
        for (step, image) in [
            ("Image Updater finds a new tag", "registry.test/web:1.1.0"),
            ("Image Updater finds another", "registry.test/web:1.2.0"),
        ] {
            assert!(
                capture
                    .first_mutation(step, "Application")
                    .admitted
                    .pointer(OVERRIDES)
                    .is_some()
            );
            for write in capture.writes_of_the_set(step) {
                assert_image_kept(write, image);
            }
        }
    });
}

#[test]
fn an_edit_a_deletion_or_a_parameter_in_the_ui_is_warned_of() {
    on_each_version("ui", |capture| {
        for step in ["a person edits a resource", "a person deletes a resource"] {
            let decision = &capture.all(step, Phase::Validate, "ConfigMap")[0].decision;
            assert!(decision.entries[0].drift && !decision.warnings.is_empty() && decision.denial.is_none());
        }
        let step = "a person changes a parameter";
        assert_untouched(&capture.all(step, Phase::Mutate, "Application"));
        let decision = &capture.all(step, Phase::Validate, "Application")[0].decision;
        // The field `drift` stands for `changed` and `deleted` alone.
        assert!(!decision.entries[0].drift && decision.warnings[0].contains("outside git"));
    });
}
