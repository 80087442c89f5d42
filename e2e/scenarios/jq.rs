//! The subset of jq that the guard reads, against the real program.

use std::process::Command;

use driftgate::argocd::jq::Program;
use driftgate_e2e::run;
use serde_json::{Value, json};

/// From Argo CD's manual, default settings and tests, and from what people set for Istio, cert-manager, Kyverno,
/// External Secrets, Vault, the Prometheus operator and Argo Rollouts.
const RULES: &str = r#"
.spec.template.spec.initContainers[] | select(.name == "injected-init-container")
.webhooks[]?.clientConfig.caBundle
.webhooks[0].clientConfig.caBundle
.webhooks[]?.failurePolicy
.webhooks[]?.namespaceSelector
.webhooks[].namespaceSelector.matchExpressions[] | select(.key == "control-plane")
.spec.conversion.webhook.clientConfig.caBundle
.operation
.spec.replicas
.metadata.annotations."argocd.argoproj.io/refresh"
.metadata.annotations | select(.["foo.bar"] == "baz")
.spec.template.spec.containers[].image
.spec.template.spec.containers[] | select(.name == "istio-proxy")
.spec.template.spec.containers[].env[] | select(.name == "SOME_ENV_VAR")
.spec.template.spec.containers[]?.env[]? | select(.name == "SOME_ENV_VAR")
.spec.ports[] | select(.port == 8080)
.spec.ports[]?.nodePort
.spec.volumeClaimTemplates[]?
.spec.volumeClaimTemplates[0].spec.dataSource
.spec.endpoints[]?.relabelings[]?.action
.spec.data[].remoteRef.conversionStrategy
.spec.dataFrom[]?.extract.decodingStrategy
.spec.rules[].skipBackgroundRequests
.spec.rules[]?.validate.allowExistingViolations
select(.metadata.labels["rollouts.argoproj.io/gatewayapi-canary"] == "in-progress") | .spec.rules
select(.metadata.labels.controlledByLeader == "true").spec.suspend
"#;

/// Kyverno's is the first. The others are forms that must not be mistaken for their readable part.
const BEYOND_THE_SUBSET: &str = r#"
.spec.rules[] | select(.name|test("autogen-."))
.spec.ports[1:]
.spec.ports[0,1].nodePort
.spec.missing // .spec.replicas
.. | .caBundle?
.spec | (.replicas, .suspend)
.spec.ports[] | select(.port > 1000)
.spec.ports[] | if .port == 80 then .nodePort else empty end
.spec.ports[] | select(.port > 1000), .nodePort
.spec.ports[1:] | .[0], .[1]
"#;

fn objects() -> Vec<Value> {
    let container = |name: &str| json!({"name": name, "image": "i", "env": [{"name": "A"}, {"name": "SOME_ENV_VAR"}]});
    let webhook = json!({
        "failurePolicy": "Fail", "clientConfig": {"caBundle": "x", "url": "u"},
        "namespaceSelector": {"matchExpressions": [{"key": "team"}, {"key": "control-plane"}]},
    });
    let pod = json!({
        "initContainers": [container("injected-init-container"), container("migrate")],
        "containers": [container("web"), container("istio-proxy")],
    });
    let rule =
        |name| json!({"name": name, "skipBackgroundRequests": true, "validate": {"allowExistingViolations": true}});
    let labels = json!({"controlledByLeader": "true", "rollouts.argoproj.io/gatewayapi-canary": "in-progress"});
    let has_all = json!({
        "metadata": {"labels": labels, "annotations": {"argocd.argoproj.io/refresh": "normal", "foo.bar": "baz"}},
        "operation": {}, "webhooks": [webhook, webhook],
        "spec": {
            "replicas": 2, "suspend": false, "template": {"spec": pod}, "rules": [rule("own"), rule("autogen-own")],
            "conversion": {"webhook": webhook}, "ports": [{"port": 80, "nodePort": 1}, {"port": 8080, "nodePort": 2}],
            "volumeClaimTemplates": [{"spec": {"dataSource": {}}}, {"spec": {"dataSource": {}}}],
            "endpoints": [{}, {"relabelings": [{"action": "replace"}]}],
            "data": [{"remoteRef": {"key": "k", "conversionStrategy": "Default"}}],
            "dataFrom": [{"find": {}}, {"extract": {"decodingStrategy": "None"}}],
        },
    });
    let bare = json!({"spec": {"containers": [container("web"), {"name": "bare"}]}});
    let has_gaps = json!({"webhooks": [webhook, {}], "spec": {"suspend": true, "rules": [], "template": bare}});
    let has_wrong_types = json!({"metadata": {"labels": []}, "webhooks": {"a": 1, "b": webhook}, "spec": "text"});
    vec![has_all, has_gaps, has_wrong_types, json!({})]
}

