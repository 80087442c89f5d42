use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::attempt::{self, Attempt, Size};
use super::brake::{self, Note, Refused, Standing};
use super::hold::{Hold, Row, State, Target};
use super::restore::{Omission, Planner};
use super::upkeep::{self, SetState};
use crate::admission::{Request, Write};
use crate::argocd::{AppId, Application, Apps, names};
use crate::config::DeletionSettings;
use crate::entry::Entry;
use crate::testing::{ALICE, APPLICATION_SET, ARGOCD, Case, application, config_map, synced};
use crate::time::after;

fn at(seconds: u64) -> Timestamp {
    after(Timestamp::UNIX_EPOCH, Duration::from_secs(1000 + seconds))
}

fn with(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

/// An app of the set `fleet`, with one object.
fn generated(number: usize) -> Value {
    let metadata = json!({
        "uid": format!("app-{number}"),
        "finalizers": ["resources-finalizer.argocd.argoproj.io"],
        "ownerReferences": [{"kind": "ApplicationSet", "name": "fleet", "uid": "set-1"}],
    });
    let status = json!({"resources": [{"kind": "ConfigMap", "name": "a"}]});
    with(
        application(&format!("app-{number}")),
        &json!({"metadata": metadata, "status": status}),
    )
}

fn attempts(case: &Case, apps: &[Value], user: &str, deleted: &Value) -> Vec<Attempt> {
    let mut snapshot = case.snapshot();
    for app in apps {
        snapshot.apps.insert(Arc::new(Application::deserialize(app).unwrap()));
    }
    let review = case.review(user, deleted, &Value::Null);
    let request = Request::parse(review.as_bytes()).unwrap();
    let write = Write::new(&request, None, &snapshot, at(0)).unwrap();
    attempt::attempts(&write, attempt::pruning_app(&write), &case.full_config)
}

fn fleet(count: usize) -> Vec<Value> {
    (0..count).map(generated).collect()
}

fn row(target: &Target, state: State, seconds: u64) -> Row {
    Row {
        target: target.clone(),
        state,
        since: at(seconds),
        time: at(seconds),
        is_announced: false,
    }
}

fn is_refused(attempt: &Attempt, standing: &Standing, seconds: u64) -> bool {
    brake::judge(attempt, standing, DeletionSettings::default(), at(seconds))
        .refusal
        .is_some()
}

/// The DELETE of the set's app with this number.
fn dropping(number: usize, of: usize) -> Attempt {
    attempts(
        &Case::with("deletions: on"),
        &fleet(of),
        APPLICATION_SET,
        &generated(number),
    )
    .remove(0)
}

/// This many apps were first refused at 0, and the attempt's own was last at `tried`.
fn waiting(attempt: &Attempt, count: usize, tried: u64) -> Standing {
    Standing {
        own: Some(Row {
            time: at(tried),
            ..row(&attempt.target, State::Waiting, 0)
        }),
        refused: Some(Refused {
            count,
            first: at(0),
            last: at(0),
        }),
        released: Vec::new(),
    }
}

#[test]
fn a_generators_deletion_passes_only_at_a_retry_after_a_small_and_quiet_count() {
    let attempt = dropping(0, 9);
    assert!(is_refused(&attempt, &Standing::default(), 0));
    assert!(is_refused(&attempt, &waiting(&attempt, 3, 0), 1));
    assert!(!is_refused(&attempt, &waiting(&attempt, 3, 1), 2));
    assert!(is_refused(&attempt, &waiting(&attempt, 4, 1), 2));
    // This may be the first DELETE of a later and larger drop.
    assert!(is_refused(&attempt, &waiting(&attempt, 1, 0), 60));
    assert!(!is_refused(&dropping(0, 3), &Standing::default(), 0));
}

#[test]
fn apps_that_went_within_the_minute_count_and_the_hold_does_not_slide_out_of_it() {
    let attempt = dropping(0, 9);
    let after_three_went = |went: u64, since: u64, now: u64| {
        let standing = Standing {
            own: Some(Row {
                time: at(now),
                ..row(&attempt.target, State::Waiting, since)
            }),
            refused: Some(Refused {
                count: 1,
                first: at(since),
                last: at(since),
            }),
            released: (1..=3)
                .map(|number| row(&dropping(number, 9).target, State::Passed, went))
                .collect(),
        };
        is_refused(&attempt, &standing, now)
    };
    assert!(after_three_went(0, 59, 62) && after_three_went(0, 59, 900));
    assert!(!after_three_went(0, 61, 64));
}

#[test]
fn an_approval_covers_that_very_object_for_an_hour() {
    let attempt = dropping(0, 9);
    let approved = |target: &Target| Standing {
        own: Some(row(target, State::Approved, 0)),
        ..Standing::default()
    };
    assert!(!is_refused(&attempt, &approved(&attempt.target), 3599));
    assert!(is_refused(&attempt, &approved(&attempt.target), 3600));
    assert!(is_refused(
        &attempt,
        &approved(&Target {
            uid: "earlier".into(),
            ..attempt.target.clone()
        }),
        1
    ));
}

#[test]
fn the_end_of_a_hold_names_an_app_that_went_unchecked_and_was_made_again() {
    let attempt = dropping(0, 9);
    let made_again = with(generated(0), &json!({"metadata": {"uid": "later"}}));
    let mut apps = Apps::default();
    apps.insert(Arc::new(Application::deserialize(made_again).unwrap()));
    let message = |is_announced, seconds| {
        let hold = Hold {
            owner: attempt.owner.clone(),
            cause: attempt.cause,
            deleter: attempt.deleter.clone(),
            rows: vec![Row {
                is_announced,
                ..row(&attempt.target, State::Unchecked, 0)
            }],
        };
        let ended = upkeep::ended(&hold, &apps, SetState::Unknown, at(seconds));
        upkeep::end_entry(&hold, &ended, &apps, "here", at(seconds)).map(|entry| entry.message)
    };
    assert!(
        message(true, 61)
            .unwrap()
            .contains("Deleted all the same: 1 app (app-0)")
    );
    assert_eq!(message(true, 59), None, "it still counts towards the next app");
    assert_eq!(message(false, 61), None, "it was never part of a hold");
}

fn set() -> Value {
    with(
        application("fleet"),
        &json!({"kind": "ApplicationSet", "metadata": {"uid": "set-1"}}),
    )
}

#[test]
fn a_sets_deletion_is_held_until_each_of_its_apps_is_approved() {
    let attempt = attempts(&Case::with("deletions: on"), &fleet(4), ALICE, &set()).remove(0);
    let with_approved = |count| Standing {
        released: attempt.batch()[..count]
            .iter()
            .map(|app| row(app, State::Approved, 0))
            .collect(),
        ..Standing::default()
    };
    assert!(is_refused(&attempt, &with_approved(3), 1));
    assert!(!is_refused(&attempt, &with_approved(4), 1));
}

#[test]
fn what_loses_no_object_or_is_exempt_is_no_attempt() {
    let on = Case::with("deletions: on");
    let kept: Vec<_> = fleet(9)
        .into_iter()
        .map(|app| with(app, &json!({"metadata": {"finalizers": null}})))
        .collect();
    let mut orphaning = Case::with("deletions: on");
    orphaning.request["options"] = json!({"propagationPolicy": "Orphan"});
    let exempt = Case::with("{deletions: on, scopes: [{apps: app-*, deletions: off}]}");
    let cases = [
        attempts(&on, &fleet(3), ALICE, &set()),
        attempts(&on, &kept, ALICE, &set()),
        attempts(&on, &kept, APPLICATION_SET, &kept[0]),
        attempts(&on, &fleet(9), ALICE, &generated(0)),
        attempts(
            &on,
            &fleet(9),
            "system:serviceaccount:kube-system:namespace-controller",
            &set(),
        ),
        attempts(&orphaning, &fleet(9), ALICE, &set()),
        attempts(&exempt, &fleet(9), ALICE, &set()),
        attempts(&exempt, &fleet(9), APPLICATION_SET, &generated(0)),
    ];
    for (index, found) in cases.iter().enumerate() {
        assert!(found.is_empty(), "case {index}");
    }
}

#[test]
fn observe_refuses_nothing_and_notes_what_it_would_have_held() {
    let attempt = attempts(&Case::new(), &fleet(4), ALICE, &set()).remove(0);
    let verdict = brake::judge(&attempt, &Standing::default(), DeletionSettings::default(), at(0));
    assert_eq!(
        (verdict.refusal, verdict.note),
        (None, Some(Note::Batch(State::Observed)))
    );
}

/// The DELETE of the ConfigMap `settings` by a sync, when the comparison prunes the first objects of the app.
fn pruning(pruned: usize, total: usize, operation: &Value) -> Option<Size> {
    let resource = |number: usize| {
        let name = if number == 0 {
            "settings".into()
        } else {
            format!("map-{number}")
        };
        json!({"kind": "ConfigMap", "namespace": "shop", "name": name, "requiresPruning": number < pruned})
    };
    let mut case = Case::with("deletions: on");
    case.app["status"] = json!({"resources": (0..total).map(resource).collect::<Vec<_>>()});
    case.app["operation"] = with(
        json!({"initiatedBy": {"automated": true}, "sync": {"prune": true}}),
        operation,
    );
    attempts(&case, &[], ARGOCD, &synced(config_map(&json!({}))))
        .pop()
        .map(|attempt| attempt.size)
}

#[test]
fn a_prune_is_too_large_past_the_limit_and_half_of_the_app() {
    let is_too_large = |pruned, total, operation| {
        matches!(
            pruning(pruned, total, &operation),
            Some(Size::Objects { is_most: true, .. })
        )
    };
    assert!(is_too_large(11, 21, json!({})) && is_too_large(14, 15, json!({})));
    assert!(!is_too_large(10, 11, json!({})) && !is_too_large(11, 22, json!({})));
    assert!(!is_too_large(14, 15, json!({"initiatedBy": {"automated": false}})));
    assert!(!is_too_large(14, 15, json!({"sync": {"resources": [{}]}})));
}

#[test]
fn an_automated_sync_may_not_delete_what_the_comparison_keeps() {
    assert!(matches!(
        pruning(0, 15, &json!({})),
        Some(Size::Unknown { may_be_replaced: false })
    ));
    let forced = json!({"sync": {"syncOptions": ["Force=true"]}});
    assert!(matches!(
        pruning(0, 15, &forced),
        Some(Size::Unknown { may_be_replaced: true })
    ));
    assert!(pruning(0, 10, &json!({})).is_none());
}

fn auto_syncing(resources: &[Value]) -> Case {
    let mut case = Case::with("deletions: on");
    case.app["status"] = json!({"resources": resources, "sync": {"revision": "abc"}});
    case.app["operation"] = json!({"initiatedBy": {"automated": true}, "sync": {"prune": true, "revision": "abc"}});
    case
}

#[test]
fn a_render_that_replaces_the_whole_app_is_held_and_stays_so() {
    let attempt = |status: &str| {
        let map = |name: String, is_pruned: bool, status: &str| json!({"kind": "ConfigMap", "namespace": "shop", "name": name, "requiresPruning": is_pruned, "status": status});
        let old = (0..14).map(|number| {
            map(
                ["settings".into(), format!("old-{number}")][number.min(1)].clone(),
                true,
                "OutOfSync",
            )
        });
        let new = (0..40).map(|number| map(format!("new-{number}"), false, status));
        let case = auto_syncing(&old.chain(new).collect::<Vec<_>>());
        attempts(&case, &[], ARGOCD, &synced(config_map(&json!({})))).remove(0)
    };
    assert!(is_refused(&attempt("OutOfSync"), &Standing::default(), 0));
    let created = attempt("Synced");
    let held = Standing {
        own: Some(row(&created.target, State::Held, 0)),
        ..Standing::default()
    };
    assert!(is_refused(&created, &held, 5) && !is_refused(&created, &Standing::default(), 5));
}

#[test]
fn a_parents_prune_counts_all_the_apps_below_it() {
    let listed = |kind: &str, name: &str| json!({"group": "argoproj.io", "kind": kind, "namespace": "argocd", "name": name, "requiresPruning": true});
    let is_held = |pruned: &[Value], apps: &[Value], deleted: &Value| {
        let found = attempts(&auto_syncing(pruned), apps, ARGOCD, &synced(deleted.clone()));
        found.iter().any(|attempt| is_refused(attempt, &Standing::default(), 0))
    };
    let parent_of = |count: usize| {
        let children: Vec<_> = (0..count)
            .map(|number| listed("Application", &format!("app-{number}")))
            .collect();
        with(
            generated(9),
            &json!({"metadata": {"ownerReferences": null}, "status": {"resources": children}}),
        )
    };
    for (count, expected) in [(2, false), (3, true)] {
        let apps = [fleet(count), vec![parent_of(count)]].concat();
        assert_eq!(
            is_held(&[listed("Application", "app-9")], &apps, &parent_of(count)),
            expected
        );
    }
    let lone = with(generated(9), &json!({"metadata": {"ownerReferences": null}}));
    let both = [listed("ApplicationSet", "fleet"), listed("Application", "app-9")];
    for (count, expected) in [(2, false), (3, true)] {
        let apps = [fleet(count), vec![lone.clone()]].concat();
        assert_eq!(
            [&set(), &lone].map(|deleted| is_held(&both, &apps, deleted)),
            [expected; 2]
        );
    }
}

#[test]
fn a_sync_may_replace_what_its_own_revision_changes() {
    let is_held = |status: &str, revision: &str| {
        let map = |name: String| json!({"kind": "ConfigMap", "namespace": "shop", "name": name, "status": status});
        let names = (0..14).map(|number| format!("map-{number}")).chain(["settings".into()]);
        let mut case = auto_syncing(&names.map(map).collect::<Vec<_>>());
        case.app["operation"]["sync"]["revision"] = revision.into();
        is_refused(
            &attempts(&case, &[], ARGOCD, &synced(config_map(&json!({}))))[0],
            &Standing::default(),
            0,
        )
    };
    assert!(!is_held("OutOfSync", "abc") && is_held("Synced", "abc") && is_held("OutOfSync", "def"));
}

#[test]
fn a_claim_keeps_only_a_volume_that_its_writer_named() {
    let volume = |annotations: Value| {
        let claim = json!({"kind": "PersistentVolumeClaim", "metadata": {"annotations": annotations}, "spec": {"volumeName": "nfs"}});
        let entry = deletion_of(&synced(with(config_map(&json!({})), &claim)));
        Planner::default().plan(&entry, None).unwrap()["spec"]["volumeName"].take()
    };
    assert_eq!(volume(json!({"pv.kubernetes.io/bind-completed": "yes"})), "nfs");
    assert_eq!(
        volume(json!({"pv.kubernetes.io/bound-by-controller": "yes"})),
        Value::Null
    );
}

fn deletion_of(object: &Value) -> Entry {
    Case::new().validate(ALICE, object, &Value::Null).entries.remove(0)
}

#[test]
fn a_manifest_has_nothing_redacted_and_nothing_that_the_cluster_assigned() {
    let plan =
        |patch: Value| Planner::default().plan(&deletion_of(&synced(with(config_map(&json!({})), &patch))), None);
    let service =
        plan(json!({"kind": "Service", "data": null, "spec": {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"]}}))
            .unwrap();
    assert_eq!(
        (&service["spec"], &service["metadata"]["uid"]),
        (&json!({}), &Value::Null)
    );
    assert!(service["metadata"]["annotations"][names::TRACKING_ID].is_string());
    assert_eq!(
        plan(json!({"kind": "Service", "spec": {"clusterIP": "None"}})).unwrap()["spec"]["clusterIP"],
        "None"
    );

    assert_eq!(
        plan(json!({"kind": "Secret", "data": {"a": "Yg=="}})),
        Err(Omission::Redacted)
    );
    assert_eq!(
        plan(json!({"data": {"app.ini": "port=1\npassword=hunter2"}})),
        Err(Omission::Redacted)
    );
    assert_eq!(
        plan(json!({"apiVersion": "batch/v1", "kind": "Job"})),
        Err(Omission::WouldRun)
    );
}

#[test]
fn what_a_restored_set_or_app_makes_is_left_to_it() {
    let automated = json!({"spec": {"syncPolicy": {"automated": {}}}});
    for (policy, expected) in [(automated, Some(Omission::ArgoCd)), (json!({}), None)] {
        let app = deletion_of(&with(generated(0), &policy));
        let object = Entry {
            app: Some(AppId::new("argocd", "app-0")),
            ..deletion_of(&synced(config_map(&json!({}))))
        };

        let mut planner = Planner::default();
        assert!(planner.plan(&app, None).is_ok());
        planner.note_back(&deletion_of(&set()));
        assert_eq!(planner.plan(&app, None), Err(Omission::Owner));
        planner.note_back(&app);
        assert_eq!(planner.plan(&object, None).err(), expected);
    }
}
