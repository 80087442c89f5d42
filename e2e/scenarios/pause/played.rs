//! The commands and the Events, with Argo CD played.

use driftgate_e2e::{Apply, Cluster, PlayedArgoCd, User, objects, until};
use serde_json::json;

use super::{has_auto_sync, settings};
use crate::{driftgate_on, set_data};

#[test]
fn a_pause_is_on_the_record_warns_of_its_expiry_and_waits_for_a_refresh() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let object = settings("shop", "blue");
    argocd.create_app("shop", &[&object]);
    argocd.sync("shop", &object, Apply::ServerSide);
    let mut driftgate = driftgate_on(&cluster).start();

    let placeholder = driftgate.cli(User::Bob, &["pause", "shop", "--for=5m", "--reason=TEXT"]);
    assert!(placeholder.stderr.contains("your own words") && has_auto_sync(&argocd.app("shop")));
    driftgate
        .cli(User::Bob, &["pause", "shop", "--for=5m", "--reason=INC-7"])
        .ok();
    let pause = &driftgate
        .stored_entry("the pause", |entry| entry.operation == "override")
        .rest["message"];
    assert!(pause.as_str().unwrap().ends_with(": INC-7"), "{pause}");
    let status = driftgate.json(&["status", "--no-survey"]);
    assert_eq!(
        [&status[0]["pause"]["by"], &status[0]["pause"]["reason"]],
        [User::Bob.name(), "INC-7"]
    );

    cluster
        .client(User::Alice)
        .merge(&object, &set_data("colour", "red"))
        .ok();
    for (reason, words) in [
        ("Pause", "INC-7 (bob@example.com)"),
        ("PauseExpiring", "ConfigMap shop/settings"),
    ] {
        until(reason, || {
            let events = cluster.admin().get("/api/v1/namespaces/argocd/events");
            let mut events = events["items"].as_array().unwrap().iter();
            events.any(|event| event["reason"] == reason && event["message"].as_str().unwrap().contains(words))
        });
    }

    driftgate.restart();
    until("the new leader to see the pause", || {
        driftgate.metrics().sum("driftgate_paused_apps", &[]) > 0.0
    });

    let end = json!({"metadata": {"annotations": {"driftgate.io/pause": "end"}}});
    let ending = cluster
        .client(User::Bob)
        .merge(&objects::application_path("shop"), &end)
        .ok();
    assert!(!has_auto_sync(&ending) && argocd.is_refresh_requested("shop"));
    argocd.report("shop", &[], &[&object]);
    until("auto-sync to resume", || has_auto_sync(&argocd.app("shop")));
    let history = driftgate.json(&["history"]).to_string();
    assert_eq!(history.matches("The pause expires at").count(), 1, "{history}");
}

#[test]
fn rollback_says_what_to_do_about_an_updater_that_writes_to_git() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    argocd.create_app("shop", &[]);
    let annotations = json!({
        "argocd-image-updater.argoproj.io/image-list": "web=r.test/web:1.x",
        "argocd-image-updater.argoproj.io/write-back-method": "git",
    });
    let patch =
        json!({"metadata": {"annotations": annotations}, "status": {"summary": {"images": ["r.test/web:1.4.0"]}}});
    cluster.admin().merge(&objects::application_path("shop"), &patch).ok();
    let refused = driftgate_on(&cluster)
        .start()
        .cli(User::Bob, &["rollback", "shop", "--reason=INC-7"]);
    assert!(
        !refused.status.success() && refused.stderr.contains(r#"/web.ignore-tags: "1.4.0""#),
        "{refused:?}"
    );
}
