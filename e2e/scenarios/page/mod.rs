//! The page, in a real browser.

mod views;

use driftgate_e2e::keys::{ENTER, TAB};
use driftgate_e2e::{Apply, Browser, Checks, Cluster, Driftgate, Http, PlayedArgoCd, User, check, objects, until};
use serde_json::json;

use crate::{driftgate_on, set_data};

const MARKUP: &str = r#""><img src=x id=planted><script>document.title='run'</script>"#;

#[test]
fn the_page_shows_history_as_text_to_those_who_may_see_it() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let settings = objects::config_map("shop", "settings", &[("colour", "blue"), ("banner", "hello")]);
    argocd.create_app("shop", &[&settings]);
    let driftgate = driftgate_on(&cluster).start();
    argocd.sync("shop", &settings, Apply::ClientSide);
    cluster
        .client(User::Alice)
        .merge(&settings, &set_data("colour", "red"))
        .ok();
    let (user, patch) = (
        format!("--as={MARKUP}"),
        format!("--patch={}", set_data("banner", MARKUP)),
    );
    cluster
        .kubectl(
            User::Admin,
            &[
                &user,
                "--as-group=system:masters",
                "patch",
                "cm/settings",
                "-nshop",
                &patch,
            ],
        )
        .ok();
    let mut child = PlayedArgoCd::application("updated");
    child["metadata"]["annotations"] = json!({"argocd-image-updater.argoproj.io/image-list": "web=registry.test/web"});
    argocd.generate(&child);
    let images = json!({"images": ["registry.test/web:1.1"]});
    PlayedArgoCd::update_image(&cluster, "updated", |spec| spec["source"]["kustomize"] = images.clone());
    driftgate
        .cli(User::Bob, &["unlock", "shop", "--for=1h", "--reason", MARKUP])
        .ok();
    driftgate.stored_entry("the unlock", |entry| entry.operation == "unlock");
    driftgate.settled_history();

    let mut checks = Checks::default();
    check!(checks, a_foreign_host_gets_nothing(&driftgate));
    let url = driftgate.json(&["ui", "--no-open"])["url"]
        .as_str()
        .unwrap()
        .trim_end_matches('/')
        .to_owned();
    if let Some(browser) = Browser::start() {
        check!(
            checks,
            markup_stays_text(&browser, &driftgate, &url),
            the_keyboard_filters_and_unfolds(&browser, &url),
            the_chart_leads_to_its_entries(&browser, &url),
            an_apps_view_lists_its_overrides(&browser, &url),
            both_colour_schemes_are_followed(&browser, &url),
            a_mistake_gives_the_form_back(&browser, &url),
            a_foreign_name_shows_no_page(&browser, &url)
        );
    }
    drop(driftgate);
    check!(checks, a_token_is_asked_for_where_one_is_set(&cluster));
}

fn a_foreign_name_shows_no_page(browser: &Browser, url: &str) {
    browser.open(&url.replace("127.0.0.1", Browser::FOREIGN_NAME));
    assert!(
        browser.texts("body")[0].starts_with("The Host header must be"),
        "{:?}",
        browser.texts("body")
    );
}

fn a_foreign_host_gets_nothing(driftgate: &Driftgate) {
    let server = Http::new(&driftgate.server_url());
    for path in [
        "/",
        "/apps/argocd/shop",
        "/api/v1/history",
        "/api/v1/status",
        "/api/v1/history.csv",
    ] {
        assert_eq!(server.get(path).status, 200, "{path}");
        let reply = server.header("Host", Browser::FOREIGN_NAME).get(path);
        assert!(reply.status == 403 && !reply.text.contains("shop"), "{reply:?}");
    }
    assert_eq!(server.post_json("/api/v1/history", "{}").status, 405);
}

