//! Damages good input at random, and gives it to each parser that this project wrote. None may panic or hang.
//!
//! The cases are the same on every run. For a longer search: `PROPTEST_CASES=1000000 PROPTEST_RNG_SEED=2`.

use std::sync::Arc;

use driftgate::argocd::{Application, IgnoreRule, Ignored, Image, ResourceKey, TrackingId};
use driftgate::config::Config;
use driftgate::decide::{self, Snapshot, overrides};
use driftgate::fields::{DigestKey, FieldSet, Object, Path};
use driftgate::review::Request;
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};

const FIELDS: &str = r#"{"f:metadata":{"f:finalizers":{"v:\"a.io/x\"":{}}},"f:spec":{"f:template":{"f:spec":{"f:containers":{"k:{\"name\":\"web\"}":{".":{},"f:env":{"k:{\"name\":\"A\"}":{".":{},"f:name":{},"f:value":{}},"k:{\"name\":\"B\"}":{".":{},"f:name":{},"f:value":{}}}}}}}}}"#;
const ARGOCD: &str = "system:serviceaccount:argocd:argocd-application-controller";
const NOTE: &str = r#"{"v":1,"overrides":[{"source":"name=web","tool":"kustomize","key":"a.io/web","base":{"entry":"a.io/web:1"},"displaced":"web:1","by":"u","at":"2027-01-05T09:30:00Z"}]}"#;
const USERS: [&str; 4] = [
    "alice",
    ARGOCD,
    "system:serviceaccount:argocd:argocd-applicationset-controller",
    "system:serviceaccount:argocd:argocd-image-updater",
];
const PIECES: [&str; 28] = [
    "", "\"", "\\", ".", ":", "/", "@", "=", ",", "[", "]", "{", "}", "(", ")", "|", "?", " ", "\0", "é", "💥", "-1",
    "1e999", "null", "k:", "i:0", "select(", "\\ud800",
];

/// Up to three times: cut a few characters out, and put a piece in their place.
fn damaged(good: &str) -> impl Strategy<Value = String> + use<> {
    let good: Vec<char> = good.chars().collect();
    prop::collection::vec((any::<Index>(), 0..4_usize, select(&PIECES[..])), 0..4).prop_map(move |edits| {
        let mut text = good.clone();
        for (at, cut, piece) in edits {
            let at = at.index(text.len() + 1);
            text.splice(at..(at + cut).min(text.len()), piece.chars());
        }
        text.into_iter().collect()
    })
}

fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
    let members = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, it)| (escaped(key), it));
    let items = value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, it)| (index.to_string(), it));
    for (step, child) in members.chain(items) {
        all.push(format!("{at}/{step}"));
        pointers(child, &format!("{at}/{step}"), all);
    }
}

/// Still JSON, so that it gets past the parser, with a few parts of the wrong type or in the wrong place.
fn misshapen(good: Value) -> impl Strategy<Value = String> {
    let mut all = Vec::new();
    pointers(&good, "", &mut all);
    let odd = [
        json!(null),
        json!(1),
        json!(""),
        json!([]),
        json!({}),
        json!([null, [], {}]),
        json!({"": {"name": 1}}),
    ];
    let parts: Vec<_> = all.iter().filter_map(|at| good.pointer(at).cloned()).collect();
    let edit = (select(all), prop_oneof![select(odd.to_vec()), select(parts)]);
    prop::collection::vec(edit, 0..4).prop_map(move |edits| {
        let mut value = good.clone();
        for (at, part) in edits {
            value
                .pointer_mut(&at)
                .into_iter()
                .for_each(|place| place.clone_from(&part));
        }
        value.to_string()
    })
}

fn application(note: &str, image: &str) -> Value {
    let annotations =
        json!({"driftgate.io/overrides": note, "argocd-image-updater.argoproj.io/image-list": "a.io/web"});
    let source = json!({"name": "web", "repoURL": "r", "kustomize": {"images": [image]}});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": "shop", "namespace": "argocd", "uid": "1", "annotations": annotations},
        "spec": {"sources": [source], "destination": {"name": "in-cluster"}}})
}

fn deployment(variables: &[&str], owners: &Value) -> Value {
    let env: Vec<_> = variables
        .iter()
        .map(|name| json!({"name": name, "value": "1"}))
        .collect();
    let annotations = json!({"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/w"});
    json!({"apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "w", "namespace": "shop", "uid": "2", "annotations": annotations,
            "finalizers": ["a.io/x"], "managedFields": owners},
        "spec": {"template": {"spec": {"containers": [{"name": "web", "env": env}]}}}})
}

fn owner(manager: &str, operation: &str, fields: &str) -> Value {
    let fields: Value = serde_json::from_str(fields).unwrap_or_default();
    json!({"manager": manager, "operation": operation, "time": "2027-01-05T09:30:00Z", "fieldsV1": fields})
}

fn review(old: &Value, new: &Value) -> Value {
    let options = json!({"fieldManager": "argocd-controller"});
    let request = json!({"uid": "r", "operation": "UPDATE", "options": options, "oldObject": old, "object": new});
    json!({"apiVersion": "admission.k8s.io/v1", "request": request})
}

