//! Whole explanations from Argo CD's comparison. `e2e/scenarios/explain` has each cause on the real thing.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::facts::LiveState;
use super::*;
use crate::argocd::{AppId, Listed, ResourceKey, Settings, SyncStatus, Writer, names};
use crate::config::Config;
use crate::entry::{Action, Change, Entry, Outcome};
use crate::fields::Path;

const OPERATOR: &str = "system:serviceaccount:operators:widgets";
const ALICE: &str = "alice@example.com";

/// A Widget that its app applies server-side, and has synced.
struct Scene {
    app: Value,
    git: Value,
    live: Value,
    /// Fields of the live spec that Argo CD's comparison passes over.
    added: Vec<String>,
    entries: Vec<Entry>,
    has_api: bool,
    config: &'static str,
}

impl Scene {
    fn new(git: &Value, live: &Value) -> Self {
        let app = json!({
            "metadata": {"namespace": "argocd", "name": "shop"},
            "spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}},
            "status": {"sync": {"status": "OutOfSync", "revision": "1"}, "history": [{"revision": "1"}]},
        });
        let widget = |spec| json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": "shop", "name": "w"}, "spec": spec});
        let sync = Entry {
            action: Action::Create,
            writer: Some(Writer::ArgoCd),
            ..Entry::default()
        };
        Self {
            app,
            git: widget(git),
            live: widget(live),
            added: Vec::new(),
            entries: vec![sync],
            has_api: true,
            config: "",
        }
    }

    fn written(mut self, user: &str, path: &str, before: Value, after: Value) -> Self {
        let changes = vec![Change {
            path: path.parse().unwrap(),
            before,
            after,
            declared: true,
        }];
        let user = Some(user.to_owned());
        let writer = Some(Writer::Other);
        self.entries.insert(
            0,
            Entry {
                action: Action::Update,
                user,
                writer,
                changes,
                ..Entry::default()
            },
        );
        self
    }

    /// With an empty ledger, and this manager owning the field of the spec.
    fn only_owned(mut self, manager: &str, field: &str) -> Self {
        let owner =
            json!([{"manager": manager, "operation": "Update", "fieldsV1": {"f:spec": {format!("f:{field}"): {}}}}]);
        self.git["metadata"]["managedFields"] = owner.clone();
        self.live["metadata"]["managedFields"] = owner;
        Self {
            entries: Vec::new(),
            ..self
        }
    }

    fn with_a_new_commit(mut self) -> Self {
        self.app["status"]["sync"]["revision"] = "2".into();
        self
    }

    fn explain(&self) -> Explanation {
        let app = App::parse(&self.app.to_string()).unwrap();
        let config = Config::load(Some(self.config), []).unwrap();
        let settings = Settings::default();
        let mut whole = self.live.clone();
        for name in &self.added {
            whole["spec"][name] = json!(1);
        }
        let [git, live, whole] = [&self.git, &self.live, &whole].map(Value::to_string);
        let key = ResourceKey {
            group: "example.com",
            kind: "Widget",
            namespace: "shop",
            name: "w",
        };
        let comparison = Comparison {
            target: &git,
            predicted: &git,
            normalized: &live,
        };
        let mut explainer = Explainer::new(&app, &config, &settings, EvidenceSource::ArgoCd);
        explainer.add(&Facts {
            listed: Listed {
                key,
                version: "v1",
                status: SyncStatus::OutOfSync,
                requires_pruning: false,
            },
            live: LiveState::Is(&whole),
            comparison: if self.has_api { Some(comparison) } else { None },
            openapi: None,
            entries: &self.entries,
        });
        explainer.finish(None, Vec::new())
    }

    /// The causes, and the pointers and expressions of the rule.
    fn verdict(&self) -> (Vec<Cause>, Vec<String>) {
        let explanation = self.explain();
        let rules = explanation.ignore_differences.iter();
        let ignored = rules
            .flat_map(|rule| rule.json_pointers.iter().chain(&rule.jq_path_expressions))
            .cloned();
        (explanation.causes().into_iter().collect(), ignored.collect())
    }
}

fn no_rule(cause: Cause) -> (Vec<Cause>, Vec<String>) {
    (vec![cause], Vec::new())
}

fn resized() -> Scene {
    Scene::new(&json!({"size": 1}), &json!({"size": 2}))
}

