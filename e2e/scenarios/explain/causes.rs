//! Each known cause of a lasting OutOfSync, on real Argo CD. It is skipped unless the environment names that.

use driftgate_e2e::{Checks, Http, Peer, User, check, objects, until, until_some, with_peers};
use serde_json::{Value, json};

use super::trial::{SERVER_SIDE_APPLY, Stage, Trial, omit};
use super::{causes, finding, widget, widget_crd};

const CLIENT_SIDE: &[&str] = &[];

#[test]
#[ignore = "needs real Argo CD"]
fn each_cause_in_a_field_is_named_and_cured() {
    with_peers(&[Peer::ArgoCd], || {
        let stage = Stage::start();
        stage.cluster.install_crd(&widget_crd());
        install_policy(
            &stage,
            "deployments",
            "/spec/template/spec/containers/0/image",
            MIRRORED,
        );
        stage.try_all(
            &[
                defaults(),
                filled_in(),
                controllers(),
                zeros(),
                webhooks(),
                spellings(),
                mistakes(),
            ]
            .concat(),
        );
    });
}

#[test]
#[ignore = "needs real Argo CD"]
fn each_cause_outside_a_field_is_named_and_cured() {
    with_peers(&[Peer::ArgoCd], || {
        let stage = Stage::start();
        stage.cluster.install_crd(&widget_crd());
        install_policy(&stage, "secrets", "/data/password", "'cmV3cml0dGVu'");
        let mut checks = Checks::default();
        check!(
            checks,
            a_hand_edit_has_an_author_and_no_rule(&stage),
            a_change_in_git_gets_no_rule(&stage),
            a_typo_that_stops_the_comparison_is_named(&stage),
            a_key_dropped_from_a_secret_is_named(&stage),
            a_mutated_secret_that_flaps_is_named(&stage),
            a_random_template_is_named(&stage, "random-client-side", CLIENT_SIDE),
            a_random_template_is_named(&stage, "random", &[SERVER_SIDE_APPLY]),
            what_no_diff_shows_is_named(&stage)
        );
    });
}

const MIRRORED: &str = "'mirror.test/' + object.spec.template.spec.containers[0].image.replace('mirror.test/', '')";

/// A mutating admission policy does what a webhook does, and needs no server. It acts on objects named `mutated`.
fn install_policy(stage: &Stage, resource: &str, pointer: &str, value: &str) {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": kind, "metadata": {"name": resource}, "spec": spec});
    let rule =
        json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]});
    let expression = format!("[JSONPatch{{op: 'replace', path: '{pointer}', value: {value}}}]");
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "chosen", "expression": "object.metadata.name == 'mutated'"}],
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}],
    });
    let admin = stage.cluster.admin();
    admin.create(&object("MutatingAdmissionPolicy", policy)).ok();
    admin
        .create(&object(
            "MutatingAdmissionPolicyBinding",
            json!({"policyName": resource}),
        ))
        .ok();
    let probe = match resource {
        "secrets" => secret("default", "mutated"),
        _ => objects::deployment("default", "mutated", "web:1"),
    };
    until("the policy to act", || {
        admin
            .dry_run()
            .create(&probe)
            .json()
            .pointer(pointer)
            .is_some_and(|it| Some(it) != probe.pointer(pointer))
    });
}

fn secret(namespace: &str, name: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"password": "aHVudGVyMg==", "user": "YQ=="}})
}

fn of_widget(name: &'static str, cause: &'static str, spec: &Value) -> Trial {
    Trial::of(name, cause, widget(name, spec))
}

fn container(manifest: &mut Value) -> &mut Value {
    &mut manifest["spec"]["template"]["spec"]["containers"][0]
}

