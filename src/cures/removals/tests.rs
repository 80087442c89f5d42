//! The decisions, from reviews. `e2e/scenarios/removals` holds them against a real API server.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::note::StampNote;
use super::{IDLE_SYNCS, SWITCH};
use crate::admission::Decision;
use crate::argocd::{Declared, names};
use crate::entry::Action;
use crate::fields::{FieldSet, Object, Path, Shape, arbitrary, diff_values};
use crate::testing::{ALICE, ARGOCD, Case, config_map, synced};

pub(super) const INSTALLED: &str = "2027-01-01T00:00:00Z";
pub(super) const SYNCED: &str = "2027-01-02T00:00:00Z";
pub(super) const LATER: &str = "2027-01-03T00:00:00Z";

pub(super) fn paths_of(manifest: &Value) -> FieldSet {
    let mut set = FieldSet::of_value(manifest, &Shape::default());
    for field in ["apiVersion", "kind", "metadata"] {
        set.remove(&Path::of([field]));
    }
    set
}

/// The entry of a manager that wrote `manifest`.
pub(super) fn entry(manager: &str, time: &str, manifest: &Value) -> Value {
    let operation = if manager == names::SYNC_MANAGER {
        "Apply"
    } else {
        "Update"
    };
    json!({"manager": manager, "operation": operation, "time": time, "fieldsV1": paths_of(manifest)})
}

/// The object with the app's mark and these managers, and no last-applied annotation.
pub(super) fn owned(object: &Value, entries: &[Value]) -> Value {
    let mut object = synced(object.clone());
    Path::annotation(names::LAST_APPLIED).remove(&mut object);
    object["metadata"]["managedFields"] = entries.into();
    object
}

/// The two objects of a server-side apply that drops fields, all of which `other` also owns.
fn apply(other: &Value, was: &Value, now: &Value) -> (Value, Value) {
    let with = |manifest| owned(was, &[entry(names::SYNC_MANAGER, SYNCED, manifest), other.clone()]);
    (with(was), with(now))
}

fn dropping_b(manager: &str, time: &str) -> (Value, Value) {
    let was = config_map(&json!({"a": "1", "b": "2"}));
    apply(&entry(manager, time, &was), &was, &config_map(&json!({"a": "1"})))
}

pub(super) fn deployment(pod: &Value) -> Value {
    let metadata = json!({"name": "web", "namespace": "shop", "uid": "d-1", "resourceVersion": "1"});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": {"spec": pod}}})
}

pub(super) fn secret(field: &str, keys: &Value) -> Value {
    let metadata = json!({"name": "keys", "namespace": "shop", "uid": "s-1", "resourceVersion": "1"});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, field: keys})
}

pub(super) fn syncing(config: &str) -> Case {
    let mut case = Case::with(config);
    case.request["options"] = json!({"fieldManager": names::SYNC_MANAGER});
    case
}

pub(super) fn replacing() -> Case {
    let mut case = Case::new();
    case.app["operation"] = json!({"sync": {"syncOptions": ["Replace=true"]}});
    case
}

pub(super) fn messages(decision: &Decision) -> String {
    decision
        .entries
        .iter()
        .map(|entry| entry.message.as_str())
        .collect::<Vec<_>>()
        .join("\n")
}

fn pruned(decision: &Decision) -> Vec<Path> {
    let prunes = decision.entries.iter().filter(|entry| entry.action == Action::Prune);
    prunes
        .flat_map(|entry| &entry.changes)
        .map(|change| change.path.clone())
        .collect()
}

#[test]
fn an_object_whose_paths_would_fill_the_memory_is_left_alone() {
    let prunes = |name_length: usize| {
        let leaves: Value = (0..1000).map(|n| (n.to_string(), 1)).collect();
        let mut was = config_map(&json!({"a": "1", "b": "2"}));
        was["spec"] = json!({"n".repeat(name_length): leaves});
        let mut now = was.clone();
        now["data"] = json!({"a": "1"});
        let (old, new) = apply(&entry("helm", INSTALLED, &was), &was, &now);
        pruned(&syncing("").mutate(ARGOCD, &old, &new).1).len()
    };
    assert_eq!([prunes(100), prunes(100_000)], [1, 0]);
}