#[test]
fn the_same_change_gets_a_rule_from_a_controller_and_none_from_a_person() {
    let by = |user| resized().written(user, "spec.size", json!(1), json!(2));
    assert_eq!(
        by(OPERATOR).verdict(),
        (vec![Cause::Overwritten], vec!["/spec/size".into()])
    );
    assert_eq!(by(ALICE).verdict(), no_rule(Cause::HandEdit));

    let mut pipeline = by("system:serviceaccount:ci:deployer");
    pipeline.entries[0].manager = Some("kubectl-set".into());
    assert_eq!(pipeline.verdict(), no_rule(Cause::HandEdit));
}

#[test]
fn without_the_ledger_the_field_manager_decides() {
    assert_eq!(
        resized().only_owned("kubectl-edit", "size").verdict(),
        no_rule(Cause::HandEdit)
    );
    assert_eq!(
        resized().only_owned("widget-operator", "size").verdict().0,
        [Cause::Overwritten]
    );
}

#[test]
fn an_edit_that_the_ledger_missed_gets_no_rule() {
    let scene = Scene {
        entries: resized().entries,
        ..resized().only_owned("kubectl-edit", "size")
    };
    assert_eq!(scene.verdict(), no_rule(Cause::HandEdit));
}

#[test]
fn without_the_api_or_the_ledger_a_persons_fields_are_suspected() {
    let mut scene = Scene {
        has_api: false,
        ..resized().only_owned("kubectl-edit", "size")
    };
    let applied =
        json!({"manager": names::SYNC_MANAGER, "operation": "Apply", "fieldsV1": {"f:spec": {"f:colour": {}}}});
    scene.live["metadata"]["managedFields"]
        .as_array_mut()
        .unwrap()
        .push(applied);
    assert_eq!(scene.verdict(), no_rule(Cause::HandEdit));
    assert!(scene.explain().headline().contains("spec.size"));
}

/// Without Argo CD's API, after one Replace. The stamp has a label's key without its value, and nothing of the spec.
fn stamped() -> Scene {
    let mut scene = Scene {
        has_api: false,
        ..resized()
    };
    scene.app["spec"] = json!({});
    let stamp = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"labels": {"tier": ""}}});
    let fields = json!({"f:metadata": {"f:labels": {"f:tier": {}}}});
    let metadata = &mut scene.live["metadata"];
    metadata["labels"] = json!({"tier": "gold"});
    metadata["annotations"] = json!({names::LAST_APPLIED: stamp.to_string()});
    metadata["managedFields"] = json!([{"manager": names::SYNC_MANAGER, "operation": "Update", "fieldsV1": fields}]);
    scene
}

#[test]
fn a_stamps_blanks_are_not_gits_values() {
    assert_eq!(stamped().verdict(), no_rule(Cause::Unknown));
}

#[test]
fn a_field_that_a_stamp_lacks_may_still_be_gits() {
    let causes = |before| {
        let mut scene = stamped().written(ALICE, "spec.size", before, json!(2));
        scene.entries[0].changes[0].declared = false;
        scene.explain().resources[0]
            .findings
            .iter()
            .map(|finding| finding.cause)
            .collect::<Vec<_>>()
    };
    assert_eq!(causes(json!(1)), [Cause::HandEdit]);
    assert_eq!(causes(Value::Null), [Cause::Unknown, Cause::HandAdded]);
}

/// What is said of the fields that Alice added in one write, beside a `sizes` that an operator changed.
fn hand_added(fields: &[String], option: &str) -> Finding {
    let mut scene = Scene::new(&json!({"sizes": 1}), &json!({"sizes": 2})).written(ALICE, "spec", json!(0), json!(0));
    let addition = |name| Change {
        path: Path::of(["spec", name]),
        after: json!(1),
        ..Change::default()
    };
    scene.entries[0].changes = fields.iter().map(String::as_str).map(addition).collect();
    scene.added = fields.to_vec();
    scene.app["spec"]["syncPolicy"]["syncOptions"] = json!([option]);
    let mut explanation = scene.written(OPERATOR, "spec.sizes", json!(1), json!(2)).explain();
    explanation
        .resources
        .remove(0)
        .findings
        .into_iter()
        .find(|finding| finding.cause == Cause::HandAdded)
        .unwrap()
}