fn defaults() -> Vec<Trial> {
    let mut set = objects::deployment("claim-templates", "db", "db:1");
    set["kind"] = "StatefulSet".into();
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
    vec![
        Trial {
            mend: |it| it["spec"]["routes"][0]["weight"] = 1.into(),
            change: |it| it["spec"]["routes"][0]["weight"] = 5.into(),
            ..of_widget(
                "crd-default",
                "default",
                &json!({"routes": [{"name": "a"}, {"name": "b", "weight": 2}]}),
            )
        },
        Trial {
            mend: |it| {
                it["spec"]["volumeClaimTemplates"][0]["apiVersion"] = "v1".into();
                it["spec"]["volumeClaimTemplates"][0]["kind"] = "PersistentVolumeClaim".into();
            },
            change: |it| container(it)["image"] = "db:2".into(),
            ..Trial::of("claim-templates", "default", set)
        },
    ]
}

fn filled_in() -> Vec<Trial> {
    let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": null}]});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "null-node-port", "name": "web"}, "spec": spec});
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "viewer"}, "rules": [],
        "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]},
    });
    vec![
        Trial {
            inferable: false,
            always_reproduces: false,
            mend: |it| omit(it, "/spec/ports/0/nodePort"),
            change: |it| it["spec"]["ports"][0]["targetPort"] = 8080.into(),
            ..Trial::of("null-node-port", "filled-in", service)
        },
        Trial {
            controller: Some(|it| it["spec"]["leader"] = "node-1".into()),
            mend: |it| omit(it, "/spec/leader"),
            ..of_widget(
                "null-set-by-operator",
                "filled-in",
                &json!({"leader": null, "cpu": "1"}),
            )
        },
        Trial {
            sync_options: CLIENT_SIDE,
            mend: |it| omit(it, "/rules"),
            ..Trial::of("aggregated-role", "filled-in", role)
        },
    ]
}

fn controllers() -> Vec<Trial> {
    let zoned = |name| Trial {
        controller: Some(|it| it["spec"]["pools"][0]["zone"] = "z1".into()),
        mend: |it| it["spec"]["pools"][0]["zone"] = "z1".into(),
        change: |it| it["spec"]["pools"][1]["zone"] = "z3".into(),
        ..of_widget(
            name,
            "added",
            &json!({"pools": [{"name": "a"}, {"name": "b", "zone": "z2"}]}),
        )
    };
    let scaled = |name, sync_options| Trial {
        sync_options,
        controller: Some(|it| it["spec"]["replicas"] = 7.into()),
        mend: |it| omit(it, "/spec/replicas"),
        change: |it| container(it)["image"] = "web:2".into(),
        ..Trial::of(name, "overwritten", objects::deployment(name, "web", "web:1"))
    };
    let awkward: fn(&mut Value) = |it| {
        it["spec"]["free"]["a.b/c"][0]["it's \"x\""][0]["end"]["é\\(~"] = "{{😀}}".into();
        it["spec"]["free"]["a.b/c"][1]["resources"] = json!({});
    };
    let item = |name| json!({"name": name, "it's \"x\"": [{"name": "q\"'", "end": {}}, {"name": "r"}]});
    vec![
        zoned("added"),
        Trial {
            server_side_diff: true,
            ..zoned("added-server-side-diff")
        },
        Trial {
            controller: Some(awkward),
            mend: awkward,
            change: |it| it["spec"]["free"]["a.b/c"][1]["resources"] = json!({"cpu": 1}),
            ..of_widget(
                "awkward-keys",
                "added",
                &json!({"free": { "a.b/c": [item("{{é}}"), item("b")]}}),
            )
        },
        Trial {
            controller: Some(|it| it["spec"]["free"]["a.b/c~1"] = 2.into()),
            mend: |it| it["spec"]["free"]["a.b/c~1"] = 2.into(),
            ..of_widget("awkward-pointer", "overwritten", &json!({"free": {"a.b/c~1": 1}}))
        },
        scaled("scaled", &[SERVER_SIDE_APPLY]),
        scaled("scaled-client-side", CLIENT_SIDE),
        Trial {
            controller: Some(|it| {
                it["spec"]["pools"]
                    .as_array_mut()
                    .unwrap()
                    .sort_by_key(Value::to_string);
            }),
            mend: |it| it["spec"]["pools"].as_array_mut().unwrap().reverse(),
            ..of_widget(
                "reordered",
                "reordered",
                &json!({"pools": [{"name": "b"}, {"name": "a"}]}),
            )
        },
    ]
}

