//! Automated syncs that are stuck recover, and no other operation is touched.

mod stuck;

use driftgate_e2e::objects::{self, application_path};
use driftgate_e2e::{
    ArgoCd, Checks, Cluster, Driftgate, Entry, Peer, PlayedArgoCd, Repo, User, check, until, with_peers,
};
use serde_json::{Value, json};

use crate::{driftgate_on, set_data};

fn state(app: &Value) -> &Value {
    &app["status"]["operationState"]
}

fn rescues(driftgate: &Driftgate, app: &str) -> Vec<Entry> {
    driftgate
        .history(&["--app", app])
        .into_iter()
        .filter(|entry| entry.operation == "rescue")
        .collect()
}

#[track_caller]
fn account(driftgate: &Driftgate, app: &str) -> String {
    let entry = driftgate.entry(&format!("the rescue of {app}"), |it| {
        it.operation == "rescue" && it.is_in_app(app)
    });
    entry.rest["message"].as_str().unwrap().to_owned()
}

/// An Application as Argo CD 3.5.1 left it, except that its attempt failed just now and the next is an hour away.
fn captured(name: &str, state: &str) -> Value {
    let mut all: Value = serde_json::from_str(include_str!("../../../src/argocd/captured/3.5.1.json")).unwrap();
    let mut app = all[state].take();
    app["metadata"] = json!({"namespace": "argocd", "name": name});
    let state = &mut app["status"]["operationState"];
    state["finishedAt"] = jiff::Timestamp::now().strftime("%FT%TZ").to_string().into();
    state["operation"]["retry"]["backoff"] = json!({"duration": "1h", "maxDuration": "1h"});
    app
}

#[test]
fn captured_states_are_rescued_within_the_limits() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let mut driftgate = driftgate_on(&cluster)
        .config("scopes: [{apps: observed, rescue: observe}]")
        .start();
    let create = |name, state| cluster.client(User::ArgoCd).create(&captured(name, state)).ok();
    let untouched = [
        ("person", "waiting-person"),
        ("terminated", "terminated"),
        ("broken", "failed-broken"),
        ("observed", "waiting-fixed"),
    ]
    .map(|(name, state)| create(name, state));
    for (name, state) in [
        ("child", "failed-child"),
        ("fixed", "waiting-fixed-multi"),
        ("narrow", "waiting-gone"),
    ] {
        create(name, state);
    }

    let mut checks = Checks::default();
    checks.run("observe only says what it would do", || {
        assert!(account(&driftgate, "observed").starts_with("Would have rescued"));
    });
    checks.run("a retry moves to the newer revision", || {
        assert!(account(&driftgate, "fixed").contains("the newer revision"));
        let fixed = argocd.app("fixed");
        assert_eq!(
            state(&fixed)["operation"]["sync"]["revisions"],
            fixed["status"]["sync"]["revisions"]
        );
        until("the rescue's Event", || {
            let events = cluster
                .admin()
                .get("/api/v1/namespaces/argocd/events?fieldSelector=involvedObject.name=fixed");
            events.to_string().contains("the newer revision")
        });
    });
    checks.run("a narrow sync gains its namespace", || {
        assert!(account(&driftgate, "narrow").contains("Namespace shop"));
        assert_eq!(
            argocd.app("narrow")["operation"]["sync"]["resources"]
                .as_array()
                .unwrap()
                .len(),
            3
        );
    });
    check!(
        checks,
        a_failed_child_is_re_armed_up_to_the_cap(&cluster, &argocd, &mut driftgate),
        a_refusal_that_never_clears_is_re_armed_three_times(&cluster, &argocd, &driftgate)
    );
    for app in untouched {
        checks.run(&format!("{} is untouched", app["metadata"]["name"]), || {
            assert_eq!(cluster.admin().get(&app), app);
        });
    }
}

