//! The tab in Argo CD's UI: its API, its script in a browser, and both behind the real argocd-server.

mod real;
mod stub_host;

use driftgate_e2e::{
    Apply, Browser, Checks, Cluster, Driftgate, Http, PlayedArgoCd, Port, Scratch, User, check, objects, until,
};
use serde_json::{Value, json};

use self::stub_host::StubHost;
use crate::{driftgate_on, set_data};

const TOKEN: &str = "sesame";
const MARKUP: &str = "<img src=x id=planted>";
const ROUTES: [&str; 3] = ["/v1/overview", "/v1/history", "/v1/explanation"];

/// driftgate with the extension on.
struct Backend {
    driftgate: Driftgate,
    port: Port,
    _secret: Scratch,
}

impl Backend {
    fn start(cluster: &Cluster, port: Port) -> Self {
        let secret = Scratch::new("extension");
        let settings = json!({"tokenFile": secret.write("token", TOKEN), "listen": port.to_string()});
        Self {
            driftgate: driftgate_on(cluster)
                .config(&json!({"extension": settings}).to_string())
                .start(),
            port,
            _secret: secret,
        }
    }

    /// Without any header.
    fn http(&self) -> Http {
        Http::new(&format!("http://{}", self.port))
    }

    /// With the headers that argocd-server adds to a browser's.
    fn as_argocd(&self) -> Http {
        self.http()
            .header("Driftgate-Token", TOKEN)
            .header("Argocd-Namespace", "argocd")
    }

    fn findings_of_doctor(&self) -> String {
        let report = self.driftgate.json(&["doctor"]);
        let findings = report["findings"].as_array().unwrap().iter();
        findings
            .filter(|it| it["check"] == "extension")
            .map(Value::to_string)
            .collect()
    }
}

fn about(http: &Http, app: &str, project: &str) -> Http {
    http.header("Argocd-Application-Name", &format!("argocd:{app}"))
        .header("Argocd-Project-Name", project)
}

fn settings(app: &str) -> Value {
    objects::config_map(app, "settings", &[("colour", "blue")])
}

#[test]
fn the_tab_shows_one_app_on_either_react() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let mut shop = PlayedArgoCd::application("shop");
    shop["spec"]["syncPolicy"]["automated"] = json!({"selfHeal": true});
    argocd.create_app("parent", &[&shop, &settings("parent")]);
    let backend = Backend::start(&cluster, Port::reserve());
    argocd.sync("parent", &shop, Apply::ClientSide);
    argocd.sync("parent", &settings("parent"), Apply::ClientSide);
    argocd.report("shop", &[], &[&settings("shop")]);
    cluster.ensure_namespace("shop");
    argocd.sync("shop", &settings("shop"), Apply::ClientSide);
    let alice = cluster.client(User::Alice);
    alice
        .merge(&settings("parent"), &set_data("colour", "only-the-parents"))
        .ok();
    // More than two pages. The first takes in the second if it has left an entry out.
    for number in 0..60 {
        alice
            .merge(&settings("shop"), &set_data("colour", &format!("shade-{number}")))
            .ok();
    }
    alice.merge(&settings("shop"), &set_data("colour", MARKUP)).ok();
    argocd.report("shop", &[], &[&settings("shop")]);
    let reason = format!("--reason=only-the-childs {MARKUP}");
    backend
        .driftgate
        .cli(User::Bob, &["unlock", "shop", "--for=1h", &reason])
        .ok();
    backend.driftgate.settled_history();

    let mut checks = Checks::default();
    check!(
        checks,
        a_call_without_the_secret_is_refused(&backend),
        a_parent_and_its_child_see_nothing_of_each_other(&backend),
        doctor_names_what_argocd_lacks(&backend)
    );
    if let Some(browser) = Browser::start() {
        for react in [16, 19] {
            let host = StubHost::start(react, backend.as_argocd(), &[argocd.app("shop"), argocd.app("parent")]);
            check!(
                checks,
                the_tab_has_it_all_as_text(&browser, &host, react),
                a_childs_node_shows_the_child(&browser, &host),
                a_link_opens_its_entry(&browser, &host, &backend),
                a_refusal_says_what_to_do(&browser, &host)
            );
        }
    }
}