#[test]
fn a_prune_names_the_path_and_the_evidence() {
    let (old, new) = dropping_b("helm", INSTALLED);
    let (object, decision) = syncing("").mutate(ARGOCD, &old, &new);
    assert_eq!(object["data"], json!({"a": "1"}));
    assert_eq!(
        decision.entries[0].message,
        "Pruned data.b from ConfigMap shop/settings: declared in Argo CD's Apply entry in managedFields, but not by this sync"
    );
}

#[test]
fn an_active_manager_blocks_the_removal_and_is_named() {
    for (manager, time) in [("widget-operator", INSTALLED), ("helm", LATER)] {
        let (old, new) = dropping_b(manager, time);
        let (object, decision) = syncing("").mutate(ARGOCD, &old, &new);
        assert_eq!(object["data"], new["data"]);
        assert!(
            messages(&decision).ends_with(&format!("but \"{manager}\" also owns it")),
            "{decision:?}"
        );
    }
}

#[test]
fn only_argo_cds_own_syncs_are_touched() {
    let (old, new) = dropping_b("helm", INSTALLED);
    assert!(
        syncing("").mutate(ALICE, &old, &new).1.patch.is_none(),
        "anybody can use the manager's name"
    );
    assert!(
        Case::new().mutate(ARGOCD, &old, &new).1.patch.is_none(),
        "a migration names no manager"
    );
    assert!(
        replacing().mutate(ARGOCD, &old, &new).1.patch.is_none(),
        "nor is a migration a Replace"
    );
}

#[test]
fn what_one_app_declared_is_not_dropped_by_another() {
    let (old, mut new) = dropping_b("helm", INSTALLED);
    new["metadata"]["annotations"][names::TRACKING_ID] = "other:/ConfigMap:shop/settings".into();
    let (object, decision) = syncing("").mutate(ARGOCD, &old, &new);
    assert!(
        object["data"] == new["data"] && messages(&decision).ends_with("has this object too"),
        "{decision:?}"
    );
}

#[test]
fn observe_records_what_it_would_do_and_off_does_nothing() {
    let (old, mut new) = dropping_b("helm", INSTALLED);
    let (object, decision) = syncing("removals: observe").mutate(ARGOCD, &old, &new);
    assert!(object == new && decision.entries[0].observed && messages(&decision).starts_with("Would prune data.b"));
    assert_eq!(
        json!(syncing("removals: off").mutate(ARGOCD, &old, &new).1),
        json!(Decision::default())
    );
    new["metadata"]["annotations"][SWITCH] = "off".into();
    assert_eq!(
        json!(syncing("").mutate(ARGOCD, &old, &new).1),
        json!(Decision::default())
    );
}

#[test]
fn ignored_paths_and_managers_are_left_alone() {
    let (old, new) = dropping_b("helm", INSTALLED);
    for (rule, value) in [
        ("jsonPointers", "/data/b"),
        ("jqPathExpressions", ".data"),
        ("managedFieldsManagers", "helm"),
    ] {
        let mut case = syncing("");
        case.app["spec"]["ignoreDifferences"] = json!([{"kind": "ConfigMap", rule: [value]}]);
        assert_eq!(case.mutate(ARGOCD, &old, &new).0["data"], new["data"], "{rule}");
    }
}

#[test]
fn an_entry_that_cannot_be_read_might_own_anything() {
    let (old, mut new) = dropping_b("helm", INSTALLED);
    let unreadable = json!({"manager": "x", "fieldsV1": {"i:0": {}}});
    new["metadata"]["managedFields"]
        .as_array_mut()
        .unwrap()
        .push(unreadable);
    assert!(syncing("").mutate(ARGOCD, &old, &new).1.patch.is_none());
}

#[test]
fn a_client_side_self_heal_that_takes_a_path_from_the_apply_entry_drops_nothing() {
    let (old, mut new) = dropping_b("helm", INSTALLED);
    let mut healed = entry("x", LATER, &json!({"data": {"b": "2"}}));
    healed["manager"] = names::SYNC_MANAGER.into();
    new["metadata"]["managedFields"].as_array_mut().unwrap().push(healed);
    assert!(syncing("").mutate(ARGOCD, &old, &new).1.patch.is_none());
}

