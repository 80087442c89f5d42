//! Each known cause of a leftover, on real Argo CD. `docs/removals.md` lists them.
//!
//! Every case also runs in an app for which removals are off, and the test prints what Argo CD did alone.

use driftgate_e2e::{ArgoCd, Checks, Cluster, Driftgate, Peer, Repo, User, objects, until, with_peers};
use serde_json::{Value, json};

use super::dropped::{
    Dropping, a_container, account, hand_added_key, host_network, key, key_and_more, port, probe, role_label,
    secret_key, variable, widget_field,
};
use super::manifests::widgets;
use crate::{driftgate_on, set_data};

const SERVER_SIDE: &str = "ServerSideApply=true";
const REPLACE: &str = "Replace=true";
/// Not a sync option, but it is set and unset like one here.
const DIFF: &str = "ServerSideDiff=true";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cure {
    Itself,
    /// `driftgate repair --yes`, after git has dropped the field.
    Repair,
    /// The same, but it has to run before git drops the field.
    EarlyRepair,
    /// `driftgate repair` lists the field, and removes it if asked by name.
    ByName(&'static str),
    /// It stays, on purpose.
    None,
}

struct Case {
    name: &'static str,
    options: &'static [&'static str],
    dropping: Dropping,
    /// Runs before the app exists.
    install: fn(&Run, &Value),
    /// Runs after its first sync.
    then: fn(&Run, &Value),
    cure: Cure,
}