fn a_failed_child_is_re_armed_up_to_the_cap(cluster: &Cluster, argocd: &PlayedArgoCd, driftgate: &mut Driftgate) {
    assert!(
        state(&argocd.app("child")).is_object(),
        "re-armed while its namespace is missing"
    );
    cluster.ensure_namespace("child");
    let fail_again = || {
        let patch = json!({"metadata": {"annotations": null}, "status": captured("child", "failed-child")["status"]});
        cluster
            .client(User::ArgoCd)
            .merge(&application_path("child"), &patch)
            .ok();
    };
    for count in 1..=2 {
        until("the child to be re-armed", || {
            rescues(driftgate, "child").len() == count
        });
        assert!(state(&argocd.app("child")).is_null() && argocd.is_refresh_requested("child"));
        driftgate.kill();
        fail_again();
        driftgate.start_again();
    }
    until("the cap", || {
        driftgate
            .metrics()
            .sum("driftgate_rescues_total", &[("result", "capped")])
            > 0.0
    });
    assert_eq!(state(&argocd.app("child"))["phase"], "Failed");
}

fn a_refusal_that_never_clears_is_re_armed_three_times(
    cluster: &Cluster,
    argocd: &PlayedArgoCd,
    driftgate: &Driftgate,
) {
    let mut app = captured("refused", "failed-broken");
    let failure = &mut app["status"]["operationState"];
    failure["syncResult"]["resources"][0]["message"] = r#"configmaps is forbidden: User "argocd" cannot"#.into();
    // So long ago that every delay is over.
    failure["finishedAt"] = "2020-01-01T00:00:00Z".into();
    let controller = cluster.client(User::ArgoCd);
    controller.create(&app).ok();
    for count in 1..=3 {
        until("a re-arm", || rescues(driftgate, "refused").len() == count);
        assert!(state(&argocd.app("refused")).is_null());
        let fail_again = json!({"metadata": {"annotations": null}, "status": app["status"]});
        controller.merge(&app, &fail_again).ok();
    }
    until("the cap", || {
        let labels = [("kind", "refusal"), ("result", "capped")];
        driftgate.metrics().sum("driftgate_rescues_total", &labels) > 0.0
    });
    assert_eq!(state(&argocd.app("refused"))["phase"], "Failed");
    let explained = driftgate.cli(User::Alice, &["explain", "refused"]).ok();
    assert!(explained.contains("used all its tries"), "{explained}");
}

#[test]
#[ignore = "needs real Argo CD"]
fn real_syncs_recover_or_are_left_alone() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start().with_controllers(&["namespace"]);
        let argocd = ArgoCd::on(&cluster).start();
        let stage = Stage {
            driftgate: driftgate_on(&cluster).start(),
            argocd,
            cluster,
        };
        let mut checks = Checks::default();
        check!(
            checks,
            stage.a_fixing_commit_reaches_a_multi_source_app(),
            stage.an_edited_source_reaches_the_retry(),
            stage.a_commit_turns_a_stuck_self_heal_into_a_full_sync_with_hooks(),
            stage.a_deleted_namespace_is_healed_with_its_child_but_not_past_a_hotfix(),
            stage.a_persons_sync_a_rollback_and_a_termination_stand(),
            stage.a_broken_manifest_ends_failed()
        );
    });
}

struct Stage {
    driftgate: Driftgate,
    argocd: ArgoCd,
    cluster: Cluster,
}

fn settings(app: &str, name: &str) -> Value {
    objects::config_map(app, name, &[("colour", "blue")])
}

/// A repository whose folder `app` holds a ConfigMap of this name.
fn repo_with(app: &str, name: &str) -> Repo {
    let repo = Repo::init();
    commit(&repo, app, name);
    repo
}

fn commit(repo: &Repo, app: &str, name: &str) -> String {
    repo.write_manifest(&format!("{app}/settings.json"), &settings(app, name))
        .commit("Change the settings")
}

fn retry(limit: i64) -> Value {
    json!({"limit": limit, "backoff": {"duration": "4s", "factor": 1}})
}

const INVALID: &str = "NOT_A_NAME";

impl Stage {
    fn create(&self, name: &str, repo: &Repo, retries: i64, edit: impl FnOnce(&mut Value)) {
        let mut app = objects::application(name, &repo.url());
        app["spec"]["syncPolicy"] = json!({"automated": {"prune": true, "selfHeal": true}, "retry": retry(retries)});
        self.cluster.ensure_namespace(name);
        edit(&mut app["spec"]);
        self.cluster.admin().create(&app).ok();
    }

