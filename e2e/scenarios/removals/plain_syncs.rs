//! Which client-side syncs the API server keeps from the mutating webhook.

use driftgate_e2e::{Apply, Cluster, PlayedArgoCd, objects};
use serde_json::{Value, json};

use crate::driftgate_on;

const POD: &str = "/spec/template/spec";

#[test]
fn only_a_sync_that_may_need_help_is_mutated() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let mut web = objects::deployment("shop", "web", "web:1");
    let pod = web.pointer_mut(POD).unwrap();
    pod["serviceAccountName"] = "web".into();
    pod["volumes"] = json!([{"name": "data"}]);
    pod["containers"][0]["env"] = json!([{"name": "A", "value": r#"["a\"]"#}, {"name": "B", "value": "1"}]);
    pod["containers"][0]["ports"] = json!([{"containerPort": 53}]);
    argocd.create_app("shop", &[&web]);
    let driftgate = driftgate_on(&cluster).start();
    argocd.sync("shop", &web, Apply::ClientSide);

    let calls = || {
        driftgate
            .metrics()
            .sum("driftgate_reviews_total", &[("phase", "mutate")])
    };
    let container = |field: &str| format!("{POD}/containers/0/{field}");
    let cases: [(String, Value, bool); _] = [
        (container("image"), "web:2".into(), false),
        ("/spec/replicas".into(), 3.into(), false),
        (format!("{POD}/serviceAccountName"), "other".into(), false),
        (container("env/1/value"), "2".into(), true),
        (container("ports/0/containerPort"), 54.into(), true),
        (format!("{POD}/serviceAccountName"), Value::Null, true),
        // The patch itself drops the default source, or the API server would refuse it.
        (format!("{POD}/volumes/0/configMap"), json!({"name": "a"}), false),
        ("/spec/strategy".into(), json!({"type": "Recreate"}), true),
    ];
    for (pointer, value, is_mutated) in cases {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        json_patch::merge(web.pointer_mut(parent).unwrap(), &json!({field: value}));
        let before = calls();
        argocd.sync("shop", &web, Apply::ClientSide);
        assert_eq!(calls() > before, is_mutated, "{pointer}: {value}");
    }
}