fn case(name: &'static str, options: &'static [&'static str], dropping: Dropping, cure: Cure) -> Case {
    Case {
        name,
        options,
        dropping,
        install: |_, _| {},
        then: |_, _| {},
        cure,
    }
}

fn by_helm(run: &Run, manifest: &Value) {
    run.cluster.client(User::Alice).manager("helm").create(manifest).ok();
}

fn by_flux(run: &Run, manifest: &Value) {
    run.cluster
        .client(User::Alice)
        .manager("kustomize-controller")
        .apply(manifest)
        .ok();
}

fn by_kubectl(run: &Run, manifest: &Value) {
    run.cluster
        .kubectl_with(User::Alice, &["apply", "--validate=false"], manifest)
        .ok();
}

fn without_owners(run: &Run, manifest: &Value) {
    by_helm(run, manifest);
    run.cluster
        .admin()
        .merge(manifest, &json!({"metadata": {"managedFields": [{}]}}))
        .ok();
}

fn with_host_network(run: &Run, manifest: &Value) {
    let mut manifest = manifest.clone();
    manifest["spec"]["template"]["spec"]["hostNetwork"] = true.into();
    // With this label, Argo CD takes the object for its own without writing it.
    manifest["metadata"]["labels"] = json!({"app.kubernetes.io/instance": app_of(&manifest)});
    by_helm(run, &manifest);
}

fn adopt_hand_edit(run: &Run, manifest: &Value) {
    run.cluster
        .client(User::Alice)
        .merge(manifest, &set_data("b", "2"))
        .ok();
    run.write(app_of(manifest), &key().before);
}

fn set_env(run: &Run, manifest: &Value) {
    run.cluster
        .kubectl(
            User::Alice,
            &["set", "env", "-n", app_of(manifest), "deployment/o", "DEBUG=1"],
        )
        .ok();
}

fn operator_takes_steps(run: &Run, manifest: &Value) {
    run.patch_app(
        manifest,
        &json!({"spec": {"ignoreDifferences": [
            {"group": "example.com", "kind": "Widget", "managedFieldsManagers": ["widget-operator"]},
        ]}}),
    );
    run.argocd.refresh(app_of(manifest));
    run.cluster
        .client(User::Operator)
        .merge(manifest, &json!({"spec": {"steps": ["x", "finish"]}}))
        .ok();
}

fn ignore_the_key(run: &Run, manifest: &Value) {
    run.patch_app(
        manifest,
        &json!({"spec": {"ignoreDifferences": [{"kind": "ConfigMap", "jsonPointers": ["/data/b"]}]}}),
    );
}

fn replace_once(run: &Run, manifest: &Value) {
    assert_eq!(run.argocd.sync(app_of(manifest), &[REPLACE])["phase"], "Succeeded");
}

fn to_client_side(run: &Run, manifest: &Value) {
    run.patch_app(manifest, &options(&[]));
}

fn to_server_side(run: &Run, manifest: &Value) {
    run.patch_app(manifest, &options(&[SERVER_SIDE]));
}

fn sync_server_side(run: &Run, manifest: &Value) {
    to_server_side(run, manifest);
    assert_eq!(run.argocd.sync(app_of(manifest), &[])["phase"], "Succeeded");
}

/// Argo CD's record of the object is missing, or does not name the field.
fn cases_without_a_record() -> Vec<Case> {
    use Cure::{ByName, EarlyRepair, Itself, Repair};
    vec![
        case("string-data-client", &[], secret_key(), Itself),
        case("string-data-server", &[SERVER_SIDE], secret_key(), Itself),
        case("replace-secret", &[REPLACE], secret_key(), Itself),
        case("replace-container", &[REPLACE], a_container(), Itself),
        case("replace-server", &[REPLACE, SERVER_SIDE], a_container(), Itself),
        case(
            "replace-struct",
            &[REPLACE],
            probe(),
            ByName("spec.template.spec.containers[name=a].livenessProbe"),
        ),
        case("replace-custom", &[REPLACE], widget_field(), EarlyRepair),
        Case {
            then: replace_once,
            ..case("replace-once", &[], key(), Itself)
        },
        Case {
            then: replace_once,
            ..case(
                "replace-once-container",
                &[],
                a_container(),
                ByName("spec.template.spec.containers[name=b]"),
            )
        },
        Case {
            then: to_client_side,
            ..case("left-server-synced", &[SERVER_SIDE], key_and_more(), Itself)
        },
        Case {
            then: to_client_side,
            ..case("left-server-idle", &[SERVER_SIDE], key(), Repair)
        },
        Case {
            then: adopt_hand_edit,
            ..case("adopted-client", &[], hand_added_key(), EarlyRepair)
        },
        Case {
            then: adopt_hand_edit,
            ..case("adopted-server", &[SERVER_SIDE], hand_added_key(), EarlyRepair)
        },
        Case {
            then: adopt_hand_edit,
            ..case("adopted-late", &[], hand_added_key(), ByName("data.b"))
        },
    ]
}

/// A second field manager owns the field, which may be Argo CD's own for client-side syncs.
fn cases_with_another_owner() -> Vec<Case> {
    use Cure::{ByName, Itself, Repair};
    vec![
        Case {
            install: by_helm,
            ..case("helm-struct", &[SERVER_SIDE], probe(), Repair)
        },
        Case {
            install: by_helm,
            ..case("helm-struct-diff", &[SERVER_SIDE, DIFF], probe(), Itself)
        },
        Case {
            install: by_helm,
            ..case("helm-custom", &[SERVER_SIDE], widget_field(), Itself)
        },
        Case {
            install: by_flux,
            ..case("flux", &[SERVER_SIDE], a_container(), Itself)
        },
        Case {
            install: by_kubectl,
            then: sync_server_side,
            ..case("kubectl-to-server", &[], key(), Itself)
        },
        case("diff-struct", &[DIFF], probe(), Itself),
        case("diff-custom", &[DIFF], widget_field(), Itself),
        Case {
            then: to_server_side,
            ..case("to-server-idle", &[], a_container(), Repair)
        },
        Case {
            install: without_owners,
            ..case("before-first-apply", &[SERVER_SIDE], key(), Itself)
        },
        case("rbac", &[SERVER_SIDE], role_label(), Itself),
        Case {
            then: operator_takes_steps,
            ..case("operator", &[SERVER_SIDE], widget_field(), ByName("spec.steps"))
        },
    ]
}

/// The field stays whatever the records and the owners are.
fn other_cases() -> Vec<Case> {
    use Cure::{ByName, Itself};
    let debug = "spec.template.spec.containers[name=a].env[name=DEBUG]";
    vec![
        case("webhook-filter", &[SERVER_SIDE, DIFF], key(), Itself),
        Case {
            then: set_env,
            ..case("never-in-git", &[], variable(&["new"]), ByName(debug))
        },
        case("alias-client", &[], account(), Itself),
        case("alias-server", &[SERVER_SIDE], account(), Itself),
        Case {
            install: with_host_network,
            ..case(
                "zero-value",
                &[],
                host_network(),
                ByName("spec.template.spec.hostNetwork"),
            )
        },
        case("repeated-port", &[], port(), Itself),
        case("repeated-variable", &[], variable(&["old", "new"]), Itself),
        Case {
            then: ignore_the_key,
            ..case("ignored", &[], key(), Cure::None)
        },
    ]
}

fn app_of(manifest: &Value) -> &str {
    super::app_of(manifest)
}

fn placed(manifest: &Value, app: &str) -> Value {
    let mut manifest = manifest.clone();
    manifest["metadata"]["namespace"] = app.into();
    manifest
}

/// A merge patch of an Application.
fn options(all: &[&str]) -> Value {
    let (compare, sync): (Vec<_>, Vec<_>) = all.iter().copied().partition(|option| *option == DIFF);
    json!({
        "metadata": {"annotations": {"argocd.argoproj.io/compare-options": compare.concat()}},
        "spec": {"syncPolicy": {"automated": {"selfHeal": true}, "syncOptions": sync}},
    })
}

struct Run {
    driftgate: Driftgate,
    argocd: ArgoCd,
    repo: Repo,
    cluster: Cluster,
}

impl Run {
    fn write(&self, app: &str, manifest: &Value) {
        self.repo
            .write_manifest(&format!("{app}/o.json"), &placed(manifest, app));
    }

    fn patch_app(&self, manifest: &Value, patch: &Value) {
        self.cluster
            .admin()
            .merge(&objects::application_path(app_of(manifest)), patch)
            .ok();
    }

    /// Commits, and waits until Argo CD has done all that it will for each app.
    fn settle(&self, apps: &[(String, &Case)]) {
        let revision = self.repo.commit("Change the manifests");
        let refresh = json!({"metadata": {"annotations": {objects::REFRESH: "normal"}}});
        for (app, _) in apps {
            self.cluster
                .admin()
                .merge(&objects::application_path(app), &refresh)
                .ok();
        }
        for (app, case) in apps {
            self.argocd.wait_for(app, "to settle", |live| {
                let (sync, operation) = (&live["status"]["sync"], &live["status"]["operationState"]);
                // Argo CD alone never settles some cases.
                let has_tried = app != case.name && operation["syncResult"]["revision"] == *revision;
                let is_done = sync["status"] == "Synced" && live["operation"].is_null();
                sync["revision"] == *revision && (is_done || (has_tried && operation["finishedAt"].is_string()))
            });
        }
    }

    fn is_clean(&self, app: &str, case: &Case) -> bool {
        (case.dropping.is_clean)(&self.cluster.admin().get(&placed(&case.dropping.after, app)))
    }

    fn cure(&self, case: &Case) {
        let app = case.name;
        let repair = |args: &[&str]| self.driftgate.json(&[&["repair", app], args].concat());
        if matches!(case.cure, Cure::Repair | Cure::ByName(_) | Cure::None) {
            assert!(!self.is_clean(app, case), "{app} needs no repair");
            let report = repair(&["--yes"]);
            if let Cure::ByName(path) = case.cure {
                let listed = report["apps"][0]["objects"][0]["leftovers"]
                    .as_array()
                    .cloned()
                    .unwrap_or_default();
                assert_eq!(listed.iter().map(|it| &it["path"]).collect::<Vec<_>>(), [path], "{app}");
                repair(&[
                    "--yes",
                    "--remove",
                    &format!("{}/o", case.dropping.after["kind"].as_str().unwrap()),
                    path,
                ]);
            }
        }
        until(&format!("{app} to be as its cure leaves it"), || {
            self.is_clean(app, case) == (case.cure != Cure::None)
        });
        self.argocd.refresh(app);
        self.argocd.wait_until_idle(app, "Synced");
    }
}

#[test]
#[ignore = "needs real Argo CD"]
fn every_known_cause_has_its_cure() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        cluster.install_crd(&widgets());
        let argocd = ArgoCd::on(&cluster).with_api_server().start();
        let config = format!(
            "{{argocdUrl: '{}', scopes: [{{apps: alone-*, removals: off}}]}}",
            argocd.api_url()
        );
        let driftgate = driftgate_on(&cluster).config(&config).start();
        let run = Run {
            driftgate,
            argocd,
            repo: Repo::init(),
            cluster,
        };
        let groups = [cases_without_a_record(), cases_with_another_owner(), other_cases()];
        let cases: Vec<_> = groups.into_iter().flatten().collect();
        let apps = cases
            .iter()
            .flat_map(|case| ["", "alone-"].map(|prefix| (format!("{prefix}{}", case.name), case)));
        let apps: Vec<_> = apps.collect();

        for (app, case) in &apps {
            run.cluster.ensure_namespace(app);
            (case.install)(&run, &placed(&case.dropping.before, app));
            run.write(app, &case.dropping.before);
        }
        run.repo.commit("Add the manifests");
        for (app, case) in &apps {
            let mut application = objects::application(app, &run.repo.url());
            json_patch::merge(&mut application, &options(case.options));
            run.cluster.admin().create(&application).ok();
        }
        run.settle(&apps);
        for (app, case) in &apps {
            (case.then)(&run, &placed(&case.dropping.before, app));
        }
        run.settle(&apps);
        for case in cases.iter().filter(|case| case.cure == Cure::EarlyRepair) {
            run.driftgate.json(&["repair", case.name, "--yes"]);
        }
        run.settle(&apps);
        for (app, case) in &apps {
            run.write(app, &case.dropping.after);
        }
        run.settle(&apps);

        let mut checks = Checks::default();
        for case in &cases {
            let is_cured = checks.run(case.name, || run.cure(case)).is_some();
            let alone = if run.is_clean(&format!("alone-{}", case.name), case) {
                "right"
            } else {
                "wrong"
            };
            println!("{:20} Argo CD alone: {alone}   {:?}: {is_cured}", case.name, case.cure);
        }
    });
}