fn markup_stays_text(browser: &Browser, driftgate: &Driftgate, url: &str) {
    let id = driftgate
        .stored_entry("the markup", |entry| entry.user.as_deref() == Some(MARKUP))
        .id;
    let search = serde_urlencoded::to_string([("user", MARKUP)]).unwrap();
    for path in [
        "/history",
        &format!("/entries/{id}"),
        "/apps/argocd/shop",
        &format!("/?{search}"),
    ] {
        browser.open(&format!("{url}{path}"));
        assert!(
            browser.texts(".who").contains(&MARKUP.to_owned()),
            "{path}: {:?}",
            browser.texts(".who")
        );
        assert!(
            browser.texts("ins").contains(&format!("+ {MARKUP}")),
            "{path}: {:?}",
            browser.texts("ins")
        );
        assert_eq!(browser.texts("#planted, script"), [""; 0], "{path}");
    }
    assert_eq!(browser.evaluate("document.forms[0].user.value"), MARKUP);
    for path in ["/", "/objects/ConfigMap/shop/settings"] {
        browser.open(&format!("{url}{path}"));
        assert!(browser.texts("main")[0].contains("<img src=x id=planted>"), "{path}");
        assert_eq!(browser.texts("#planted, script"), [""; 0], "{path}");
    }
    browser.open(&format!("{url}/apps/argocd/shop"));
    assert!(browser.texts(".alert")[0].ends_with(MARKUP), "the unlock's reason");
    browser.open(&format!("{url}/apps"));
    assert_eq!(
        browser.texts("tbody th, tbody .badge"),
        ["argocd/shop", "unlocked", "argocd/updated"]
    );
    // Anything from elsewhere would break the content policy, and so show here.
    assert_eq!(browser.complaints(), json!([]));
}

#[track_caller]
fn tab_to(browser: &Browser, selector: &str) {
    let has_focus = |_| {
        browser.press(TAB);
        browser.evaluate(&format!("document.activeElement.matches({})", json!(selector))) == true
    };
    assert!((0..60).any(has_focus), "the Tab key never reaches {selector}");
}

fn the_keyboard_filters_and_unfolds(browser: &Browser, url: &str) {
    browser.open(&format!("{url}/history"));
    tab_to(browser, "input[name=user]");
    browser.press(&format!("{}{ENTER}", User::Alice.name()));
    until("only Alice's entry to be listed", || {
        browser.texts(".who") == [User::Alice.name()]
    });
    assert_eq!(browser.texts(".diff > *"), ["- blue", "+ red"]);
    tab_to(browser, "details[open] summary");
    browser.press(ENTER);
    assert_eq!(browser.texts("details[open]"), [""; 0]);
}

fn the_chart_leads_to_its_entries(browser: &Browser, url: &str) {
    browser.open(&format!("{url}/history"));
    assert_eq!(browser.texts(".key"), ["2 admitted", "0 denied"]);
    assert!(
        browser
            .evaluate("document.querySelector('.chart rect').getBoundingClientRect().height")
            .as_f64()
            > Some(20.0)
    );
    tab_to(browser, ".chart a");
    browser.press(ENTER);
    until("the bar's own page", || {
        browser.evaluate("document.forms[0]?.drift.checked") == true
    });
    let badges = browser.texts("summary .badge");
    assert!(
        !badges.is_empty() && badges.len() == browser.texts("summary").len(),
        "{badges:?}"
    );
}

fn an_apps_view_lists_its_overrides(browser: &Browser, url: &str) {
    browser.open(&format!("{url}/apps/argocd/updated"));
    assert_eq!(
        browser.texts("tbody tr > *")[..2],
        ["registry.test/web", "registry.test/web:1.1"]
    );
    assert_eq!(browser.texts(".none h2"), ["Open drift", "Prunes", "Rescues"]);
}

fn both_colour_schemes_are_followed(browser: &Browser, url: &str) {
    browser.open(url);
    let brightness = |property: &str| {
        let red = browser.evaluate(&format!(
            r"Number(getComputedStyle(document.body).{property}.match(/\d+/)[0])"
        ));
        red.as_i64().unwrap()
    };
    for (scheme, sign) in [("dark", 1), ("light", -1)] {
        browser.prefer_scheme(scheme);
        assert!(
            (brightness("color") - brightness("backgroundColor")) * sign > 150,
            "{scheme}"
        );
    }
}

fn a_mistake_gives_the_form_back(browser: &Browser, url: &str) {
    browser.open(&format!("{url}/?user=alice&since=soon"));
    assert!(browser.texts(".alert")[0].contains("like 90m"));
    assert_eq!(browser.evaluate("document.forms[0].user.value"), "alice");
}

fn a_token_is_asked_for_where_one_is_set(cluster: &Cluster) {
    let folder = driftgate_e2e::Scratch::new("token");
    let flag = format!("--http-token-file={}", folder.write("token", "sesame\n").display());
    let driftgate = driftgate_on(cluster).flag(flag).spawn();
    let server = Http::new(&driftgate.server_url());
    until("the token to be accepted", || {
        server.header("Authorization", "Bearer sesame").answers("/")
    });
    for path in ["/", "/api/v1/history", "/api/v1/status"] {
        assert_eq!(server.get(path).status, 401, "{path}");
    }
    assert!(
        driftgate
            .cli(User::Alice, &["history"])
            .stderr
            .contains("DRIFTGATE_TOKEN")
    );
}