#[test]
fn an_addition_is_not_lost_behind_a_longer_name() {
    assert_eq!(hand_added(&["size".into()], "").differences[0].path, "spec.size");
}

#[test]
fn additions_that_are_not_listed_are_counted() {
    let finding = hand_added(&(0..130).map(|number| format!("field{number}")).collect::<Vec<_>>(), "");
    assert_eq!((finding.differences.len(), finding.omitted), (100, 30));
}

#[test]
fn only_a_replace_is_said_to_remove_an_addition() {
    let reason = |option| hand_added(&["colour".into()], option).reason;
    assert!(reason("").ends_with("no sync removes them.") && reason("Replace=true").ends_with("Replace removes them."));
}

#[test]
fn a_denied_write_is_nobodys_edit() {
    let mut scene =
        resized()
            .written(OPERATOR, "spec.size", json!(1), json!(2))
            .written(ALICE, "spec.size", json!(2), json!(3));
    scene.entries[0].outcome = Outcome::Denied;
    assert_eq!(scene.verdict().0, [Cause::Overwritten]);
}

#[test]
fn a_persons_edit_stays_theirs_when_a_controller_then_rewrites_the_list() {
    let pools = |size, zone: Option<&str>| match zone {
        Some(zone) => json!([{"name": "a", "size": size, "zone": zone}]),
        None => json!([{"name": "a", "size": size}]),
    };
    let scene = Scene::new(
        &json!({"pools": pools(1, None)}),
        &json!({"pools": pools(9, Some("z1"))}),
    )
    .written(ALICE, "spec.pools", pools(1, None), pools(9, None))
    .written(OPERATOR, "spec.pools", pools(9, None), pools(9, Some("z1")));
    assert_eq!(
        scene.verdict(),
        (vec![Cause::HandEdit, Cause::Added], vec![".spec.pools[]?.zone".into()])
    );
}

#[test]
fn a_field_that_a_person_added_gets_no_rule_once_a_controller_has_normalised_it() {
    let pools = |pool| json!([pool]);
    let [git, edited, live] = [
        json!({"name": "a"}),
        json!({"name": "a", "cpu": "0.1"}),
        json!({"name": "a", "cpu": "100m"}),
    ]
    .map(pools);
    let scene = Scene::new(&json!({"pools": git}), &json!({"pools": live}))
        .written(ALICE, "spec.pools", git, edited.clone())
        .written(OPERATOR, "spec.pools", edited, live);
    assert_eq!(scene.verdict(), no_rule(Cause::HandEdit));
}

#[test]
fn a_change_that_awaits_its_sync_is_not_blamed_on_the_lists_owner() {
    let scene = Scene::new(
        &json!({"pools": [{"name": "a", "size": 2}]}),
        &json!({"pools": [{"name": "a", "size": 1}]}),
    );
    assert_eq!(
        scene
            .only_owned("widget-operator", "pools")
            .with_a_new_commit()
            .verdict(),
        no_rule(Cause::NotSynced)
    );
}

#[test]
fn a_removal_is_put_down_to_a_webhook_only_if_the_ledger_saw_everything() {
    let mut scene = Scene::new(&json!({"size": 1}), &json!({}));
    assert_eq!(scene.verdict().0, [Cause::Webhook]);
    scene.entries.insert(
        0,
        Entry::gap("in-cluster", Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH, ""),
    );
    assert_eq!(scene.verdict(), no_rule(Cause::Unknown));
}

#[test]
fn another_apps_resource_gets_no_rule() {
    let mut scene = resized();
    scene.live["metadata"]["annotations"] = json!({names::TRACKING_ID: "other:example.com/Widget:shop/w"});
    assert_eq!(scene.verdict(), no_rule(Cause::SharedResource));
}

#[test]
fn a_credential_inside_a_list_is_shown_nowhere() {
    let env = |value| json!({"env": [{"name": "DB_PASSWORD", "value": value}], "args": ["--token", value]});
    let explanation = Scene::new(&env("hunter2"), &env("the swordfish")).explain();
    let said = json!(explanation).to_string() + &explanation.headline();
    assert!(
        said.contains("spec.env[name=DB_PASSWORD].value") && said.contains("spec.args[1]"),
        "{said}"
    );
    assert!(!said.contains("hunter2") && !said.contains("swordfish"), "{said}");
}

