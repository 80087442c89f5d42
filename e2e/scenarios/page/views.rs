//! Whether each view answers the question that a visitor came with.

use driftgate_e2e::{Apply, Browser, Checks, Cluster, Driftgate, Http, PlayedArgoCd, User, check, objects, until};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::tab_to;
use crate::{driftgate_on, set_data, sets};

const CONFIG: &str = "{deletions: on, scopes: [{apps: payments, guard: deny}]}";
const IMAGE: &str = "registry.example.com/storefront/recommendations";

struct Stage {
    browser: Browser,
    driftgate: Driftgate,
    /// A time at which driftgate was down.
    outage: Timestamp,
}

fn settings(app: &str) -> Value {
    objects::config_map(app, "settings", &[("colour", "blue"), ("workers", "4")])
}

#[test]
fn each_view_answers_what_it_is_asked() {
    let Some(browser) = Browser::start() else { return };
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let web = objects::deployment("shop", "web", "registry.example.com/shop/web:1.4.2");
    let password = objects::secret("shop", "database", &[("url", "hunter2")]);
    let shop = [&web, &password, &settings("shop")];
    argocd.create_app("shop", &shop);
    argocd.create_app("payments", &[&settings("payments")]);
    let mut driftgate = driftgate_on(&cluster).config(CONFIG).start();
    for manifest in shop {
        argocd.sync("shop", manifest, Apply::ClientSide);
    }
    argocd.sync("payments", &settings("payments"), Apply::ClientSide);
    driftgate.settled_history();
    driftgate.kill();
    let outage = Timestamp::now();
    driftgate.start_again();
    driftgate.entry("the gap", driftgate_e2e::Entry::is_gap);

    let alice = cluster.client(User::Alice);
    for workers in 5..17 {
        alice
            .merge(&settings("shop"), &set_data("workers", &workers.to_string()))
            .ok();
    }
    cluster
        .client(User::Operator)
        .merge(&settings("shop"), &set_data("colour", "green"))
        .ok();
    cluster
        .client(User::Bob)
        .merge(&web, &json!({"spec": {"replicas": 6}}))
        .ok();
    assert!(
        !alice
            .merge(&settings("payments"), &set_data("workers", "0"))
            .is_success()
    );
    keep_an_override(&cluster, &argocd);
    hold_a_deletion(&cluster, &argocd, &driftgate);
    driftgate.settled_history();

    let stage = Stage {
        browser,
        driftgate,
        outage,
    };
    let mut checks = Checks::default();
    check!(
        checks,
        stage.open_drift_comes_first_and_leads_to_the_holds(),
        stage.filters_take_what_the_cli_takes(),
        stage.a_filter_that_matches_nothing_known_says_so(),
        stage.until_takes_in_the_second_that_was_copied(),
        stage.a_gap_shows_wherever_it_may_hide_something(),
        stage.pages_lead_both_ways_and_the_csv_has_them_all(),
        stage.a_mistake_keeps_its_view(),
        stage.an_object_is_shown_as_it_was(),
        stage.nothing_is_cut_off_on_a_phone(),
        stage.a_deleted_object_is_left_to_a_sync(&cluster)
    );
}

fn keep_an_override(cluster: &Cluster, argocd: &PlayedArgoCd) {
    let mut app = PlayedArgoCd::application("storefront");
    app["metadata"]["annotations"] = json!({"argocd-image-updater.argoproj.io/image-list": format!("web={IMAGE}")});
    argocd.generate(&app);
    let images = json!({"images": [format!("{IMAGE}:2.14.1")]});
    PlayedArgoCd::update_image(cluster, "storefront", |spec| {
        spec["source"]["kustomize"] = images.clone();
    });
}

fn hold_a_deletion(cluster: &Cluster, argocd: &PlayedArgoCd, driftgate: &Driftgate) {
    let set = argocd.generate_set("regions", &["eu-west", "eu-north", "us-east", "us-west"]);
    until("the apps to be known", || {
        driftgate.cli(User::Bob, &["explain", "us-west"]).status.success()
    });
    assert!(!cluster.client(User::Bob).delete(&set).is_success());
}

impl Stage {
    fn open(&self, path: &str) {
        self.browser.open(&format!("{}{path}", self.driftgate.server_url()));
    }

    fn search(&self, pairs: &[(&str, &str)]) {
        self.open(&format!("/history?{}", serde_urlencoded::to_string(pairs).unwrap()));
    }

