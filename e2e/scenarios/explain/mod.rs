//! `driftgate explain`. The test here plays Argo CD, so it has only the cluster and the ledger to go by.

mod api;
mod causes;
mod operators;
mod trial;

use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, Http, PlayedArgoCd, User, check, objects, until};
use serde_json::{Value, json};

use crate::driftgate_on;

fn widget_crd() -> Value {
    let text = json!({"type": "string"});
    let list_of = |fields| json!({"type": "array", "items": {"type": "object", "properties": fields}});
    let spec = json!({"type": "object", "properties": {
        "cpu": text,
        "debug": {"type": "boolean"},
        "leader": {"type": "string", "nullable": true},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "routes": list_of(json!({"name": text, "weight": {"type": "integer", "default": 1}})),
        "pools": list_of(json!({"name": text, "zone": text, "renew": text})),
    }});
    let mut crd = objects::crd("example.com", "v1", "Widget");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    crd
}

fn widget(namespace: &str, spec: &Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": "w"});
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec})
}

fn findings(explanation: &Value) -> impl Iterator<Item = &Value> {
    explanation["resources"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|resource| resource["findings"].as_array().unwrap())
}

fn causes(explanation: &Value) -> Vec<&str> {
    findings(explanation)
        .map(|finding| finding["cause"].as_str().unwrap())
        .collect()
}

#[track_caller]
fn finding<'a>(explanation: &'a Value, cause: &str) -> &'a Value {
    findings(explanation)
        .find(|it| it["cause"] == cause)
        .unwrap_or_else(|| panic!("no {cause}: {explanation:#}"))
}

#[test]
fn out_of_sync_apps_are_explained_from_the_cluster_and_the_ledger() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    cluster.install_crd(&widget_crd());
    let routed = widget(
        "shop",
        &json!({"debug": false, "routes": [{"name": "a"}], "pools": [{"name": "a"}]}),
    );
    let secret = objects::secret("edited", "db", &[("password", "hunter2")]);
    let settings = objects::config_map("edited", "settings", &[("colour", "blue")]);
    argocd.generate(&shop_with_a_rule());
    cluster.ensure_namespace("shop");
    argocd.create_app("edited", &[&secret, &settings]);
    argocd.create_app("calm", &[]);
    let driftgate = driftgate_on(&cluster).start();

    argocd.sync("shop", &routed, Apply::ServerSide);
    let reconciled = json!({"spec": {"debug": null, "pools": [{"name": "a", "zone": "<b>z1</b>"}]}});
    cluster.client(User::Operator).merge(&routed, &reconciled).ok();
    argocd.report("shop", &[], &[&routed]);
    report_a_successful_sync(&cluster, &argocd, "shop");

    argocd.sync("edited", &secret, Apply::ClientSide);
    argocd.sync("edited", &settings, Apply::ClientSide);
    cluster
        .client(User::Alice)
        .merge(&secret, &json!({"stringData": {"password": "swordfish"}}))
        .ok();
    cluster
        .client(User::Bob)
        .merge(&settings, &crate::set_data("size", "\u{1b}[2Jlarge"))
        .ok();
    argocd.report("edited", &[&settings], &[&secret]);
    driftgate.stored_entry("the last edit", |entry| entry.is_by(User::Bob));
    until("the apps to be seen as OutOfSync", || {
        driftgate.json(&["explain", "--all"]).as_array().unwrap().len() == 2
    });

    let mut checks = Checks::default();
    check!(
        checks,
        the_rule_joins_the_apps_own_in_its_application_set(&driftgate),
        a_hand_edit_has_an_author_and_neither_rule_nor_secret(&driftgate),
        all_gives_a_line_for_each_app(&driftgate),
        the_page_says_the_same(&driftgate),
        an_unknown_app_is_an_error(&driftgate),
        an_app_that_stays_out_of_sync_gets_one_event(&cluster, &driftgate)
    );
}

fn shop_with_a_rule() -> Value {
    let mut app = PlayedArgoCd::application("shop");
    app["spec"]["syncPolicy"]["syncOptions"] = json!([trial::SERVER_SIDE_APPLY]);
    app["spec"]["ignoreDifferences"] = json!([{"kind": "Service", "jsonPointers": ["/spec/clusterIP"]}]);
    app
}

fn report_a_successful_sync(cluster: &Cluster, argocd: &PlayedArgoCd, app: &str) {
    let synced = json!({"revision": argocd.app(app)["status"]["sync"]["revision"]});
    let status = json!({"operationState": {"phase": "Succeeded", "syncResult": synced}, "history": [synced]});
    let controller = cluster.client(User::ArgoCd).manager("argocd-application-controller");
    controller
        .merge(&objects::application_path(app), &json!({"status": status}))
        .ok();
}

