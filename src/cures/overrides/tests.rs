use proptest::prelude::*;
use serde_json::{Value, json};

use super::PARENT_LINE;
use crate::argocd::names;
use crate::fields::{Path, arbitrary};
use crate::testing::{ALICE, APPLICATION_SET, ARGOCD, Case, UPDATER, application, synced};

const IMAGE_LIST: &str = "argocd-image-updater.argoproj.io/image-list";

/// One Application, and the webhook in front of it.
struct LiveApp {
    case: Case,
    object: Value,
    messages: Vec<String>,
}

/// What an owner renders: `source` merged into the one source, and the updater's annotation.
fn template(source: &Value) -> Value {
    let mut app = application("web");
    app["metadata"]["annotations"] = json!({IMAGE_LIST: "a.io/web, a.io/db"});
    json_patch::merge(&mut app["spec"]["source"], source);
    app
}

fn images(list: &[&str]) -> Value {
    json!({"kustomize": {"images": list}})
}

fn parameters(list: &[(&str, &str)]) -> Value {
    json!({"helm": {"parameters": list.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<_>>()}})
}

impl LiveApp {
    fn new(object: &Value) -> Self {
        Self {
            case: Case::new(),
            object: object.clone(),
            messages: Vec::new(),
        }
    }

    /// Whether anything was stored.
    fn put(&mut self, user: &str, object: &Value) -> bool {
        let (patched, decision) = self.case.mutate(user, &self.object, object);
        self.messages
            .extend(decision.entries.into_iter().map(|entry| entry.message));
        std::mem::replace(&mut self.object, patched) != self.object
    }

    fn merge(&mut self, user: &str, patch: &Value) {
        let mut object = self.object.clone();
        json_patch::merge(&mut object, patch);
        self.put(user, &object);
    }

    fn set(&mut self, user: &str, source: &Value) {
        self.merge(user, &json!({"spec": {"source": source}}));
    }

    fn note(&self) -> Option<&str> {
        Path::annotation(names::OVERRIDES).get(&self.object)?.as_str()
    }

    #[track_caller]
    fn assert_source(&self, expected: &Value) {
        assert_eq!(self.object["spec"]["source"], template(expected)["spec"]["source"]);
    }
}

/// An app whose template has `a.io/web:1`, overridden to 2, after its owner has written once.
fn overridden() -> (LiveApp, Value) {
    let template = template(&images(&["a.io/web:1"]));
    let mut live = LiveApp::new(&template);
    live.set(UPDATER, &images(&["a.io/web:2"]));
    live.put(APPLICATION_SET, &template);
    (live, template)
}

#[test]
fn the_owner_cannot_put_the_old_image_back_and_nothing_is_said_twice() {
    let (mut live, template) = overridden();
    assert!(!live.put(APPLICATION_SET, &template));
    live.assert_source(&images(&["a.io/web:2"]));
    assert_eq!(live.messages, ["Override of a.io/web started: a.io/web:2"]);
}

#[test]
fn an_undone_write_leaves_the_field_owners_alone_too() {
    let (mut live, mut template) = overridden();
    live.object["metadata"]["managedFields"] = json!([{"manager": "updater"}]);
    template["metadata"]["managedFields"] = json!([{"manager": "owner"}]);
    assert!(!live.put(APPLICATION_SET, &template));
}

#[test]
fn a_template_that_really_changed_wins() {
    let (mut live, _) = overridden();
    live.put(APPLICATION_SET, &template(&images(&["a.io/web:3"])));
    live.assert_source(&images(&["a.io/web:3"]));
    assert_eq!(live.note(), None);
}

#[test]
fn a_missing_block_is_made_unless_the_source_changed_tool() {
    let mut live = LiveApp::new(&template(&json!({})));
    live.set(UPDATER, &images(&["a.io/web@sha256:ab"]));
    live.put(APPLICATION_SET, &template(&json!({})));
    live.assert_source(&images(&["a.io/web@sha256:ab"]));
    live.put(APPLICATION_SET, &template(&parameters(&[("a", "b")])));
    live.assert_source(&parameters(&[("a", "b")]));
}

