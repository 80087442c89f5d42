//! From a validated write to its entry.

use std::borrow::Cow;

use serde_json::Value;

use super::drift::Drift;
use super::guard;
use crate::admission::{Decision, Verb, Write};
use crate::argocd::{Declared, Writer, names};
use crate::entry::{Action, Change, Entry, Evidence, MAX_MARKS, Mark, OwnerChange, Role, State};
use crate::fields::{self, Difference, Digest, FieldSet, ManagedEntry, Object, Path, Shape};

const MAX_CHANGES: usize = 1000;
const MAX_OWNED_PATHS: usize = 100;
const MAX_OWNED_PATH_BYTES: usize = 2 << 10;
const MAX_MARKED_PATH_BYTES: usize = 1 << 10;

/// None if the write changes nothing.
pub(super) fn decide(write: &Write) -> Option<Decision> {
    match (write.request.operation, write.old(), write.request.object.as_ref()) {
        (Verb::Update, Some(old), Some(new)) if write.request.is_scale() => scale(write, old, new),
        (Verb::Update, Some(old), Some(new)) => update(write, old, new),
        (Verb::Create, _, Some(new)) => Some(create(write, new)),
        (Verb::Delete, Some(old), _) => delete(write, old),
        _ => None,
    }
}

fn is_noise(path: &Path) -> bool {
    path.as_annotation().is_some_and(names::is_bookkeeping) || path.is_under(&["status"])
}

fn declared_digest(write: &Write, object: &Object, declared: &Declared) -> Digest {
    write
        .snapshot
        .digest_key
        .of_fields(object, &declared.union(), names::is_bookkeeping)
}

fn state(write: &Write, object: &Object, declared: Digest) -> State {
    State::of(object, declared, &write.snapshot.digest_key)
}

/// Past the limit, declared changes are the ones to keep.
fn with_changes(entry: Entry, write: &Write, differences: &[Difference], declared: &[bool]) -> Entry {
    let mut listed: Vec<_> = differences.iter().zip(declared).collect();
    if listed.len() > MAX_CHANGES {
        listed.sort_by_key(|(_, declared)| !**declared);
        listed.truncate(MAX_CHANGES);
    }
    let redactor = write.redactor();
    let change = |(Difference { path, before, after }, declared): (&Difference, &bool)| Change {
        before: redactor.value(path, before.as_deref()),
        after: redactor.value(path, after.as_deref()),
        path: path.clone(),
        declared: *declared,
    };
    Entry {
        omitted: differences.len() - listed.len(),
        changes: listed.into_iter().map(change).collect(),
        ..entry
    }
}

fn create(write: &Write, new: &Object) -> Decision {
    let (shape, declared) = (Shape::of([new]), Declared::of(new));
    let mut differences = fields::diff(None, new, &shape);
    differences.retain(|difference| !is_noise(&difference.path));
    let flags: Vec<_> = differences
        .iter()
        .map(|difference| declared.covers(&difference.path, &shape))
        .collect();
    let entry = with_changes(write.entry(Action::Create), write, &differences, &flags);
    guard::judge(write, &Drift::default(), entry, || {
        let after = state(write, new, declared_digest(write, new, &declared));
        Evidence {
            after: Some(after),
            ..write.evidence(Role::Create, ())
        }
    })
}

fn delete(write: &Write, old: &Object) -> Option<Decision> {
    // The first deletion set the timestamp. A later one changes nothing that a writer set.
    if old.meta.terminating {
        return None;
    }
    let entry = Entry {
        last_state: Some(write.redactor().object(old)),
        ..write.entry(Action::Delete)
    };
    Some(guard::judge(write, &Drift::of_deletion(write), entry, || {
        let before = state(write, old, declared_digest(write, old, &Declared::of(old)));
        Evidence {
            before: Some(before),
            ..write.evidence(Role::Delete, ())
        }
    }))
}

