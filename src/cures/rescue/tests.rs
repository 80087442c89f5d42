use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::failed::{self, NamespaceState};
use super::plan::{RescueKind, Stage, Step, stage_to_rescue};
use super::stuck_sync::StuckSync;
use super::waiting;
use crate::argocd::captured::{self, RELEASES};
use crate::argocd::{Apps, Project, names};
use crate::cures::unlock::Unlock;
use crate::time::after;

/// A captured Application, five seconds after its last attempt. Those that wait do so for a minute.
#[derive(Clone)]
struct Scene {
    app: Value,
    project: Value,
    namespace_state: NamespaceState,
    refreshed: Timestamp,
    now: Timestamp,
}

/// The scene from each release.
fn scenes(name: &str) -> [Scene; 2] {
    RELEASES.map(|release| {
        let app = captured::state(release, name);
        let now = after(
            captured::view(&app).state.as_ref().unwrap().finished_at.unwrap(),
            Duration::from_secs(5),
        );
        Scene {
            app,
            project: json!({}),
            namespace_state: NamespaceState::Absent,
            refreshed: now,
            now,
        }
    })
}

impl Scene {
    fn with(&self, patch: &Value) -> Self {
        let mut scene = self.clone();
        json_patch::merge(&mut scene.app, patch);
        scene
    }

    fn with_state(&self, state: &Value) -> Self {
        self.with(&json!({"status": {"operationState": state}}))
    }

    fn with_policy(&self, automated: &Value) -> Self {
        self.with(&json!({"spec": {"syncPolicy": {"automated": automated}}}))
    }

    fn with_namespace(&self, namespace_state: NamespaceState) -> Self {
        Self {
            namespace_state,
            ..self.clone()
        }
    }

    fn stuck_sync(&self) -> StuckSync {
        StuckSync::read(&self.app.to_string()).unwrap()
    }

    fn step(&self) -> Step {
        let stuck = self.stuck_sync();
        let project: Project = serde_json::from_value(self.project.clone()).unwrap();
        let namespaces: BTreeMap<_, _> = stuck
            .failed_namespaces()
            .into_keys()
            .map(|name| (name, self.namespace_state))
            .collect();
        match stage_to_rescue(&stuck.app, None, Some(&project), self.now) {
            Ok(Stage::Waiting { .. } | Stage::EndedBehindGit { .. }) => Step::Rest,
            Ok(Stage::BetweenRetries { started, failed }) => {
                waiting::step(&stuck, started, failed, self.refreshed, self.now)
            }
            Ok(Stage::AfterLastRetry { failed }) => failed::step(&stuck, failed, &namespaces, self.now),
            Err(step) => step,
        }
    }

    fn writes(&self) -> bool {
        matches!(self.step(), Step::Write(_) | Step::Refresh)
    }

    /// The scene after the rescue, and its description. No rescue may call for a second.
    #[track_caller]
    fn rescued(&self, kind: RescueKind) -> (Self, String) {
        let step = self.step();
        let Step::Write(rescue) = step else {
            panic!("no rescue, but {step:?}")
        };
        assert_eq!(rescue.kind, kind);
        assert_eq!(rescue.patch[0]["value"], self.app["metadata"]["resourceVersion"]);
        let mut scene = self.clone();
        json_patch::patch(
            &mut scene.app,
            &serde_json::from_value::<json_patch::Patch>(rescue.patch).unwrap(),
        )
        .unwrap();
        assert_eq!(scene.app["spec"], self.app["spec"]);
        assert_eq!(
            scene.app["operation"],
            scene.app["status"]["operationState"]["operation"]
        );
        assert_eq!(scene.step(), Step::Rest);
        (scene, rescue.description)
    }

    fn sync(&self) -> &Value {
        &self.app["status"]["operationState"]["operation"]["sync"]
    }

