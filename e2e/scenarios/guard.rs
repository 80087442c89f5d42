//! What `deny` refuses, what it must never refuse, and how it is lifted.

use driftgate_e2e::{
    Apply, ArgoCd, Checks, Cluster, Driftgate, Peer, PlayedArgoCd, Reply, Repo, User, check, objects, until,
    until_some, with_peers,
};
use serde_json::{Value, json};

use crate::{driftgate_on, set_data, sets};

const CONFIG: &str = "
guard: {mode: deny, breakGlassGroups: break-glass}
scopes: [{apps: blog, guard: warn}]";
const DEPLOYER: &str = "system:serviceaccount:shop:deployer";
const AUTOMATED: &str = "/spec/syncPolicy/automated";

struct Stage {
    driftgate: Driftgate,
    argocd: PlayedArgoCd,
    cluster: Cluster,
}

#[test]
fn deny_stops_people_and_nothing_that_a_cluster_needs() {
    let cluster = Cluster::start().with_controllers(&["garbagecollector", "namespace", "horizontalpodautoscaling"]);
    let argocd = PlayedArgoCd::install(&cluster);
    let settings = [
        ("application.sync.impersonation.enabled", "true"),
        (
            "resource.customizations.ignoreDifferences.ConfigMap",
            "jsonPointers: [/data/by-settings]",
        ),
    ];
    cluster
        .admin()
        .create(&objects::config_map("argocd", "argocd-cm", &settings))
        .ok();
    let account = json!({"server": "*", "namespace": "shop", "defaultServiceAccount": "deployer"});
    cluster
        .admin()
        .merge(
            &objects::project("default"),
            &json!({"spec": {"destinationServiceAccounts": [account]}}),
        )
        .ok();
    for app in ["shop", "blog", "old"] {
        argocd.create_app(app, &[]);
    }
    let rule = json!({"kind": "ConfigMap", "jqPathExpressions": [r#".data["by-app"]"#]});
    cluster
        .admin()
        .merge(
            &objects::application_path("shop"),
            &json!({"spec": {"ignoreDifferences": [rule]}}),
        )
        .ok();
    let stage = Stage {
        driftgate: driftgate_on(&cluster).config(CONFIG).start(),
        argocd,
        cluster,
    };

    let mut checks = Checks::default();
    for (name, how) in [("client", Apply::ClientSide), ("server", Apply::ServerSide)] {
        let web = objects::deployment("shop", name, "web:1");
        stage.argocd.sync("shop", &web, how);
        checks.run(&format!("people_are_refused, {name}-side"), || {
            stage.people_are_refused(&web);
        });
        checks.run(&format!("syncs_and_restarts_are_admitted, {name}-side"), || {
            stage.syncs_and_restarts_are_admitted(&web, how);
        });
        checks.run(&format!("an_autoscaler_is_admitted, {name}-side"), || {
            stage.an_autoscaler_is_admitted(&web);
        });
    }
    check!(
        checks,
        stage.ignored_fields_are_admitted(),
        stage.garbage_and_finalizers_go(),
        stage.a_namespace_can_be_deleted(),
        stage.a_scope_only_warns(),
        stage.breaking_glass_is_on_the_record(),
        stage.an_unlock_lifts_deny_until_it_is_ended(),
        stage.a_pause_holds_against_the_owner_until_it_expires(),
        stage.an_unlock_that_nobody_hears_changes_nothing()
    );
}

#[track_caller]
fn assert_refused(reply: &Reply, words: &str) {
    assert!(
        reply.status == 403 && reply.json()["message"].as_str().unwrap().contains(words),
        "{reply:?}"
    );
}

fn image(name: &Value, image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": name, "image": image}]}}}})
}

fn target(web: &Value) -> String {
    format!("deploy/{}", web["metadata"]["name"].as_str().unwrap())
}

impl Stage {
    fn synced(&self, app: &str, name: &str) -> Value {
        let object = objects::config_map(app, name, &[("colour", "blue"), ("by-app", "1"), ("by-settings", "1")]);
        self.argocd.sync(app, &object, Apply::ServerSide);
        object
    }

    fn people_are_refused(&self, web: &Value) {
        let (alice, ui) = (
            self.cluster.client(User::Alice),
            self.cluster.client(User::ArgoCdServer),
        );
        let before = alice.get(web);
        let edit = image(&web["metadata"]["name"], "web:2");
        for client in [&alice, &alice.dry_run(), &ui, &alice.manager("argocd-controller")] {
            assert_refused(&client.merge(web, &edit), "].image");
            assert_refused(
                &client.delete(web),
                "Remove it from https://git.example.com/deploy.git (shop)",
            );
        }
        let unmark = json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": null}}});
        assert_refused(&alice.merge(web, &unmark), "keeps its records in");
        let scale = self
            .cluster
            .kubectl(User::Alice, &["scale", &target(web), "--replicas=9", "-nshop"]);
        assert!(scale.stderr.contains("argocd/shop declares spec.replicas"), "{scale:?}");
        assert!(scale.stderr.contains("driftgate unlock argocd/shop --for"), "{scale:?}");
        assert_eq!(alice.get(web), before);
        let entry = self
            .driftgate
            .entry("the scale", |it| it.is_about(web) && sets(it, "spec.replicas", 9));
        assert!(entry.outcome == "denied" && entry.is_by(User::Alice), "{entry:#?}");
    }

    fn syncs_and_restarts_are_admitted(&self, web: &Value, how: Apply) {
        let mut next = web.clone();
        json_patch::merge(&mut next, &image(&web["metadata"]["name"], "web:2"));
        self.argocd.sync("shop", &next, how);

        json_patch::merge(&mut next, &image(&web["metadata"]["name"], "web:3"));
        let apply_as = |account: &str| {
            let user = format!("--as={account}");
            let mut args = vec![
                &*user,
                "--as-group=system:masters",
                "apply",
                "--field-manager=argocd-controller",
                "--validate=false",
            ];
            args.extend((how == Apply::ServerSide).then_some("--server-side"));
            self.cluster
                .kubectl_with(User::ArgoCd, &args, &PlayedArgoCd::tracked("shop", &next))
        };
        assert!(
            apply_as("system:serviceaccount:shop:other")
                .stderr
                .contains("denied the request")
        );
        apply_as(DEPLOYER).ok();

        // The first restart adds an annotation, and each later one changes it.
        let restart = self
            .cluster
            .kubectl(User::Alice, &["rollout", "restart", &target(web), "-nshop"]);
        assert!(restart.status.success() && restart.stderr.is_empty(), "{restart:?}");
        let stamp = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": "2027-01-05T09:30:00Z"}});
        self.cluster
            .client(User::ArgoCdServer)
            .merge(web, &json!({"spec": {"template": {"metadata": stamp}}}))
            .ok();
    }

    /// It needs no metrics to raise a Deployment to its minimum.
    fn an_autoscaler_is_admitted(&self, web: &Value) {
        self.cluster
            .kubectl(
                User::Alice,
                &["autoscale", &target(web), "--min=4", "--max=5", "-nshop"],
            )
            .ok();
        until("the autoscaler to act", || {
            self.cluster.admin().get(web)["spec"]["replicas"] == 4
        });
    }

    fn ignored_fields_are_admitted(&self) {
        let (object, alice) = (self.synced("shop", "ignored"), self.cluster.client(User::Alice));
        assert_refused(&alice.merge(&object, &set_data("colour", "red")), "data.colour");
        for key in ["by-app", "by-settings"] {
            let reply = alice.merge(&object, &set_data(key, "2"));
            assert!(reply.is_success() && reply.warnings().is_empty(), "{reply:?}");
        }
    }

    fn garbage_and_finalizers_go(&self) {
        let alice = self.cluster.client(User::Alice);
        let owner = alice.create(&objects::config_map("shop", "owner", &[])).ok();
        let mut owned = objects::config_map("shop", "owned", &[]);
        owned["metadata"]["finalizers"] = json!(["example.com/one", "example.com/two"]);
        owned["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}]);
        self.argocd.sync("shop", &owned, Apply::ServerSide);
        assert_refused(&alice.delete(&owned), "declares this object");

        let leave = |finalizers: Value| json!({"metadata": {"finalizers": finalizers}});
        self.cluster
            .client(User::Operator)
            .merge(&owned, &leave(json!(["example.com/two"])))
            .ok();
        alice.delete(&owner).ok();
        until("the garbage collector to act", || {
            alice.get(&owned)["metadata"]["deletionTimestamp"].is_string()
        });
        alice.merge(&owned, &leave(Value::Null)).ok();
        assert_eq!(alice.find(&owned), None);
    }

    fn a_namespace_can_be_deleted(&self) {
        let (object, alice) = (self.synced("old", "settings"), self.cluster.client(User::Alice));
        assert_refused(&alice.delete(&object), "argocd/old declares this object");
        alice.delete(&objects::namespace("old")).ok();
        until("the namespace to be gone", || {
            alice.find(&objects::namespace("old")).is_none()
        });
    }

    fn a_scope_only_warns(&self) {
        let (object, alice) = (self.synced("blog", "settings"), self.cluster.client(User::Alice));
        let expected = [
            "Argo CD app argocd/blog declares data.colour",
            r#"In git, colour is "blue""#,
            "Self-heal is off, so this stays until the next sync",
            "Make the change in https://git.example.com/deploy.git (blog)",
        ];
        for client in [alice.dry_run(), alice] {
            assert_eq!(client.merge(&object, &set_data("colour", "red")).warnings(), expected);
        }
    }

    fn breaking_glass_is_on_the_record(&self) {
        self.cluster
            .client(User::OnCall)
            .merge(&self.synced("shop", "glass"), &set_data("colour", "red"))
            .ok();
        let entry = self
            .driftgate
            .stored_entry("the edit", |entry| entry.is_by(User::OnCall));
        assert!(
            entry.drift && entry.rest["message"] == "Allowed for the break-glass group break-glass",
            "{entry:#?}"
        );
    }

    /// The webhook learns of an unlock through its watch.
    fn wait_until_edits_get(&self, status: u16, object: &Value) {
        let trial = self.cluster.client(User::Alice).dry_run();
        until(&format!("edits to get {status}"), || {
            trial.merge(object, &set_data("colour", "any")).status == status
        });
    }

    fn an_unlock_lifts_deny_until_it_is_ended(&self) {
        let object = self.synced("shop", "locked");
        let forged =
            json!({"v": 1, "by": "bob", "reason": "", "at": "2026-01-01T00:00:00Z", "until": "2100-01-01T00:00:00Z"});
        let patch = json!({"metadata": {"annotations": {"driftgate.io/unlocked": forged.to_string()}}});
        let app = self
            .cluster
            .client(User::Alice)
            .merge(&objects::application_path("shop"), &patch)
            .ok();
        assert_eq!(app["metadata"]["annotations"]["driftgate.io/unlocked"], Value::Null);

        self.driftgate
            .cli(User::Bob, &["unlock", "shop", "--for=30m", "--reason=INC-7"])
            .ok();
        self.wait_until_edits_get(200, &object);
        self.cluster
            .client(User::Alice)
            .merge(&object, &set_data("colour", "red"))
            .ok();
        let edit = self
            .driftgate
            .stored_entry("the edit", |it| it.is_about(&object) && it.is_by(User::Alice));
        assert_eq!(edit.rest["message"], "Allowed by the unlock of bob@example.com: INC-7");
        self.driftgate
            .stored_entry("the unlock", |it| it.operation == "unlock" && it.is_by(User::Bob));

        self.argocd.sync("shop", &object, Apply::ServerSide);
        assert_eq!(
            self.driftgate.cli(User::Alice, &["unlock", "shop", "--end"]).ok(),
            "argocd/shop is locked again.\n"
        );
        self.wait_until_edits_get(403, &object);
        self.driftgate
            .stored_entry("its end", |it| it.operation == "unlock" && it.is_by(User::Alice));
    }

    fn a_pause_holds_against_the_owner_until_it_expires(&self) {
        let template = PlayedArgoCd::application("child");
        self.argocd.generate(&template);
        self.driftgate
            .cli(
                User::Bob,
                &["unlock", "child", "--for=1h", "--reason=INC-8", "--pause-sync"],
            )
            .ok();
        let [first, second] = [(); 2].map(|()| self.argocd.generate(&template));
        assert_eq!(first.pointer(AUTOMATED), None);
        assert_eq!(second, first, "the owner's write stores nothing");

        self.driftgate
            .cli(User::Bob, &["unlock", "child", "--for=2s", "--reason=INC-8"])
            .ok();
        until("auto-sync to resume", || {
            self.argocd.app("child").pointer(AUTOMATED) == template.pointer(AUTOMATED)
        });
        self.driftgate
            .stored_entry("the expiry", |it| it.operation == "unlock" && it.is_by(User::Driftgate));
    }

    fn an_unlock_that_nobody_hears_changes_nothing(mut self) {
        self.driftgate.stop();
        let before = self.argocd.app("blog");
        let unlock = self.driftgate.cli(
            User::Bob,
            &["unlock", "blog", "--for=1h", "--reason=INC-9", "--pause-sync"],
        );
        assert!(
            !unlock.status.success() && unlock.stderr.contains("did not see the request"),
            "{unlock:?}"
        );
        assert_eq!(self.argocd.app("blog"), before);
    }
}

#[test]
#[ignore = "needs real Argo CD"]
fn a_pause_holds_against_a_real_parent_app() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).start();
        let driftgate = driftgate_on(&cluster).flag("--guard=deny").start();
        let (repo, settings) = (
            Repo::init(),
            objects::config_map("shop", "settings", &[("colour", "blue")]),
        );
        let [mut root, child] = ["root", "shop"].map(|name| self_healing(name, &repo));
        root["spec"]["destination"]["namespace"] = "argocd".into();
        repo.write_manifest("shop/settings.json", &settings)
            .write_manifest("root/shop.json", &child)
            .commit("Add both");
        cluster.ensure_namespace("shop");
        cluster.admin().create(&root).ok();
        argocd.wait_until_idle("shop", "Synced");

        let alice = cluster.client(User::Alice);
        driftgate
            .cli(
                User::Alice,
                &["unlock", "shop", "--for=1h", "--reason=INC-7", "--pause-sync"],
            )
            .ok();
        until("the hotfix to be admitted", || {
            alice.merge(&settings, &set_data("colour", "red")).is_success()
        });
        argocd.refresh("shop");
        let paused = argocd.wait_until_idle("shop", "OutOfSync");
        assert_eq!(paused.pointer(AUTOMATED).unwrap()["enabled"], false);
        assert_eq!(argocd.refresh("root")["status"]["sync"]["status"], "Synced");
        assert_eq!(alice.get(&settings)["data"]["colour"], "red");

        driftgate.cli(User::Alice, &["unlock", "shop", "--end"]).ok();
        until("the hotfix to be healed", || {
            alice.get(&settings)["data"]["colour"] == "blue"
        });
        argocd.wait_until_idle("root", "Synced");
    });
}