fn a_call_without_the_secret_is_refused(backend: &Backend) {
    let without = about(&backend.http().header("Argocd-Namespace", "argocd"), "shop", "default");
    for path in ROUTES {
        assert_eq!(without.get(path).status, 403);
        for token in ["", "sesam", "$driftgate-extension:token"] {
            assert_eq!(without.header("Driftgate-Token", token).get(path).status, 403);
        }
        assert_eq!(about(&backend.as_argocd(), "shop", "other").get(path).status, 404);
    }
    let shop = about(&backend.as_argocd(), "shop", "default");
    assert_eq!(shop.get("/api/v1/history").status, 404);
    assert_eq!(shop.post_json("/v1/history", "{}").status, 405);
}

fn a_parent_and_its_child_see_nothing_of_each_other(backend: &Backend) {
    let everything = |app| {
        let answer = |path| about(&backend.as_argocd(), app, "default").get(path).ok().to_string();
        ROUTES.map(answer).concat()
    };
    let [child, parent] = ["shop", "parent"].map(everything);
    assert!(
        child.contains("only-the-childs") && !child.contains("parent"),
        "{child}"
    );
    assert!(
        parent.contains("only-the-parents") && !parent.contains("shop"),
        "{parent}"
    );
}

fn doctor_names_what_argocd_lacks(backend: &Backend) {
    let findings = backend.findings_of_doctor();
    for words in [
        "no extension.config.driftgate",
        "server.enable.proxy.extension",
        "extensions, invoke",
    ] {
        assert!(findings.contains(words), "{findings}");
    }
}

#[track_caller]
fn wait_for_text(browser: &Browser, selector: &str, text: &str) {
    until(&format!("{text:?} in {selector}"), || {
        browser.texts(selector).iter().any(|shown| shown.contains(text))
    });
}

fn the_tab_has_it_all_as_text(browser: &Browser, host: &StubHost, react: u32) {
    drop(browser.complaints());
    browser.open(&host.url("app=shop"));
    assert!(
        browser
            .evaluate("React.version")
            .as_str()
            .unwrap()
            .starts_with(&react.to_string())
    );
    wait_for_text(browser, "#status button", "1 open");
    wait_for_text(browser, "#status", "Unlocked");
    wait_for_text(browser, "#tab [role=note]", MARKUP);
    wait_for_text(browser, "#tab [aria-label^='Open drift'] ins", MARKUP);
    wait_for_text(browser, "#tab [aria-label='Why it is OutOfSync']", "hand-edit");
    wait_for_text(browser, "#tab summary", User::Alice.name());
    until("the oldest page", || {
        let last_button = "#tab [aria-label=History] button:last-child";
        if browser.texts(last_button) == ["Older"] {
            browser.click(last_button);
        }
        browser.texts("#tab summary").iter().any(|it| it.contains("create"))
    });
    assert_eq!(browser.texts("#tab [aria-label=History] button"), ["Newer"]);
    browser.click("#status button");
    wait_for_text(browser, "#flyout h5", "Open drift (1)");
    assert_eq!(browser.texts("#planted"), [""; 0]);
    // React's development build warns here.
    let complaints = browser.complaints();
    let serious = complaints.as_array().unwrap().iter().filter(|it| it["level"] != "INFO");
    assert_eq!(serious.count(), 0, "{complaints}");
}

fn a_childs_node_shows_the_child(browser: &Browser, host: &StubHost) {
    browser.open(&host.url("app=parent&node=shop"));
    wait_for_text(browser, "#tab", "ConfigMap shop/settings");
    browser.evaluate("show('parent', 'parent')");
    assert!(!browser.texts("#tab")[0].contains("shop/settings"));
    wait_for_text(browser, "#tab", "only-the-parents");
}

fn a_link_opens_its_entry(browser: &Browser, host: &StubHost, backend: &Backend) {
    let id = backend.driftgate.history(&["--app=parent", "--drift", "cm"])[0].id;
    browser.open(&host.url(&format!("app=parent&extension=driftgate&driftgate-entry={id}")));
    wait_for_text(browser, "#flyout details[open]", "+ only-the-parents");
    browser.open(&host.url(&format!("app=shop&extension=driftgate&driftgate-entry={id}")));
    wait_for_text(browser, "#flyout", "has no such entry");
}

fn a_refusal_says_what_to_do(browser: &Browser, host: &StubHost) {
    host.refuse_calls();
    browser.open(&host.url("app=shop"));
    wait_for_text(browser, "#tab [role=alert]", "extensions, invoke, driftgate");
    wait_for_text(browser, "#status button", "Unknown");
}