    #[track_caller]
    fn assert_shows(&self, selector: &str, words: &str) {
        let texts = self.browser.texts(selector);
        assert!(
            texts.iter().any(|text| text.contains(words)),
            "{words:?} is not in {selector}: {texts:?}"
        );
    }

    fn listed_ids(&self) -> Value {
        self.browser
            .evaluate("[...document.querySelectorAll('.body .quiet a:first-child')].map(it => it.pathname)")
    }

    fn open_drift_comes_first_and_leads_to_the_holds(&self) {
        self.open("/");
        assert_eq!(self.browser.texts("h1"), ["Open drift"]);
        self.assert_shows("tbody tr", "spec.replicas");
        self.assert_shows("tbody ins", "live: \"16\"");
        self.browser.click(".alert a");
        self.assert_shows(".hold h2", "deletes ApplicationSet argocd/regions with 4 apps");
        self.assert_shows(".hold pre", "driftgate approve argocd/regions");
        self.open("/apps/argocd/eu-west");
        self.assert_shows(".alert", "The deletion of this app is held");
    }

    /// `revert` skips it.
    fn a_deleted_object_is_left_to_a_sync(&self, cluster: &Cluster) {
        let commands = || {
            self.open("/drift?app=shop");
            self.browser.texts("p.quiet code")
        };
        let sync = String::from("argocd app sync argocd/shop");
        assert!(!commands().contains(&sync));
        self.assert_shows("p.quiet code", "driftgate revert argocd/shop");

        cluster.client(User::Bob).delete(&settings("shop")).ok();
        until("the advice to sync", || commands().contains(&sync));
    }

    fn filters_take_what_the_cli_takes(&self) {
        for (key, value, shown) in [
            ("kind", "deploy", "Deployment shop/web"),
            ("kind", "Deployments", "Deployment shop/web"),
            ("kind", "deployments.v1.apps", "Deployment shop/web"),
            ("kind", "cm/settings", "ConfigMap shop/settings"),
            ("user", "sa:operators:widget-operator", "ConfigMap shop/settings"),
        ] {
            self.search(&[(key, value), ("app", "shop")]);
            let objects = self.browser.texts(".object");
            assert!(
                !objects.is_empty() && objects.iter().all(|it| it.starts_with(shown)),
                "{value}: {objects:?}"
            );
        }
        self.open("/history");
        let offered = self
            .browser
            .evaluate("[...document.forms[0]].flatMap(it => [...it.list?.options ?? []]).map(it => it.value)");
        for value in [
            "argocd/shop",
            "default",
            "sa:operators:widget-operator",
            "rescue",
            "Deployment",
            "payments",
        ] {
            assert!(
                offered.as_array().unwrap().contains(&value.into()),
                "{value}: {offered}"
            );
        }
        self.search(&[("denied", "true"), ("kind", "cm")]);
        assert_eq!(self.browser.texts(".object"), ["ConfigMap payments/settings denied"]);
        assert_eq!(self.driftgate.history(&["--denied", "cm"]).len(), 1);
    }

    fn a_filter_that_matches_nothing_known_says_so(&self) {
        for key in ["app", "project", "kind", "user", "namespace", "name"] {
            self.search(&[(key, "shpo")]);
            self.assert_shows(".alert", "shpo");
            assert!(!self.browser.texts("main")[0].contains("No entries match."));
        }
        self.open("/drift?app=shpo");
        self.assert_shows(".alert", "no Application argocd/shpo");
        self.open("/drift?cluster=egde");
        self.assert_shows(".alert", "egde");
    }

    fn until_takes_in_the_second_that_was_copied(&self) {
        self.search(&[("kind", "deploy"), ("until", "now")]);
        let copied = &self.browser.texts("summary time")[0];
        self.search(&[("kind", "deploy"), ("since", copied), ("until", copied)]);
        self.assert_shows(".who", User::Bob.name());
    }

    fn a_gap_shows_wherever_it_may_hide_something(&self) {
        let outage = format!("{:.6}", self.outage);
        let inside = format!("/history?since={outage}&until={outage}");
        for path in ["/", "/apps/argocd/shop", "/history?drift=all", &inside] {
            self.open(path);
            self.assert_shows(".gaps", "Changes may be missing");
            self.assert_shows(".gaps", " from 20");
            assert!(path == "/" || !self.browser.texts(".chart .gap").is_empty(), "{path}");
        }
        self.assert_shows(".card", "No recorded entries match.");
        let gap = &self.driftgate.json(&["history", "--operation=gap"])[0];
        let csv = Http::new(&self.driftgate.server_url()).get("/api/v1/history.csv?operation=gap");
        assert!(csv.text.contains(gap["since"].as_str().unwrap()), "{csv:?}");
    }