fn zeros() -> Vec<Trial> {
    let dropped = |name, sync_options| Trial {
        sync_options,
        controller: Some(|it| omit(it, "/spec/debug")),
        mend: |it| omit(it, "/spec/debug"),
        change: |it| it["spec"]["debug"] = true.into(),
        ..of_widget(name, "dropped-zero", &json!({"debug": false, "cpu": "1"}))
    };
    let mut child = objects::application("child", "file:///nowhere");
    child["spec"]["source"]["directory"] = json!({"recurse": false});
    let mut crd = objects::crd("example.com", "v1", "Gadget");
    crd["spec"]["preserveUnknownFields"] = false.into();
    let mut settings = objects::config_map("null-value", "settings", &[("a", "1")]);
    settings["data"]["b"] = Value::Null;
    let mut limited = objects::deployment("null-quantity", "web", "web:1");
    container(&mut limited)["resources"] = json!({"limits": {"cpu": null, "memory": "1Gi"}});
    let sometimes = |trial| Trial {
        always_reproduces: false,
        ..trial
    };
    vec![
        dropped("dropped-zero", &[SERVER_SIDE_APPLY]),
        dropped("dropped-zero-client-side", CLIENT_SIDE),
        sometimes(Trial {
            sync_options: CLIENT_SIDE,
            mend: |it| omit(it, "/spec/source/directory"),
            change: |it| it["spec"]["source"]["directory"]["recurse"] = true.into(),
            ..Trial::of("child-application", "dropped-zero", child)
        }),
        sometimes(Trial {
            sync_options: CLIENT_SIDE,
            mend: |it| omit(it, "/spec/preserveUnknownFields"),
            ..Trial::of("preserve-unknown-fields", "dropped-zero", crd)
        }),
        sometimes(Trial {
            sync_options: CLIENT_SIDE,
            mend: |it| omit(it, "/data/b"),
            ..Trial::of("null-value", "null-versus-empty", settings)
        }),
        sometimes(Trial {
            sync_options: CLIENT_SIDE,
            mend: |it| omit(container(it), "/resources/limits/cpu"),
            ..Trial::of("null-quantity", "null-versus-empty", limited)
        }),
    ]
}

fn webhooks() -> Vec<Trial> {
    let mirrored = |name| Trial {
        mend: |it| container(it)["image"] = "mirror.test/web:1".into(),
        change: |it| container(it)["image"] = "web:2".into(),
        ..Trial::of(name, "webhook", objects::deployment(name, "mutated", "web:1"))
    };
    vec![
        Trial {
            inferable: false,
            ..mirrored("webhook")
        },
        Trial {
            sync_options: CLIENT_SIDE,
            ..mirrored("webhook-client-side")
        },
    ]
}

fn spellings() -> Vec<Trial> {
    let respell: fn(&mut Value) = |it| {
        it["spec"]["cpu"] = "100m".into();
        it["spec"]["pools"][0]["renew"] = "24h0m0s".into();
    };
    vec![Trial {
        controller: Some(respell),
        mend: respell,
        change: |it| it["spec"]["cpu"] = "0.2".into(),
        ..of_widget(
            "spelling",
            "spelling",
            &json!({"cpu": "0.1", "pools": [{"name": "a", "renew": "24h"}]}),
        )
    }]
}