#[test]
fn an_empty_plugin_block_is_a_change_of_tool() {
    let (mut live, _) = overridden();
    live.put(APPLICATION_SET, &template(&json!({"plugin": {}})));
    live.assert_source(&json!({"plugin": {}}));
}

#[test]
fn a_write_that_is_bound_to_conflict_is_not_recorded() {
    let (mut live, mut stale) = overridden();
    stale["metadata"]["resourceVersion"] = "0".into();
    live.put(ARGOCD, &stale);
    assert_eq!(live.messages.len(), 1, "{:?}", live.messages);
}

#[test]
fn a_note_that_would_make_the_write_fail_is_left_out() {
    let mut large = template(&json!({}));
    large["metadata"]["annotations"]["padding"] = "x".repeat((256 << 10) - 100).into();
    let mut live = LiveApp::new(&large);
    live.set(UPDATER, &images(&["a.io/web:2"]));
    assert_eq!((live.note(), live.messages.len()), (None, 0));
}

#[test]
fn a_displaced_entry_stays_away_until_it_changes() {
    let mut live = LiveApp::new(&template(&images(&["web:1", "proxy:1"])));
    live.set(UPDATER, &images(&["a.io/web:2", "proxy:1"]));
    live.put(APPLICATION_SET, &template(&images(&["web:1", "proxy:2"])));
    live.assert_source(&images(&["a.io/web:2", "proxy:2"]));
    live.put(APPLICATION_SET, &template(&images(&["web:3"])));
    live.assert_source(&images(&["web:3"]));
}

#[test]
fn an_images_name_and_tag_end_together() {
    let rendered = |tag| template(&parameters(&[("image.tag", tag)]));
    let mut live = LiveApp::new(&rendered("1"));
    live.set(UPDATER, &parameters(&[("image.tag", "2"), ("image.name", "a.io/web")]));
    live.put(APPLICATION_SET, &rendered("1"));
    live.assert_source(&parameters(&[("image.tag", "2"), ("image.name", "a.io/web")]));
    live.put(APPLICATION_SET, &rendered("3"));
    assert_eq!(live.object, rendered("3"));
}

#[test]
fn an_override_follows_its_source() {
    let web = json!({"repoURL": "r", "path": "web"});
    let values = json!({"repoURL": "r", "ref": "values"});
    let with = |sources: Value| {
        let mut app = template(&json!({}));
        json_patch::merge(&mut app["spec"], &json!({"source": null, "sources": sources}));
        app
    };
    let updated = json!({"repoURL": "r", "path": "web", "kustomize": {"images": ["a.io/web:2"]}});
    let mut live = LiveApp::new(&with(json!([web])));
    live.put(UPDATER, &with(json!([updated])));
    live.put(APPLICATION_SET, &with(json!([values, web])));
    assert_eq!(live.object["spec"]["sources"], json!([values, updated]));
    live.put(APPLICATION_SET, &with(json!([values])));
    assert_eq!(live.messages[1], "Override of a.io/web ended: its source is gone");
}

#[test]
fn an_updaters_stale_copy_pins_and_drops_nothing_else() {
    let (mut live, _) = overridden();
    live.put(
        APPLICATION_SET,
        &template(&json!({"targetRevision": "v2", "kustomize": {"images": ["a.io/web:1", "proxy:2"]}})),
    );
    live.put(UPDATER, &template(&images(&["proxy:1", "a.io/db:5"])));
    live.assert_source(
        &json!({"targetRevision": "v2", "kustomize": {"images": ["a.io/web:2", "proxy:2", "a.io/db:5"]}}),
    );
    assert!(!live.note().unwrap().contains("proxy"));
}

#[test]
fn a_person_replaces_or_ends_an_override_but_starts_none() {
    let (mut live, template) = overridden();
    live.set(ALICE, &images(&["a.io/web:7", "a.io/db:7"]));
    live.put(APPLICATION_SET, &template);
    live.assert_source(&images(&["a.io/web:7"]));
    live.set(ALICE, &json!({"kustomize": null}));
    assert_eq!(live.note(), None);
}