/// Argo CD's Apply entry, once git has dropped the variable `A`.
fn without_a() -> Value {
    owner(
        "argocd-controller",
        "Apply",
        &FIELDS.replace(r#""k:{\"name\":\"A\"}":{".":{},"f:name":{},"f:value":{}},"#, ""),
    )
}

/// A sync that drops `A`, which Helm also owns and so keeps live.
fn review_of_prune(helms_fields: &str) -> Value {
    let helm = owner("helm", "Update", helms_fields);
    let old = deployment(&["A", "B"], &json!([owner("argocd-controller", "Apply", FIELDS), helm]));
    review(&old, &deployment(&["A", "B"], &json!([without_a(), helm])))
}

/// A sync that deletes `A` only because of a stamp, after removals were switched off.
fn review_of_put_back() -> Value {
    let adopted = deployment(
        &["A", "B"],
        &json!([
            owner("argocd-controller", "Apply", FIELDS),
            owner("helm", "Update", FIELDS)
        ]),
    );
    let mut stamped = mutated(&review(&adopted, &adopted).to_string(), ARGOCD).unwrap();
    stamped["metadata"]["annotations"]["driftgate.io/removals"] = "off".into();
    let mut owners = stamped["metadata"]["managedFields"].clone();
    owners
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .filter(|it| it["manager"] == "argocd-controller")
        .for_each(|it| *it = without_a());
    review(&stamped, &deployment(&["B"], &owners))
}

fn review_of_app(note: &str, image: &str) -> Value {
    review(&application(note, image), &application("", "a.io/web:1"))
}

/// Decides on a review, and returns its object after the patch, if there is one.
///
/// driftgate drops a patch that it finds not to apply, and warns. Whatever the input, that must not happen.
fn mutated(body: &str, user: &str) -> Option<Value> {
    let mut snapshot = Snapshot::new(
        Arc::new(Config::load(Some("guard: deny"), []).unwrap()),
        DigestKey::default(),
    );
    snapshot
        .apps
        .insert(Arc::new(Application::deserialize(application("", "")).unwrap()));
    let mut request = Request::parse(body.as_bytes()).ok()?;
    request.user_info.username = user.into();
    decide::validate(&request, None, &snapshot, Timestamp::UNIX_EPOCH);
    let decision = decide::mutate(&request, &snapshot, Timestamp::UNIX_EPOCH);
    assert!(
        !decision
            .warnings
            .iter()
            .any(|warning| warning.contains("did not apply")),
        "{body}"
    );
    let mut object = serde_json::from_str::<Value>(body).ok()?["request"]["object"].take();
    json_patch::patch(&mut object, &decision.patch?).unwrap();
    Some(object)
}

fn decide_on(body: &str) {
    for user in USERS {
        mutated(body, user);
    }
}

/// Damaged copies of these would prove nothing if the whole ones did not get that far.
#[test]
fn the_whole_reviews_are_pruned_and_put_back() {
    for (review, variables) in [
        (review_of_prune(FIELDS), &["B"][..]),
        (review_of_put_back(), &["A", "B"]),
    ] {
        let object = mutated(&review.to_string(), ARGOCD).unwrap();
        assert_eq!(object["spec"], deployment(variables, &json!([]))["spec"]);
    }
}

fn seeded() -> ProptestConfig {
    let config = ProptestConfig::default();
    let rng_seed = if config.rng_seed == RngSeed::Random {
        RngSeed::Fixed(1)
    } else {
        config.rng_seed
    };
    ProptestConfig {
        rng_seed,
        failure_persistence: None,
        ..config
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn reviews(body in prop_oneof![
        damaged(&review_of_prune(FIELDS).to_string()),
        misshapen(review_of_prune(FIELDS)),
        damaged(&review_of_put_back().to_string()),
        misshapen(review_of_put_back()),
        misshapen(review_of_app(NOTE, "a.io/web:2")),
    ]) {
        decide_on(&body);
    }

    #[test]
    fn fields_v1(text in damaged(FIELDS)) {
        if let Ok(set) = serde_json::from_str::<FieldSet>(&text) {
            prop_assert_eq!(&serde_json::from_value::<FieldSet>(json!(set))?, &set);
            for path in set.paths() {
                prop_assert_eq!(path.to_string().parse::<Path>().ok(), Some(path));
            }
        }
        decide_on(&review_of_prune(&text).to_string());
    }

    #[test]
    fn tracking_ids(text in damaged("team_shop:rbac.authorization.k8s.io/Role:shop/a:b/c")) {
        if let Some(TrackingId { instance, resource: ResourceKey { group, kind, namespace, name } }) = TrackingId::parse(&text) {
            prop_assert_eq!(&format!("{instance}:{group}/{kind}:{namespace}/{name}"), &text);
        }
    }

    #[test]
    fn image_references(text in damaged("web=a.io:5000/team/web:1.2@sha256:ab")) {
        let image = Image::parse(&text);
        prop_assert!(text.contains(image.key()) && image.repository.ends_with(image.path()));
        decide_on(&review_of_app(NOTE, &text).to_string());
    }

    #[test]
    fn jq_rules(text in damaged(r#".spec.template.spec.containers[].env[]? | select(.name == "A" or (.value | startswith("2"))) | .["value"]"#)) {
        let rule = IgnoreRule::deserialize(json!({"group": "*", "kind": "*", "jqPathExpressions": [text]}))?;
        let whole = review_of_prune(FIELDS)["request"]["oldObject"].take();
        let mut stripped = whole.clone();
        Ignored::new([&rule], ResourceKey { group: "apps", kind: "Deployment", namespace: "", name: "" }).strip(&mut stripped);
        prop_assert!(stripped.to_string().len() <= whole.to_string().len());
    }

    #[test]
    fn override_notes(text in prop_oneof![damaged(NOTE), misshapen(serde_json::from_str(NOTE).unwrap())]) {
        let app = application(&text, "a.io/web:2").to_string();
        let listed = overrides::list(&Object::parse(&app)?, &Config::default());
        prop_assert!(text != NOTE || listed.is_ok_and(|listed| listed.len() == 1));
        decide_on(&review_of_app(&text, "a.io/web:2").to_string());
    }
}
