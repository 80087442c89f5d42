//! The records that Replace and `driftgate repair` write, and the circuit breaker.

use driftgate_e2e::{Apply, Driftgate, User, objects, until_some};
use serde_json::{Value, json};

use super::manifests::{container, deployment, every_shape};
use super::{LAST_APPLIED, Stage, keys};

const IDLE_SYNCS: &str = "driftgate.io/idle-syncs";

fn annotation<'o>(object: &'o Value, key: &str) -> Option<&'o str> {
    object["metadata"]["annotations"][key].as_str()
}

fn last_applied(object: &Value) -> Value {
    annotation(object, LAST_APPLIED)
        .map(|text| serde_json::from_str(text).unwrap())
        .unwrap_or_default()
}

pub fn a_replace_leaves_keys_and_no_values(stage: &Stage) {
    let secret = stage.replace(&objects::secret("replaced", "keys", &[("a", "1"), ("b", "2")]));
    assert_eq!(last_applied(&secret)["stringData"], json!({"a": "", "b": ""}));

    let manifest = deployment(
        "replaced",
        "web",
        &json!({"containers": [container("web"), container("proxy")]}),
    );
    let created = stage.replace(&manifest);
    let pod = json!({"containers": [{"name": "web"}, {"name": "proxy"}]});
    assert_eq!(last_applied(&created)["spec"]["template"]["spec"], pod);
    assert_eq!(
        stage.replace(&manifest),
        created,
        "the same manifest again stores nothing"
    );

    let widget = every_shape("replaced", "custom", false).pop().unwrap();
    assert_eq!(annotation(&stage.replace(&widget), LAST_APPLIED), None);

    // The next client-side sync can use the stamp.
    stage.operator().merge(&secret, &crate::set_data("theirs", "NA==")).ok();
    assert_eq!(
        keys(&stage.sync(&objects::secret("replaced", "keys", &[("a", "1")]), Apply::ClientSide)),
        ["a", "theirs"]
    );
}

pub fn the_breaker_stops_a_loop(stage: &Stage, driftgate: &Driftgate) {
    let manifest = objects::config_map("replaced", "looping", &[("a", "1")]);
    stage.replace(&manifest);
    stage.argocd.report("replaced", &[], &[&manifest]);
    let tripped = until_some("the breaker to open", || {
        Some(stage.replace(&manifest)).filter(|live| annotation(live, IDLE_SYNCS) == Some("3"))
    });
    assert_eq!(annotation(&tripped, LAST_APPLIED), None);
    assert_eq!(stage.replace(&manifest), tripped, "it stays open, and writes no more");
    driftgate.stored_entry("the breaker", |entry| {
        entry.is_about(&manifest)
            && entry
                .rest
                .get("message")
                .is_some_and(|it| it.to_string().contains("Stopped pruning"))
    });
    assert_eq!(
        driftgate.json(&["repair", "replaced"])["apps"][0]["objects"][0]["paused"],
        true
    );

    stage
        .cluster
        .client(User::Alice)
        .merge(&manifest, &json!({"metadata": {"annotations": {IDLE_SYNCS: null}}}))
        .ok();
    assert!(annotation(&stage.replace(&manifest), LAST_APPLIED).is_some());
}

fn old_objects(lean: bool) -> Vec<Value> {
    every_shape("applied", "old", lean)
}

pub fn before_the_install(stage: &Stage) {
    for manifest in old_objects(false) {
        stage.helm().create(&manifest).ok();
        stage.sync(&manifest, Apply::ServerSide);
    }
    stage
        .argocd
        .report("applied", &old_objects(false).iter().collect::<Vec<_>>(), &[]);
}

pub fn repair_plans_first_and_is_safe_to_repeat(stage: &Stage, driftgate: &Driftgate) {
    let live = || {
        old_objects(false)
            .iter()
            .map(|manifest| stage.live(manifest))
            .collect::<Vec<_>>()
    };
    let repair = |args: &[&str]| driftgate.cli(User::Alice, &[&["repair"], args].concat());
    let before = live();
    let plan = repair(&["applied"]).ok();
    assert!(
        plan.contains("the declared fields from helm") && plan.contains("5 of 5 objects to repair"),
        "{plan}"
    );
    assert_eq!(live(), before, "a plan writes nothing");

    for (args, complaint) in [
        (&["nonesuch"][..], "there is no Application argocd/nonesuch"),
        (
            &["applied", "--remove", "ConfigMap/nonesuch", "data.b"],
            "has no ConfigMap/nonesuch",
        ),
        (&["applied", "--remove", "ConfigMap/old", "data..b"], "is not a path"),
        (
            &["applied", "--remove", "ConfigMap/old", "data.b"],
            "cannot tell whether git declares data.b",
        ),
    ] {
        let output = repair(args);
        assert!(
            !output.status.success() && output.text().contains(complaint),
            "{}",
            output.text()
        );
    }

    // The guard is set to deny, and lets these through.
    assert!(repair(&["applied", "--yes"]).ok().contains("Repaired 5 of 5 objects"));
    assert!(stage.argocd.is_refresh_requested("applied"));
    let repaired = live();
    assert!(repair(&["applied", "--yes"]).ok().contains("Nothing to repair"));
    assert_eq!(live(), repaired);
}

pub fn repaired_objects_need_no_driftgate(stage: &Stage) {
    for manifest in old_objects(true).iter().take(2) {
        assert_eq!(keys(&stage.sync(manifest, Apply::ServerSide)), ["a"]);
    }
}