    fn filter(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.sync()["resources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|resource| resource["name"].as_str().unwrap())
            .collect();
        names.sort_unstable();
        names
    }
}

/// Every state in which a rescue is due.
fn rescuable() -> impl Iterator<Item = Scene> {
    ["waiting-fixed", "waiting-fixed-multi", "waiting-gone", "failed-gone"]
        .into_iter()
        .flat_map(scenes)
}

#[test]
fn a_waiting_sync_takes_the_fixing_commit_and_keeps_its_budget() {
    for scene in scenes("waiting-fixed").into_iter().chain(scenes("waiting-fixed-multi")) {
        let (rescued, description) = scene.rescued(RescueKind::Revision);
        let mut expected = scene.sync().clone();
        let key = if expected["revision"].is_string() {
            "revision"
        } else {
            "revisions"
        };
        expected[key] = scene.app["status"]["sync"][key].clone();
        assert_eq!(rescued.sync(), &expected);
        assert!(description.contains("the newer revision"), "{description}");
        let state = &rescued.app["status"]["operationState"];
        assert_eq!((&state["retryCount"], &state["syncResult"]), (&json!(1), &Value::Null));
    }
}

#[test]
fn a_new_commit_turns_a_self_heal_into_a_full_sync_under_todays_policy() {
    for scene in scenes("waiting-gone") {
        let policy = json!({"automated": {"prune": false}, "syncOptions": ["ServerSideApply=true"]});
        let scene = scene.with(&json!({"spec": {"syncPolicy": policy}, "status": {"sync": {"revision": "1.2.3"}}}));
        let (rescued, _) = scene.rescued(RescueKind::Revision);
        let mut sync = rescued.sync().clone();
        sync.as_object_mut().unwrap().remove("source");
        assert_eq!(
            sync,
            json!({"revision": "1.2.3", "prune": false, "syncOptions": ["ServerSideApply=true"]})
        );
    }
}

#[test]
fn an_edited_source_is_taken_once_it_has_been_compared() {
    for scene in scenes("waiting-broken") {
        let edited = scene.with(&json!({"spec": {"source": {"path": "fixed", "directory": {"recurse": false}}}}));
        assert_eq!(edited.step(), Step::Rest);
        let compared = edited.with(&json!({"status": {"sync": {"comparedTo": {"source": {"path": "fixed"}}}}}));
        let (rescued, _) = compared.rescued(RescueKind::Revision);
        let expected = if scene.sync()["source"].is_null() {
            Value::Null
        } else {
            json!("fixed")
        };
        assert_eq!(rescued.sync()["source"]["path"], expected);
    }
}

#[test]
fn the_last_retry_leaves_a_new_commit_to_auto_sync_unless_that_may_skip_it() {
    let last = json!({"retryCount": 3});
    for scene in scenes("waiting-fixed") {
        assert_eq!(scene.with_state(&last).step(), Step::Rest);
        let monorepo = json!({"metadata": {"annotations": {names::GENERATE_PATHS: "."}}});
        scene.with_state(&last).with(&monorepo).rescued(RescueKind::Revision);
    }
    for scene in scenes("waiting-fixed-multi") {
        scene
            .with_state(&last)
            .with_policy(&json!({"selfHeal": false}))
            .rescued(RescueKind::Revision);
    }
}

#[test]
fn a_self_heal_is_widened_to_its_namespace_even_while_that_terminates() {
    for scene in scenes("waiting-terminating").into_iter().chain(scenes("waiting-gone")) {
        let (rescued, description) = scene.rescued(RescueKind::Filter);
        assert_eq!(rescued.filter(), ["c0", "c1", "shop"]);
        assert_eq!(rescued.sync()["revision"], scene.sync()["revision"]);
        assert!(description.contains("Namespace shop"), "{description}");
    }
}

#[test]
fn what_is_to_be_pruned_joins_the_filter_only_if_prune_is_on() {
    for mut scene in scenes("waiting-gone") {
        let extra = json!({"kind": "Secret", "namespace": "shop", "name": "old", "status": "OutOfSync", "requiresPruning": true});
        scene.app["status"]["resources"].as_array_mut().unwrap().push(extra);
        assert_eq!(
            scene.rescued(RescueKind::Filter).0.filter(),
            ["c0", "c1", "old", "shop"]
        );
        let (rescued, _) = scene.with_policy(&json!({"prune": false})).rescued(RescueKind::Filter);
        assert_eq!(
            (rescued.filter(), &rescued.sync()["prune"]),
            (vec!["c0", "c1", "shop"], &json!(false))
        );
    }
}

#[test]
fn each_wait_has_one_refresh_shortly_before_its_end_and_no_write_at_its_end() {
    for scene in scenes("waiting-broken") {
        let at = |seconds| after(scene.now, Duration::from_secs(seconds));
        let unrefreshed = Scene {
            refreshed: Timestamp::MIN,
            ..scene.clone()
        };
        assert_eq!(unrefreshed.step(), Step::WaitUntil(at(45)));
        assert_eq!(
            Scene {
                now: at(45),
                ..unrefreshed
            }
            .step(),
            Step::Refresh
        );
        assert_eq!(
            Scene {
                now: at(50),
                refreshed: at(45),
                ..scene
            }
            .step(),
            Step::Rest
        );
    }
    for scene in scenes("waiting-fixed") {
        assert_eq!(
            Scene {
                now: after(scene.now, Duration::from_millis(54_800)),
                ..scene
            }
            .step(),
            Step::Rest
        );
    }
}

#[test]
fn the_time_of_a_retry_is_argo_cds() {
    let [scene, _] = scenes("waiting-broken");
    let wait = |backoff: Value, retries: u32| {
        let scene = scene.with_state(&json!({"operation": {"retry": {"backoff": null}}}));
        let scene = scene.with_state(&json!({"retryCount": retries, "operation": {"retry": {"backoff": backoff}}}));
        scene
            .stuck_sync()
            .retry_at(Timestamp::UNIX_EPOCH)
            .map(Timestamp::as_second)
    };
    assert_eq!(
        [1, 2, 5, 6, 4000].map(|retries| wait(Value::Null, retries).unwrap()),
        [10, 20, 160, 180, 180]
    );
    assert_eq!(
        wait(json!({"duration": "7", "factor": 3, "maxDuration": "1h30m"}), 2),
        Some(63)
    );
    assert_eq!(wait(json!({"duration": "soon"}), 1), None);
}

#[test]
fn a_failed_self_heal_is_rearmed_once_its_namespace_has_gone() {
    for scene in scenes("failed-terminating") {
        assert!(matches!(
            scene.with_namespace(NamespaceState::Unready).step(),
            Step::WaitUntil(_)
        ));
    }
    for scene in scenes("failed-gone") {
        let (rescued, description) = scene.rescued(RescueKind::Rearm);
        assert!(rescued.stuck_sync().app.state.is_none() && rescued.stuck_sync().app.refresh_requested());
        assert!(
            description.contains("Namespace once has finished terminating"),
            "{description}"
        );

        let annotated = scene.with(&json!({"metadata": {"annotations": {"team": "shop"}}}));
        let annotations = annotated.rescued(RescueKind::Rearm).0.app["metadata"]["annotations"].take();
        assert_eq!(annotations, json!({"team": "shop", names::REFRESH: "normal"}));
    }
}

#[test]
fn a_child_is_rearmed_only_when_its_namespace_is_back() {
    for scene in scenes("failed-child") {
        for namespace_state in [NamespaceState::Absent, NamespaceState::Unready] {
            assert!(matches!(
                scene.with_namespace(namespace_state).step(),
                Step::WaitUntil(_)
            ));
        }
        let (_, description) = scene.with_namespace(NamespaceState::Active).rescued(RescueKind::Rearm);
        assert!(description.ends_with("since Namespace child is back"), "{description}");
    }
}

#[test]
fn a_spokes_namespace_is_back_when_its_owner_has_synced_it_since() {
    let [child, _] = scenes("failed-child");
    let namespace_state = |change: Value| {
        let listed = json!([{"kind": "Namespace", "name": "child", "status": "Synced"}]);
        let [owner, _] = scenes("synced");
        let owner = owner.with(&json!({"status": {"resources": listed, "operationState": {"finishedAt": child.now}}}));
        let mut apps = Apps::default();
        apps.insert(captured::view(&owner.with(&change).app));
        failed::infer_namespace_state("child", &child.stuck_sync().app, &apps)
    };
    assert_eq!(namespace_state(json!({})), NamespaceState::Active);
    assert_eq!(
        namespace_state(json!({"spec": {"destination": {"server": "https://other.example.com"}}})),
        NamespaceState::Unready
    );
    assert_eq!(
        namespace_state(json!({"status": {"operationState": {"finishedAt": "2020-01-01T00:00:00Z"}}})),
        NamespaceState::Unready
    );
}

#[test]
fn a_broken_manifest_is_left_to_fail() {
    for scene in scenes("waiting-broken").into_iter().chain(scenes("failed-broken")) {
        assert_eq!(scene.with_namespace(NamespaceState::Active).step(), Step::Rest);
    }
    // A full sync that could not create its own Namespace would not manage next time either.
    for scene in scenes("failed-child") {
        let listed = json!([{"kind": "Namespace", "name": "child", "status": "OutOfSync"}]);
        assert!(!scene.with(&json!({"status": {"resources": listed}})).writes());
    }
}

#[test]
fn a_persons_sync_a_rollback_and_a_rolling_sync_are_never_touched() {
    for scene in scenes("waiting-person") {
        assert_eq!(
            Scene {
                refreshed: Timestamp::MIN,
                ..scene
            }
            .step(),
            Step::Rest
        );
    }
    let rollback =
        json!({"initiatedBy": {"automated": null, "username": "alice"}, "sync": {"source": {"path": "old"}}});
    let rolling = json!({"initiatedBy": {"username": "applicationset-controller"}});
    for scene in rescuable() {
        assert!(scene.writes());
        for operation in [
            &rollback,
            &rolling,
            &json!({"initiatedBy": null}),
            &json!({"sync": {"dryRun": true}}),
        ] {
            assert_eq!(
                scene.with_state(&json!({"operation": operation})).step(),
                Step::Rest,
                "{operation}"
            );
            assert_eq!(scene.with(&json!({"operation": rollback})).step(), Step::Rest);
        }
    }
}

#[test]
fn a_terminated_operation_is_never_revived() {
    for (terminated, failed) in scenes("terminated").into_iter().zip(scenes("failed-gone")) {
        assert_eq!(terminated.step(), Step::Rest);
        let message = &terminated.app["status"]["operationState"]["message"];
        assert_eq!(failed.with_state(&json!({"message": message})).step(), Step::Rest);
        assert_eq!(
            failed.with_state(&json!({"operation": {"retry": {"limit": 5}}})).step(),
            Step::Rest
        );
    }
    for scene in rescuable() {
        assert_eq!(scene.with_state(&json!({"phase": "Terminating"})).step(), Step::Rest);
    }
}

#[test]
fn a_hotfix_is_safe_where_self_heal_is_off() {
    for scene in scenes("waiting-gone").into_iter().chain(scenes("failed-gone")) {
        assert_eq!(scene.with_policy(&json!({"selfHeal": false})).step(), Step::Rest);
    }
}

#[test]
fn an_unlocked_app_is_left_alone_until_the_unlock_ends() {
    for scene in rescuable() {
        let until = after(scene.now, Duration::from_secs(10));
        let unlock = Unlock {
            by: "alice".into(),
            reason: "hotfix".into(),
            at: scene.now,
            until,
            pause: None,
        };
        let unlocked = scene.with(&json!({"metadata": {"annotations": {names::UNLOCKED: unlock.to_annotation()}}}));
        assert_eq!(unlocked.step(), Step::WaitUntil(until));
        assert!(Scene { now: until, ..unlocked }.writes());
    }
}

#[test]
fn whatever_stops_auto_sync_stops_a_rescue() {
    let obstacles = [
        json!({"spec": {"syncPolicy": {"automated": null}}}),
        json!({"spec": {"syncPolicy": {"automated": {"enabled": false}}}}),
        json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
        json!({"metadata": {"annotations": {names::SKIP_RECONCILE: "true"}}}),
        json!({"metadata": {"annotations": {names::REFRESH: "hard"}}}),
        json!({"status": {"conditions": [{"type": "ComparisonError"}]}}),
        json!({"status": {"sync": {"status": "Unknown"}}}),
    ];
    let freeze =
        json!({"syncWindows": [{"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]}]});
    for scene in rescuable() {
        for obstacle in &obstacles {
            assert_eq!(scene.with(obstacle).step(), Step::Rest, "{obstacle}");
        }
        assert!(matches!(
            Scene {
                project: freeze.clone(),
                ..scene
            }
            .step(),
            Step::WaitUntil(_)
        ));
    }
}

#[test]
fn a_commit_that_would_prune_everything_needs_allow_empty() {
    for scene in scenes("waiting-fixed") {
        let listed = json!([{"kind": "ConfigMap", "name": "last", "status": "OutOfSync", "requiresPruning": true}]);
        let emptied = scene.with(&json!({"status": {"resources": listed}}));
        assert_eq!(emptied.step(), Step::Rest);
        emptied
            .with_policy(&json!({"allowEmpty": true}))
            .rescued(RescueKind::Revision);
    }
}

#[test]
fn an_approval_of_deletions_is_not_stretched() {
    for scene in scenes("waiting-fixed").into_iter().chain(scenes("waiting-gone")) {
        let approved = |time| scene.with(&json!({"metadata": {"annotations": {names::DELETION_APPROVED: time}}}));
        assert!(!approved(scene.now).writes());
        assert!(approved(Timestamp::UNIX_EPOCH).writes());
    }
}

#[test]
fn only_a_real_name_is_read_from_a_message() {
    let [scene, _] = scenes("failed-broken");
    let message = r#"namespaces "a/secrets/b" not found, namespaces "" not found, namespaces "web-1" not found"#;
    let stuck = scene.with_state(&json!({"message": message})).stuck_sync();
    assert_eq!(stuck.failed_namespaces().into_keys().collect::<Vec<_>>(), ["web-1"]);
}