/// Every way of putting the subset's parts together.
fn combinations() -> Vec<String> {
    let lists = [
        ".webhooks",
        r#".spec["ports"]"#,
        ".spec.template.spec.containers",
        ".metadata.annotations",
    ];
    let indices = ["[]", "[]?", "[-1]", "[7]", " | .[]"];
    let tails = [
        "",
        ".name?",
        " | .name, .port",
        r#" | select(.name != "web")"#,
        r#" | select(.name | startswith("ist") or endswith("eb")) | .env[0]"#,
        r#" | select(has("env") and (.name | contains("-") | not))"#,
        " | select(.port == 80.0 or .clientConfig.url).nodePort",
        r#" | select(. == "baz")"#,
    ];
    lists
        .iter()
        .flat_map(|a| indices.iter().flat_map(move |b| tails.map(|c| [a, b, c].concat())))
        .collect()
}

/// The object without each expression in turn. As in Argo CD, one that fails is skipped.
fn by_jq(expressions: &[String], object: &Value) -> Vec<Value> {
    let deletions: Vec<_> = expressions
        .iter()
        .map(|it| format!("([try del({it}) catch $whole] | first)"))
        .collect();
    let program = format!(". as $whole | [{}]", deletions.join(", "));
    serde_json::from_str(&run(Command::new("jq").arg(program), &object.to_string()).ok()).unwrap()
}

fn by_driftgate(expression: &str, object: &Value) -> Value {
    let mut object = object.clone();
    Program::read(expression).delete(&mut object);
    object
}

fn lines(text: &str) -> Vec<String> {
    text.trim().lines().map(str::to_owned).collect()
}

#[test]
fn the_subset_deletes_just_what_jq_does() {
    let expressions = [lines(RULES), combinations()].concat();
    for object in objects() {
        for (expression, expected) in expressions.iter().zip(by_jq(&expressions, &object)) {
            assert!(Program::read(expression).is_exact(), "{expression}");
            assert_eq!(by_driftgate(expression, &object), expected, "{expression} on {object}");
        }
    }
    for rule in lines(RULES) {
        assert_ne!(
            by_driftgate(&rule, &objects()[0]),
            objects()[0],
            "{rule} finds nothing, so it tests nothing"
        );
    }
}

/// Whether `part` is `whole` with something, or nothing, deleted.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), _) => part
            .iter()
            .all(|(key, it)| whole.get(key).is_some_and(|all| is_within(it, all))),
        (Value::Array(part), Value::Array(whole)) => {
            let mut rest = whole.iter();
            part.iter().all(|item| rest.any(|other| is_within(item, other)))
        }
        _ => part.is_null() || part == whole,
    }
}

#[test]
fn any_other_expression_covers_at_least_what_jq_deletes() {
    let expressions = lines(BEYOND_THE_SUBSET);
    for object in objects() {
        for (expression, by_jq) in expressions.iter().zip(by_jq(&expressions, &object)) {
            assert!(!Program::read(expression).is_exact(), "{expression}");
            assert!(
                is_within(&by_driftgate(expression, &object), &by_jq),
                "{expression} on {object}"
            );
        }
    }
}