#[test]
fn the_template_can_let_anybody_move_the_revision() {
    let mut template = template(&json!({"targetRevision": "main"}));
    template["metadata"]["annotations"] = json!({names::KEEP: "image.tag, targetRevision"});
    let mut live = LiveApp::new(&template);
    live.set(ALICE, &json!({"targetRevision": "v7"}));
    live.put(APPLICATION_SET, &template);
    live.assert_source(&json!({"targetRevision": "v7"}));
}

#[test]
fn release_is_consumed_and_brings_the_template_back() {
    let (mut live, template) = overridden();
    live.merge(ALICE, &json!({"metadata": {"annotations": {names::RELEASE: "*"}}}));
    assert_eq!(live.object, template);
}

#[test]
fn an_override_ends_with_its_declaration() {
    let (mut live, mut template) = overridden();
    template["metadata"]["annotations"] = json!({"other": "x"});
    live.put(APPLICATION_SET, &template);
    assert_eq!(live.object, template);
}

#[test]
fn a_client_can_neither_forge_nor_erase_the_note() {
    let (mut live, template) = overridden();
    let note = live.note().unwrap().to_owned();
    for sent in [json!(null), json!(r#"{"v":1,"overrides":[]}"#)] {
        live.merge(ALICE, &json!({"metadata": {"annotations": {names::OVERRIDES: sent}}}));
        assert_eq!(live.note(), Some(&*note));
    }
    let (created, _) = live.case.mutate(ALICE, &Value::Null, &live.object);
    assert_eq!(created["metadata"], template["metadata"]);
}

#[test]
fn a_damaged_note_is_reported_and_blocks_nothing() {
    let (mut live, template) = overridden();
    live.object["metadata"]["annotations"][names::OVERRIDES] = json!("{");
    live.put(APPLICATION_SET, &template);
    assert_eq!(live.object, template);
    assert!(live.messages[1].contains("damaged"));
}

#[test]
fn observe_off_and_driftgates_own_app_change_nothing() {
    for (config, namespace, entries) in [
        ("overrides: observe", "shop", 1),
        ("overrides: off", "shop", 0),
        ("", "driftgate", 0),
    ] {
        let [mut old, mut new] = ["a.io/web:1", "a.io/web:2"].map(|image| template(&images(&[image])));
        (
            old["spec"]["destination"]["namespace"],
            new["spec"]["destination"]["namespace"],
        ) = (json!(namespace), json!(namespace));
        let (_, decision) = Case::with(config).mutate(UPDATER, &old, &new);
        assert!(decision.patch.is_none() && decision.entries.iter().all(|entry| entry.observed));
        assert_eq!(decision.entries.len(), entries);
    }
}

#[test]
fn a_parent_is_fought_only_if_it_can_then_be_synced() {
    let (key, options) = PARENT_LINE.split_once(": ").unwrap();
    let rule =
        json!([{"group": "argoproj.io", "kind": "Application", "jsonPointers": ["/spec/source/kustomize/images"]}]);
    for (parent, image) in [
        (json!({"metadata": {"annotations": {key: options}}}), "a.io/web:2"),
        (json!({"spec": {"ignoreDifferences": rule}}), "a.io/web:2"),
        (json!({}), "a.io/web:1"),
    ] {
        let child = synced(template(&images(&["a.io/web:1"])));
        let mut live = LiveApp::new(&child);
        json_patch::merge(&mut live.case.app, &parent);
        live.set(UPDATER, &images(&["a.io/web:2"]));
        live.put(ARGOCD, &child);
        live.assert_source(&images(&[image]));
        assert_eq!(live.messages.concat().contains(PARENT_LINE), image == "a.io/web:1");
    }
}

fn any_images() -> impl Strategy<Value = Value> {
    let keys = prop::sample::subsequence(vec!["a.io/web", "a.io/db", "proxy", "db"], 0..4).prop_shuffle();
    (keys, prop::collection::vec(1..4, 4)).prop_map(|(keys, tags)| {
        let list: Vec<_> = keys.iter().zip(tags).map(|(key, tag)| format!("{key}:{tag}")).collect();
        json!({"kustomize": if list.is_empty() { Value::Null } else { json!({"images": list}) }})
    })
}

fn any_parameters() -> impl Strategy<Value = Value> {
    let names = prop::sample::subsequence(vec!["image.tag", "image.name", "proxy"], 1..3).prop_shuffle();
    (names, prop::collection::vec("[123]", 3)).prop_map(|(names, values)| {
        parameters(
            &names
                .into_iter()
                .zip(values.iter().map(String::as_str))
                .collect::<Vec<_>>(),
        )
    })
}

/// Writes, each with its writer, its tool block and a value for some other field.
fn any_history() -> impl Strategy<Value = Vec<(&'static str, Value, u8)>> {
    let writers = || prop::sample::select(vec![UPDATER, UPDATER, APPLICATION_SET, APPLICATION_SET, ALICE]);
    prop_oneof![
        prop::collection::vec((writers(), any_images(), 0..3u8), 1..10),
        prop::collection::vec((writers(), any_parameters(), 0..3u8), 1..10),
    ]
}

fn proxy_entries(app: &Value) -> Vec<&Value> {
    let lists = ["/spec/source/kustomize/images", "/spec/source/helm/parameters"].map(|list| app.pointer(list));
    let entries = lists.into_iter().flatten().filter_map(Value::as_array).flatten();
    entries.filter(|entry| entry.to_string().contains("proxy")).collect()
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn any_sequence_of_writes_keeps_the_three_promises(history in any_history()) {
        let mut live = LiveApp::new(&template(&json!({})));
        for (user, source, other) in history {
            let mut sent = template(&source);
            sent["spec"]["revisionHistoryLimit"] = other.into();
            let old = live.object.clone();
            live.put(user, &sent);
            // Only the spec: a base that the first pass learned is in the sent note, which is never trusted.
            let (again, _) = live.case.mutate(user, &old, &live.object);
            prop_assert_eq!(&again["spec"], &live.object["spec"], "deciding twice differs");
            prop_assert!(!live.put(user, &live.object.clone()), "the result is not a fixed point");
            if user == APPLICATION_SET {
                prop_assert_eq!(&live.object["spec"]["revisionHistoryLimit"], other);
                prop_assert_eq!(proxy_entries(&live.object), proxy_entries(&sent));
                prop_assert!(!live.put(user, &sent), "a repeated owner write was stored");
            }
        }
    }
}

#[test]
fn an_app_with_too_many_parameters_or_sources_gets_a_warning_and_no_override() {
    let many_images = template(&json!({"kustomize": {"images": vec!["a.io/other:1"; 2001]}}));
    let mut many_sources = template(&json!({}));
    many_sources["spec"]["sources"] = json!(vec![images(&["a.io/other:1"]); 101]);
    for old in [many_images, many_sources] {
        let new: Value = serde_json::from_str(&old.to_string().replacen("a.io/other:1", "a.io/web:2", 1)).unwrap();
        let (stored, decision) = Case::new().mutate(UPDATER, &old, &new);
        assert!(
            stored == new && decision.warnings[0].contains("too many"),
            "{:?}",
            decision.warnings
        );
    }
}

#[test]
fn a_status_is_never_built_and_never_patched() {
    let mut old = template(&images(&["a.io/web:1"]));
    old["status"] = json!({"deep": (0..200).fold(json!(1), |inner, _| json!([inner]))});
    let mut live = LiveApp::new(&old);
    live.merge(UPDATER, &json!({"spec": {"source": images(&["a.io/web:2"])}}));
    assert_eq!(live.messages, ["Override of a.io/web started: a.io/web:2"]);
    assert_eq!(live.object["status"], old["status"]);
}