fn self_healing(name: &str, repo: &Repo) -> Value {
    let mut app = objects::application(name, &repo.url());
    app["spec"]["syncPolicy"]["automated"]["selfHeal"] = true.into();
    app
}

#[test]
#[ignore = "needs real Argo CD"]
fn a_hotfix_outlasts_real_self_heal_until_its_unlock_ends() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).with_application_sets().start();
        let driftgate = driftgate_on(&cluster).flag("--guard=deny").start();
        let (repo, settings) = (
            Repo::init(),
            objects::config_map("shop", "settings", &[("colour", "blue")]),
        );
        repo.write_manifest("shop/settings.json", &settings)
            .commit("Add the shop");
        let mut template = self_healing("shop", &repo);
        cluster.ensure_namespace("shop");
        cluster.admin().apply(&objects::application_set(&template)).ok();
        argocd.wait_until_idle("shop", "Synced");

        let alice = cluster.client(User::Alice);
        let colour = || alice.get(&settings)["data"]["colour"].clone();
        let endings: [&[&str]; 2] = [&["--end"], &["--for=3s", "--reason=nearly done"]];
        for (round, ending) in endings.into_iter().enumerate() {
            let hotfix = set_data("colour", "red");
            until("edits to be refused", || {
                alice.dry_run().merge(&settings, &hotfix).status == 403
            });
            driftgate
                .cli(
                    User::Alice,
                    &["unlock", "shop", "--for=1h", "--reason=INC-7", "--pause-sync"],
                )
                .ok();
            until("the hotfix to be admitted", || {
                alice.merge(&settings, &hotfix).is_success()
            });
            argocd.wait_until_idle("shop", "OutOfSync");

            // The label shows that the owner has written its whole template, and the refresh that Argo CD has looked.
            template["metadata"]["labels"] = json!({"round": round.to_string()});
            cluster.admin().apply(&objects::application_set(&template)).ok();
            argocd.wait_for("shop", "to get its label", |app| {
                app["metadata"]["labels"] == template["metadata"]["labels"]
            });
            argocd.refresh("shop");
            assert_eq!(argocd.wait_until_idle("shop", "OutOfSync").pointer(AUTOMATED), None);
            assert_eq!(colour(), "red");

            driftgate.cli(User::Alice, &[&["unlock", "shop"], ending].concat()).ok();
            until("the hotfix to be healed", || colour() == "blue");
            assert_eq!(
                argocd.wait_until_idle("shop", "Synced").pointer(AUTOMATED),
                template.pointer(AUTOMATED)
            );
        }
        let events = "/api/v1/namespaces/argocd/events?fieldSelector=source=driftgate,reason=Unlock";
        until_some("an Event of the expiry", || {
            alice.get(events).to_string().find("expired")
        });
    });
}