    fn patch(&self, app: &str, patch: &Value) {
        self.cluster
            .client(User::ArgoCdServer)
            .merge(&application_path(app), patch)
            .ok();
    }

    fn wait_for_retry(&self, app: &str, count: u64) -> Value {
        self.argocd.wait_for(app, "to be retried", |app| {
            state(app)["retryCount"].as_u64() >= Some(count)
        })
    }

    fn wait_for_phase(&self, app: &str, phase: &str) -> Value {
        self.argocd
            .wait_for(app, &format!("to be {phase}"), |app| state(app)["phase"] == phase)
    }

    fn a_fixing_commit_reaches_a_multi_source_app(&self) {
        let (repo, other) = (repo_with("multi", INVALID), repo_with("multi", "other"));
        self.create("multi", &repo, -1, |spec| {
            let other = json!({"repoURL": other.url(), "targetRevision": "main", "path": "multi"});
            spec["sources"] = json!([other, spec["source"].take()]);
            spec["syncPolicy"]["automated"]["selfHeal"] = false.into();
        });
        let started = state(&self.wait_for_retry("multi", 1))["startedAt"].clone();
        let fix = commit(&repo, "multi", "settings");
        let app = self.wait_for_phase("multi", "Succeeded");
        assert_eq!(
            (&state(&app)["syncResult"]["revisions"][1], &state(&app)["startedAt"]),
            (&json!(fix), &started)
        );
        self.argocd.wait_until_idle("multi", "Synced");
    }

    fn an_edited_source_reaches_the_retry(&self) {
        let repo = repo_with("moved", INVALID);
        repo.write_manifest("elsewhere/settings.json", &settings("moved", "settings"))
            .commit("Add a good copy");
        self.create("moved", &repo, -1, |_| {});
        self.wait_for_retry("moved", 1);
        self.patch("moved", &json!({"spec": {"source": {"path": "elsewhere"}}}));
        assert_eq!(
            state(&self.wait_for_phase("moved", "Succeeded"))["syncResult"]["source"]["path"],
            "elsewhere"
        );
    }

    fn a_commit_turns_a_stuck_self_heal_into_a_full_sync_with_hooks(&self) {
        let (repo, namespace) = (repo_with("hooked", "settings"), objects::namespace("hooked"));
        self.create("hooked", &repo, -1, |_| {});
        self.wait_for_phase("hooked", "Succeeded");
        self.argocd.wait_until_idle("hooked", "Synced");
        self.cluster.client(User::Alice).delete(&namespace).ok();
        let stuck = self.wait_for_retry("hooked", 1);
        assert!(state(&stuck)["operation"]["sync"]["resources"].is_array());

        let mut hook = settings("hooked", "hook");
        hook["metadata"]["annotations"] = json!({"argocd.argoproj.io/hook": "PostSync"});
        repo.write_manifest("hooked/hook.json", &hook)
            .write_manifest("hooked/namespace.json", &namespace);
        repo.commit("Declare the Namespace");
        assert_eq!(
            state(&self.wait_for_phase("hooked", "Succeeded"))["startedAt"],
            state(&stuck)["startedAt"]
        );
        assert!(self.cluster.admin().find(&hook).is_some(), "the hook did not run");
    }