fn update(write: &Write, old: &Object, new: &Object) -> Option<Decision> {
    let shape = Shape::of([old, new]);
    let mut differences = fields::diff(Some(old), new, &shape);
    differences.retain(|difference| !is_noise(&difference.path));
    let owners = owner_changes(old, new);
    if differences.is_empty() && owners.is_empty() {
        return None;
    }
    let changed = || differences.iter().map(|difference| &difference.path);
    // The records' own entries also give the keys of their lists, which matters for what a sync adds.
    let may_read_otherwise = owners.iter().any(|change| names::may_write_records(&change.manager));
    let same_records = !changed().any(|path| path.as_annotation() == Some(names::LAST_APPLIED))
        && (!may_read_otherwise || (write.writer != Writer::ArgoCd && Declared::has_same_standing(old, new)));
    let is = (!same_records).then(|| Declared::of(new));
    // Only the guard can deny, and it has no need of the rest unless the records themselves changed.
    let may_be_denied = same_records && guard::may_deny(write);
    let was = if may_be_denied {
        Declared::along(old, &changed().cloned().collect())
    } else {
        Declared::of(old)
    };
    // A sync declares what it adds. For anybody else, only what Argo CD declared before counts.
    let synced = is.as_ref().filter(|_| write.writer == Writer::ArgoCd);
    let covers = |path| was.covers(path, &shape) || synced.is_some_and(|is| is.covers(path, &shape));
    let flags: Vec<_> = changed().map(covers).collect();
    let drift = Drift::of_update(write, &differences, &flags, (&was, is.as_ref()), &shape);

    let entry = Entry {
        owners,
        ..with_changes(write.entry(Action::Update), write, &differences, &flags)
    };
    Some(guard::judge(write, &drift, entry, || {
        let was = if may_be_denied { Declared::of(old) } else { was };
        let role = if old.meta.terminating && !new.has_finalizers() {
            Role::Finalize
        } else {
            Role::Update
        };
        let before = declared_digest(write, old, &was);
        let is = is.or_else(|| may_read_otherwise.then(|| Declared::of(new)));
        let is = is.as_ref().or(flags.contains(&true).then_some(&was));
        Evidence {
            routine: routine(write, &was, &differences, &flags),
            before: Some(state(write, old, before)),
            after: Some(state(
                write,
                new,
                is.map_or(before, |is| declared_digest(write, new, is)),
            )),
            ..marked(write, role, &differences)
        }
    }))
}

/// A Scale is recorded as the change that it makes to its parent.
fn scale(write: &Write, old: &Object, new: &Object) -> Option<Decision> {
    let replicas = Path::of(["spec", "replicas"]);
    let [before, after] = [old, new].map(|scale| scale.get(&replicas).cloned().unwrap_or(Value::from(0)));
    if before == after {
        return None;
    }
    let path = replicas_path(write.subject).unwrap_or(replicas);
    let differences = [Difference {
        path,
        before: Some(Cow::Owned(before)),
        after: Some(Cow::Owned(after)),
    }];
    let (shape, declared) = (Shape::of([write.subject]), Declared::of(write.subject));
    let flags = differences
        .each_ref()
        .map(|difference| declared.covers(&difference.path, &shape));
    let entry = with_changes(write.entry(Action::Update), write, &differences, &flags);
    let [difference] = &differences;
    Some(guard::judge(
        write,
        &Drift::of_scale(write, difference, flags == [true], &shape),
        entry,
        || {
            let is_as_scaled = write.subject.meta.resource_version == old.meta.resource_version;
            Evidence {
                routine: routine(write, &declared, &differences, &flags),
                before: is_as_scaled
                    .then(|| state(write, write.subject, declared_digest(write, write.subject, &declared))),
                ..marked(write, Role::Scale, &differences)
            }
        },
    ))
}

/// A custom resource may keep its replicas anywhere. Whoever scaled it before owns just that path.
fn replicas_path(parent: &Object) -> Option<Path> {
    let scaler = parent
        .meta
        .managed_fields
        .iter()
        .find(|entry| entry.subresource == "scale")?;
    scaler.fields().last_path()
}

