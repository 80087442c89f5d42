//! Image Updater's choice survives the ApplicationSet controller.

use driftgate_e2e::objects::{self, application_path};
use driftgate_e2e::{Checks, Cluster, Driftgate, PlayedArgoCd, User, check, until};
use serde_json::{Value, json};

use crate::driftgate_on;

const NOTE: &str = "driftgate.io/overrides";

/// One way to name an image in an Application, as three versions of the source's block for that tool.
struct Shape {
    tool: &'static str,
    /// What the template starts with; `null` for no block.
    template: Value,
    updated: Value,
    /// What the template changes to in the end.
    pinned: Value,
}

#[test]
fn an_override_survives_its_application_set() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let mut driftgate = driftgate_on(&cluster).start();

    let images = |tag: &str| json!({"images": [format!("registry.test/web:{tag}")]});
    let kustomize = |template| Shape {
        tool: "kustomize",
        template,
        updated: images("1.1"),
        pinned: images("2.0"),
    };
    let parameters = |tag: &str| json!({"parameters": [{"name": "image.tag", "value": tag, "forceString": true}]});
    let helm = Shape {
        tool: "helm",
        template: parameters("1.0"),
        updated: parameters("1.1"),
        pinned: parameters("2.0"),
    };

    let mut checks = Checks::default();
    for (name, shape) in [
        ("bare", kustomize(Value::Null)),
        ("listed", kustomize(images("1.0"))),
        ("chart", helm),
    ] {
        checks.run(&format!("only_a_new_image_in_the_template_wins, {name}"), || {
            only_a_new_image_in_the_template_wins(&cluster, &argocd, &mut driftgate, name, &shape);
        });
    }
    check!(
        checks,
        an_undeclared_image_is_not_kept(&cluster, &argocd),
        an_override_is_listed_told_once_and_released(&cluster, &argocd, &driftgate),
        an_updater_that_is_installed_later_is_followed(&cluster, &argocd),
        only_the_owner_of_a_noted_app_fails_closed(&cluster, &argocd, &mut driftgate)
    );
}

fn only_a_new_image_in_the_template_wins(
    cluster: &Cluster,
    argocd: &PlayedArgoCd,
    driftgate: &mut Driftgate,
    name: &str,
    shape: &Shape,
) {
    let block = |app: &Value| app["spec"]["source"][shape.tool].clone();
    let mut template = updated_application(name);
    if !shape.template.is_null() {
        template["spec"]["source"][shape.tool] = shape.template.clone();
    }
    argocd.generate(&template);

    PlayedArgoCd::update_image(cluster, name, |spec| spec["source"][shape.tool] = shape.updated.clone());
    assert!(
        argocd.app(name)["metadata"]["annotations"][NOTE].is_string(),
        "{name}: the update carries its note"
    );
    driftgate.entry("the override", |entry| {
        entry.operation == "override" && entry.is_in_app(name)
    });

    // The first pass may store what it learned of the template. After that there is nothing to store.
    let first = argocd.generate(&template);
    assert_eq!(block(&first), shape.updated, "{name}: the override was overwritten");
    assert_eq!(
        argocd.generate(&template),
        first,
        "{name}: a repeated pass is not a no-op"
    );

    // The note is all the memory that it needs.
    driftgate.restart();
    template["metadata"]["labels"] = json!({"team": "shop"});
    template["spec"]["source"]["targetRevision"] = "release".into();
    let changed = argocd.generate(&template);
    assert_eq!(changed["metadata"]["labels"]["team"], "shop", "{name}");
    assert_eq!(changed["spec"]["source"]["targetRevision"], "release", "{name}");
    assert_eq!(
        block(&changed),
        shape.updated,
        "{name}: another change to the template took the override along"
    );

    template["spec"]["source"][shape.tool] = shape.pinned.clone();
    assert_eq!(
        block(&argocd.generate(&template)),
        shape.pinned,
        "{name}: the template's new image lost"
    );
}

fn an_undeclared_image_is_not_kept(cluster: &Cluster, argocd: &PlayedArgoCd) {
    let template = updated_application("other");
    argocd.generate(&template);
    let block = json!({"images": ["registry.test/not-in-the-list:1.1"]});
    PlayedArgoCd::update_image(cluster, "other", |spec| spec["source"]["kustomize"] = block.clone());
    assert_eq!(argocd.generate(&template)["spec"], template["spec"]);
}