fn mistakes() -> Vec<Trial> {
    vec![Trial {
        sync_options: CLIENT_SIDE,
        mend: |it| it["spec"] = json!({"debug": true}),
        change: |it| it["spec"]["debug"] = false.into(),
        ..of_widget("typo", "unknown-field", &json!({"debgu": true}))
    }]
}

fn a_hand_edit_has_an_author_and_no_rule(stage: &Stage) {
    for (name, sync_options) in [
        ("edited", &[SERVER_SIDE_APPLY][..]),
        ("edited-client-side", CLIENT_SIDE),
    ] {
        let routed = widget(name, &json!({"routes": [{"name": "a", "weight": 1}]}));
        let app = stage.app(name, sync_options, |repo| {
            repo.write_manifest(&format!("{name}/widget.json"), &routed);
            repo.write_manifest(&format!("{name}/secret.json"), &secret(name, "db"));
        });
        app.sync();
        let alice = stage.cluster.client(User::Alice);
        alice.merge(&routed, &json!({"spec": {"routes": [{"name": "b"}]}})).ok();
        alice
            .merge(&secret(name, "db"), &json!({"data": {"password": "c3dvcmRmaXNo"}}))
            .ok();
        app.becomes("OutOfSync", "after the edits");

        for server in [&stage.exact, &stage.inferring] {
            let explanation = app.explain(server);
            assert_eq!(causes(&explanation), ["hand-edit", "hand-edit"], "{explanation:#}");
            assert_eq!(finding(&explanation, "hand-edit")["author"]["user"], User::Alice.name());
            assert_eq!(explanation["ignoreDifferences"], json!([]));
            let said = explanation.to_string() + &server.cli(User::Admin, &["explain", name]).ok();
            assert!(
                said.contains("data.password") && !said.contains("c3dvcmRmaXNo") && !said.contains("aHVudGVyMg"),
                "{said}"
            );
        }
        app.sync();
        app.becomes("Synced", "after a sync");
    }
}

fn a_change_in_git_gets_no_rule(stage: &Stage) {
    let pools = |pool| widget("waiting", &json!({"debug": true, "pools": [pool]}));
    let app = stage.app("waiting", &[SERVER_SIDE_APPLY], |repo| {
        repo.write_manifest("waiting/resource.json", &pools(json!({"name": "a", "zone": "z1"})));
    });
    app.sync();
    app.commit(&pools(json!({"name": "a"})));
    app.becomes("OutOfSync", "after the commit");
    for explanation in [app.explain(&stage.exact), app.explain(&stage.inferring)] {
        assert_eq!(causes(&explanation), ["not-synced"], "{explanation:#}");
        assert_eq!(explanation["ignoreDifferences"], json!([]));
    }
}

fn a_typo_that_stops_the_comparison_is_named(stage: &Stage) {
    let app = stage.app("refused", &[SERVER_SIDE_APPLY], |repo| {
        repo.write_manifest("refused/resource.json", &widget("refused", &json!({"debug": true})));
    });
    app.sync();
    app.commit(&widget("refused", &json!({"debgu": true})));
    app.becomes("Unknown", "with a typo");
    for explanation in [app.explain(&stage.exact), app.explain(&stage.inferring)] {
        assert_eq!(
            finding(&explanation, "unknown-field")["differences"],
            json!([{"path": "spec.debgu"}])
        );
    }
}

fn a_key_dropped_from_a_secret_is_named(stage: &Stage) {
    let mut manifest = secret("blank", "db");
    let app = stage.app("blank", &[SERVER_SIDE_APPLY], |repo| {
        repo.write_manifest("blank/resource.json", &manifest);
    });
    app.sync();
    omit(&mut manifest, "/data/user");
    app.commit(&manifest);
    app.becomes("OutOfSync", "without the key");
    let explanation = app.explain(&stage.exact);
    let differences = &finding(&explanation, "secret-diff")["differences"];
    assert_eq!(*differences, json!([{"path": "data.user", "live": "(redacted)"}]));
    app.sync();
    app.becomes("Synced", "after a sync");
}