fn marked(write: &Write, role: Role, differences: &[Difference]) -> Evidence {
    let digest = |path: &Path, value: Option<&Value>, object: Option<&Object>| {
        // A new order is told by its keys, but a GET will find the list itself.
        let found = if value.is_some_and(Value::is_array) {
            object.and_then(|it| it.get(path))
        } else {
            value
        };
        Mark::digest(found, &write.snapshot.digest_key)
    };
    let redactor = write.redactor();
    let mark = |Difference { path, before, after }: &Difference| {
        // The ledger stores a mark's path, and the sidecar holds it. If it has a credential in it or is very long, the
        // value above that part is marked.
        let shown = redactor.path(path);
        let shared = path
            .steps()
            .iter()
            .zip(shown.steps())
            .take_while(|(step, shown)| step == shown);
        let mut above: Path = shared.map(|(step, _)| step.clone()).collect();
        while above.bytes() > MAX_MARKED_PATH_BYTES {
            above.pop();
        }
        if above != *path {
            return whole_value(write, above);
        }
        Mark {
            path: shown,
            before: digest(path, before.as_deref(), write.old()),
            after: digest(path, after.as_deref(), write.request.object.as_ref()),
        }
    };
    let intent: Vec<_> = differences
        .iter()
        .map(|difference| (&difference.path, &difference.after))
        .collect();
    Evidence {
        marks: differences.iter().take(MAX_MARKS).map(mark).collect(),
        ..write.evidence(role, intent)
    }
}

fn whole_value(write: &Write, path: Path) -> Mark {
    let digest =
        |object: Option<&Object>| Mark::digest(object.and_then(|it| it.get(&path)), &write.snapshot.digest_key);
    Mark {
        before: digest(write.old()),
        after: digest(write.request.object.as_ref()),
        path,
    }
}

/// Set when a controller rewrites fields that git is known to leave alone.
fn routine(write: &Write, declared: &Declared, differences: &[Difference], flags: &[bool]) -> Option<Digest> {
    let is_controller = matches!(write.writer, Writer::System | Writer::Other) && !write.is_by_person();
    let paths: Vec<_> = differences.iter().map(|difference| &difference.path).collect();
    (is_controller && declared.is_known() && !flags.contains(&true) && !write.is_application())
        .then(|| write.snapshot.digest_key.of((write.username(), paths)))
}

fn owner_changes(old: &Object, new: &Object) -> Vec<OwnerChange> {
    let change = |(old, new): (Option<&ManagedEntry>, Option<&ManagedEntry>)| {
        // The stamp note owns no field. The entries that it describes show what changed.
        if new.or(old)?.manager == names::STAMP_MANAGER {
            return None;
        }
        let [lost, gained] = ManagedEntry::moves(old, new).map(|moved| notable(&moved));
        let entry = new.or(old).filter(|_| !gained.is_empty() || !lost.is_empty())?;
        Some(OwnerChange {
            manager: entry.manager.to_string(),
            operation: entry.operation.to_string(),
            gained,
            lost,
        })
    };
    ManagedEntry::paired(&old.meta.managed_fields, &new.meta.managed_fields)
        .into_iter()
        .filter_map(change)
        .collect()
}