    fn pages_lead_both_ways_and_the_csv_has_them_all(&self) {
        self.search(&[("user", User::Alice.name()), ("app", "shop"), ("limit", "4")]);
        let mut pages = vec![self.listed_ids()];
        // The link comes before the first entry.
        tab_to(&self.browser, ".heading a[rel=next]");
        for _ in 0..2 {
            self.browser.click("a[rel=next]");
            pages.push(self.listed_ids());
        }
        assert_eq!(self.browser.texts("a[rel=next]"), [""; 0]);
        self.assert_shows(".key", "12 admitted");
        let csv = self.browser.evaluate("document.querySelector('a[href*=csv]').href");
        assert_eq!(Http::new(csv.as_str().unwrap()).get("").text.lines().count(), 1 + 12);
        for expected in pages.iter().rev().skip(1) {
            self.browser.click("a[rel=prev]");
            assert_eq!(self.listed_ids(), *expected);
        }
        assert_eq!(self.browser.texts("a[rel=prev]"), [""; 0]);
    }

    fn a_mistake_keeps_its_view(&self) {
        for query in ["since=soon", "snice=1h"] {
            self.open(&format!("/apps/argocd/shop?{query}"));
            assert_eq!(self.browser.texts("h1"), ["argocd/shop"]);
            assert_eq!(self.browser.texts(".alert").len(), 1);
        }
        for path in ["/entries/abc", "/apps/argocd", "/histroy"] {
            self.open(path);
            self.assert_shows("header nav", "History");
            assert_eq!(self.browser.texts(".alert").len(), 1, "{path}");
        }
    }

    fn an_object_is_shown_as_it_was(&self) {
        let id = self
            .driftgate
            .stored_entry("an edit", |it| sets(it, "data.workers", "9"))
            .id;
        self.open(&format!("/entries/{id}"));
        self.browser.click("a[href^='/objects']");
        self.assert_shows(".state pre", "workers: \"9\"");
        self.assert_shows(".state pre", "colour: blue");
        self.open("/objects/cm/shop/settings");
        self.assert_shows(".state pre", "colour: green");
        self.open("/objects/cm/shop/sett*");
        self.assert_shows(".alert", "no entry of an object named sett*");
        self.open("/objects/ClusterRole/-/view");
        self.assert_shows(".alert", "ClusterRole.rbac.authorization.k8s.io");
        self.open("/objects/Secret/shop/database");
        self.assert_shows(".state pre", "(redacted)");
        assert!(!self.browser.texts("main")[0].contains("aHVudGVyMg"));
        // driftgate could read this one, but it is no part of the history.
        self.open("/objects/ConfigMap/kube-system/extension-apiserver-authentication");
        assert_eq!(self.browser.texts(".state pre"), [""; 0]);
    }

    fn nothing_is_cut_off_on_a_phone(&self) {
        let views = [
            ("drift", "/"),
            ("history", "/history"),
            ("week", "/history?since=7d"),
            ("days", "/history?since=2d"),
            ("year", "/history?since=365d"),
            ("deletions", "/deletions"),
            ("apps", "/apps"),
            ("app", "/apps/argocd/shop"),
            ("object", "/objects/deploy/shop/web"),
            ("override", "/apps/argocd/storefront"),
        ];
        for (width, scheme) in [(1200, "light"), (1200, "dark"), (390, "light"), (390, "dark")] {
            self.browser.set_width(width);
            self.browser.prefer_scheme(scheme);
            for (name, path) in views {
                self.open(path);
                self.browser.take_screenshot(&format!("{name}-{width}-{scheme}"));
                let too_wide =
                    "[...document.querySelectorAll('html, .card')].some(it => it.scrollWidth > it.clientWidth)";
                assert_eq!(self.browser.evaluate(too_wide), false, "{path} at {width}");
                let overlap = "[...document.querySelectorAll('.chart text[text-anchor=middle]')] \
                    .map(it => it.getBoundingClientRect()).filter(it => it.width) \
                    .some((it, index, all) => index && it.left < all[index - 1].right + 4)";
                assert_eq!(self.browser.evaluate(overlap), false, "{path} at {width}");
            }
        }
        let lines_of_value = self
            .browser
            .evaluate("document.querySelector('td code').getClientRects().length");
        assert!(lines_of_value.as_u64() <= Some(2), "{lines_of_value}");
    }
}