#[test]
fn a_credential_in_a_set_is_in_no_path_and_no_rule() {
    let mut scene = Scene::new(
        &json!({"tokens": ["hunter2"]}),
        &json!({"tokens": ["hunter2", "swordfish"]}),
    );
    let fields = json!({"f:spec": {"f:tokens": {r#"v:"swordfish""#: {}}}});
    let owners = json!([{"manager": "widgets", "operation": "Update", "fieldsV1": fields}]);
    scene.git["metadata"]["managedFields"] = owners.clone();
    scene.live["metadata"]["managedFields"] = owners;
    let explanation = scene.explain();
    let said = json!(explanation).to_string() + &explanation.headline();
    assert!(said.contains(r#"spec.tokens[="(redacted)"]"#), "{said}");
    assert!(!said.contains("hunter2") && !said.contains("swordfish"), "{said}");
}

#[test]
fn the_annotation_in_git_hides_the_live_values_before_it_is_synced() {
    let mut scene = Scene::new(&json!({"motto": "hunter2"}), &json!({"motto": "swordfish"}));
    scene.git["metadata"]["annotations"] = json!({"driftgate.io/redact": "true"});
    let said = json!(scene.explain()).to_string();
    assert!(
        said.contains("spec.motto") && !said.contains("hunter2") && !said.contains("swordfish"),
        "{said}"
    );
}

#[test]
fn a_configured_path_is_hidden_in_a_custom_keyed_list() {
    let users = |pin| json!({"users": [{"id": "a", "pin": pin}]});
    let mut scene = Scene {
        config: "redact: {paths: 'spec.users[id=*].pin'}",
        ..Scene::new(&users("1-2-3"), &users("4-5-6-7"))
    };
    let fields = json!({"f:spec": {"f:users": {r#"k:{"id":"a"}"#: {"f:pin": {}}}}});
    let owners = json!([{"manager": names::SYNC_MANAGER, "operation": "Apply", "fieldsV1": fields}]);
    scene.git["metadata"]["managedFields"] = owners.clone();
    scene.live["metadata"]["managedFields"] = owners;
    let said = json!(scene.explain()).to_string();
    assert!(
        said.contains("spec.users[id=a].pin") && !said.contains("1-2-3") && !said.contains("4-5-6"),
        "{said}"
    );
}

#[test]
fn what_a_sync_left_or_could_not_apply_gets_no_rule() {
    assert_eq!(
        Scene::new(&json!({}), &json!({"size": 1})).verdict(),
        no_rule(Cause::Leftover)
    );

    let mut scene = resized();
    let row =
        json!({"group": "example.com", "kind": "Widget", "namespace": "shop", "name": "w", "status": "SyncFailed"});
    scene.app["status"]["operationState"] = json!({"syncResult": {"revision": "1", "resources": [row]}});
    assert_eq!(scene.verdict(), no_rule(Cause::SyncFailed));
}

#[test]
fn respecting_ignored_differences_gets_a_warning_for_a_rule_in_a_list() {
    let mut scene = Scene::new(&json!({"pools": [{}]}), &json!({"pools": [{"zone": 1}]}));
    assert!(scene.explain().notes.is_empty());
    scene.app["spec"]["syncPolicy"]["syncOptions"] = json!(["ServerSideApply=true", "RespectIgnoreDifferences=true"]);
    assert!(scene.explain().notes[0].contains("whole live list"));
}

#[test]
fn the_rule_of_a_child_app_goes_in_its_parents_source() {
    let app = App::parse(&resized().app.to_string()).unwrap();
    let placement = app.placement(Some(&AppId::new("argocd", "root"))).to_string();
    assert!(
        placement.starts_with("spec.ignoreDifferences of Application argocd/shop, in the git source of argocd/root")
    );
}

#[test]
fn the_headline_fits_an_event_and_the_json_reads_back() {
    let many: Value = (0..300).map(|number| (format!("field{number}"), Value::Null)).collect();
    let explanation = Scene::new(&many, &json!({})).explain();
    let headline = explanation.headline();
    assert!(
        headline.len() < 1000 && headline.contains("spec.field0 (null-versus-empty)") && headline.contains(" more.")
    );
    assert_eq!(
        serde_json::from_value::<Explanation>(json!(explanation)).unwrap(),
        explanation
    );
}