fn notable(set: &FieldSet) -> Vec<Path> {
    let mut found = Vec::new();
    set.visit_outline(|path, beneath| {
        // Whoever sets the first key of a map owns the map too, which tells a reader nothing.
        let is_container = !beneath.is_leaf() && path.steps().last().is_some_and(|step| step.as_field().is_some());
        let is_annotations = path.steps().len() == 2 && path.is_under(&["metadata", "annotations"]);
        let has_room = found.len() < MAX_OWNED_PATHS && path.bytes() <= MAX_OWNED_PATH_BYTES;
        if has_room && !is_container && !is_annotations && !is_noise(path) {
            found.push(path.clone());
        }
    });
    found
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::admission::Request;
    use crate::argocd::names;
    use crate::decide::validate;
    use crate::testing::{ALICE, ARGOCD, Case, OPERATOR, config_map, synced};

    #[test]
    fn an_edit_names_who_and_what_and_whether_git_declares_it() {
        let old = synced(config_map(&json!({"a": "1"})));
        let mut new = old.clone();
        new["data"] = json!({"a": "2", "b": "3"});
        let entry = json!(Case::new().validate(ALICE, &old, &new).entries[0]);
        assert_eq!(
            (&entry["user"], &entry["app"], &entry["drift"]),
            (&json!(ALICE), &json!("argocd/shop"), &json!(true))
        );
        assert_eq!(
            entry["changes"],
            json!([
                {"path": "data.a", "before": "1", "after": "2", "declared": true},
                {"path": "data.b", "before": null, "after": "3", "declared": false},
            ])
        );
    }

    #[test]
    fn a_secret_inside_another_object_is_redacted() {
        let holding = |value| {
            let mut object = config_map(&json!({}));
            object["spec"] = json!({"manifest": {"kind": "Secret", "data": {"config": value}}});
            synced(object)
        };
        for old in [json!(null), holding("hunter2")] {
            let entry = json!(Case::new().validate(ALICE, &old, &holding("hunter3")).entries[0]).to_string();
            assert!(
                entry.contains("spec.manifest.data.config") && !entry.contains("hunter"),
                "{entry}"
            );
        }
    }

    #[test]
    fn a_secret_beside_a_value_too_deep_to_parse_is_redacted() {
        let holding = |value| {
            let mut object = config_map(&json!({}));
            object["spec"] = json!({"manifest": {"kind": "Secret", "data": {"config": value}}, "deep": "HOLE"});
            synced(object)
        };
        let (case, deep) = (Case::new(), format!(r#""deep":{}{}"#, "[".repeat(200), "]".repeat(200)));
        let review = case
            .review(ALICE, &holding("hunter2"), &holding("hunter3"))
            .replace(r#""deep":"HOLE""#, &deep);
        let decision = validate(
            &Request::parse(review.as_bytes()).unwrap(),
            None,
            &case.snapshot(),
            case.now,
        );
        let entry = json!(decision.entries[0]).to_string();
        assert!(
            entry.contains("spec.manifest.data.config") && !entry.contains("hunter"),
            "{entry}"
        );
    }

    #[test]
    fn no_ops_dry_runs_and_unmanaged_objects_leave_no_entry() {
        let (old, new) = (
            synced(config_map(&json!({"a": "1"}))),
            synced(config_map(&json!({"a": "2"}))),
        );
        assert_eq!(Case::new().validate(ALICE, &old, &old).entries, []);
        assert_eq!(Case::new().dry_run().validate(ALICE, &old, &new).entries, []);
        assert_eq!(Case::new().validate(ALICE, &config_map(&json!({})), &new).entries, []);
    }

    #[test]
    fn the_sync_that_adopts_an_object_is_recorded_with_its_origin() {
        let mut case = Case::new();
        case.app["operation"] = json!({"initiatedBy": {"username": "bob"}, "sync": {"revision": "abc"}});
        let entries = case
            .validate(ARGOCD, &config_map(&json!({})), &synced(config_map(&json!({"a": "1"}))))
            .entries;
        assert_eq!(json!(entries[0].sync), json!({"revision": "abc", "startedBy": "bob"}));
        assert!(!entries[0].drift);
    }

    #[test]
    fn a_change_of_owners_is_recorded() {
        let mut old = synced(config_map(&json!({"a": "1"})));
        let mut new = old.clone();
        let entry = |manager| json!([{"manager": manager, "operation": "Update", "fieldsV1": {"f:data": {"f:a": {}}}}]);
        (old["metadata"]["managedFields"], new["metadata"]["managedFields"]) = (entry("helm"), entry("flux"));
        let entry = &Case::new().validate(ALICE, &old, &new).entries[0];
        assert_eq!(entry.manager.as_deref(), Some("flux"));
        assert_eq!(
            json!(entry.owners),
            json!([
                {"manager": "flux", "operation": "Update", "gained": ["data.a"], "lost": []},
                {"manager": "helm", "operation": "Update", "gained": [], "lost": ["data.a"]},
            ])
        );
    }

    #[test]
    fn taking_a_bookkeeping_annotation_from_the_apply_entry_is_no_drift() {
        let owning = |data: Value, annotations: Value| {
            let mut object = synced(config_map(&data));
            let fields = json!({"f:data": {"f:a": {}}, "f:metadata": {"f:annotations": annotations}});
            object["metadata"]["managedFields"] =
                json!([{"manager": names::SYNC_MANAGER, "operation": "Apply", "fieldsV1": fields}]);
            object["metadata"]["annotations"]
                .as_object_mut()
                .unwrap()
                .remove(names::LAST_APPLIED);
            object
        };
        let old = owning(
            json!({"a": "1"}),
            json!({"f:note": {}, format!("f:{}", names::REFRESH): {}}),
        );
        let new = owning(json!({"a": "1", "b": "2"}), json!({"f:note": {}}));
        let decision = Case::with("guard: deny").validate(ALICE, &old, &new);
        assert_eq!((decision.denial, decision.entries[0].drift), (None, false));
    }

    #[test]
    fn a_list_that_a_sync_restores_is_declared() {
        let mut new = config_map(&json!({}));
        new["spec"] = json!({"size": 1, "routes": [{"host": "a"}]});
        let mut new = synced(new);
        let mut old = new.clone();
        old["spec"] = json!({"size": 1});
        let entry = |spec| json!([{"manager": names::SYNC_MANAGER, "fieldsV1": {"f:spec": spec}}]);
        old["metadata"]["managedFields"] = entry(json!({"f:size": {}}));
        new["metadata"]["managedFields"] = entry(json!({"f:size": {}, "f:routes": {r#"k:{"host":"a"}"#: {}}}));
        let [change] = &Case::new().validate(ARGOCD, &old, &new).entries[0].changes.clone()[..] else {
            panic!()
        };
        assert_eq!(
            (change.path.to_string().as_str(), change.declared),
            ("spec.routes[host=a]", true)
        );
    }

    #[test]
    fn a_deep_manifest_declares_the_same_in_every_mode() {
        let mut old = synced(config_map(&json!({"a": "1"})));
        let manifest = format!(
            r#"{{"data":{{"a":"1"}},"spec":{}1{}}}"#,
            r#"{"a":"#.repeat(200),
            "}".repeat(200)
        );
        old["metadata"]["annotations"][names::LAST_APPLIED] = manifest.into();
        let mut new = old.clone();
        new["data"]["a"] = json!("2");
        for mode in ["guard: warn", "guard: deny"] {
            assert!(Case::with(mode).validate(ALICE, &old, &new).entries[0].drift, "{mode}");
        }
    }

    #[test]
    fn a_long_name_is_not_repeated_for_each_field_nor_marked() {
        let name = "n".repeat(100_000);
        for fields in [1, 1000] {
            let version = |value: u8, manager: &str| {
                let mut object = synced(config_map(&json!({})));
                object["spec"] = json!({&name: (0..fields).map(|n| (n.to_string(), value)).collect::<Value>()});
                let owned: Value = (0..fields).map(|n| (format!("f:{n}"), json!({}))).collect();
                let owned = json!({"f:spec": {format!("f:{name}"): owned}});
                object["metadata"]["managedFields"] = json!([{"manager": manager, "fieldsV1": owned}]);
                object
            };
            let entry = &Case::new()
                .validate(ALICE, &version(1, "helm"), &version(2, "kubectl"))
                .entries[0];
            assert!((1..=2).contains(&json!(entry).to_string().matches(&name).count()));
            assert_eq!(entry.evidence.as_ref().unwrap().marks[0].path.to_string(), "spec");
        }
    }

    #[test]
    fn only_a_controllers_undeclared_write_is_routine() {
        let is_routine = |user, key: &str| {
            let old = synced(config_map(&json!({"a": "1"})));
            let mut new = old.clone();
            new["data"][key] = json!("2");
            Case::new().validate(user, &old, &new).entries[0]
                .evidence
                .as_ref()
                .unwrap()
                .routine
                .is_some()
        };
        assert_eq!(
            [
                is_routine(OPERATOR, "b"),
                is_routine(OPERATOR, "a"),
                is_routine(ALICE, "b")
            ],
            [true, false, false]
        );
    }
}