    /// `owner` has the Namespace. `child` and `hotfixed` deploy into it, and have no retries.
    fn a_deleted_namespace_is_healed_with_its_child_but_not_past_a_hotfix(&self) {
        let (repo, namespace) = (repo_with("owner", "settings"), objects::namespace("owner"));
        let [child, lost, hotfix] = [
            settings("owner", "child"),
            settings("owner", "lost"),
            settings("hotfixed", "fix"),
        ];
        repo.write_manifest("owner/namespace.json", &namespace)
            .write_manifest("child/settings.json", &child);
        repo.write_manifest("hotfixed/lost.json", &lost)
            .write_manifest("hotfixed/fix.json", &hotfix)
            .commit("Add all");
        self.create("owner", &repo, -1, |_| {});
        self.create("child", &repo, 0, |spec| {
            spec["destination"]["namespace"] = "owner".into();
        });
        self.create("hotfixed", &repo, 0, |_| {});
        for app in ["owner", "child", "hotfixed"] {
            self.wait_for_phase(app, "Succeeded");
            self.argocd.wait_until_idle(app, "Synced");
        }

        // A finalizer keeps the Namespace terminating until every self-heal has failed on it.
        let alice = self.cluster.client(User::Alice);
        alice
            .merge(&namespace, &json!({"metadata": {"finalizers": ["example.com/hold"]}}))
            .ok();
        alice.delete(&namespace).ok();
        self.wait_for_retry("owner", 1);
        self.wait_for_phase("child", "Failed");
        self.wait_for_phase("hotfixed", "Failed");
        self.patch(
            "hotfixed",
            &json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}}}}),
        );
        alice.merge(&hotfix, &set_data("colour", "red")).ok();
        alice.merge(&namespace, &json!({"metadata": {"finalizers": null}})).ok();

        for app in ["owner", "child"] {
            self.wait_for_phase(app, "Succeeded");
            self.argocd.wait_until_idle(app, "Synced");
        }
        assert!(account(&self.driftgate, "owner").contains("Namespace owner"));
        assert!(account(&self.driftgate, "child").ends_with("Namespace owner is back"));
        assert_eq!(state(&self.argocd.refresh("hotfixed"))["phase"], "Failed");
        assert_eq!(alice.get(&hotfix)["data"]["colour"], "red");
    }

    /// Each app's automated sync is terminated, and then a person starts one that is pinned to the broken commit.
    fn a_persons_sync_a_rollback_and_a_termination_stand(&self) {
        for (name, is_rollback) in [("manual", false), ("rollback", true)] {
            let repo = Repo::init();
            let mut sync = json!({"revision": commit(&repo, name, INVALID)});
            self.create(name, &repo, -1, |_| {});
            self.wait_for_retry(name, 1);
            self.terminate(name);
            let terminated = self.argocd.refresh(name);
            assert!(
                state(&terminated)["message"]
                    .as_str()
                    .unwrap()
                    .starts_with("Operation terminated")
            );

            if is_rollback {
                sync["source"] = terminated["spec"]["source"].clone();
            }
            let operation = json!({"initiatedBy": {"username": User::Alice.name()}, "sync": sync, "retry": retry(-1)});
            self.patch(
                name,
                &json!({"operation": operation, "status": {"operationState": null}}),
            );
            self.wait_for_retry(name, 1);
            commit(&repo, name, "settings");
            let retries = state(&self.argocd.refresh(name))["retryCount"].as_u64().unwrap();
            assert_eq!(state(&self.wait_for_retry(name, retries + 2))["operation"], operation);
            assert!(rescues(&self.driftgate, name).is_empty());
            self.terminate(name);
        }
    }

    /// An attempt that fails at the same moment overwrites the request, so it is repeated.
    fn terminate(&self, name: &str) {
        let started = state(&self.argocd.app(name))["startedAt"].clone();
        until("the termination", || {
            let app = self.argocd.app(name);
            let has_ended = app["operation"].is_null() || state(&app)["startedAt"] != started;
            if !has_ended {
                let lock = json!({"resourceVersion": app["metadata"]["resourceVersion"]});
                let patch = json!({"metadata": lock, "status": {"operationState": {"phase": "Terminating"}}});
                let reply = self.cluster.client(User::ArgoCdServer).merge(&app, &patch);
                assert!(matches!(reply.status, 200 | 409));
            }
            has_ended
        });
    }

    fn a_broken_manifest_ends_failed(&self) {
        let repo = repo_with("broken", INVALID);
        self.create("broken", &repo, 1, |_| {});
        let failed = self.wait_for_phase("broken", "Failed");
        for _ in 0..3 {
            assert_eq!(state(&self.argocd.refresh("broken")), state(&failed));
        }
        assert!(rescues(&self.driftgate, "broken").is_empty());
    }
}