fn the_rule_joins_the_apps_own_in_its_application_set(driftgate: &Driftgate) {
    let explanation = driftgate.json(&["explain", "shop"]);
    assert_eq!(
        causes(&explanation),
        ["default", "added", "dropped-zero"],
        "{explanation:#}"
    );
    let added = finding(&explanation, "added");
    assert_eq!(added["author"]["user"], User::Operator.name());
    assert_eq!(
        added["differences"],
        json!([{"path": "spec.pools[name=a].zone", "live": "<b>z1</b>"}])
    );
    assert_eq!(finding(&explanation, "default")["cures"][0]["kind"], "server-side-diff");
    let expressions = [
        ".spec.routes[]? | select(.weight == 1) | .weight",
        ".spec.pools[]?.zone",
        ".spec | select(.debug == false) | .debug",
    ];
    let new = json!({"group": "example.com", "kind": "Widget", "namespace": "shop", "name": "w", "jqPathExpressions": expressions});
    assert_eq!(
        explanation["ignoreDifferences"],
        json!([shop_with_a_rule()["spec"]["ignoreDifferences"][0], new])
    );

    let text = driftgate.cli(User::Admin, &["explain", "shop"]).ok();
    assert!(
        text.contains("spec.template.spec.ignoreDifferences of ApplicationSet argocd/shop"),
        "{text}"
    );
    let pasted: Value = serde_saphyr::from_str(&text[text.find("\nignoreDifferences:").unwrap()..]).unwrap();
    assert_eq!(pasted["ignoreDifferences"], explanation["ignoreDifferences"]);
}

fn a_hand_edit_has_an_author_and_neither_rule_nor_secret(driftgate: &Driftgate) {
    let explanation = driftgate.json(&["explain", "argocd/edited"]);
    let (edit, added) = (finding(&explanation, "hand-edit"), finding(&explanation, "hand-added"));
    assert_eq!(edit["author"]["user"], User::Alice.name());
    assert_eq!(
        edit["differences"],
        json!([{"path": "data.password", "git": "(redacted)", "live": "(redacted)"}])
    );
    assert_eq!(
        (&added["author"]["user"], &added["differences"][0]["path"]),
        (&json!(User::Bob.name()), &json!("data.size"))
    );
    assert_eq!(explanation["ignoreDifferences"], json!([]));

    let page = Http::new(&driftgate.server_url()).get(&page_of("edited")).text;
    let said = [
        explanation.to_string(),
        driftgate.cli(User::Admin, &["explain", "edited"]).ok(),
        page,
    ]
    .concat();
    for unfit in ["hunter2", "aHVudGVyMg", "swordfish", "c3dvcmRmaXNo", "\u{1b}"] {
        assert!(!said.contains(unfit), "{said}");
    }
}

fn all_gives_a_line_for_each_app(driftgate: &Driftgate) {
    let text = driftgate.cli(User::Admin, &["explain", "--all"]).ok();
    let line = |app| text.lines().find(|line| line.starts_with(app)).unwrap_or_default();
    assert!(line("argocd/shop").contains("default, added, dropped-zero"), "{text}");
    assert!(
        line("argocd/edited").contains("hand-edit") && !text.contains("calm"),
        "{text}"
    );
}

fn page_of(app: &str) -> String {
    format!("/apps/argocd/{app}")
}

fn the_page_says_the_same(driftgate: &Driftgate) {
    let page = Http::new(&driftgate.server_url()).get(&page_of("shop")).text;
    assert!(
        page.contains("spec.pools[name=a].zone") && page.contains(".spec.pools[]?.zone"),
        "{page}"
    );
    assert!(page.contains("z1") && !page.contains("<b>z1"), "{page}");
}

fn an_unknown_app_is_an_error(driftgate: &Driftgate) {
    let output = driftgate.cli(User::Admin, &["explain", "no such/../app"]);
    assert!(
        !output.status.success() && output.stderr.contains("there is no Application"),
        "{}",
        output.text()
    );
}

fn an_app_that_stays_out_of_sync_gets_one_event(cluster: &Cluster, driftgate: &Driftgate) {
    until("the Event", || {
        let events = cluster
            .admin()
            .get("/api/v1/namespaces/argocd/events?fieldSelector=involvedObject.name=shop");
        events["items"]
            .to_string()
            .contains("Widget shop/w spec.routes[name=a].weight (default)")
    });
    let told: Vec<_> = driftgate
        .history(&[])
        .into_iter()
        .filter(|entry| entry.operation == "explain")
        .collect();
    assert!(matches!(&told[..], [only] if only.is_in_app("shop")), "{told:#?}");
}