#[test]
fn a_default_that_came_back_is_no_leftover() {
    let live = deployment(&json!({"dnsPolicy": "ClusterFirst", "containers": [{"name": "web"}]}));
    let other = entry("widget-operator", INSTALLED, &json!({"spec": {"paused": true}}));
    let (old, new) = apply(&other, &live, &deployment(&json!({"containers": [{"name": "web"}]})));
    assert_eq!(
        json!(syncing("").mutate(ARGOCD, &old, &new).1),
        json!(Decision::default())
    );
}

#[test]
fn a_diff_does_not_take_a_lost_zero_value_for_a_removal() {
    let mut old = synced(deployment(
        &json!({"priorityClassName": "", "tty": false, "hostPID": true}),
    ));
    old["spec"]["template"]["spec"]["priorityClassName"] = "injected".into();
    let mut new = old.clone();
    let sent = deployment(&json!({"containers": [{"name": "web"}]}));
    new["metadata"]["managedFields"] = json!([entry(names::SYNC_MANAGER, SYNCED, &sent)]);
    let (object, decision) = syncing("").dry_run().mutate(ARGOCD, &old, &new);
    assert_eq!(
        object["spec"]["template"]["spec"],
        json!({"priorityClassName": "injected", "tty": false})
    );
    assert!(decision.entries.is_empty() && object["metadata"] == new["metadata"]);
}

#[test]
fn a_list_that_gains_a_repeated_key_has_dropped_nothing() {
    let with_env = |env| deployment(&json!({"containers": [{"name": "web", "env": env}]}));
    let once = with_env(json!([{"name": "A", "value": "1"}, {"name": "B"}]));
    let entries = [entry(names::SYNC_MANAGER, SYNCED, &once)];
    let mut new = synced(with_env(
        json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}, {"name": "B"}]),
    ));
    new["metadata"]["managedFields"] = json!(entries);
    assert!(
        syncing("")
            .mutate(ARGOCD, &owned(&once, &entries), &new)
            .1
            .patch
            .is_none()
    );
}

#[test]
fn no_patch_or_entry_has_a_secrets_value() {
    const VALUE: &str = "aHVudGVyMg==";
    let keys = json!({"a": VALUE, "b": VALUE});
    let live = secret("data", &keys);
    let client_side = |keys| {
        let mut object = synced(secret("stringData", keys));
        object["data"] = live["data"].clone();
        object.as_object_mut().unwrap().remove("stringData");
        object
    };
    let server_side = |keys| {
        owned(
            &live,
            &[entry(names::SYNC_MANAGER, SYNCED, &secret("stringData", keys))],
        )
    };
    let replaced = owned(&live, &[entry(names::CONTROLLER_MANAGER, SYNCED, &live)]);
    let one = json!({"a": VALUE});
    for (case, old, new) in [
        (syncing(""), client_side(&keys), client_side(&one)),
        (syncing(""), server_side(&keys), server_side(&one)),
        (replacing(), client_side(&keys), replaced),
    ] {
        let decision = case.mutate(ARGOCD, &old, &new).1;
        assert!(
            decision.patch.is_some() && !json!(decision).to_string().contains(VALUE),
            "{decision:?}"
        );
    }
}

#[test]
fn removing_an_item_does_not_put_its_neighbours_in_the_patch() {
    let env = [json!({"name": "OLD"}), json!({"name": "PASSWORD", "value": "hunter2"})];
    let with_env = |env: &[Value]| deployment(&json!({"containers": [{"name": "web", "env": env}]}));
    let (old, new) = apply(
        &entry("helm", INSTALLED, &with_env(&env)),
        &with_env(&env),
        &with_env(&env[1..]),
    );
    let patch = syncing("").mutate(ARGOCD, &old, &new).1.patch.unwrap().to_string();
    assert!(
        patch.contains("/containers/0/env/0") && !patch.contains("hunter2"),
        "{patch}"
    );
}