/// The Secret turns OutOfSync only in a comparison that reuses the stored diff, which a refresh never does.
fn a_mutated_secret_that_flaps_is_named(stage: &Stage) {
    let (mut manifest, neighbour) = (
        secret("flapping", "mutated"),
        objects::config_map("flapping", "other", &[("a", "1")]),
    );
    let app = stage.app("flapping", &[SERVER_SIDE_APPLY], |repo| {
        repo.write_manifest("flapping/resource.json", &manifest)
            .write_manifest("flapping/other.json", &neighbour);
    });
    app.compare_options(Some("ServerSideDiff=true"));
    app.sync();
    app.becomes("Synced", "by a fresh comparison");
    let stored_diff_is_wrong = || {
        let stored = Http::new(stage.argocd.api_url())
            .get("/api/v1/applications/flapping/managed-resources")
            .ok();
        stored["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|item| item["modified"] == true)
    };
    if !stored_diff_is_wrong() {
        return println!("flapping-secret does not reproduce");
    }
    let explanation = until_some("the Secret to flap", || {
        let now = jiff::Timestamp::now().to_string();
        stage
            .cluster
            .client(User::Operator)
            .merge(&neighbour, &crate::set_data("touched", &now))
            .ok();
        Some(app.explain(&stage.exact)).filter(|explanation| explanation["status"] == "OutOfSync")
    });
    assert_eq!(causes(&explanation), ["secret-diff"], "{explanation:#}");
    app.patch(&json!({"spec": {"ignoreDifferences": explanation["ignoreDifferences"]}}));
    app.becomes("Synced", "with the rule");
    assert!(!stored_diff_is_wrong());
    manifest["data"]["user"] = "Yg==".into();
    app.commit(&manifest);
    app.becomes("OutOfSync", "after a real change");
    println!("flapping-secret is secret-diff, cured by its rule");
}

fn a_random_template_is_named(stage: &Stage, name: &str, sync_options: &[&str]) {
    let template =
        |value| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: seed}}, data: {{seed: {value} }}}}");
    let file = format!("{name}/templates/seed.yaml");
    let app = stage.app(name, sync_options, |repo| {
        repo.write(
            &format!("{name}/Chart.yaml"),
            "{apiVersion: v2, name: seeded, version: 1.0.0}",
        );
        repo.write(&file, &template("{{ randAlphaNum 16 | quote }}"));
    });
    app.sync();
    app.patch(&json!({"metadata": {"annotations": {objects::REFRESH: "hard"}}}));
    stage.argocd.wait_until_idle(name, "OutOfSync");
    let explanation = app.explain(&stage.exact);
    assert_eq!(causes(&explanation), ["random"], "{explanation:#}");
    assert_eq!(explanation["ignoreDifferences"], json!([]));

    app.repo.write(&file, &template("fixed")).commit("Fix the seed");
    app.sync();
    app.becomes("Synced", "with a fixed value");
}

fn what_no_diff_shows_is_named(stage: &Stage) {
    let app = stage.app(
        "extra",
        &["CreateNamespace=true", "PrunePropagationPolicy=background"],
        |repo| {
            for name in ["kept", "dropped"] {
                repo.write_manifest(&format!("extra/{name}.json"), &objects::config_map("extra", name, &[]));
            }
        },
    );
    app.sync();
    app.repo.remove("extra/dropped.json").commit("Drop one");
    app.patch(&json!({"spec": {"syncPolicy": {"managedNamespaceMetadata": {"labels": {"team": "shop"}}}}}));
    app.becomes("OutOfSync", "after both changes");
    for explanation in [app.explain(&stage.exact), app.explain(&stage.inferring)] {
        assert_eq!(
            causes(&explanation),
            ["not-pruned", "namespace-metadata"],
            "{explanation:#}"
        );
    }
    app.sync();
    app.becomes("Synced", "after a sync with pruning");
}