fn an_override_is_listed_told_once_and_released(cluster: &Cluster, argocd: &PlayedArgoCd, driftgate: &Driftgate) {
    let images = |tag: &str| json!({"images": [format!("registry.test/web:{tag}")]});
    let mut template = updated_application("told");
    template["spec"]["source"]["kustomize"] = images("1.0");
    argocd.generate(&template);
    for tag in ["1.1", "1.2"] {
        PlayedArgoCd::update_image(cluster, "told", |spec| spec["source"]["kustomize"] = images(tag));
        argocd.generate(&template);
        argocd.generate(&template);
    }
    let forged = json!({"metadata": {"annotations": {NOTE: "{}"}}});
    cluster.client(User::Alice).merge(&template, &forged).ok();

    let listed = driftgate.json(&["overrides", "told"])[0].take();
    let expected = json!([
        "registry.test/web",
        "registry.test/web:1.2",
        "registry.test/web:1.0",
        User::ImageUpdater.name()
    ]);
    assert_eq!(
        json!([listed["key"], listed["live"], listed["template"], listed["by"]]),
        expected
    );
    assert!(
        driftgate
            .cli(User::Bob, &["overrides"])
            .ok()
            .contains("registry.test/web:1.2")
    );
    let wrong_key = driftgate.cli(User::Bob, &["release", "told", "web"]);
    assert!(!wrong_key.status.success() && wrong_key.text().contains("It has: registry.test/web"));

    driftgate.cli(User::Bob, &["release", "told"]).ok();
    let app = argocd.app("told");
    assert_eq!(
        (&app["spec"], &app["metadata"]["annotations"]),
        (&template["spec"], &template["metadata"]["annotations"])
    );
    driftgate.stored_entry("the release", |entry| {
        entry.operation == "override" && entry.is_by(User::Bob)
    });
    let told = driftgate
        .history(&["--app=told"])
        .into_iter()
        .filter(|entry| entry.operation == "override");
    assert_eq!(told.count(), 3, "it started, changed and ended");
}

/// With Image Updater 1.x the Application may carry no annotation, and the CRD may come after driftgate.
fn an_updater_that_is_installed_later_is_followed(cluster: &Cluster, argocd: &PlayedArgoCd) {
    let (template, group) = (PlayedArgoCd::application("late"), "argocd-image-updater.argoproj.io");
    argocd.generate(&template);
    cluster.install_crd(&objects::crd(group, "v1alpha1", "ImageUpdater"));
    let reference = json!({"namePattern": "la*", "images": [{"alias": "web", "imageName": "registry.test/web:1.x"}]});
    let updater = json!({
        "apiVersion": format!("{group}/v1alpha1"),
        "kind": "ImageUpdater",
        "metadata": {"namespace": "argocd", "name": "web"},
        "spec": {"applicationRefs": [reference]},
    });
    cluster.admin().create(&updater).ok();

    // Until driftgate has seen the resource, the two overwrite each other.
    let block = json!({"images": ["registry.test/web:1.1"]});
    until("the loop to settle", || {
        PlayedArgoCd::update_image(cluster, "late", |spec| spec["source"]["kustomize"] = block.clone());
        argocd.generate(&template)["spec"]["source"]["kustomize"] == block
    });
}

fn only_the_owner_of_a_noted_app_fails_closed(cluster: &Cluster, argocd: &PlayedArgoCd, driftgate: &mut Driftgate) {
    driftgate.kill();
    let can_write = |user: User, app: &str| {
        let label = json!({"metadata": {"labels": {"by": format!("{user:?}")}}});
        cluster.client(user).merge(&application_path(app), &label).is_success()
    };
    assert!(!can_write(User::ApplicationSetController, "late"));
    assert!(can_write(User::ApplicationSetController, "other"));
    for user in [User::Alice, User::ArgoCd, User::ArgoCdServer, User::ImageUpdater] {
        assert!(can_write(user, "late"), "{user:?} is locked out");
    }
    argocd.report("late", &[], &[]);
    cluster
        .client(User::ApplicationSetController)
        .delete(&application_path("late"))
        .ok();
}

/// An Application whose image `registry.test/web` is Image Updater's to choose.
fn updated_application(name: &str) -> Value {
    let mut application = PlayedArgoCd::application(name);
    application["metadata"]["annotations"] =
        json!({"argocd-image-updater.argoproj.io/image-list": "web=registry.test/web"});
    application
}