pub(super) fn replaced(object: &Value) -> Value {
    owned(object, &[entry(names::CONTROLLER_MANAGER, SYNCED, object)])
}

#[test]
fn a_replace_is_not_stamped_where_argo_cd_would_then_differ_for_ever() {
    let mut claims = deployment(&json!({"containers": [{"name": "web"}]}));
    (claims["kind"], claims["spec"]["volumeClaimTemplates"]) = (json!("StatefulSet"), json!([{"spec": {}}]));
    let mut custom = config_map(&json!({"a": "1"}));
    custom["apiVersion"] = "example.com/v1".into();
    let too_many_keys = config_map(&(0..1000).map(|number| (format!("{number:0253}"), "")).collect());
    for object in [claims, custom, too_many_keys] {
        assert!(
            replacing()
                .mutate(ARGOCD, &Value::Null, &replaced(&object))
                .1
                .patch
                .is_none(),
            "{}",
            object["kind"]
        );
    }
}

#[test]
fn the_breaker_counts_only_idle_syncs_in_a_row() {
    let mut case = replacing();
    let mut live = case
        .mutate(ARGOCD, &Value::Null, &replaced(&config_map(&json!({"a": "1"}))))
        .0;
    let mut sync = |status: &str, value: &str| {
        case.app["status"]["resources"] =
            json!([{"kind": "ConfigMap", "namespace": "shop", "name": "settings", "status": status}]);
        live = case
            .mutate(ARGOCD, &live, &replaced(&config_map(&json!({"a": value}))))
            .0;
        let annotations = &live["metadata"]["annotations"];
        (
            annotations[IDLE_SYNCS].as_str().unwrap_or("0").parse().unwrap(),
            annotations[names::LAST_APPLIED].is_string(),
        )
    };
    let steps = [
        ("OutOfSync", "1", (1, true)),
        ("Synced", "1", (0, true)),
        ("OutOfSync", "1", (1, true)),
        ("OutOfSync", "2", (0, true)),
        ("OutOfSync", "2", (1, true)),
        ("OutOfSync", "2", (2, true)),
        ("OutOfSync", "2", (3, false)),
        ("Synced", "3", (3, false)),
    ];
    for (status, value, expected) in steps {
        assert_eq!(sync(status, value), expected);
    }
}

#[test]
fn a_sync_that_keeps_failing_is_let_through_unpruned() {
    let mut case = syncing("");
    let (old, new) = dropping_b("helm", INSTALLED);
    case.app["status"]["operationState"] = json!({"phase": "Running", "retryCount": 3});
    let (object, decision) = case.mutate(ARGOCD, &old, &new);
    assert!(object["data"] == new["data"] && messages(&decision).contains("the sync has failed 3 times"));
}

/// Every field that any of them sets. Where they disagree, the first wins.
fn overlaid(manifests: [&Value; 3]) -> Value {
    let mut object = manifests[0].clone();
    for manifest in manifests {
        for path in paths_of(manifest).paths() {
            if path.get(&object).is_none() {
                path.set(&mut object, path.get(manifest).unwrap().clone());
            }
        }
    }
    object
}

/// A write in which nothing has been removed yet, in any pairing of the two records.
#[derive(Debug)]
struct RandomSync {
    was: Value,
    now: Value,
    operators: Value,
    old: Value,
    new: Value,
    is_dry: bool,
}

impl RandomSync {
    fn mutate(&self, new: &Value) -> (Value, Decision) {
        let case = if self.is_dry {
            syncing("").dry_run()
        } else {
            syncing("")
        };
        case.mutate(ARGOCD, &self.old, new)
    }
}

fn sync() -> impl Strategy<Value = RandomSync> {
    let manifest = || arbitrary::pod_spec().prop_map(|pod| deployment(&pod));
    let operators = prop_oneof![Just(deployment(&json!({"hostname": "a"}))), manifest()];
    (manifest(), manifest(), operators, any::<[bool; 3]>()).prop_map(|(was, now, operators, modes)| {
        let live = overlaid([&now, &was, &operators]);
        let recorded = |manifest: &Value, annotation_is_the_record: bool| {
            let mut entries = vec![
                entry("helm", INSTALLED, &was),
                entry("widget-operator", INSTALLED, &operators),
            ];
            let mut record = entry(names::SYNC_MANAGER, SYNCED, manifest);
            if annotation_is_the_record {
                record["operation"] = "Update".into();
            }
            entries.push(record);
            let mut object = owned(&live, &entries);
            if annotation_is_the_record {
                object["metadata"]["annotations"] = synced(manifest.clone())["metadata"]["annotations"].take();
            }
            object
        };
        RandomSync {
            old: recorded(&was, modes[0]),
            new: recorded(&now, modes[1]),
            was,
            now,
            operators,
            is_dry: modes[2],
        }
    })
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn a_pruned_path_was_declared_before_and_is_not_now(sync in sync()) {
        let (object, decision) = sync.mutate(&sync.new);
        let was = paths_of(&sync.was);
        let now = paths_of(&sync.now);
        let operators = paths_of(&sync.operators);
        let changes = diff_values(&sync.new["spec"], &object["spec"], &Shape::default());
        for change in &changes {
            let path: Path = format!("spec.{}", change.path).parse().unwrap();
            prop_assert!(change.after.is_none(), "{path} was changed, not removed");
            prop_assert!(was.touches(&path) && !now.touches(&path) && !operators.touches(&path), "{path}");
        }
        prop_assert_eq!(pruned(&decision).is_empty(), changes.is_empty() || sync.is_dry);
    }

    /// `Case::mutate` applies the patch. One that did not apply would have been dropped, and the path kept.
    #[test]
    fn every_patch_applies_and_takes_all_that_nobody_else_owns(sync in sync()) {
        let has_annotation = |object: &Value| object["metadata"]["annotations"][names::LAST_APPLIED].is_string();
        let is_left_to_kubectl = has_annotation(&sync.new) && (has_annotation(&sync.old) || sync.is_dry);
        prop_assume!(!is_left_to_kubectl);
        let (object, _) = sync.mutate(&sync.new);
        let now = paths_of(&sync.now);
        let operators = paths_of(&sync.operators);
        for path in paths_of(&sync.was).paths() {
            let mut above = Path::default();
            let is_kept = now.touches(&path) || operators.touches(&path) || path.steps().iter().any(|step| {
                above.push(step.clone());
                step.as_field().is_none() && !now.touches(&above) && operators.touches(&above)
            });
            prop_assert_eq!(path.get(&object).is_some(), is_kept, "{}", path);
        }
    }

    #[test]
    fn the_same_sync_again_changes_nothing(sync in sync()) {
        prop_assume!(!sync.is_dry);
        let (once, _) = sync.mutate(&sync.new);
        let again = syncing("").mutate(ARGOCD, &once, &once).1;
        prop_assert!(again.patch.is_none() && again.entries.is_empty(), "{again:?}");
    }

    #[test]
    fn a_stamp_leaves_the_declared_set_and_active_managers_as_they_were(sync in sync()) {
        let (object, _) = sync.mutate(&sync.new);
        let declared = |object: &Value| Declared::of(&Object::parse(&object.to_string()).unwrap());
        prop_assert_eq!(declared(&object), declared(&sync.new));
        let entries = object["metadata"]["managedFields"].as_array().unwrap();
        prop_assert!(entries.contains(&entry("widget-operator", INSTALLED, &sync.operators)));
    }

    #[test]
    fn a_replaces_stamp_declares_only_what_the_manifest_has(pod in arbitrary::pod_spec()) {
        let new = replaced(&deployment(&pod));
        let (once, _) = replacing().mutate(ARGOCD, &Value::Null, &new);
        let stamp = StampNote::of(&Object::parse(&once.to_string()).unwrap()).declared_beyond_annotation;
        prop_assert!(stamp.paths().iter().all(|path| path.get(&new).is_some()));
        let mut again = once.clone();
        Path::annotation(names::LAST_APPLIED).remove(&mut again);
        prop_assert_eq!(&replacing().mutate(ARGOCD, &once, &again).0, &once);
    }
}
